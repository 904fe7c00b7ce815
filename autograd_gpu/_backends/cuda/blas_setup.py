"""What each call of cuBLAS needs: a handle, a workspace, and its names for types and layouts.

The calls use nvmath's bindings, because CuPy's refuse to run while a stream is capturing.
"""

import functools
import threading
from typing import Any, NamedTuple

import numpy as np

from ..layout import element_strides
from ..types import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, Array, ArrayType
from .memory import OutOfMemoryError, empty, pool
from .pointwise import copy
from .runtime import LazyModule, cupy, install_advice

cublas: Any = LazyModule("nvmath.bindings.cublas")

COMPLEX64, COMPLEX128 = np.dtype(np.complex64), np.dtype(np.complex128)
DATA_TYPES = {FLOAT32: 0, FLOAT64: 1, FLOAT16: 2, COMPLEX64: 4, COMPLEX128: 5, BFLOAT16: 14}
_IN_FLOAT32, _IN_FLOAT64, _IN_TF32 = 68, 70, 77
LARGEST = 2**31 - 1
_LEAST_WORKSPACE, _MOST_WORKSPACE = 16 << 10, 32 << 20  # as cuBLAS's manual advises


class Handle:
    """The cuBLAS handle of one device. Threads take turns, since it holds the stream."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.stream: int | None = 0  # None: to be set again, which restores cuBLAS's own workspace
        try:
            self.pointer = cublas.create()
        except Exception as error:
            if "ALLOC_FAILED" in str(error):
                pool().free_all_blocks()  # cuBLAS cannot use the pool; let the next try succeed
                raise OutOfMemoryError("CUDA out of memory while starting cuBLAS") from error
            raise RuntimeError(f"cuBLAS did not load ({error}): {install_advice()}") from error


@functools.cache
def handle(device: int) -> Handle:
    """The handle of the current ``device``."""
    return Handle()


def compute_type(dtype: ArrayType, allow_tf32: bool) -> int:
    if dtype in (FLOAT64, COMPLEX128):
        return _IN_FLOAT64
    return _IN_TF32 if allow_tf32 and dtype in (FLOAT32, COMPLEX64) else _IN_FLOAT32


def workspace_bytes(*arrays: Array) -> int:
    """Room for partial sums, in proportion to the product, so that small ones reserve little."""
    wanted = 1 << int(sum(array.nbytes for array in arrays)).bit_length()
    return min(max(wanted, _LEAST_WORKSPACE), _MOST_WORKSPACE)


def workspace(size: int) -> Any:
    """Memory for one call. It is the current stream's, or its graph's, so no other shares it."""
    try:
        return cupy.cuda.alloc(size)
    except cupy.cuda.memory.OutOfMemoryError:
        return empty((size,), np.dtype(np.uint8)).data  # tries harder, and explains a failure


class Operand(NamedTuple):
    array: Array
    transposed: int
    leading: int
    batch_strides: tuple[int, ...]


def operand(array: Array) -> Operand:
    """Describe a matrix, or a batch of them, to cuBLAS. Copy it only if cuBLAS cannot walk it."""
    *_, rows, columns = array.shape
    strides = element_strides(array)
    batch, (down, across) = strides[:-2], strides[-2:]
    if (across == 1 or columns == 1) and (rows == 1 or columns <= down <= LARGEST):
        return Operand(array, 0, down if rows > 1 else columns, batch)
    if (down == 1 or rows == 1) and (columns == 1 or rows <= across <= LARGEST):
        return Operand(array, 1, across if columns > 1 else rows, batch)
    distinct = array[tuple([slice(None if stride else 1) for stride in batch])]
    return operand(cupy.broadcast_to(copy(distinct), array.shape))
