"""The switches with which PyTorch programs commonly begin.

``fp32_precision = "tf32"`` lets float32 products use TF32, unless their own flag has been set.
"""

import sys as _sys

from . import _precision, cuda, cudnn, mps

__all__ = ["cuda", "cudnn", "mps"]

fp32_precision: str
_sys.modules[__name__].__class__ = _precision.Backends  # so that setting it has an effect
