"""Matrix products through cuBLAS, or through our own kernel where it cannot read the operands."""

import functools
import math
from typing import NamedTuple

import numpy as np

from .. import precision
from ..layout import along, coalesce, span_in_bytes
from ..types import Array, ArrayType, Number, Shape
from . import blas_bias
from .arguments import VECTOR_BYTES, layout_struct, rank_class
from .blas_setup import (
    DATA_TYPES,
    Form,
    Scales,
    check_sizes,
    compute_type,
    cublas,
    form,
    handle,
    operand,
    scales,
    unwalkable_bytes,
    walkable,
    workspace,
    workspace_bytes,
)
from .launcher import Kernel, cover
from .memory import empty
from .pointwise import assign, contiguous, full
from .recipes import planned_once
from .rehearsal import perform
from .runtime import api, cupy
from .strided_product import BYTES_PER_LAUNCH, copy_pays, multiply

_matrix_addresses = Kernel.from_file("matmul.cu", "matrix_addresses")

_DEFAULT_ALGORITHM = -1
_BYTES_PER_CALL = BYTES_PER_LAUNCH  # of copying that one more call of cuBLAS must spare


class _Plan(NamedTuple):
    """The arguments of a product that do not depend on addresses."""

    problem: tuple[int, ...]  # two transpositions and three sizes
    layouts: list[tuple[int, ...]]  # what follows each operand's address
    method: tuple[int, ...]
    batch: Shape  # as few dimensions as will do; none for one product
    batch_strides: list[Shape]
    workspace: int


def _has_routine(left: Form, right: Form) -> bool:
    """cuBLAS lacks integers, and is spared the null pointers of empty arrays."""
    return left[0] in DATA_TYPES and 0 not in left[1] + right[1]


@functools.lru_cache(maxsize=1024)
def _plan(out: Form, left: Form, right: Form, allow_tf32: bool) -> _Plan | None:
    """None if cuBLAS cannot take ``left`` and ``right`` as they are."""
    if not _has_routine(left, right):
        return None
    check_sizes(left[1], right[1])
    # cuBLAS is column-major, so it is asked for the transpose: right.T @ left.T.
    forms = right, left, out
    a, b, c = map(operand, forms)
    if c is None:
        raise RuntimeError(f"cuBLAS cannot write a result with the strides {out[2]}, in bytes")
    if a is None or b is None:
        return None
    *outer, rows, columns = out[1]
    problem = a.transposed, b.transposed, columns, rows, left[1][-1]
    layouts: list[tuple[int, ...]] = [
        (DATA_TYPES[dtype], each.leading)
        for (dtype, _, _), each in zip(forms, (a, b, c), strict=True)
    ]
    method, room = (compute_type(left[0], allow_tf32), _DEFAULT_ALGORITHM), workspace_bytes(*forms)
    if not outer:
        return _Plan(problem, layouts, method, (), [], room)
    batch, strides = coalesce(tuple(outer), [each.batch_strides for each in (a, b, c)])
    if len(batch) == 1:
        layouts = [layout + steps for layout, steps in zip(layouts, strides, strict=True)]
    return _Plan(problem, layouts, (math.prod(batch), *method), batch, strides, room)


def _call(routine: str, plan: _Plan, by: Scales, addresses: tuple[int, ...]) -> None:
    (a, b, c), (first, second, third), size = addresses, plan.layouts, plan.workspace
    operands = by.alpha, a, *first, b, *second, by.beta, c, *third
    library, stream = handle(api.getDevice()), cupy.cuda.get_current_stream()
    # Only the default stream uses cuBLAS's own workspace. Were that shared among streams, results
    # would not repeat, and each captured product would allocate another in a node of its own.
    room = workspace(size) if stream.ptr else None
    with library.lock:
        if library.stream != stream.ptr:
            cublas.set_stream(library.pointer, stream.ptr)
            library.stream = stream.ptr
        if room is not None:
            cublas.set_workspace(library.pointer, room.ptr, size)
            library.stream = None
        getattr(cublas, routine)(library.pointer, *plan.problem, *operands, *plan.method)


def _is_aligned(matrices: Array) -> bool:
    """Whether each matrix starts on 16 bytes, which cuBLAS assumes of addresses it cannot see."""
    return not any(each % VECTOR_BYTES for each in (matrices.data.ptr, *matrices.strides[:-2]))


def _addresses(batch: Shape, strides: list[Shape], *arrays: Array) -> Array:
    """For each of three arrays, a row with the address of each of its matrices."""
    in_bytes = [
        tuple([stride * array.itemsize for stride in steps])
        for steps, array in zip(strides, arrays, strict=True)
    ]
    count, rank = math.prod(batch), rank_class(batch)
    table = empty((len(arrays), count), np.dtype(np.uint64))
    _matrix_addresses[rank](*cover(count), table, *arrays, layout_struct(batch, in_bytes, rank))
    return table


def _scattered_bytes(*arrays: Array) -> int:
    return sum(each.nbytes for each in arrays if not each.flags.c_contiguous)


def _dim_to_unroll(left: Array, right: Array) -> int | None:
    """The shorter of two batch dimensions, if a call for each item costs less than a copy."""
    (count, dim), *others = sorted((n, dim) for dim, n in enumerate(left.shape[:-2]) if n > 1)
    is_cheaper = _scattered_bytes(left, right) >= count * _BYTES_PER_CALL
    return dim if len(others) == 1 and is_cheaper else None


@functools.lru_cache(maxsize=1024)
def _suits_cublas(left: Form, right: Form) -> bool:
    """Whether it can walk the matrices, or their product is large enough to pay for a copy."""
    if not _has_routine(left, right):
        return False
    copied = unwalkable_bytes(left, right)
    return not copied or copy_pays(copied, left[1], right[1], left[0])


def gemm(out: Array, left: Array, right: Array, alpha: Number, beta: Number) -> None:
    """``out = alpha * left @ right + beta * out``, where each row of ``out`` is contiguous.

    With more than one batch dimension, all of it is. It may be float32 for half operands.
    """
    plan = _plan(form(out), form(left), form(right), precision.of_float32 != "highest")
    if plan is None:
        if _suits_cublas(form(left), form(right)):
            gemm(out, walkable(left), walkable(right), alpha, beta)
        else:
            multiply(out, left, right, out, alpha, beta)
        return
    arrays = right, left, out
    if len(plan.batch) < 2:
        routine = "gemm_strided_batched_ex" if plan.batch else "gemm_ex"
    elif all(map(_is_aligned, arrays)):
        routine = "gemm_batched_ex"
        arrays = tuple(_addresses(plan.batch, plan.batch_strides, *arrays))
    elif (dim := _dim_to_unroll(left, right)) is not None:
        for index in range(out.shape[dim]):
            part = along(dim, index)
            gemm(out[part], left[part], right[part], alpha, beta)
        return
    elif copy_pays(_scattered_bytes(left, right), left.shape, right.shape, left.dtype):
        gemm(out, contiguous(left), contiguous(right), alpha, beta)
        return
    else:
        multiply(out, left, right, out, alpha, beta)
        return
    perform(functools.partial(_call, routine, plan, scales(alpha, beta, out.dtype)), *arrays)


@planned_once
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
    out = empty(shape, dtype)
    gemm(out, left, right, 1, 0)
    return out


@planned_once
def flipped_product(left: Array, right: Array, flips_left: bool, by_columns: bool) -> Array:
    """``left.mT @ right``, or else ``left @ right.mT``; column-major if ``by_columns``."""
    left, right = (left.mT, right) if flips_left else (left, right.mT)
    return product(right.mT, left.mT).mT if by_columns else product(left, right)


def _is_bias(input: Array, left: Array, right: Array) -> bool:
    """Whether ``input`` is one row that cuBLASLt can add to a product of two proper matrices."""
    is_real = input.dtype in DATA_TYPES and input.dtype.kind != "c"
    is_row = input.shape == right.shape[1:] and input.flags.c_contiguous
    return is_real and left.ndim == 2 and is_row and bool(left.size) and min(right.shape) > 1


def _borrowed(described: Form, address: int) -> Array:
    dtype, shape, strides = described
    size = span_in_bytes(shape, strides, dtype.itemsize)
    memory = cupy.cuda.UnownedMemory(address, size, None, api.getDevice())
    return cupy.ndarray(shape, dtype, cupy.cuda.MemoryPointer(memory, 0), strides)


def _product_with_bias(plan: blas_bias.Plan, forms: list[Form], addresses: tuple[int, ...]) -> None:
    if not blas_bias.try_product(plan, *addresses):
        out, left, right, bias = map(_borrowed, forms, addresses)
        assign(out, bias)
        gemm(out, left, right, 1, 1)


@planned_once
def add_product(input: Array, left: Array, right: Array, beta: Number, alpha: Number) -> Array:
    """``beta * input + alpha * left @ right``. With ``beta`` zero, ``input`` is not read."""
    shape = (*left.shape[:-1], right.shape[-1])
    if alpha == beta == 1 and _is_bias(input, left, right):
        check_sizes(left.shape, right.shape)
        out = empty(shape, left.dtype)
        arrays = out, left, right, input
        if plan := blas_bias.find_plan(*arrays, precision.of_float32 != "highest"):
            perform(functools.partial(_product_with_bias, plan, [*map(form, arrays)]), *arrays)
            return out
        del out, arrays  # so that the next one gets its memory
    forms = form(left), form(right)
    if not _suits_cublas(*forms):
        out = empty(shape, left.dtype)
        multiply(out, left, right, input, alpha, beta)
    elif unwalkable_bytes(*forms):
        out = add_product(input, walkable(left), walkable(right), beta, alpha)
    else:
        out = full(shape, input, left.dtype) if beta else empty(shape, left.dtype)
        gemm(out, left, right, alpha, beta)
    return out
