"""Matrix products through cuBLAS.

They use nvmath's bindings, because CuPy's refuse to run while a stream is capturing.
"""

import functools
import threading
from typing import Any, NamedTuple

import numpy as np

from ..layout import element_strides
from ..types import BFLOAT16, FLOAT16, FLOAT32, FLOAT64, Array, Number, accumulator_type, as_scalar
from .arguments import Struct
from .launcher import Kernel, cover
from .memory import OutOfMemoryError, empty, pool
from .pointwise import copy, full
from .runtime import LazyModule, api, cupy, install_advice

cublas: Any = LazyModule("nvmath.bindings.cublas")

_integer_product = Kernel.from_file("matmul.cu", "integer_product")

_COMPLEX64, _COMPLEX128 = np.dtype(np.complex64), np.dtype(np.complex128)
_DATA_TYPES = {FLOAT32: 0, FLOAT64: 1, FLOAT16: 2, _COMPLEX64: 4, _COMPLEX128: 5, BFLOAT16: 14}
_COMPUTE_TYPES = {FLOAT32: 68, FLOAT64: 70, _COMPLEX64: 68, _COMPLEX128: 70}
_TF32 = 77
_DEFAULT_ALGORITHM = -1
_LARGEST = 2**31 - 1

float32_precision = "highest"  # anything else lets float32 products use TF32, on all threads


class _Handle:
    """The cuBLAS handle of one device. Threads take turns, since it holds the stream."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.stream = 0
        try:
            self.pointer = cublas.create()
        except Exception as error:
            if "ALLOC_FAILED" in str(error):
                pool().free_all_blocks()  # cuBLAS cannot use the pool; let the next try succeed
                raise OutOfMemoryError("CUDA out of memory while starting cuBLAS") from error
            raise RuntimeError(f"cuBLAS did not load ({error}): {install_advice()}") from error


@functools.cache
def _handle(device: int) -> _Handle:
    return _Handle()


class _Operand(NamedTuple):
    array: Array
    transposed: int
    leading: int
    batch_stride: int


def _operand(array: Array) -> _Operand:
    """Describe a matrix, or a batch of them, to cuBLAS. Copy it only if cuBLAS cannot walk it."""
    *_, rows, columns = array.shape
    *batch, down, across = element_strides(array)
    batch_stride = batch[0] if batch else 0
    if (across == 1 or columns == 1) and (rows == 1 or columns <= down <= _LARGEST):
        return _Operand(array, 0, down if rows > 1 else columns, batch_stride)
    if (down == 1 or rows == 1) and (columns == 1 or rows <= across <= _LARGEST):
        return _Operand(array, 1, across if columns > 1 else rows, batch_stride)
    return _operand(copy(array))


def gemm(out: Array, left: Array, right: Array, alpha: Number, beta: Number) -> None:
    """``out = alpha * left @ right + beta * out``, where each row of ``out`` is contiguous."""
    *batch, rows, columns = out.shape
    depth = left.shape[-1]
    if max(*out.shape, depth) > _LARGEST:
        raise RuntimeError(
            f"cuBLAS cannot multiply {left.shape} by {right.shape}: a size is 2**31 or more"
        )
    a, b, c = _operand(left), _operand(right), _operand(out)
    scales = np.array([alpha, beta], accumulator_type(out.dtype))
    kind, address = _DATA_TYPES[out.dtype], scales.ctypes.data
    handle, stream = _handle(api.getDevice()), cupy.cuda.get_current_stream().ptr
    # cuBLAS is column-major, so it is asked for the transpose: right.T @ left.T.
    problem = handle.pointer, b.transposed, a.transposed, columns, rows, depth, address
    first, second = (b.array.data.ptr, kind, b.leading), (a.array.data.ptr, kind, a.leading)
    result = address + scales.itemsize, out.data.ptr, kind, c.leading
    is_coarse = float32_precision != "highest" and out.dtype in (FLOAT32, _COMPLEX64)
    method = _TF32 if is_coarse else _COMPUTE_TYPES[scales.dtype], _DEFAULT_ALGORITHM
    with handle.lock:
        if handle.stream != stream:
            cublas.set_stream(handle.pointer, stream)
            handle.stream = stream
        if batch:
            cublas.gemm_strided_batched_ex(
                *(*problem, *first, b.batch_stride, *second, a.batch_stride),
                *(*result, c.batch_stride, *batch, *method),
            )
        else:
            cublas.gemm_ex(*problem, *first, *second, *result, *method)


def matrix_strides(array: Array) -> Struct:
    """The ``Strides`` of ``kernels/matrix.cuh`` for a matrix, or a batch of them."""
    return Struct.of("Strides", (0, *element_strides(array))[-3:])


def _integer_gemm(out: Array, left: Array, right: Array, alpha: Number, beta: Number) -> None:
    _integer_product[out.dtype](
        *cover(out.size),
        *(out, left, matrix_strides(left), right, matrix_strides(right)),
        *(out.size, *out.shape[-2:], left.shape[-1]),
        *(as_scalar(alpha, out.dtype), as_scalar(beta, out.dtype)),
    )


def product(left: Array, right: Array) -> Array:
    """``left @ right`` for two matrices, or two batches of equal length."""
    return add_product(None, left, right, 0, 1)


def add_product(input: Array, left: Array, right: Array, beta: Number, alpha: Number) -> Array:
    """``beta * input + alpha * left @ right``. With ``beta`` zero, ``input`` is not read."""
    shape = (*left.shape[:-1], right.shape[-1])
    out = full(shape, input, left.dtype) if beta else empty(shape, left.dtype)
    if out.dtype not in _DATA_TYPES:
        _integer_gemm(out, left, right, alpha, beta)
    elif out.size:
        if not left.size:  # an empty sum; cuBLAS is spared the null pointers
            left = full((*shape[:-1], 1), 0, left.dtype)
            right = full((*shape[:-2], 1, shape[-1]), 0, left.dtype)
        gemm(out, left, right, alpha, beta)
    return out
