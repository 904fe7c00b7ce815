"""First-order backward through a run of CPU nodes, on raw arrays.

It is the other half of ``_core.fastpath``. While nothing is watching, a gradient that goes from
one node to the next needs no Tensor, no buffer and no lock. The nodes that can run here are the
shortcut's pointwise ones, and those of ops that declare a ``gradient_on_arrays``. A profiler that
needs no tensors lets them, and gets a range for each.
"""

from __future__ import annotations

import heapq
import itertools
from typing import Any

import numpy as np

from .._backends import layout
from .._backends.cpu.arrays import spanned_memory
from .._backends.cpu.reductions import total_to_shape
from .._backends.cpu.sums import RunningSum, ThinProduct
from .._backends.types import Array
from .._core.devices import CPU
from .._core.dtypes import DType, float32, float64
from .._core.fastpath import ShortcutNode, adopt
from .._core.history import AccumulateGrad
from .._core.node import Edge, Grads, Node
from .._core.record import allows_backward_shortcuts
from .._core.saved import SavedTensor
from .._core.tensor import Tensor, assemble
from ._reporting import start_node
from ._task import GraphTask, Ready

# A node, its gradient or a list with one per output, and how many contributions those add up.
_Flow = tuple[Any, Any, int]
_tie_breaker = itertools.count().__next__


def _is_plain(task: GraphTask, node: Node) -> bool:
    return node._runs_on_arrays and node._hooks is None and task.passes_through(node)


def can_start(task: GraphTask, node: Node, grads: Grads) -> bool:
    grad = grads[0]
    if task.state.watching.on and not allows_backward_shortcuts(task.state):
        return False
    return (
        grad is not None
        and grad._device is CPU
        and not task.state.grad_enabled
        and (grad._dtype is float32 or grad._dtype is float64)
        and _is_plain(task, node)
    )


def run(task: GraphTask, first: Any, grads: list[Any], floor: int) -> list[Ready] | None:
    """Run ``first`` and what follows it, until a node numbered below ``floor`` would be next.

    The engine has a node of that number ready, so the order stays that of the general path. A
    node whose saved tensors are not in order is left to that path too; None if it is ``first``.
    """
    is_reported = task.state.watching.on
    flows = (_ReportedFlows if is_reported else _Flows)(task, grads[0]._dtype, floor)
    arrays = [None if grad is None else grad._array for grad in grads]
    flow: _Flow | None = first, arrays if first._takes_all_grads else arrays[0], 1
    ready = flows.ready
    run_chain, run_rule = (_run_reported,) * 2 if is_reported else (_run_chain, _run_rule)
    while flow is not None:
        stuck = (run_chain if isinstance(flow[0], ShortcutNode) else run_rule)(flows, *flow)
        if stuck is not None:
            if stuck[0] is first:
                return None
            flows.leaving.append(stuck)
            break
        flow = heapq.heappop(ready)[2] if ready and -ready[0][0] >= flows.floor else None
    return flows.hand_back(grads[0])


def _run_reported(flows: _Flows, node: Any, array: Array, count: int) -> _Flow | None:
    """Run one node in a range, or return it if it cannot be run."""
    is_pointwise = isinstance(node, ShortcutNode)
    span = start_node(node, (node._op.node_type if is_pointwise else type(node)).__name__, ())
    try:
        return (_run_chain if is_pointwise else _run_rule)(flows, node, array, count)
    finally:
        span.end()


def _run_chain(flows: _Flows, node: Any, array: Array, count: int) -> _Flow | None:
    """Run a pointwise node, and those that would come straight after it. Return one that cannot."""
    task, ready, array_type = flows.task, flows.ready, flows.dtype._numpy
    waiting, reached, release = task.waiting, task.reached, not task.keep_graph
    only_consumer = flows.only_consumer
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
            return node, array, count
        values = array, a, b, result
        if release and not (result is None and a is None and b is None):
            node._freed = True
            node._a = node._b = node._result = None
        edge = node._second
        if edge is not None and (reached is None or edge.node in reached):
            formula, pick = node._op.slopes[1]
            flows.send(edge, formula(*pick(values)) if formula else array, formula is not None)
        edge = node._first
        if edge is None or not (reached is None or edge.node in reached):
            return None
        formula, pick = node._op.slopes[0]
        if formula is not None:
            array = formula(*pick(values))
        if not (  # straight on, which is what `send` and the heap would come to
            type(edge) is ShortcutNode
            and (not ready or edge._sequence > -ready[0][0])
            and waiting[edge] == only_consumer
            and edge._sequence >= flows.floor
            and edge.shape == node.shape
            and array.dtype is array_type
        ):
            flows.send(edge, array, formula is not None)
            return None
        node, count = edge, 1


def _run_rule(flows: _Flows, node: Any, grad: Any, count: int) -> _Flow | None:
    """Run a node by its ``gradient_on_arrays``, or return it if it cannot be."""
    rule, saved, task = node._rules.on_arrays, node._values, flows.task
    if saved is None:
        return node, grad, count
    edges = node._edges if task.reached is None else task.wanted(node._edges)
    arguments = []
    for name in rule.names:
        value = edges if name == "needs" else saved.get(name)
        if isinstance(value, SavedTensor):
            tensor = value.tensor if type(value) is SavedTensor else None
            if tensor is None or tensor._storage.version != value.version or tensor.is_cuda:
                return node, grad, count
            value = tensor._array
        arguments.append(value)
    results = rule.function(grad, *arguments)
    if not task.keep_graph:
        node._release()
    for position, edge in enumerate(edges):
        if edge is not None:
            result = results[position] if type(results) is list else results
            flows.send(edge, result, result is not grad and result.base is None)
    return None


class _Inbox:
    """The gradients that have reached a node that waits for more."""

    __slots__ = ("count", "sums")

    def __init__(self, arity: int) -> None:
        self.count = 0
        self.sums = [RunningSum()] if arity == 1 else [RunningSum() for _ in range(arity)]

    def flow_to(self, node: Any) -> _Flow:
        if node._takes_all_grads or len(self.sums) > 1:
            return node, [each.value() for each in self.sums], self.count
        return node, self.sums[0].value(), self.count


class _Flows:
    """The gradients that are on their way, as arrays of one dtype."""

    only_consumer = 1  # a node with so many consumers runs straight after the one before it

    def __init__(self, task: GraphTask, dtype: DType, floor: int) -> None:
        self.task, self.dtype, self.floor = task, dtype, floor
        self.ready: list[tuple[int, int, _Flow]] = []  # a heap, by sequence number
        self.leaving: list[_Flow] = []  # for the general path
        self._inboxes: dict[Node, _Inbox] = {}
        self._misfits: list[tuple[Edge, Array]] = []  # to be converted, or refused, there

    def send(self, edge: Any, array: Any, is_new: bool) -> None:
        """Send a gradient along ``edge``. If it ``is_new``, nothing else shares its memory."""
        dtype, task = self.dtype, self.task
        if not (
            array.shape == edge.shape
            and array.dtype is dtype._numpy
            and edge.dtype is dtype
            and edge.device is CPU
        ):
            self._send_misfit(edge, _computed(array))
            return
        is_unnamed = type(edge) is ShortcutNode
        target = edge if is_unnamed else edge.node
        expected = task.waiting[target]
        if expected > 1 or target._takes_all_grads or target._arity > 1:
            inbox = self._inboxes.get(target)
            if inbox is None:
                inbox = self._inboxes[target] = _Inbox(target._arity)
            inbox.sums[edge.index].add(array, is_new)
            inbox.count += 1
            if inbox.count < expected:
                return
            flow = self._inboxes.pop(target).flow_to(target)
        elif type(array) is ThinProduct and not target._takes_products:
            flow = target, array.computed(), 1
        else:
            flow = target, array, 1
        if is_unnamed or (target not in task.buffers and _is_plain(task, target)):
            heapq.heappush(self.ready, (-target._sequence, _tie_breaker(), flow))
            return
        self.leaving.append(flow)
        if not _can_wait(target):
            self.floor = max(self.floor, target._sequence)

    def _send_misfit(self, edge: Edge, array: Array) -> None:
        is_alike = array.dtype is self.dtype._numpy and edge.dtype is self.dtype
        if is_alike and edge.device is CPU and layout.broadcasts_to(edge.shape, array.shape):
            self.send(edge, total_to_shape(array, edge.shape), True)
        else:
            self._misfits.append((edge, array))
            self.floor = max(self.floor, edge.node._sequence)

    def hand_back(self, start: Tensor) -> list[Ready]:
        """Give all that is left to the engine, as tensors. The run began with ``start``."""
        flows = self.leaving
        flows += [each[2] for each in self.ready]
        flows += [inbox.flow_to(node) for node, inbox in self._inboxes.items()]
        as_tensor = _Adopter(start).tensor
        # All must be tensors before the engine gets one, so that it knows which share memory.
        parcels = [
            (node, [*map(as_tensor, grads)] if type(grads) is list else [as_tensor(grads)], count)
            for node, grads, count in flows
        ]
        misfits = [(edge, as_tensor(array)) for edge, array in self._misfits]
        ready: list[Ready] = []
        for node, grads, count in parcels:
            named = node.node if type(node) is ShortcutNode else node
            for index, grad in enumerate(grads):
                self.task.receive(named, index, grad, count * (index == len(grads) - 1), ready)
        for edge, grad in misfits:
            ready += self.task.deliver(None, (edge,), (grad,))
        return ready


class _ReportedFlows(_Flows):
    """For a profiler, each node runs alone, and leaves none of its products for later."""

    only_consumer = 0

    def send(self, edge: Any, array: Any, is_new: bool) -> None:
        _Flows.send(self, edge, _computed(array), is_new)


def _can_wait(node: Node) -> bool:
    """Whether nobody can tell if ``node`` runs late: it only stores a leaf's first gradient."""
    if type(node) is not AccumulateGrad or node._hooks is not None:
        return False
    return node.variable._grad is None and node.variable._leaf_hooks is None


def _computed(array: Any) -> Array:
    return array.computed() if type(array) is ThinProduct else array


def _owner(array: Array) -> Array:
    return array.base if type(array.base) is np.ndarray else array


class _Adopter:
    """Makes tensors of gradients, and marks the shared ones. See Note [Owning a gradient]."""

    def __init__(self, start: Tensor) -> None:
        self._start = start
        self._made: dict[int, Tensor] = {}  # by the array that owns their memory

    def tensor(self, array: Any) -> Tensor | None:
        if array is None:
            return None
        start, dtype = self._start, self._start._dtype
        array = np.asarray(_computed(array), dtype._numpy)
        owner = _owner(array)
        if array is start._array:
            tensor = start
        elif owner is _owner(start._array) and array.size:
            shift = (array.ctypes.data - start._array.ctypes.data) // dtype.itemsize
            tensor = assemble(array, start._storage, start._offset + shift, dtype, CPU)
        else:
            tensor = adopt(array, dtype, False)
            tensor._storage.escaped = owner.nbytes != array.nbytes
            if not array.flags.forc:
                tensor._storage.buffer = spanned_memory(array, tensor.stride())
        if id(owner) in self._made:
            tensor._storage.escaped = self._made[id(owner)]._storage.escaped = True
        self._made[id(owner)] = tensor
        return tensor
