"""Evaluates several scalar formulas in one pass over their operands, and sums some of them."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._codegen import cuda as printer
from ..._codegen.formula import Formula
from ..layout import broadcast_shapes, repeated_dims, result_strides
from ..types import BOOL, Array, ArrayType, Shape
from .arguments import C_TYPES
from .launcher import THREADS
from .memory import empty
from .packs import Strided
from .pointwise import (
    Formulas,
    Plan,
    Signature,
    as_arguments,
    cast,
    declared,
    full,
    generated_kernel,
    parameters_of,
    signature,
    signature_of_new,
    strided,
)
from .recipes import planned_once
from .reductions import in_own_type
from .runtime import cupy
from .summation import Summation, Total
from .traversal import in_memory_order, traverse

_LARGE = 1 << 17  # elements; fewer take about as long as a launch, however they are read
_NARROWEST = 8  # bytes in an access; with fewer, a summing loop has too little in flight


class Target(NamedTuple):
    """A result. Its formula is summed over the dimensions along which it would be broadcast."""

    shape: Shape
    dtype: ArrayType
    is_mean: bool = False

    def divisor(self, shape: Shape) -> int:
        return math.prod(shape) // math.prod(self.shape) if self.is_mean else 1


class _Pass(NamedTuple):
    """A loop over ``shape``."""

    formulas: Formulas
    compute: ArrayType
    shape: Shape
    divisors: tuple[int | None, ...]  # for each result; None unless it is summed
    is_final: bool = False  # whether it adds up the parts that another has left

    def summation(self, arrays: Sequence[Strided], part_stride: int = 0) -> Summation:
        totals = [None if n is None else Total(self.compute, n, part_stride) for n in self.divisors]
        return Summation(*in_memory_order(self.shape, arrays), totals)


def _summed_dims(target: Shape, shape: Shape) -> Shape:
    return tuple([dim for dim in repeated_dims(target, shape) if shape[dim] > 1])


@functools.lru_cache(maxsize=1024)
def _plan(
    work: _Pass, results: tuple[Signature, ...], operands: tuple[Signature | None, ...]
) -> tuple[Plan, Shape | None] | None:
    """The launch, and the shape of the parts that it leaves in place of each sum, if any.

    None if the terms are better stored, since other loops and reductions suit more layouts.
    """
    formulas, compute, shape, divisors, is_final = work
    summed = frozenset(at for at, divisor in enumerate(divisors) if divisor is not None)

    def arrays() -> list[Strided]:
        return [strided(each, shape) for each in (*results, *filter(None, operands))]

    def plan(loop: printer.AnyLoop, *launch: Any) -> Plan:
        inputs = declared(parameters_of(formulas), compute, operands)
        types = tuple([C_TYPES[each[0]] for each in results])
        return Plan(generated_kernel(formulas, inputs, compute, types, loop, summed), *launch)

    if not summed:
        walk = traverse(shape, arrays(), len(results))
        return plan(walk.loop, *walk.extents, walk.arguments), None
    summation, parts = work.summation(arrays()), None
    division = summation.divide(may_cut=not is_final)
    access = division.run * max(each[0].itemsize for each in filter(None, operands))
    is_narrow = access < _NARROWEST and math.prod(shape) >= _LARGE and not is_final
    if is_narrow or summation.needs_tiles:
        return None
    if division.parts > 1:
        kept = (1,) * (len(shape) - len(own := results[min(summed)][1])) + own
        parts, part = (division.parts, *kept), signature_of_new(compute, kept)
        results = tuple([part if at in summed else each for at, each in enumerate(results)])
        undivided = work._replace(divisors=tuple([divisor and 1 for divisor in divisors]))
        summation = undivided.summation(arrays(), math.prod(kept))
    loop, arguments = summation.loop(division)
    return plan(loop, (division.blocks,), (THREADS,), arguments), parts


@functools.cache
def _totals(count: int) -> Formulas:
    return tuple([Formula("total", lambda part: part, (f"part{at}",)) for at in range(count)])


def _launch(work: _Pass, results: Sequence[Array], operands: Sequence[Any]) -> bool:
    """Whether it had a plan."""
    values, signatures = as_arguments(operands, parameters_of(work.formulas).values(), work.compute)
    if (planned := _plan(work, tuple(map(signature, results)), tuple(signatures))) is None:
        return False
    (kernel, grid, block, rest), shape = planned
    if shape is None:
        kernel(grid, block, *results, *values, *rest)
        return True
    divisors = {at: each for at, each in enumerate(work.divisors) if each is not None}
    parts = {at: empty(shape, work.compute) for at in divisors}
    kernel(grid, block, *[parts.get(at, each) for at, each in enumerate(results)], *values, *rest)
    adding = _Pass(_totals(len(parts)), work.compute, shape, tuple(divisors.values()), True)
    return _launch(adding, [results[at] for at in parts], [*parts.values()])


def evaluate_into(
    results: Sequence[Array], formulas: Formulas, compute: ArrayType, operands: Sequence[Array]
) -> None:
    """Nothing is summed. The ``results`` have one shape, and overlap no operand."""
    _launch(_Pass(formulas, compute, results[0].shape, (None,) * len(results)), results, operands)


def _through_terms(
    work: _Pass, results: list[Array], operands: list[Any], dims: Shape, strides: Shape | None
) -> list[Array]:
    """``results``, with new arrays for the sums, whose terms are stored and then reduced."""
    types = {each.dtype for each in operands if isinstance(each, cupy.ndarray)} - {BOOL}
    written = results.copy()
    for at, (result, divisor) in enumerate(zip(results, work.divisors, strict=True)):
        if divisor is not None:  # a half type might not hold the terms of wider operands
            dtype = result.dtype if types == {result.dtype} else work.compute
            written[at] = empty(work.shape, dtype, strides)
    _launch(work._replace(divisors=(None,) * len(results)), written, operands)
    for at, (result, divisor) in enumerate(zip(results, work.divisors, strict=True)):
        if divisor is not None:
            total = in_own_type("Sum" if divisor == 1 else "Mean", written[at], dims, True)
            written[at] = cast(total, result.dtype).reshape(result.shape)
    return written


@planned_once
def evaluate(
    formulas: Formulas, compute: ArrayType, shape: Shape, targets: tuple[Target, ...], *given: Array
) -> tuple[Array, ...]:
    """``given`` has an array or a number for each of the formulas' parameters.

    They broadcast with ``shape``. Each set of dimensions that is summed takes a pass.
    """
    operands = dict(zip(parameters_of(formulas), given, strict=True))
    arrays = [each for each in given if isinstance(each, cupy.ndarray)]
    shape = broadcast_shapes(formulas[0].name, [shape, *(each.shape for each in arrays)])
    if 0 in shape:
        return tuple([full(each.shape, 0, each.dtype) for each in targets])
    strides = result_strides(shape, arrays)
    results, groups = [], dict[Shape, list[int]]()
    for at, target in enumerate(targets):
        dims = _summed_dims(target.shape, shape)
        own = None if dims or strides is None else strides[len(shape) - len(target.shape) :]
        results.append(empty(target.shape, target.dtype, own))
        groups.setdefault(dims, []).append(at)
    whole = groups.pop((), [])
    for dims, summed in groups.items() or [((), [])]:
        chosen, whole = whole + summed, []
        divisors = tuple([targets[at].divisor(shape) if at in summed else None for at in chosen])
        work = _Pass(tuple([formulas[at] for at in chosen]), compute, shape, divisors)
        inputs = [operands[name] for name in parameters_of(work.formulas)]
        outs = [results[at] for at in chosen]
        if not _launch(work, outs, inputs):
            outs = _through_terms(work, outs, inputs, dims, strides)
        for at, out in zip(chosen, outs, strict=True):
            results[at] = out
    return tuple(results)
