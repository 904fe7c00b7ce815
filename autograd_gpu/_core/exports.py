"""The names of the core that are public, under their public spelling."""

from math import e, inf, nan, pi

from .._backends.cuda.memory import OutOfMemoryError
from .autocast import autocast, get_autocast_dtype, is_autocast_enabled
from .devices import Device as device
from .dtypes import DType as dtype
from .dtypes import (
    bfloat16,
    can_cast,
    complex64,
    complex128,
    float16,
    float32,
    float64,
    get_default_dtype,
    int8,
    int16,
    int32,
    int64,
    promote_types,
    set_default_dtype,
    uint8,
)
from .dtypes import bool_ as bool
from .modes import (
    enable_grad,
    inference_mode,
    is_grad_enabled,
    is_inference_mode_enabled,
    no_grad,
    set_grad_enabled,
)
from .promotion import result_type
from .size import Size
from .tensor import Tensor

half, float, double = float16, float32, float64
short, int, long = int16, int32, int64
cfloat, cdouble = complex64, complex128

newaxis = None

__all__ = [
    "OutOfMemoryError",
    "Size",
    "Tensor",
    "autocast",
    "bfloat16",
    "bool",
    "can_cast",
    "cdouble",
    "cfloat",
    "complex64",
    "complex128",
    "device",
    "double",
    "dtype",
    "e",
    "enable_grad",
    "float",
    "float16",
    "float32",
    "float64",
    "get_autocast_dtype",
    "get_default_dtype",
    "half",
    "inf",
    "inference_mode",
    "int",
    "int8",
    "int16",
    "int32",
    "int64",
    "is_autocast_enabled",
    "is_grad_enabled",
    "is_inference_mode_enabled",
    "long",
    "nan",
    "newaxis",
    "no_grad",
    "pi",
    "promote_types",
    "result_type",
    "set_default_dtype",
    "set_grad_enabled",
    "short",
    "uint8",
]
