"""A pass that lets CUDA kernels read and write half types themselves, in place of casts.

Autocast puts such casts around a layer norm, and programs put them before a loss or a softmax. The
kernels compute in float32 and round once whatever they store, so the results stay the same.
"""

from __future__ import annotations

import dataclasses
from typing import TypeGuard

from .._core.devices import Device
from .._core.dtypes import DType, bfloat16, float16, float32
from .ir import Buffer, Call, Graph, Op, Ref
from .loops import Body, Loop, copy_loop

_HALVES = (float16, bfloat16)
# The kernels whose first argument may be a half type, whatever their other types.
_WIDEN_FIRST = {"cross_entropy", "layer_norm", "layer_norm_backward", "log_softmax", "softmax"}
# Those whose last argument is the dtype of their first result.
_ROUND_TO_LAST = {"layer_norm", "log_softmax_backward", "softmax_backward"}
# Those whose first result is the gradient of their second argument, and has its dtype.
_ROUND_LIKE_SECOND = {"cross_entropy_backward", "layer_norm_backward"}


class _Twins(dict[Buffer, Ref]):
    """For a float32 buffer, all of one that has the same elements in a half type."""

    def add(self, wide: Buffer, dtype: DType) -> None:
        self[wide] = Ref.new((wide.nbytes // float32.itemsize,), dtype, wide.device)

    def __call__(self, ref: Ref) -> Ref:
        if ref.buffer not in self or ref.dtype is not float32:
            return ref
        twin = self[ref.buffer]
        return Ref(twin.buffer, twin.dtype, ref.shape, ref.strides, ref.offset // 2)


def _is_copy(op: Op) -> bool:
    """Whether it is a loop that only moves elements, and perhaps converts them."""
    if not isinstance(op, Loop) or op.summed or len(op.stores) > 1:
        return False
    return [value.function for value in op.values] in (["load"], ["load", "convert"])


def _copy_like(op: Op, twins: _Twins) -> Loop:
    assert isinstance(op, Loop)
    return copy_loop(twins(op.writes[0]), twins(op.reads[0]), op.sources[0], op.region)


def _with_argument(call: Call, position: int, value: object) -> Call:
    args = list(call.args)
    args[position] = value
    return dataclasses.replace(call, args=tuple(args))


def _is_kernel(op: Op, names: set[str], device: Device) -> TypeGuard[Call]:
    return (
        isinstance(op, Call) and op.name in names and op.devices == {device} and not op.is_barrier
    )


def _read_halves(graph: Graph, device: Device) -> tuple[Graph, _Twins]:
    """Give each widened array a twin. Later passes remove those that are mere copies, or unused."""
    ops, twins, writers, inputs = list[Op](), _Twins(), graph.writers(), set(graph.inputs)
    for op in graph.ops:
        if _is_copy(op):
            (source,), (target,) = map(twins, op.reads), op.writes
            is_new = len(writers[target.buffer]) == 1 and target.buffer not in inputs
            if source.dtype in _HALVES and target.dtype is float32 and target.is_whole and is_new:
                twins.add(target.buffer, source.dtype)
                ops.append(_copy_like(op, twins))
        elif _is_kernel(op, _WIDEN_FIRST, device):
            op = _with_argument(op, 0, twins(op.args[0]))
        ops.append(op)
    return graph.with_ops(ops), twins


def _is_fill(op: Op) -> bool:
    return isinstance(op, Loop) and not (op.reads or op.summed)


def _fill_like(op: Op, twins: _Twins) -> Loop:
    assert isinstance(op, Loop)
    body, (store,), target = Body.continuing(op), op.stores, twins(op.writes[0])
    rounded = store._replace(ref=target, value=body.convert(store.value, target.dtype))
    return body.finish([rounded], op.sources, op.region)


class _Narrower:
    """Has a kernel write the half type to which all of its result is cast, even after copies."""

    def __init__(self, graph: Graph, widened: _Twins) -> None:
        self.ops, self._external, self._widened = list(graph.ops), graph.external, widened
        self._readers, self._writers = graph.readers(), graph.writers()

    def narrow(self, position: int, call: Call) -> None:
        if not (twins := self._twins_of(call.results[0].buffer)):
            return
        users = {at for buffer in twins for at in self._readers[buffer] + self._writers[buffer]}
        refs = [ref for at in users for ref in self.ops[at].reads + self.ops[at].writes]
        if any(ref.buffer in twins and ref.dtype is not float32 for ref in refs):
            return
        others = {at: self.ops[at] for at in users - {position}}
        if not all(
            _is_fill(op) or (_is_copy(op) and op.reads[0].buffer in twins) for op in others.values()
        ):
            return
        if writing := self._writing(call, twins(call.results[0]).dtype):
            self.ops[position] = writing.remap(twins)
            for at, op in others.items():
                self.ops[at] = _copy_like(op, twins) if op.reads else _fill_like(op, twins)

    def _twins_of(self, result: Buffer) -> _Twins:
        """For it and its float32 copies; none, unless all end in casts to one half type."""
        group, dtypes, twins = [result], set(), _Twins()
        for buffer in group:
            readers = [self.ops[at] for at in self._readers[buffer]]
            if buffer in self._external or not all(map(_is_copy, readers)):
                return twins
            for (target,) in (op.writes for op in readers):
                if target.dtype is not float32:
                    dtypes.add(target.dtype)
                elif target.buffer not in group:
                    group.append(target.buffer)
        if len(dtypes) == 1 and (dtype := dtypes.pop()) in _HALVES:
            for buffer in group:
                twins.add(buffer, dtype)
        return twins

    def _writing(self, call: Call, dtype: DType) -> Call | None:
        if call.name in _ROUND_TO_LAST:
            return _with_argument(call, -1, dtype)
        if call.name == "layer_norm_backward" and not call.args[-1][0]:
            return None  # its first result is a parameter's gradient
        half = self._widened(call.args[1])
        return _with_argument(call, 1, half) if half.dtype is dtype else None


def fold_casts(graph: Graph, device: Device) -> Graph:
    """For a graph that is lowered, but not yet simplified or fused."""
    graph, widened = _read_halves(graph, device)
    narrower, names = _Narrower(graph, widened), _ROUND_TO_LAST | _ROUND_LIKE_SECOND
    for position, op in enumerate(graph.ops):
        if _is_kernel(op, names, device):
            narrower.narrow(position, op)
    return graph.with_ops(narrower.ops)
