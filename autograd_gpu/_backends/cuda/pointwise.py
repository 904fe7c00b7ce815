"""Evaluates a scalar formula on CuPy arrays, as one generated kernel."""

import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from ..._codegen import cuda as printer
from ..._codegen.formula import IDENTITY, Formula
from ..layout import broadcast_strides, coalesce
from ..types import BOOL, Array, ArrayType, Number, Shape, accumulator_type, as_scalar
from .arguments import C_TYPES, VECTOR_BYTES, Struct, index_type, layout_struct, rank_class
from .launcher import Extent, Kernel, cover
from .memory import empty
from .runtime import cupy

# All that decides how an array is read: dtype, shape, strides in bytes, address modulo 16.
_Signature = tuple[ArrayType, Shape, Shape, int]


class _Plan(NamedTuple):
    kernel: Kernel
    grid: Extent
    block: Extent
    layout: Struct


def _signature(array: Array) -> _Signature:
    return array.dtype, array.shape, array.strides, array.data.ptr % VECTOR_BYTES


@functools.cache
def _kernel(
    formula: Formula,
    operands: tuple[printer.Operand, ...],
    compute: str,
    result: str,
    loop: printer.Loop,
) -> Kernel:
    source = printer.kernel_source(formula, list(operands), compute, result, loop)
    return Kernel(source, printer.kernel_name(formula))


def _width(arrays: list[_Signature], strides: list[Shape]) -> int:
    """Elements per access: a vector if each array's rows are aligned runs, or one value."""
    width = VECTOR_BYTES // max(dtype.itemsize for dtype, *_ in arrays)
    for (dtype, _, _, address), (*outer, inner) in zip(arrays, strides, strict=True):
        aligned = address % (width * dtype.itemsize) == 0 and not any(s % width for s in outer)
        if inner != 0 and not (inner == 1 and aligned):
            return 1
    return min(width, 8)


@functools.lru_cache(maxsize=4096)
def _plan(
    formula: Formula, compute: ArrayType, out: _Signature, *operands: _Signature | None
) -> _Plan:
    arrays = [out, *filter(None, operands)]
    result_type, full_shape, out_strides, _ = out
    order = sorted(range(len(full_shape)), key=lambda dim: -out_strides[dim])
    strides = []
    for dtype, own_shape, in_bytes, _ in arrays:
        steps = broadcast_strides(own_shape, in_bytes, full_shape)
        strides.append(tuple(steps[dim] // dtype.itemsize for dim in order))
    shape, strides = coalesce(tuple(full_shape[dim] for dim in order), strides)
    width = _width(arrays, strides) if strides[0][-1] == 1 else 1
    layout = layout_struct(shape, strides, 1 if len(shape) == 1 else rank_class(shape))
    declared = tuple(
        printer.Operand(
            C_TYPES[operand[0] if operand else BOOL if boolean else compute], bool(operand)
        )
        for operand, boolean in zip(operands, formula.booleans, strict=True)
    )
    loop = printer.Loop(width, index_type(shape, strides), layout.c_type)
    kernel = _kernel(formula, declared, C_TYPES[compute], C_TYPES[result_type], loop)
    return _Plan(kernel, *cover(math.prod(shape[:-1]) * -(-shape[-1] // width)), layout)


def _launch(
    out: Array, formula: Formula, operands: Sequence[Array | Number], compute: ArrayType
) -> None:
    if not out.size:
        return
    values, signatures = [], []
    for operand, boolean in zip(operands, formula.booleans, strict=True):
        is_array = isinstance(operand, cupy.ndarray)
        values.append(operand if is_array else as_scalar(operand, BOOL if boolean else compute))
        signatures.append(_signature(operand) if is_array else None)
    plan = _plan(formula, compute, _signature(out), *signatures)
    plan.kernel(plan.grid, plan.block, out, *values, plan.layout)


def shares_memory(first: Array, second: Array) -> bool:
    """Whether the address ranges of two arrays meet."""
    return bool(cupy.may_share_memory(first, second))


def _clashes(out: Array, operand: Array | Number) -> bool:
    """Whether one thread could overwrite an element of ``operand`` that another has yet to read."""
    if operand is out or not isinstance(operand, cupy.ndarray) or not shares_memory(out, operand):
        return False
    array: Array = operand
    return bool(array.data.ptr != out.data.ptr or _signature(array) != _signature(out))


def evaluate_into(
    out: Array, formula: Formula, operands: Sequence[Array | Number], compute: ArrayType
) -> None:
    safe = [copy(operand) if _clashes(out, operand) else operand for operand in operands]
    _launch(out, formula, safe, compute)


def evaluate(
    formula: Formula,
    operands: Sequence[Array | Number],
    compute: ArrayType,
    dtype: ArrayType,
    shape: Shape,
    strides: Shape | None,
) -> Array:
    out = empty(shape, dtype, strides)
    _launch(out, formula, operands, compute)
    return out


# CuPy's own copy, astype and fill launch kernels that take three times as long to compile.


def assign(out: Array, source: Array | Number) -> None:
    evaluate_into(out, IDENTITY, (source,), accumulator_type(out.dtype))


def full(shape: Shape, value: Array | Number, dtype: ArrayType) -> Array:
    """A contiguous array of ``value``, which is a number or an array to broadcast."""
    return evaluate(IDENTITY, (value,), accumulator_type(dtype), dtype, shape, None)


def copy(array: Array) -> Array:
    return full(array.shape, array, array.dtype)


def cast(array: Array, dtype: ArrayType) -> Array:
    return array if array.dtype == dtype else full(array.shape, array, dtype)


def contiguous(array: Array) -> Array:
    return array if array.flags.c_contiguous else copy(array)
