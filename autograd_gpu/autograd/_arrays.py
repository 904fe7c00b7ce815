"""First-order backward through a run of pointwise CPU nodes, on raw arrays.

It is the other half of ``_core.fastpath``. While nothing is watching, a gradient that goes from
one such node to the next needs no Tensor, no buffer and no lock.
"""

from __future__ import annotations

import heapq
from typing import Any

from .._backends.types import Array
from .._core.fastpath import ShortcutNode, adopt
from .._core.history import AccumulateGrad
from .._core.node import Edge, Node
from .._core.state import process
from .._core.tensor import Tensor
from ._task import GraphTask, Ready

_Flow = tuple[Edge, Array, int]  # a gradient for an edge: the sum of so many contributions


def _is_plain(task: GraphTask, node: Node) -> bool:
    return isinstance(node, ShortcutNode) and node._hooks is None and task.passes_through(node)


def can_start(task: GraphTask, node: Node, grad: Tensor) -> bool:
    return (
        _is_plain(task, node)
        and grad._array.flags.c_contiguous
        and not (task.state.grad_enabled or task.state.general or process.general)
    )


def run(task: GraphTask, first: Node, grad: Tensor, floor: int) -> list[Ready] | None:
    """Run ``first`` and what follows it, until a node numbered below ``floor`` would be next.

    The engine has a node of that number ready, so the order stays that of the general path. A
    node whose saved tensors are not in order is left to that path too; None if it is ``first``.
    """
    flows, waiting, release = _Flows(task, grad, floor), task.waiting, not task.keep_graph
    partial, array_type, ready = task.is_partial, grad._array.dtype, flows.ready
    node: Any = first
    array, count = grad._array, 1
    while True:
        a, b, result = node._a, node._b, node._result
        intact = not node._freed
        if result is not None:
            intact, result = not result.version, result.buffer
        if intact and node._a_version is not None:
            intact, a = a._storage.version == node._a_version, a._array
        if intact and node._b_version is not None:
            intact, b = b._storage.version == node._b_version, b._array
        if not intact:
            if node is first:
                return None
            flows.leaving.append((node, array, count))
            break
        values = array, a, b, result
        if release and not (result is None and a is None and b is None):
            node._freed = True
            node._a = node._b = node._result = None
        edge = node._second
        if edge is not None and (not partial or task.will_reach(edge.node)):
            formula, pick = node._op.slopes[1]
            flows.send(node, edge, array if formula is None else formula(*pick(values)))
        edge = node._first
        if edge is not None and (not partial or task.will_reach(edge.node)):
            formula, pick = node._op.slopes[0]
            if formula is not None:
                array = formula(*pick(values))
            if (  # straight on along a chain, which is what `send` and the heap would come to
                type(edge) is ShortcutNode
                and not ready
                and waiting[edge] == 1
                and edge._sequence >= flows.floor
                and edge.shape == node.shape
                and array.dtype is array_type
            ):
                node, count = edge, 1
                continue
            flows.send(node, edge, array)
        if not ready or -ready[0][0] < flows.floor:
            break
        _, node, array, count = heapq.heappop(ready)
    return flows.hand_back()


class _Flows:
    """The gradients that are on their way, as arrays."""

    def __init__(self, task: GraphTask, start: Tensor, floor: int) -> None:
        self._task, self._start, self._array_type = task, start, start._array.dtype
        self.floor = floor
        self._incomplete: dict[Node, list[Any]] = {}
        self.ready: list[tuple[int, Any, Array, int]] = []  # a heap, by sequence number
        self.leaving: list[_Flow] = []  # for the general path

    def send(self, source: ShortcutNode, edge: Any, array: Array) -> None:
        if source.shape != edge.shape or array.dtype is not self._array_type or edge.index:
            self.leaving.append((edge, array, 1))
            return
        task, count, is_unnamed = self._task, 1, type(edge) is ShortcutNode
        target = edge if is_unnamed else edge.node
        if (expected := task.waiting[target]) > 1:
            flow = self._incomplete.get(target)
            if flow is None:
                self._incomplete[target] = [edge, array, 1]
                return
            flow[1] = array = flow[1] + array
            flow[2] = count = flow[2] + 1
            if count < expected:
                return
            del self._incomplete[target]
        if is_unnamed or (target not in task.buffers and _is_plain(task, target)):
            heapq.heappush(self.ready, (-target._sequence, target, array, count))
            return
        self.leaving.append((edge, array, count))
        if not isinstance(target, AccumulateGrad):
            self.floor = max(self.floor, target._sequence)

    def hand_back(self) -> list[Ready]:
        """Give all that is left to the engine, as tensors."""
        flows = [*self.leaving, *(each[1:] for each in self.ready), *self._incomplete.values()]
        tensors, seen = {id(self._start._array): self._start}, set()
        for _, array, _ in flows:
            if id(array) not in tensors:
                tensors[id(array)] = adopt(array, self._start._dtype, False)
            elif id(array) in seen:  # see Note [Owning a gradient]
                tensors[id(array)]._storage.escaped = True
            seen.add(id(array))
        ready = []
        for edge, array, count in flows:
            ready += self._task.deliver(None, (edge,), (tensors[id(array)],), count)
        return ready
