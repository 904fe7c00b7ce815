"""Names for array types, and the precision in which each is computed."""

from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

Array: TypeAlias = Any  # a numpy.ndarray or a cupy.ndarray
ArrayType: TypeAlias = np.dtype[Any]
Number: TypeAlias = bool | int | float | complex
Shape: TypeAlias = tuple[int, ...]

BOOL: ArrayType = np.dtype(np.bool_)
INT64: ArrayType = np.dtype(np.int64)
FLOAT16: ArrayType = np.dtype(np.float16)
BFLOAT16: ArrayType = np.dtype(ml_dtypes.bfloat16)
FLOAT32: ArrayType = np.dtype(np.float32)
FLOAT64: ArrayType = np.dtype(np.float64)
HALF_TYPES = frozenset({FLOAT16, BFLOAT16})


def accumulator_type(dtype: ArrayType) -> ArrayType:
    """Half types are only stored: arithmetic on them is done in float32."""
    return FLOAT32 if dtype in HALF_TYPES else dtype


def as_scalar(number: Number, dtype: ArrayType) -> Any:
    """``number`` as a NumPy scalar. As in C, integers wrap and floats overflow to infinity."""
    if dtype.kind == "f" and type(number) is float and -6e4 < number < 6e4:
        return dtype.type(number)
    if type(number) is bool or (type(number) is int and 0 <= number <= 127):
        return dtype.type(number)
    if isinstance(number, int) and not -(2**63) <= number < 2**64:
        raise OverflowError(f"the integer {number} does not fit in 64 bits")
    if isinstance(number, complex) and dtype.kind not in "cb":
        number = number.real
    with np.errstate(all="ignore"):
        return np.array(number).astype(dtype)[()]
