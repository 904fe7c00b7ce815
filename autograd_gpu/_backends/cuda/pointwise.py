"""Evaluates a scalar formula on CuPy arrays, as one generated kernel."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..._codegen import cuda as printer
from ..._codegen.formula import IDENTITY, Formula
from ..layout import broadcast_strides, contiguous_strides
from ..types import BOOL, Array, ArrayType, Number, Shape, accumulator_type, as_scalar
from .arguments import C_TYPES, VECTOR_BYTES
from .launcher import Extent, Kernel
from .memory import empty
from .runtime import cupy
from .traversal import Strided, traverse

# All that decides how an array is read: dtype, shape, strides in bytes, address modulo 16.
Signature = tuple[ArrayType, Shape, Shape, int]


class Plan(NamedTuple):
    """The kernel takes the result, the operands and then ``rest``."""

    kernel: Kernel
    grid: Extent
    block: Extent
    rest: tuple[Any, ...]


def signature(array: Array) -> Signature:
    return array.dtype, array.shape, array.strides, array.data.ptr % VECTOR_BYTES


@functools.cache
def _kernel(
    formula: Formula,
    operands: tuple[printer.Operand, ...],
    compute: str,
    result: str,
    loop: printer.Loop,
) -> Kernel:
    name, body = (
        f"pointwise_{formula.name}",
        printer.formula_body(formula, operands, compute, result),
    )
    return Kernel(printer.kernel_source(name, body, loop), name)


@functools.lru_cache(maxsize=4096)
def plan_for(
    formula: Formula, compute: ArrayType, out: Signature, *operands: Signature | None
) -> Plan:
    """How to evaluate ``formula`` on arrays like these. None stands for a number."""
    result_type, shape, _, _ = out
    arrays = []
    for dtype, own_shape, in_bytes, address in (out, *filter(None, operands)):
        strides = [step // dtype.itemsize for step in broadcast_strides(own_shape, in_bytes, shape)]
        arrays.append(Strided(dtype.itemsize, tuple(strides), address))
    walk = traverse(shape, arrays)
    declared = tuple(
        printer.Operand(
            name, C_TYPES[each[0] if each else BOOL if boolean else compute], bool(each)
        )
        for name, each, boolean in zip(formula.parameters, operands, formula.booleans, strict=True)
    )
    kernel = _kernel(formula, declared, C_TYPES[compute], C_TYPES[result_type], walk.loop)
    return Plan(kernel, *walk.extents, walk.arguments)


def prepare(
    formula: Formula, dtype: ArrayType, shape: Shape, operands: Sequence[Shape | None]
) -> Callable[..., Array]:
    """The quickest way to evaluate ``formula`` often, on the current device. It checks nothing.

    Its arguments are aligned, contiguous arrays of ``dtype`` and of the shapes ``operands``, or
    for None, NumPy scalars of the type in which ``dtype`` is computed.
    """

    def contiguous_signature(own: Shape) -> Signature:
        return dtype, own, tuple([step * dtype.itemsize for step in contiguous_strides(own)]), 0

    signatures = [None if each is None else contiguous_signature(each) for each in operands]
    out_signature = contiguous_signature(shape)
    plan = plan_for(formula, accumulator_type(dtype), out_signature, *signatures)
    launch, rest = plan.kernel.unchecked(plan.rest)
    grid, block = plan.grid, plan.block

    def evaluate_prepared(*values: Any) -> Array:
        out = empty(shape, dtype)
        launch(grid, block, (out, *values, *rest))
        return out

    return evaluate_prepared


def _launch(
    out: Array, formula: Formula, operands: Sequence[Array | Number], compute: ArrayType
) -> None:
    if not out.size:
        return
    values, signatures, array_type = [], [], cupy.ndarray
    for operand, boolean in zip(operands, formula.booleans, strict=True):
        is_array = isinstance(operand, array_type)
        values.append(operand if is_array else as_scalar(operand, BOOL if boolean else compute))
        signatures.append(signature(operand) if is_array else None)
    kernel, grid, block, rest = plan_for(formula, compute, signature(out), *signatures)
    kernel(grid, block, out, *values, *rest)


def shares_memory(first: Array, second: Array) -> bool:
    """Whether the address ranges of two arrays meet."""
    if first.flags.c_contiguous and second.flags.c_contiguous:  # CuPy takes ten times as long
        gap = second.data.ptr - first.data.ptr
        return bool(first.size and second.size and -second.nbytes < gap < first.nbytes)
    return bool(cupy.may_share_memory(first, second))


def _clashes(out: Array, operand: Array | Number) -> bool:
    """Whether one thread could overwrite an element of ``operand`` that another has yet to read."""
    if operand is out or not isinstance(operand, cupy.ndarray) or not shares_memory(out, operand):
        return False
    array: Array = operand
    return bool(array.data.ptr != out.data.ptr or signature(array) != signature(out))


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
