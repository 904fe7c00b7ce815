"""Optimizers and learning-rate schedules."""

from ._adam import Adam, AdamW
from .optimizer import Optimizer

__all__ = ["Adam", "AdamW", "Optimizer"]
