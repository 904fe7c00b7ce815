"""Timing short pieces of code, on the CPU or with CUDA events, and comparing the results."""

from ._compare import Compare
from ._measurement import Measurement, TaskSpec
from ._timer import Timer

__all__ = ["Compare", "Measurement", "TaskSpec", "Timer"]
