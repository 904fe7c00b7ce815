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
    waiting, buffers, release = task.waiting, task.buffers, not task.keep_graph
    partial, array_type = task.is_partial, grad._array.dtype
    sums: dict[Node, list[Any]] = {}  # the flows that are still incomplete
    leaving: list[_Flow] = []
    heap: list[tuple[int, Any, Array, int]] = []
    node: Any = first
    array, count = grad._array, 1
    while True:
        a, b, result = node._a, node._b, node._result
        intact = not (node._freed or (result is not None and result.version))
        if intact and node._a_version is not None:
            intact, a = a._storage.version == node._a_version, a._array
        if intact and node._b_version is not None:
            intact, b = b._storage.version == node._b_version, b._array
        if not intact:
            if node is first:
                return None
            leaving.append((node, array, count))
            break
        values = array, a, b, None if result is None else result.buffer
        following: Any = None
        slopes = node._op.slopes
        for side in (0,) if node._second is None else (0, 1):
            edge = node._second if side else node._first
            if edge is None or (partial and not task.will_reach(edge.node)):
                continue
            (formula, pick), count = slopes[side], 1
            array = values[0] if formula is None else formula(*pick(values))
            is_unnamed = type(edge) is ShortcutNode
            if (
                node.shape != edge.shape
                or array.dtype is not array_type
                or not (is_unnamed or edge.index == 0)
            ):
                leaving.append((edge, array, 1))
                continue
            target = edge if is_unnamed else edge.node
            if (expected := waiting[target]) > 1:
                entry = sums.get(target)
                if entry is None:
                    sums[target] = [edge, array, 1]
                    continue
                entry[1] = array = entry[1] + array
                entry[2] = count = entry[2] + 1
                if count < expected:
                    continue
                del sums[target]
            if not is_unnamed and (target in buffers or not _is_plain(task, target)):
                leaving.append((edge, array, count))
                if not isinstance(target, AccumulateGrad):
                    floor = max(floor, target._sequence)
                continue
            if following is not None:
                heapq.heappush(heap, following)
            following = -target._sequence, target, array, count
        if release and not (a is None and b is None and result is None):
            node._freed = True
            node._a = node._b = node._result = None
        if heap:
            following = heapq.heappushpop(heap, following) if following else heapq.heappop(heap)
        if following is None:
            break
        order, node, array, count = following
        if -order < floor:
            heap.append(following)
            break
    leaving += [entry[1:] for entry in heap] + [(e, total, n) for e, total, n in sums.values()]
    return _hand_back(task, leaving, grad)


def _hand_back(task: GraphTask, leaving: list[_Flow], grad: Tensor) -> list[Ready]:
    tensors, seen = {id(grad._array): grad}, set()
    for _, array, _ in leaving:
        if id(array) not in tensors:
            tensors[id(array)] = adopt(array, grad._dtype, False)
        elif id(array) in seen:  # see Note [Owning a gradient]
            tensors[id(array)]._storage.escaped = True
        seen.add(id(array))
    ready = []
    for edge, array, count in leaving:
        ready += task.deliver(None, (edge,), (tensors[id(array)],), count)
    return ready
