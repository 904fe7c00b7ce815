"""Gradients for CuPy, with PyTorch's API and autograd semantics."""

import importlib as _importlib
from typing import TYPE_CHECKING as _TYPE_CHECKING
from typing import Any as _Any

from . import _methods, autograd
from ._backends.cuda.memory import OutOfMemoryError
from ._core.autocast import autocast, get_autocast_dtype, is_autocast_enabled
from ._core.devices import Device as device
from ._core.dtypes import DType as dtype
from ._core.dtypes import bfloat16, can_cast, complex64, complex128, float16, float32, float64, get_default_dtype, int8, int16, int32, int64, promote_types, set_default_dtype, uint8
from ._core.dtypes import bool_ as bool
from ._core.modes import enable_grad, inference_mode, is_grad_enabled, is_inference_mode_enabled, no_grad, set_grad_enabled
from ._core.promotion import result_type
from ._core.size import Size
from ._core.tensor import Tensor
from ._ops.activations import relu, relu_
from ._ops.arithmetic import *
from ._ops.comparison import *
from ._ops.complex_numbers import *
from ._ops.copies import *
from ._ops.creation import *
from ._ops.elementary import *
from ._ops.formats import *
from ._ops.gathering import *
from ._ops.generator import *
from ._ops.indexing import *
from ._ops.joining import *
from ._ops.matmul import addmm, bmm, dot, matmul, mm
from ._ops.reductions import *
from ._ops.sampling import *
from ._ops.selection import *
from ._ops.softmax import *
from ._ops.splitting import *
from ._ops.strided import *
from ._ops.views import *
from ._version import __version__
from .autograd.anomaly_mode import is_anomaly_check_nan_enabled, is_anomaly_enabled

_methods.bind()

half, float, double = float16, float32, float64
short, int, long = int16, int32, int64
cfloat, cdouble = complex64, complex128

# These load on first use, to keep the import short.
_NAMESPACES = ("cuda", "library", "nn", "ops", "optim", "profiler", "utils")

if _TYPE_CHECKING:
    from . import cuda, library, nn, ops, optim, profiler, utils
else:

    def __getattr__(name: str) -> _Any:
        if name in _NAMESPACES:
            return _importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    __all__ = sorted({name for name in globals() if not name.startswith("_")} | {*_NAMESPACES})

    def __dir__() -> list[str]:
        return __all__
