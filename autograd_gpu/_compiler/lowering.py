"""Turns the calls of pointwise ops, copies, fills and sums into loops."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

from .._backends import layout
from .._codegen.formula import Formula
from .._core.dtypes import BY_ARRAY_TYPE, DType, accumulator, bool_
from .._core.joint import Joint
from .._core.pointwise import Pointwise
from .._core.primitive import Primitive
from .._ops.layers import glu
from .ir import Call, Graph, Op, Ref, refs_in
from .loops import Body, Loop, Store, copy_loop


def pointwise_op(primitive: Primitive[Any]) -> Pointwise | None:
    """The pointwise op that ``primitive`` is, or is the in-place form of."""
    owner = getattr(primitive.compute, "__self__", None)
    return owner if isinstance(owner, Pointwise) else None


def _evaluated(
    formula: Formula, operands: Sequence[Any], wide: DType, target: Ref, name: str, region: int
) -> Loop:
    """``operands`` are Refs and numbers, and ``wide`` is the dtype to compute in."""
    body, values = Body(), {}
    for parameter, is_boolean, operand in zip(
        formula.parameters, formula.booleans, operands, strict=True
    ):
        if isinstance(operand, Ref):
            values[parameter] = body.load(operand.expand(target.shape))
        else:
            values[parameter] = body.constant(operand, bool_ if is_boolean else wide)

    def value_of(atom: Any, is_boolean: bool) -> int:
        dtype = bool_ if is_boolean else wide
        if isinstance(atom, str):
            return body.convert(values[atom], dtype)
        return body.constant(atom, dtype)

    program = formula.program
    for step in program.steps:
        arguments = [
            value_of(each, step.takes_boolean(at)) for at, each in enumerate(step.arguments)
        ]
        values[step.target] = body.apply(step.function, *arguments)
    result = (
        values[program.result]
        if program.steps and isinstance(program.result, str)
        else value_of(program.result, False)
    )
    return body.finish([Store(target, body.convert(result, target.dtype))], [name], region)


def _pointwise(call: Call, op: Pointwise) -> list[Loop]:
    assert call.common is not None
    operands = [e if isinstance(e, Ref) else op._as_number(e, call.common) for e in call.args]
    wide = accumulator(call.common)
    return [_evaluated(op.formula, operands, wide, call.writes[0], call.name, call.region)]


def _joint(call: Call, op: Joint) -> list[Loop] | None:
    """A loop for each formula and each sum. Fusion knows better which belong together."""
    operands = dict(zip(op.parameters, call.args, strict=True))
    compute, shape, targets = operands["task"]
    shape = layout.broadcast_shapes(call.name, [shape, *(ref.shape for ref in call.reads)])
    if 0 in shape:
        return None
    wide, loops = BY_ARRAY_TYPE[compute], []
    for formula, target, result in zip(op.formulas, targets, call.results, strict=True):
        given, whole = [operands[name] for name in formula.parameters], result.expand(shape)
        if result.size == whole.size:
            loops.append(_evaluated(formula, given, wide, whole, formula.name, call.region))
            continue
        full = (
            e
            for e in refs_in(given)
            if e.shape == shape and not layout.is_expanded(shape, e.strides)
        )
        terms, body = Ref.new(shape, wide, result.buffer.device), Body()
        terms = terms.restride(shape, layout.dense_strides(shape, next(full, terms).strides))
        loops.append(_evaluated(formula, given, wide, terms, formula.name, call.region))
        total = Store(whole, body.load(terms), target.divisor(shape))
        loops.append(body.finish([total], ["mean" if target.is_mean else "sum"], call.region))
    return loops


def _copy(call: Call) -> list[Loop]:
    source = call.args[1 if call.name in ("copy_", "full") else 0]
    return [copy_loop(call.writes[0], source, call.name, call.region)]


def _cat(call: Call) -> list[Loop]:
    (parts, dim), (result,), loops, start = call.args, call.results, [], 0
    for part in parts:
        if part.size:
            loops.append(
                copy_loop(result.narrow(dim, start, part.shape[dim]), part, "cat", call.region)
            )
            start += part.shape[dim]
    return loops


def _roll(call: Call) -> list[Loop]:
    def block(ref: Ref, place: tuple[slice, ...]) -> Ref:
        for dim, run in enumerate(place):
            ref = ref.narrow(dim, run.start, run.stop - run.start)
        return ref

    (input, shifts), (result,) = call.args, call.results
    return [
        copy_loop(block(result, new), block(input, old), "roll", call.region)
        for new, old in layout.rolled_blocks(input.shape, shifts)
    ]


def _sum(call: Call) -> list[Loop] | None:
    (input, dims, *_), (result,) = call.args, call.results
    if not input.size or result.dtype is bool_:
        return None
    kept = result.view(layout.kept_shape(input.shape, dims))
    assert kept is not None
    body, count = Body(), math.prod([input.shape[dim] for dim in dims])
    value = body.convert(body.load(input), accumulator(result.dtype) if count > 1 else result.dtype)
    store = Store(kept.expand(input.shape), value, count if call.name == "mean" else 1)
    return [body.finish([store], [call.name], call.region)]


def _halves(whole: Ref, dim: int) -> list[Ref]:
    half = whole.shape[dim] // 2
    return [whole.narrow(dim, start, half) for start in (0, half)]


def _glu(call: Call) -> list[Loop]:
    """Forward or backward, of the whole input."""
    *grad, input, dim = call.args
    (result,), wide = call.results, accumulator(input.dtype)
    given = dict(zip(("input", "gate", "grad"), (*_halves(input, dim), *grad), strict=False))
    formulas, targets = (
        (glu.GRADIENTS, _halves(result, dim)) if grad else ((glu.FORMULA,), [result])
    )
    return [
        _evaluated(each, [given[n] for n in each.parameters], wide, target, call.name, call.region)
        for each, target in zip(formulas, targets, strict=True)
    ]


_RULES: dict[str, Callable[[Call], list[Loop] | None]] = {
    **dict.fromkeys(("clone", "to_copy", "copy_", "full"), _copy),
    "empty": lambda call: [],
    "cat": _cat,
    "roll": _roll,
    "glu": _glu,
    "glu_backward": _glu,
    "sum": _sum,
    "mean": _sum,
}


def _is_sound(loop: Loop) -> bool:
    """Whether no element is read after another index has written it."""
    target = loop.writes[0]
    return not any(ref != target and ref.overlaps(target) for ref in loop.reads)


def _as_loops(call: Call) -> list[Loop] | None:
    op = pointwise_op(call.primitive)
    if len(call.devices) != 1 or call.is_barrier:
        return None
    if isinstance(call.primitive, Joint):
        return _joint(call, call.primitive)
    if not (op or call.name in _RULES):
        return None
    target = call.writes[0]
    if not target.size:
        return []
    if layout.may_overlap(target.shape, target.strides):  # windows that share elements
        return None
    return _pointwise(call, op) if op else _RULES[call.name](call)


def lower(graph: Graph, supports: Callable[[Loop], bool]) -> Graph:
    """Replace each call by loops, if there are such loops and the backend ``supports`` them."""
    ops: list[Op] = []
    for op in graph.ops:
        loops = _as_loops(op) if isinstance(op, Call) else None
        if loops is not None and all(_is_sound(loop) and supports(loop) for loop in loops):
            ops += loops
        else:
            ops.append(op)
    return graph.with_ops(ops)
