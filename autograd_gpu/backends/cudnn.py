"""cuDNN is not used, so most of its flags have no effect, as in a PyTorch built without it.

Convolutions are always deterministic, and use TF32 when matrix products do. Both follow
``fp32_precision``, unless the flag of matrix products has been set.
"""

import sys as _sys

from . import _precision

__all__ = ["allow_tf32", "benchmark", "deterministic", "enabled", "is_available"]

enabled = allow_tf32 = True
benchmark = deterministic = False
fp32_precision: str
_sys.modules[__name__].__class__ = _precision.Cudnn


def is_available() -> bool:
    """False: convolutions are our own kernels and cuBLAS."""
    return False
