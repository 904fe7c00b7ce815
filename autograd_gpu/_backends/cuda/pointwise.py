"""Evaluates a scalar formula on CuPy arrays, as one generated kernel."""

import functools
import itertools
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

from ..._codegen import cuda as printer
from ..._codegen.formula import IDENTITY, Formula
from ..layout import broadcast_strides, contiguous_strides, span_in_bytes
from ..types import BOOL, Array, ArrayType, Number, Shape, accumulator_type, as_scalar
from .arguments import C_TYPES, VECTOR_BYTES
from .launcher import Extent, Kernel
from .memory import empty
from .packs import Strided
from .rehearsal import local
from .runtime import api, cupy
from .traversal import traverse

# All that decides how an array is read: dtype, shape, strides in bytes, address modulo 16.
Signature = tuple[ArrayType, Shape, Shape, int]
Formulas = tuple[Formula, ...]  # of one kernel; their results are laid out alike


class Plan(NamedTuple):
    """The kernel takes the results, the operands and then ``rest``."""

    kernel: Kernel
    grid: Extent
    block: Extent
    rest: tuple[Any, ...]


def signature(array: Array) -> Signature:
    return array.dtype, array.shape, array.strides, array.data.ptr % VECTOR_BYTES


def parameters_of(formulas: Formulas) -> dict[str, bool]:
    """The names of the operands that they share, and whether each holds booleans."""
    pairs = (zip(each.parameters, each.booleans, strict=True) for each in formulas)
    return dict(itertools.chain(*pairs))


def strided(array: Signature, shape: Shape) -> Strided:
    dtype, own_shape, in_bytes, address = array
    strides = [step // dtype.itemsize for step in broadcast_strides(own_shape, in_bytes, shape)]
    return Strided(dtype.itemsize, tuple(strides), address)


def declared(
    parameters: dict[str, bool], compute: ArrayType, operands: Sequence[Signature | None]
) -> tuple[printer.Operand, ...]:
    return tuple(
        printer.Operand(
            name, C_TYPES[each[0] if each else BOOL if boolean else compute], bool(each)
        )
        for (name, boolean), each in zip(parameters.items(), operands, strict=True)
    )


@functools.cache
def generated_kernel(
    formulas: Formulas,
    operands: tuple[printer.Operand, ...],
    compute: ArrayType,
    types: tuple[str, ...],
    loop: printer.AnyLoop,
    summed: frozenset[int] = frozenset(),
) -> Kernel:
    names = "_and_".join(dict.fromkeys(each.name for each in formulas))
    name = f"{'summing' if summed else 'pointwise'}_{names}"
    body = printer.formulas_body(formulas, operands, C_TYPES[compute], types, summed)
    return Kernel(printer.kernel_source(name, body, loop), name)


@functools.lru_cache(maxsize=4096)
def plan_for(
    formulas: Formulas,
    compute: ArrayType,
    out: Signature,
    *operands: Signature | None,
    added: tuple[int, ...] = (),
) -> Plan:
    """How to evaluate ``formulas`` on arrays like these. None stands for a number.

    The formulas whose positions are in ``added`` add to their results, which are then operands too.
    """
    parameters = parameters_of(formulas) | {printer.total_name(at): False for at in added}
    operands += (out,) * len(added)
    result_type, shape, _, _ = out
    arrays = [strided(each, shape) for each in (*[out] * len(formulas), *filter(None, operands))]
    walk, types = traverse(shape, arrays, len(formulas)), (C_TYPES[result_type],) * len(formulas)
    inputs = declared(parameters, compute, operands)
    kernel = generated_kernel(formulas, inputs, compute, types, walk.loop)
    return Plan(kernel, *walk.extents, walk.arguments)


def signature_of_new(dtype: ArrayType, shape: Shape, strides: Shape | None = None) -> Signature:
    steps = contiguous_strides(shape) if strides is None else strides
    return dtype, shape, tuple([step * dtype.itemsize for step in steps]), 0


def prepare(
    formula: Formula,
    compute: ArrayType,
    dtype: ArrayType,
    shape: Shape,
    strides: Shape | None,
    operands: Sequence[Signature | None],
) -> Callable[..., Array]:
    """The quickest way to evaluate ``formula`` often, on the current device. It checks nothing.

    Its arguments are arrays like ``operands``, or for None, NumPy scalars.
    """
    out_signature = signature_of_new(dtype, shape, strides)
    kernel, grid, block, last = plan_for((formula,), compute, out_signature, *operands)
    launch, rest = kernel.unchecked(last)

    def evaluate_prepared(*values: Any) -> Array:
        out = empty(shape, dtype, strides)
        launch(grid, block, (out, *values, *rest))
        return out

    return evaluate_prepared


def prepare_for_any_address(
    formula: Formula, compute: ArrayType, dtype: ArrayType, shape: Shape, strides: Shape | None
) -> Callable[[Sequence[Array | Number]], Array]:
    """``evaluate``, for operands that differ from call to call only in values and addresses."""
    if 0 in shape:
        return lambda _: empty(shape, dtype, strides)
    number_types = [BOOL if boolean else compute for boolean in formula.booleans]
    by_alignment: dict[int, Callable[..., Array]] = {}

    def evaluate_alike(operands: Sequence[Array | Number]) -> Array:
        if local.rehearsal is not None:
            return evaluate(formula, operands, compute, dtype, shape, strides)
        values, alignments, array_type = [*operands], 0, cupy.ndarray
        for at, each in enumerate(values):
            if isinstance(each, array_type):
                alignments = alignments * VECTOR_BYTES + each.data.ptr % VECTOR_BYTES
            else:
                values[at] = as_scalar(each, number_types[at])
        prepared = by_alignment.get(alignments)
        if prepared is None:
            like = [signature(each) if isinstance(each, array_type) else None for each in values]
            prepared = prepare(formula, compute, dtype, shape, strides, like)
            by_alignment[alignments] = prepared
        return prepared(*values)

    return evaluate_alike


def prepare_several(
    formulas: Formulas, added: tuple[int, ...], out: Signature, operands: Sequence[Signature | None]
) -> Callable[[tuple[Any, ...]], None]:
    """Like ``prepare``. It is given one tuple: the results, the operands, and the added results."""
    compute = accumulator_type(out[0])
    kernel, grid, block, last = plan_for(formulas, compute, out, *operands, added=added)
    launch, rest = kernel.unchecked(last)
    return lambda arrays: launch(grid, block, arrays + rest)


def prepare_in_place(
    formula: Formula, compute: ArrayType, target: Signature, other: Sequence[Signature | None]
) -> Callable[..., None]:
    """Like ``prepare``, but it overwrites the first operand. At most one ``other`` follows."""
    kernel, grid, block, last = plan_for((formula,), compute, target, target, *other)
    launch, rest = kernel.unchecked(last)
    above, below = _extent(target), sum(map(_extent, filter(None, other)))

    def write_prepared(out: Array, *values: Any) -> None:
        if below and -below < values[0].data.ptr - out.data.ptr < above:
            evaluate_into(out, formula, (out, *values), compute)
        else:
            launch(grid, block, (out, out, *values, *rest))

    return write_prepared


def _extent(array: Signature) -> int:
    dtype, shape, in_bytes, _ = array
    return span_in_bytes(shape, in_bytes, dtype.itemsize)


def as_arguments(
    operands: Sequence[Array | Number], booleans: Iterable[bool], compute: ArrayType
) -> tuple[list[Any], list[Signature | None]]:
    """What a kernel takes for each operand, and its signature."""
    values, signatures, array_type = [], [], cupy.ndarray
    for operand, boolean in zip(operands, booleans, strict=True):
        is_array = isinstance(operand, array_type)
        values.append(operand if is_array else as_scalar(operand, BOOL if boolean else compute))
        signatures.append(signature(operand) if is_array else None)
    return values, signatures


def _launch(
    out: Array, formula: Formula, operands: Sequence[Array | Number], compute: ArrayType
) -> None:
    if not out.size:
        return
    values, signatures = as_arguments(operands, formula.booleans, compute)
    kernel, grid, block, rest = plan_for((formula,), compute, signature(out), *signatures)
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


@functools.lru_cache(maxsize=1024)
def _conversion(
    device: int, source: Signature, dtype: ArrayType, strides: Shape | None
) -> Callable[..., Array]:
    """For the current ``device``."""
    return prepare(IDENTITY, accumulator_type(dtype), dtype, source[1], strides, [source])


def converted(array: Array, dtype: ArrayType, strides: Shape | None = None) -> Array:
    """A copy with that dtype, and with those strides or contiguous ones."""
    device = api.getDevice()
    if array.size and array.data.device_id == device and local.rehearsal is None:
        return _conversion(device, signature(array), dtype, strides)(array)
    return evaluate(IDENTITY, (array,), accumulator_type(dtype), dtype, array.shape, strides)


def copy(array: Array) -> Array:
    return converted(array, array.dtype)


def cast(array: Array, dtype: ArrayType) -> Array:
    return array if array.dtype == dtype else converted(array, dtype)


def aligned(array: Array, unit: int = VECTOR_BYTES) -> Array:
    """Contiguous, and at a multiple of ``unit`` bytes."""
    return copy(array) if array.data.ptr % unit else contiguous(array)


def contiguous(array: Array) -> Array:
    return array if array.flags.c_contiguous else copy(array)
