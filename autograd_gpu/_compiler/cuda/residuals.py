"""Passes that leave a residual stream's additions to the layer norms beside them.

Fusion joins only loops. But in a transformer a norm reads each such sum at once, and in backward
the norm's gradient is one of its terms. The kernels round as the loops would.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from ..._backends.cuda import layer_norm
from ..._backends.cuda.arguments import VECTOR_BYTES
from ..._core.devices import Device
from ..._core.dtypes import accumulator
from ..._core.structured import gpu_primitive
from ..ir import Call, Graph, Op, Ref, refs_in
from ..loops import Loop, Store, Value
from ..uses import Uses

_forward = gpu_primitive("add_layer_norm", results=("result", "mean", "rstd", "total"))(
    layer_norm.forward
)
_backward = gpu_primitive(  # which leaves out those that are not wanted
    "layer_norm_backward_add", results=("grad_input", "grad_weight", "grad_bias", "narrowed")
)(layer_norm.backward)

_FARTHEST = 4  # ops that an addition may move down; until there, both of its terms take memory


def _is_flat(ref: Ref) -> bool:
    return ref.is_contiguous and not ref.offset % VECTOR_BYTES


def _norms(graph: Graph, device: Device, name: str) -> Iterator[tuple[int, Call]]:
    """The calls whose input, and gradient if they have one, lie as the kernels need."""
    for position, op in enumerate(graph.ops):
        if isinstance(op, Call) and op.name == name and op.devices == {device}:
            given = dict(zip(op.primitive.parameters, op.args, strict=True))
            is_flat = all(_is_flat(given[each]) for each in ("input", "grad") if each in given)
            if is_flat and layer_norm.may_add(given["input"].shape, given["dims"]):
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
    is_plain = len(terms) == 2 and all(map(_is_flat, terms))
    if (
        is_plain
        and terms[0].dtype is dtype
        and dtype in (terms[1].dtype, accumulator(terms[1].dtype))
    ):
        return terms
    return []


def _is_made_by(uses: Uses, ref: Ref, position: int) -> bool:
    """Whether that op could as well allocate ``ref``."""
    return uses.is_new_at(ref, position) and ref.is_contiguous


def _addition_before(uses: Uses, position: int, total: Ref) -> tuple[int, list[Ref]] | None:
    """The loop that only adds up ``total``, and its terms, if it may move to ``position``."""
    at = uses.writers.get(total.buffer, [-1])[0]
    if not 0 <= at < position <= at + _FARTHEST or uses.readers[total.buffer][0] != position:
        return None
    if not isinstance(loop := uses.ops[at], Loop) or len(loop.stores) > 1:
        return None
    terms, (written,) = _terms(loop, loop.stores[0]), loop.writes
    is_all = _is_made_by(uses, written, at) and total.is_whole and total.dtype is written.dtype
    if not (terms and is_all) or uses.may_change([total, *terms], at, position):
        return None
    return at, [_shaped(each, total) for each in terms]


def _fold_forward(graph: Graph, device: Device) -> Graph:
    """The addition moves down into the norm, which must be the first to read it."""
    uses, ops = Uses(graph), dict(enumerate(graph.ops))
    for position, call in _norms(graph, device, "layer_norm"):
        total, *others = call.args
        is_parameter = any(ref.buffer is total.buffer for ref in refs_in(others))
        if not is_parameter and (found := _addition_before(uses, position, total)):
            at, (input, addend) = found
            args, results = (input, *others, addend), (*call.results, total)
            ops[position] = dataclasses.replace(
                call, primitive=_forward, args=args, results=results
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
    (own, *results), of_grad = call.results, call.args[0].dtype
    stores = [each for each in loop.stores if _is_made_by(uses, each.ref, at)]
    for store in stores:
        terms = [_shaped(each, own) for each in _terms(loop, store) if each.size == own.size]
        if own not in terms or any(each.dtype is not own.dtype for each in terms):
            continue
        addend, cast = terms[1 - terms.index(own)], Value("convert", of_grad, (store.value,))
        taken = [store, *[each for each in stores if loop.values[each.value] == cast][:1]]
        rest = _without(loop, taken)
        is_ready = not uses.may_change([addend], position - 1, at)  # nor made by the norm itself
        if not is_ready or any(ref.buffer is own.buffer for op in rest for ref in op.reads):
            continue
        total, *narrowed = (_shaped(each.ref, own) for each in taken)
        args, made = (*call.args, addend, bool(narrowed)), (total, *results, *narrowed)
        return [dataclasses.replace(call, primitive=_backward, args=args, results=made), *rest]
    return []


def _fold_backward(graph: Graph, device: Device) -> Graph:
    """The addition moves up into the norm, and so does a cast of it for the next product."""
    uses, ops = Uses(graph), [[op] for op in graph.ops]
    for position, call in _norms(graph, device, "layer_norm_backward"):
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
