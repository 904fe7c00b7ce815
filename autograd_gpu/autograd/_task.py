"""One backward pass: which nodes run, what each is waiting for, and how one is run.

Note [Streams in backward]
A node runs on the streams that its forward ran on. A gradient on its way to a node on another
stream is ordered by an event, and lent to that stream so that its memory is not reused early.
The first gradients come from the caller's streams, which at the end wait for all the others.
"""

from __future__ import annotations

import threading
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from .._backends import layout
from .._backends.cuda import capture, streams
from .._backends.cuda.arguments import VECTOR_BYTES
from .._backends.cuda.runtime import cupy
from .._core.devices import CPU
from .._core.fastpath import ShortcutNode
from .._core.history import is_disposable
from .._core.node import Abridged, Edge, Edges, Grads, Node, expanding
from .._core.record import current_callbacks
from .._core.state import ThreadState, process
from .._core.tensor import Tensor
from . import _hooks
from ._reporting import start_node
from .anomaly_mode import check_for_nan, explain_failure

Ready = tuple[Node, list[Tensor | None]]  # a node and the gradients of its outputs


class _Running(threading.local):
    task: GraphTask | None = None


running = _Running()


class GraphTask:
    """Backward from ``roots``, to all leaves or only as far as ``targets``.

    The gradients that reach the targets end up in ``captured``. With ``accumulate`` their nodes
    run instead, so that a leaf's gradient is added to its ``grad``.
    """

    def __init__(
        self,
        roots: Sequence[Edge],
        targets: Sequence[tuple[Node, int]] | None,
        accumulate: bool,
        keep_graph: bool,
        state: ThreadState,
    ) -> None:
        self.roots = roots
        self.accumulate = accumulate
        self.keep_graph = keep_graph
        self.state = state
        self.outer = running.task  # the pass inside which this one was started
        self.callbacks: list[Callable[[], object]] = []
        self.captured: list[Tensor | None] = [None] * len(targets or ())
        self.streams: dict[tuple[int, int], streams.CupyStream] = {}  # by device and handle
        self._lock = threading.RLock()
        self.buffers: dict[Node, list[Tensor | None]] = {}
        self.targets: dict[Node, list[tuple[int, int]]] = {}
        self._needed: set[Node] | None = None  # None: every node runs
        self.reached: set[Node] | None = None  # those, and the targets in the graph
        with expanding:
            self.waiting = self._count_dependencies()
            if targets is not None:
                for slot, (node, index) in enumerate(targets):
                    self.targets.setdefault(node, []).append((slot, index))
                self._needed = self._nodes_leading_to_targets()
                self.reached = self._needed | (self.targets.keys() & self.waiting.keys())

    def _count_dependencies(self) -> dict[Node, int]:
        waiting: dict[Node, int] = {}
        stack: list[Any] = list(self.roots)
        while stack:
            edge = stack.pop()
            while type(edge) is ShortcutNode and edge not in waiting:  # its own node
                waiting[edge] = 1
                if edge._second is not None:
                    stack.append(edge._second)
                edge = edge._first
            if edge is None:
                continue
            node = edge if type(edge) is ShortcutNode else edge.node
            if node in waiting:
                waiting[node] += 1
                continue
            waiting[node] = 1
            stack += node._edges
            if node._streams is not None:
                if capture.under_way:
                    node._streams = capture.redirected(node._streams)
                for device, stream in node._streams.items():
                    self.streams[device, stream.ptr] = stream
        return waiting

    def _nodes_leading_to_targets(self) -> set[Node]:
        consumers: defaultdict[Node, list[Node]] = defaultdict(list)
        for node in self.waiting:
            for edge in node._edges:
                if edge is not None:
                    consumers[edge.node].append(node)
        stack = [node for node in self.targets if node in self.waiting]
        needed = set(stack if self.accumulate else ())
        while stack:
            for node in consumers.pop(stack.pop(), ()):
                needed.add(node)
                stack.append(node)
        return needed

    def will_reach(self, node: Node) -> bool:
        """Whether this pass brings gradients to ``node``."""
        return node in (self.waiting if self.reached is None else self.reached)

    def passes_through(self, node: Node) -> bool:
        """Whether ``node`` runs, with no gradient captured on the way in."""
        return self._needed is None or (node in self._needed and node not in self.targets)

    @property
    def is_partial(self) -> bool:
        return self._needed is not None

    def wanted(self, edges: Edges) -> Edges:
        """``edges``, with None for those that lead to no target."""
        reached = self.waiting if self.reached is None else self.reached
        return [edge if edge and edge.node in reached else None for edge in edges]

    def start(self, grads: Grads) -> list[Ready]:
        _hooks.mark_escaped(grads)
        return self.deliver(None, self.wanted(self.roots), grads)

    def run(self, node: Node, grads: list[Tensor | None]) -> list[Ready]:
        """Run ``node``, and return the nodes that were waiting only for it."""
        if node._streams is None:
            return self._evaluate(node, grads)
        return streams.run_with(
            node._streams, next(iter(node._streams)), self._evaluate, node, grads
        )

    def _evaluate(self, node: Node, grads: list[Tensor | None]) -> list[Ready]:
        try:
            call = node._abridged
            if call is not None and (ready := self._run_abridged(node, call, grads)) is not None:
                return ready
            edges = node._edges
            if node._hooks is not None:
                _hooks.run_tensor_hooks(node._hooks, grads)
            if self._needed is not None:
                self._capture(node, grads)
                if node not in self._needed:
                    return []
                edges = self.wanted(edges)
            if self.state.watching.on or node._hooks is not None:
                results = self._call_watched(node, grads, edges)
            elif node._adds_to_totals and self.buffers:
                results = node._backward(grads, edges, self._take_total)  # type: ignore[call-arg]
            else:
                results = node._backward(grads, edges)
            if not self.keep_graph:
                node._release()
            return self.deliver(node, edges, results)
        except Exception as error:
            explain_failure(node, error)
            raise
        finally:
            grads.clear()  # whoever handed them over may hold the list for a while

    def _run_abridged(
        self, node: Node, call: Abridged, grads: list[Tensor | None]
    ) -> list[Ready] | None:
        """Run at once all that ``node`` stands for. Failing that, make it an ordinary node."""
        state, needed, reached = self.state, self._needed, self.reached
        is_plain = not (node._hooks or state.watching.on or state.grad_enabled)
        wants_all = needed is None or (self.passes_through(node) and all(self.wanted(call.exits)))
        if is_plain and wants_all:
            results = call.backward(grads, state, self.keep_graph)
            if results is not None:
                return self.deliver(node, call.exits, results)
        parts = call.expand(node)
        with self._lock:
            for part in parts:
                if part not in self.waiting:  # it was made after they were counted
                    self.waiting[part] = 1
                    if needed is not None and reached is not None and any(self.wanted(part._edges)):
                        needed.add(part)
                        reached.add(part)
        return None

    def _take_total(self, source: Any, edge: Edge) -> Tensor | None:
        """A ``TakeTotal``. What other threads deliver meanwhile is added to the sum later."""
        node = edge.node
        if node not in self.buffers or node._streams != source._streams:
            return None
        if edge.shape != source.shape or edge.dtype is not source.dtype:
            return None
        with self._lock:
            buffer = self.buffers[node]  # still there, since it waits for ``source``
            total = buffer[edge.index]
            if total is None or not (total._array._c_contiguous and is_disposable(total)):
                return None
            if total._array.data.ptr % VECTOR_BYTES:
                return None
            buffer[edge.index] = None
        return total

    def _call_watched(self, node: Node, grads: Grads, edges: Edges) -> Grads:
        callbacks = current_callbacks()
        span = start_node(node, type(node).__name__, grads) if callbacks else None
        results: Grads = ()
        try:
            if node._hooks is None:
                results = node._backward(grads, edges)
            else:
                given = _hooks.run_pre_hooks(node._hooks, grads)
                fitted = _fit_all(node, edges, node._backward(given, edges))
                results = _hooks.run_post_hooks(node._hooks, fitted, given)
        finally:
            if span is not None:
                span.end(results)
        for each in callbacks:
            if (each.needs_inputs or each.needs_outputs) and not each.is_passive:
                _hooks.mark_escaped(results)
        if process.anomaly and process.check_nan:
            check_for_nan(
                node, [grad if edge else None for grad, edge in zip(results, edges, strict=True)]
            )
        return results

    def _capture(self, node: Node, grads: Grads) -> None:
        if not self.accumulate:
            for slot, index in self.targets.get(node, ()):
                self.captured[slot] = grads[index]
                _hooks.mark_escaped([grads[index]])

    def deliver(self, source: Node | None, edges: Edges, grads: Grads) -> list[Ready]:
        """Add each gradient to the buffer of its edge. Return the nodes that now have all."""
        ready: list[Ready] = []
        if not edges:
            return ready
        if len(edges) == 1:  # as for views and casts, which are most of a model's nodes
            if (edge := edges[0]) is not None:
                self.receive(edge.node, edge.index, _fitted(source, 0, grads[0], edge), 1, ready)
            return ready
        fitted = _fit_all(source, edges, grads)
        _mark_duplicates(fitted)
        for position, edge in enumerate(edges):
            if edge is not None:
                self.receive(edge.node, edge.index, fitted[position], 1, ready)
        return ready

    def receive(
        self, node: Node, index: int, grad: Tensor | None, count: int, ready: list[Ready]
    ) -> None:
        """Give ``node`` the sum of ``count`` contributions. If that is all, it joins ``ready``."""
        with self._lock:
            buffer = self.buffers.pop(node, None) or [None] * node._arity
            if grad is not None:
                old = buffer[index]
                if grad._device is not CPU:
                    grad = _hand_over(old, grad, node)
                elif old is not None:
                    grad = _add(old, grad)
                buffer[index] = grad
            self.waiting[node] = remaining = self.waiting[node] - count
            if remaining:
                self.buffers[node] = buffer
            else:
                ready.append((node, buffer))

    def join_streams(self) -> None:
        """Make the caller's streams wait for every stream that took part."""
        for (device, _), stream in self.streams.items():
            mine = streams.current(device)
            streams.order(device, stream, mine)
            for grad in self.captured if stream.ptr != mine.ptr else ():
                if grad is not None and grad._device._index == device:
                    grad._storage.lend(mine)

    def close(self) -> None:
        self.buffers.clear()
        self.waiting.clear()
        self.targets.clear()
        self.callbacks.clear()
        self.roots, self._needed, self.reached = (), self._needed and set(), None


def _add(old: Tensor, new: Tensor) -> Tensor:
    if is_disposable(old):
        return old.add_(new)
    return new.add_(old) if is_disposable(new) else old + new


def _hand_over(old: Tensor | None, grad: Tensor, node: Node) -> Tensor:
    """Bring ``grad`` from the current stream to the stream of ``node``, and add it to ``old``."""
    device = grad._device._index
    producer = cupy.cuda.get_current_stream(device)
    consumer: Any = node._streams.get(device, producer) if node._streams else producer
    if producer is consumer or producer.ptr == consumer.ptr:
        return grad if old is None else _add(old, grad)
    streams.order(device, producer, consumer)
    grad._storage.lend(consumer)
    if old is None:
        return grad
    return streams.run_with({device: consumer}, device, _add, old, grad)


def _mark_duplicates(grads: Iterable[Tensor | None]) -> None:
    seen: set[Any] = set()
    for grad in grads:
        if grad is not None:
            if grad._storage in seen:
                grad._storage.escaped = True
            seen.add(grad._storage)


def _fit_all(source: Node | None, edges: Edges, grads: Grads) -> Grads:
    fitted: list[Tensor | None] = [None] * len(edges)
    for position, edge in enumerate(edges):
        if edge is not None:
            fitted[position] = _fitted(source, position, grads[position], edge)
    return fitted


def _fitted(source: Node | None, position: int, grad: Tensor | None, edge: Edge) -> Tensor | None:
    """Undo broadcasting and type promotion, unless the node's kernel has done so."""
    if grad is None:
        return None
    if grad._array.shape != edge.shape:
        if not layout.broadcasts_to(edge.shape, grad._array.shape):
            problem = (
                f"got {list(grad.shape)} but expected shape compatible with {list(edge.shape)}"
            )
            raise _invalid(source, position, problem)
        grad = grad.sum_to_size(edge.shape)
    if grad._dtype is not edge.dtype:
        grad = (grad if edge.dtype.is_complex else grad.real).to(edge.dtype)
    if grad._device is not edge.device:
        if edge.shape:
            raise _invalid(source, position, f"expected device {edge.device} but got {grad.device}")
        grad = grad.to(edge.device, non_blocking=True)
    return grad


def _invalid(source: Node | None, position: int, problem: str) -> RuntimeError:
    who = "backward was given" if source is None else f"Function {type(source).__name__} returned"
    return RuntimeError(f"{who} an invalid gradient at index {position} - {problem}")
