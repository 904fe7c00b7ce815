"""Matrix products through cuBLAS."""

import math
from typing import Any

import numpy as np

from ..layout import along, coalesce, element_strides
from ..types import Array, ArrayType, Number, Shape, accumulator_type, as_scalar
from . import blas_bias
from .arguments import VECTOR_BYTES, Struct, layout_struct, rank_class
from .blas_setup import (
    DATA_TYPES,
    LARGEST,
    Operand,
    compute_type,
    cublas,
    handle,
    operand,
    workspace,
    workspace_bytes,
)
from .launcher import Kernel, cover
from .memory import empty
from .pointwise import contiguous, full
from .runtime import api, cupy

_integer_product = Kernel.from_file("matmul.cu", "integer_product")
_matrix_addresses = Kernel.from_file("matmul.cu", "matrix_addresses")

_DEFAULT_ALGORITHM = -1
_BYTES_PER_CALL = 8 << 20  # of copying that one more call of cuBLAS must spare

float32_precision = "highest"  # anything else lets float32 products use TF32, on all threads


def _call(routine: str, arrays: tuple[Array, ...], *args: Any) -> None:
    library, stream = handle(api.getDevice()), cupy.cuda.get_current_stream()
    # Only the default stream uses cuBLAS's own workspace. Were that shared among streams, results
    # would not repeat, and each captured product would allocate another in a node of its own.
    size = workspace_bytes(*arrays) if stream.ptr else 0
    room = workspace(size) if size else None
    with library.lock:
        if library.stream != stream.ptr:
            cublas.set_stream(library.pointer, stream.ptr)
            library.stream = stream.ptr
        if room is not None:
            cublas.set_workspace(library.pointer, room.ptr, size)
            library.stream = None
        getattr(cublas, routine)(library.pointer, *args)


def _is_aligned(matrices: Operand) -> bool:
    """Whether each matrix starts on 16 bytes, which cuBLAS assumes of addresses it cannot see."""
    steps = [stride * matrices.array.itemsize for stride in matrices.batch_strides]
    return not any(each % VECTOR_BYTES for each in (matrices.array.data.ptr, *steps))


def _addresses(batch: Shape, strides: list[Shape], *arrays: Array) -> Array:
    """For each of three arrays, a row with the address of each of its matrices."""
    in_bytes = [
        tuple([stride * array.itemsize for stride in steps])
        for steps, array in zip(strides, arrays, strict=True)
    ]
    count, rank = math.prod(batch), rank_class(batch)
    table = empty((len(arrays), count), np.dtype(np.uint64))
    starts = [array.data.ptr for array in arrays]
    _matrix_addresses[rank](*cover(count), table, *starts, layout_struct(batch, in_bytes, rank))
    return table


def _dim_to_unroll(left: Array, right: Array) -> int | None:
    """The shorter of two batch dimensions, if a call for each item costs less than a copy."""
    (count, dim), *others = sorted((n, dim) for dim, n in enumerate(left.shape[:-2]) if n > 1)
    copied = sum(each.nbytes for each in (left, right) if not each.flags.c_contiguous)
    return dim if len(others) == 1 and copied >= count * _BYTES_PER_CALL else None


def _check_sizes(left: Array, right: Array) -> None:
    if max(math.prod(left.shape[:-2]), *left.shape[-2:], right.shape[-1]) > LARGEST:
        raise RuntimeError(
            f"cuBLAS cannot multiply {left.shape} by {right.shape}: a size is 2**31 or more"
        )


def gemm(out: Array, left: Array, right: Array, alpha: Number, beta: Number) -> None:
    """``out = alpha * left @ right + beta * out``, where each row of ``out`` is contiguous.

    With more than one batch dimension, all of it is. It may be float32 for half operands.
    """
    _check_sizes(left, right)
    # cuBLAS is column-major, so it is asked for the transpose: right.T @ left.T.
    operands = a, b, c = operand(right), operand(left), operand(out)
    scales = np.array([alpha, beta], accumulator_type(out.dtype))
    one, other = scales.ctypes.data, scales.ctypes.data + scales.itemsize
    problem = a.transposed, b.transposed, out.shape[-1], out.shape[-2], left.shape[-1], one
    first, second, third = [
        [each.array.data.ptr, DATA_TYPES[each.array.dtype], each.leading] for each in operands
    ]
    method = [compute_type(left.dtype, float32_precision != "highest"), _DEFAULT_ALGORITHM]
    routine = "gemm_ex"
    if out.ndim > 2:
        batch, strides = coalesce(out.shape[:-2], [each.batch_strides for each in operands])
        method.insert(0, math.prod(batch))
        if len(batch) == 1:
            routine = "gemm_strided_batched_ex"
            for described, steps in zip((first, second, third), strides, strict=True):
                described += steps
        elif all(map(_is_aligned, operands)):
            routine = "gemm_batched_ex"
            table = _addresses(batch, strides, a.array, b.array, c.array)
            first[0], second[0], third[0] = (row.data.ptr for row in table)
        elif (dim := _dim_to_unroll(left, right)) is not None:
            for index in range(out.shape[dim]):
                part = along(dim, index)
                gemm(out[part], left[part], right[part], alpha, beta)
            return
        else:
            gemm(out, contiguous(left), contiguous(right), alpha, beta)
            return
    _call(routine, (out, left, right), *problem, *first, *second, other, *third, *method)


def matrix_strides(array: Array) -> Struct:
    """The ``Strides`` of ``kernels/matrix.cuh`` for a matrix, or a batch of them."""
    return Struct.of("Strides", (0, *element_strides(array))[-3:])


def _integer_gemm(out: Array, left: Array, right: Array, alpha: Number, beta: Number) -> None:
    if out.ndim > 3:
        count = math.prod(out.shape[:-2])
        left, right = (contiguous(each).reshape(count, *each.shape[-2:]) for each in (left, right))
    _integer_product[out.dtype](
        *cover(out.size),
        *(out, left, matrix_strides(left), right, matrix_strides(right)),
        *(out.size, *out.shape[-2:], left.shape[-1]),
        *(as_scalar(alpha, out.dtype), as_scalar(beta, out.dtype)),
    )


def _multiply_into(out: Array, left: Array, right: Array, alpha: Number, beta: Number) -> Array:
    if out.dtype not in DATA_TYPES:
        _integer_gemm(out, left, right, alpha, beta)
    elif out.size:
        if not left.size:  # an empty sum; cuBLAS is spared the null pointers
            left = full((*out.shape[:-1], 1), 0, left.dtype)
            right = full((*out.shape[:-2], 1, out.shape[-1]), 0, left.dtype)
        gemm(out, left, right, alpha, beta)
    return out


def product(left: Array, right: Array, dtype: ArrayType | None = None) -> Array:
    """``left @ right`` for two matrices, or two batches of one shape.

    The ``dtype`` of the result may be float32 for half operands: the sums are then not rounded.
    """
    shape, dtype = (*left.shape[:-1], right.shape[-1]), left.dtype if dtype is None else dtype
    # Rows or columns that repeat, as those of a sum's gradient do, are multiplied only once.
    if left.size and shape[-2] > 1 and not left.strides[-2]:
        return full(shape, product(left[..., :1, :], right, dtype), dtype)
    if right.size and shape[-1] > 1 and not right.strides[-1]:
        return full(shape, product(left, right[..., :1], dtype), dtype)
    return _multiply_into(empty(shape, dtype), left, right, 1, 0)


def _is_bias(input: Array, left: Array, right: Array) -> bool:
    """Whether ``input`` is one row that cuBLASLt can add to a product of two proper matrices."""
    is_real = input.dtype in DATA_TYPES and input.dtype.kind != "c"
    is_row = input.shape == right.shape[1:] and input.flags.c_contiguous
    return is_real and left.ndim == 2 and is_row and bool(left.size) and min(right.shape) > 1


def add_product(input: Array, left: Array, right: Array, beta: Number, alpha: Number) -> Array:
    """``beta * input + alpha * left @ right``. With ``beta`` zero, ``input`` is not read."""
    shape = (*left.shape[:-1], right.shape[-1])
    if alpha == beta == 1 and _is_bias(input, left, right):
        _check_sizes(left, right)
        out = empty(shape, left.dtype)
        if blas_bias.try_product(out, left, right, input, float32_precision != "highest"):
            return out
    out = full(shape, input, left.dtype) if beta else empty(shape, left.dtype)
    return _multiply_into(out, left, right, alpha, beta)
