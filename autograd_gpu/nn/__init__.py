"""Neural network modules."""

from . import functional

__all__ = ["functional"]
