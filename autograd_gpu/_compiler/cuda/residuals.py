"""Passes that leave a residual stream's additions to the layer norms beside them.

Fusion joins only loops. But in a transformer a norm reads each such sum at once, and in backward
the norm's gradient is one of its terms. The kernels round as the loops would.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from ..._backends.cuda import layer_norm
from ..._core.devices import Device
from ..._core.dtypes import accumulator
from ..._core.structured import gpu_primitive
from ..ir import Call, Graph, Op, Ref, refs_in
from ..loops import Loop, Store, Value
from ..uses import Uses

_forward = gpu_primitive("add_layer_norm", results=("result", "mean", "rstd", "total"))(
    layer_norm.forward
)
_backward = gpu_primitive(
    "layer_norm_backward_add", results=("grad_input", "grad_weight", "grad_bias", "narrowed")
)(layer_norm.backward)


def _norms(
    graph: Graph, device: Device, name: str, arrays: int, dims_at: int
) -> Iterator[tuple[int, Call]]:
    """The calls whose first ``arrays`` lie as the kernels need."""
    for position, op in enumerate(graph.ops):
        if (
            isinstance(op, Call)
            and op.name == name
            and op.devices == {device}
            and not op.is_barrier
        ):
            is_flat = all(ref.is_contiguous for ref in op.args[:arrays])
            if is_flat and layer_norm.may_add(op.args[0].shape, op.args[dims_at]):
                yield position, op


def _shaped(ref: Ref, like: Ref) -> Ref:
    return ref.restride(like.shape, like.strides)


def _terms(loop: Loop, store: Store) -> list[Ref]:
    """The two arrays that ``store`` is the sum of, the wider first; none if it is anything else."""

    def unconverted(position: int) -> Value:
        value = loop.values[position]
        return loop.values[value.operands[0]] if value.function == "convert" else value

    total, dtype = unconverted(store.value), store.ref.dtype
    if total.function != "add" or total.dtype is not accumulator(dtype):
        return []
    terms = [value.ref for value in map(unconverted, total.operands) if value.ref is not None]
    terms.sort(key=lambda ref: ref.dtype is not dtype)
    is_plain = len(terms) == 2 and all(ref.is_contiguous for ref in (store.ref, *terms))
    if (
        is_plain
        and terms[0].dtype is dtype
        and dtype in (terms[1].dtype, accumulator(terms[1].dtype))
    ):
        return terms
    return []


def _is_made_by(uses: Uses, ref: Ref, position: int) -> bool:
    """Whether that op could as well allocate ``ref``."""
    is_first = uses.writers[ref.buffer][0] == position and ref.buffer not in uses.inputs
    return is_first and ref.is_whole and ref.is_contiguous


def _fold_forward(graph: Graph, device: Device) -> Graph:
    """The addition moves down into the norm, which must be the first to read it."""
    uses, ops = Uses(graph), dict(enumerate(graph.ops))
    for position, call in _norms(graph, device, "layer_norm", 1, 3):
        total, *others = call.args
        at = uses.writers.get(total.buffer, [position])[0]
        if not isinstance(loop := graph.ops[at], Loop) or len(loop.stores) > 1:
            continue
        terms, (written,) = _terms(loop, loop.stores[0]), loop.writes
        is_whole = _is_made_by(uses, written, at) and _shaped(written, total) == total
        if not (
            terms and is_whole and total.is_whole and uses.readers[total.buffer][0] == position
        ):
            continue
        if uses.may_change([total, *terms], at, position) or any(
            ref.buffer is total.buffer for ref in refs_in(others)
        ):
            continue
        input, addend = (_shaped(each, total) for each in terms)
        ops[position] = dataclasses.replace(
            call, primitive=_forward, args=(input, *others, addend), results=(*call.results, total)
        )
        del ops[at]
    return graph.with_ops([*ops.values()])


def _without(loop: Loop, taken: list[Store]) -> list[Loop]:
    """What is left of ``loop``, if anything, when it can load what those stores wrote."""
    values = list(loop.values)
    for store in taken:
        values[store.value] = Value("load", store.ref.dtype, ref=store.ref)
    stores = [store for store in loop.stores if store not in taken]
    rest = dataclasses.replace(loop, values=tuple(values))
    return [rest.keeping(stores).normalized()] if stores else []


def _with_addition(uses: Uses, position: int, call: Call, at: int, loop: Loop) -> list[Op]:
    """The norm's backward with the addition of ``loop``, and the rest of that; or nothing."""
    (own, *results), half = call.results, call.args[0].dtype
    stores = [each for each in loop.stores if _is_made_by(uses, each.ref, at)]
    for store in stores:
        terms = [_shaped(each, own) for each in _terms(loop, store) if each.size == own.size]
        if terms.count(own) != 1 or any(each.dtype is not own.dtype for each in terms):
            continue
        addend, cast = terms[1 - terms.index(own)], Value("convert", half, (store.value,))
        taken = [store, *[each for each in stores if loop.values[each.value] == cast][:1]]
        rest = _without(loop, taken)
        if uses.may_change([addend], position, at) or any(
            ref.buffer is own.buffer for ref in (addend, *(rest[0].reads if rest else ()))
        ):
            continue
        total, *narrowed = (_shaped(each.ref, own) for each in taken)
        args, made = (*call.args, addend, bool(narrowed)), (total, *results, *narrowed)
        return [dataclasses.replace(call, primitive=_backward, args=args, results=made), *rest]
    return []


def _fold_backward(graph: Graph, device: Device) -> Graph:
    """The addition moves up into the norm, and so does a cast of it for the next product."""
    uses, ops = Uses(graph), [[op] for op in graph.ops]
    for position, call in _norms(graph, device, "layer_norm_backward", 2, 6):
        at = uses.only_reader(call.results[0].buffer) if call.args[-1][0] else None
        if at is None or not isinstance(loop := graph.ops[at], Loop) or ops[at] != [loop]:
            continue
        if new := _with_addition(uses, position, call, at, loop):
            ops[position], ops[at] = new[:1], new[1:]
    return graph.with_ops([op for each in ops for op in each])


def fold_residuals(graph: Graph, device: Device) -> Graph:
    """For a graph whose loops are fused, so that it takes no addition that was free."""
    if not any(op.name.startswith("layer_norm") for op in graph.ops):
        return graph
    return _fold_backward(_fold_forward(graph, device), device)
