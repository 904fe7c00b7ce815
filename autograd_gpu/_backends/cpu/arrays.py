"""Making NumPy arrays, and running NumPy with PyTorch's manners."""

import contextvars

import numpy as np

from ..layout import span
from ..types import FLOAT32, HALF_TYPES, Array, ArrayType, Shape

# NumPy keeps its error state in a context variable. ``silent().run(function, *args)`` computes
# infinities and NaNs without a warning, at a tenth of the cost of ``np.errstate``.
_silenced = contextvars.Context()
_silenced.run(np.seterr, all="ignore")
silent = _silenced.copy

# Freeing one large block raises glibc's thresholds for returning memory to the system. Without
# it every large temporary is mapped afresh, and page faults nearly double a training step.
np.empty(31 << 20, np.uint8)


def empty(shape: Shape, dtype: ArrayType, strides: Shape | None = None) -> Array:
    """Uninitialised memory. ``strides`` must be dense."""
    if strides is None:
        return np.empty(shape, dtype)
    return np.ndarray(shape, dtype, strides=[stride * dtype.itemsize for stride in strides])


def view(buffer: Array, dtype: ArrayType, geometry: tuple[Shape, Shape, int]) -> Array:
    """Look at the memory of the dense array ``buffer`` through ``geometry``."""
    shape, strides, offset = geometry
    size = dtype.itemsize
    start = 0 if 0 in shape else offset * size
    return np.ndarray(shape, dtype, buffer.ravel("K"), start, [step * size for step in strides])


def spanned_memory(array: Array, strides: Shape) -> Array:
    """A dense array over the memory from the first element of ``array`` to its last."""
    if array.flags.c_contiguous:
        return array
    raw = array.view(f"V{array.itemsize}")  # the array interface cannot describe bfloat16
    length = span(array.shape, strides)
    return np.lib.stride_tricks.as_strided(raw, (length,), (array.itemsize,)).view(array.dtype)


def widen(array: Array) -> Array:
    """``array`` in the type in which it is computed. Round the result with ``narrow``."""
    return array.astype(FLOAT32) if array.dtype in HALF_TYPES else array


def narrow(array: Array, dtype: ArrayType) -> Array:
    return array.astype(dtype, copy=False)


def cast(array: Array, dtype: ArrayType) -> Array:
    """Convert as C does, dropping an imaginary part in silence."""
    if array.dtype is dtype or array.dtype == dtype:
        return array
    if array.dtype.kind == "c" and dtype.kind not in "cb":
        array = array.real
    return widen(array).astype(dtype, copy=False)
