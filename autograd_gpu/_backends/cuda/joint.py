"""Evaluates several scalar formulas in one pass over their operands, and sums some of them."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._codegen import cuda as printer
from ..._codegen.formula import Formula
from ..layout import broadcast_shapes, dense_strides, repeated_dims, result_strides
from ..types import Array, ArrayType, Shape
from .arguments import C_TYPES
from .launcher import THREADS
from .memory import empty
from .packs import Strided
from .pointwise import (
    Formulas,
    Plan,
    Signature,
    as_arguments,
    declared,
    full,
    generated_kernel,
    parameters_of,
    signature,
    signature_of_new,
    strided,
)
from .recipes import planned_once
from .runtime import cupy
from .summation import Summation, Total
from .traversal import in_memory_order, main_array, traverse


class Target(NamedTuple):
    """A result. Its formula is summed over the dimensions along which it would be broadcast."""

    shape: Shape
    dtype: ArrayType
    divisor: int = 1  # of a sum


class _Pass(NamedTuple):
    """A loop over ``shape``."""

    formulas: Formulas
    compute: ArrayType
    shape: Shape
    divisors: tuple[int | None, ...]  # for each result; None unless it is summed
    may_cut: bool = True

    def summation(self, arrays: Sequence[Strided], part_stride: int = 0) -> Summation:
        totals = [None if n is None else Total(self.compute, n, part_stride) for n in self.divisors]
        return Summation(*in_memory_order(self.shape, arrays), totals)


class _Detour(NamedTuple):
    """The arrays that take the place of the sums, for a second pass to add up."""

    shape: Shape
    strides: Shape | None
    may_cut: bool


def summed_dims(target: Shape, shape: Shape) -> Shape:
    return tuple([dim for dim in repeated_dims(target, shape) if shape[dim] > 1])


@functools.lru_cache(maxsize=1024)
def _plan(
    work: _Pass, results: tuple[Signature, ...], operands: tuple[Signature | None, ...]
) -> tuple[Plan, _Detour | None]:
    formulas, compute, shape, divisors, may_cut = work
    summed = frozenset(at for at, divisor in enumerate(divisors) if divisor is not None)

    def arrays() -> list[Strided]:
        return [strided(each, shape) for each in (*results, *filter(None, operands))]

    def replacing_sums(other: Signature) -> tuple[Signature, ...]:
        return tuple([other if at in summed else each for at, each in enumerate(results)])

    def plan(loop: printer.AnyLoop, *launch: Any) -> Plan:
        inputs = declared(parameters_of(formulas), compute, operands)
        types = tuple([C_TYPES[each[0]] for each in results])
        return Plan(generated_kernel(formulas, inputs, compute, types, loop, summed), *launch)

    if not summed:
        walk = traverse(shape, arrays(), len(results))
        return plan(walk.loop, *walk.extents, walk.arguments), None
    summation, detour = work.summation(arrays()), None
    if summation.needs_tiles:
        strides = dense_strides(shape, main_array(shape, arrays()).strides)
        results = replacing_sums(signature_of_new(compute, shape, strides))
        unsummed = work._replace(divisors=(None,) * len(results))
        return _plan(unsummed, results, operands)[0], _Detour(shape, strides, True)
    division = summation.divide(may_cut)
    if division.parts > 1:
        dims = summed_dims(results[min(summed)][1], shape)
        kept = tuple([1 if dim in dims else size for dim, size in enumerate(shape)])
        results = replacing_sums(signature_of_new(compute, kept))
        undivided = work._replace(divisors=tuple([divisor and 1 for divisor in divisors]))
        summation = undivided.summation(arrays(), math.prod(kept))
        detour = _Detour((division.parts, *kept), None, False)
    loop, arguments = summation.loop(division)
    return plan(loop, (division.blocks,), (THREADS,), arguments), detour


@functools.cache
def _totals(count: int) -> Formulas:
    return tuple([Formula("total", lambda part: part, (f"part{at}",)) for at in range(count)])


def _run(work: _Pass, results: Sequence[Array], operands: Sequence[Any]) -> None:
    values, signatures = as_arguments(operands, parameters_of(work.formulas).values(), work.compute)
    plan, detour = _plan(work, tuple(map(signature, results)), tuple(signatures))
    if detour is None:
        plan.kernel(plan.grid, plan.block, *results, *values, *plan.rest)
        return
    divisors = {at: each for at, each in enumerate(work.divisors) if each is not None}
    parts = {at: empty(detour.shape, work.compute, detour.strides) for at in divisors}
    written = [parts.get(at, each) for at, each in enumerate(results)]
    plan.kernel(plan.grid, plan.block, *written, *values, *plan.rest)
    adding = _totals(len(parts)), work.compute, detour.shape, tuple(divisors.values())
    _run(_Pass(*adding, detour.may_cut), [results[at] for at in parts], [*parts.values()])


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
        dims = summed_dims(target.shape, shape)
        own = None if dims or strides is None else strides[len(shape) - len(target.shape) :]
        results.append(empty(target.shape, target.dtype, own))
        groups.setdefault(dims, []).append(at)
    whole = groups.pop((), [])
    for summed in groups.values() or [[]]:
        chosen = tuple([formulas[at] for at in whole + summed])
        divisors = (None,) * len(whole) + tuple([targets[at].divisor for at in summed])
        inputs = [operands[name] for name in parameters_of(chosen)]
        _run(
            _Pass(chosen, compute, shape, divisors), [results[at] for at in whole + summed], inputs
        )
        whole = []
    return tuple(results)
