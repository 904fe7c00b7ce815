"""Helpers for tests: comparing tensors, and making random ones."""

from ._comparison import assert_close
from ._creation import make_tensor

__all__ = ["assert_close", "make_tensor"]
