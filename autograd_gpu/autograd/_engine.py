"""Runs graph tasks: decides which thread runs which node, and when.

Note [Threads]
Each GPU has one worker thread with one ready queue, shared by all backward calls. CPU nodes run
on the thread that called backward, which serves a queue of its own until the task is done. A graph
without CUDA nodes, or with multithreading off, needs no queue.

Note [Reentrant backward]
A node may call backward. On a worker that call goes on serving the worker's queue, as nobody else
would. Each level uses up Python stack, so halfway to the recursion limit the call moves to a new
thread, which stands in for the blocked one.
"""

from __future__ import annotations

import atexit
import contextvars
import heapq
import itertools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from .._backends.cpu.arrays import silent
from .._backends.cuda import runtime, streams
from .._core.node import Grads, Node
from .._core.state import local, process
from .._core.tensor import Tensor
from . import _arrays
from ._reporting import run_nodes
from ._task import GraphTask, Ready, running

_PATIENCE = 2.0  # seconds to wait for a running node after Ctrl-C, and at exit
_tie_breaker = itertools.count().__next__
_Entry = tuple[int, int, Node, list[Tensor | None]]  # of a heap that gives the newest node first


class _ReadyQueue:
    """Nodes that can run, the newest first."""

    def __init__(self) -> None:
        self._heap: list[tuple[int, int, _Job, Node, list[Tensor | None]]] = []
        self._changed = threading.Condition()

    def push(self, job: _Job, node: Node, grads: list[Tensor | None]) -> None:
        with self._changed:
            heapq.heappush(self._heap, (-node._sequence, _tie_breaker(), job, node, grads))
            self._changed.notify()

    def is_empty(self) -> bool:
        return not self._heap

    def discard(self, job: _Job) -> None:
        with self._changed:
            self._heap = sorted(entry for entry in self._heap if entry[2] is not job)

    def wake(self) -> None:
        with self._changed:
            self._changed.notify_all()

    def serve(self, is_done: Callable[[], bool]) -> None:
        while (job := self._run_next(is_done)) is not None:
            job.node_done()  # only now, so that the caller finds nothing of its graph held here
            del job

    def _run_next(self, is_done: Callable[[], bool]) -> _Job | None:
        with self._changed:
            self._changed.wait_for(lambda: self._heap or is_done())
            if is_done():
                return None
            *_, job, node, grads = heapq.heappop(self._heap)
        job.run(node, grads)
        return job


class _Serving(threading.local):
    queue: _ReadyQueue | None = None  # of the device whose worker this thread is


_serving = _Serving()


class _Workers:
    """The worker threads. They start when first needed and never keep the process alive."""

    def __init__(self) -> None:
        self.forget()

    def forget(self) -> None:
        """Start afresh, as the child of a fork must: it inherits no threads."""
        self._lock = threading.Lock()
        self._queues: dict[int, _ReadyQueue] = {}
        self._threads: list[threading.Thread] = []
        self.stopping = False

    def queue(self, device: int) -> _ReadyQueue:
        if (known := self._queues.get(device)) is not None:
            return known
        with self._lock:
            if device not in self._queues:
                queue, name = _ReadyQueue(), f"autograd-cuda:{device}"
                thread = threading.Thread(None, self._work, name, (device, queue), daemon=True)
                thread.start()
                self._queues[device] = queue
                self._threads.append(thread)
            return self._queues[device]

    def _work(self, device: int, queue: _ReadyQueue) -> None:
        runtime.api.setDevice(device)
        _serving.queue = queue
        queue.serve(lambda: self.stopping)

    def stop(self) -> None:
        """Let running nodes finish: a thread that is inside CUDA at exit can crash the process."""
        self.stopping = True
        for queue in list(self._queues.values()):
            queue.wake()
        for thread in self._threads:
            thread.join(_PATIENCE)


_workers = _Workers()
atexit.register(_workers.stop)
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_workers.forget)


class _Job:
    """A graph task that is spread over threads."""

    def __init__(self, task: GraphTask) -> None:
        self._task = task
        self._home = _serving.queue or _ReadyQueue()
        self._allocator = runtime.cupy.cuda.get_allocator()
        self._context = contextvars.copy_context()
        self._changed = threading.Condition()
        self._outstanding = 0  # queued or running
        self._running: list[int] = []  # the threads that are inside a node
        self._failed = False
        self._errors: list[BaseException] = []

    def complete(self, ready: list[Ready]) -> None:
        try:
            self._submit(ready)
            self._home.serve(lambda: not self._outstanding)
        except BaseException:  # Ctrl-C while waiting
            self._failed = True
            with self._changed:
                self._changed.wait_for(lambda: not self._running, _PATIENCE)
            self._home.discard(self)
            raise
        if self._errors:
            del self._errors[1:]
            raise self._errors.pop()  # a variable would tie the error to this frame in a cycle

    def _submit(self, ready: list[Ready]) -> None:
        if self._failed or not ready:
            return
        with self._changed:
            self._outstanding += len(ready)
        while ready:
            node, grads = ready.pop()
            self._queue_of(node).push(self, node, grads)

    def _queue_of(self, node: Node) -> _ReadyQueue:
        return _workers.queue(next(iter(node._streams))) if node._streams else self._home

    def _run_onward(self, node: Node, grads: list[Tensor | None]) -> None:
        """Run ``node``, and bypass its queue for the next ones while nothing else waits there."""
        task, queue = self._task, self._queue_of(node)
        mine: list[_Entry] = []
        while True:
            local.state, own_streams = task.state, node._streams  # a hook may have left another
            ready, others = task.run(node, grads), []
            may_go_on = not (self._failed or _workers.stopping) and queue.is_empty()
            if may_go_on and len(ready) == 1:
                only = ready[0][0]
                if only._streams == own_streams and (not mine or -only._sequence < mine[0][0]):
                    node, grads = ready[0]
                    continue
            for each in ready:
                if each[0]._streams is own_streams or self._queue_of(each[0]) is queue:
                    heapq.heappush(mine, (-each[0]._sequence, _tie_breaker(), *each))
                else:
                    others.append(each)
            if others:
                self._submit(others)
            if not (mine and may_go_on):
                break
            _, _, node, grads = heapq.heappop(mine)
        self._submit([entry[2:] for entry in sorted(mine, reverse=True)])

    def run(self, node: Node, grads: list[Tensor | None]) -> None:
        outer, state, thread = running.task, local.state, threading.get_ident()
        self._running.append(thread)
        try:
            if not self._failed:
                running.task = self._task
                with runtime.cupy.cuda.using_allocator(self._allocator):
                    if self._task.state.callbacks or process.callbacks:
                        self._context.copy().run(run_nodes, self._run_onward, node, grads)
                    else:
                        self._context.copy().run(self._run_onward, node, grads)
        except BaseException as error:
            self._failed = True
            self._errors.append(error)
            if isinstance(error, KeyboardInterrupt) and _serving.queue is None:
                raise self._errors.pop() from None
        finally:
            running.task, local.state = outer, state
            self._running.remove(thread)

    def node_done(self) -> None:
        with self._changed:
            self._outstanding -= 1
            finished = not self._outstanding
            self._changed.notify_all()
        if finished:
            self._home.wake()


def run_on_this_thread(task: GraphTask, ready: list[Ready]) -> None:
    heap: list[_Entry] = []
    while ready or heap:
        if len(ready) == 1 and not heap:
            node, grads = ready[0]
        else:
            for node, grads in ready:
                heapq.heappush(heap, (-node._sequence, _tie_breaker(), node, grads))
            _, _, node, grads = heapq.heappop(heap)
        shortcut = None
        if node._runs_on_arrays and _arrays.can_start(task, node, grads):
            shortcut = silent().run(_arrays.run, task, node, grads, -heap[0][0] if heap else -1)
        ready = task.run(node, grads) if shortcut is None else shortcut


def _uses_workers(task: GraphTask) -> bool:
    # CUDA's per-thread default stream would be another stream on a worker.
    is_portable = all(handle != streams.PER_THREAD_DEFAULT for _, handle in task.streams)
    return (
        bool(task.streams) and is_portable and task.state.multithreading and not _workers.stopping
    )


def _complete(task: GraphTask, grads: Grads) -> None:
    outer, running.task = running.task, task
    try:
        try:
            if _uses_workers(task):
                _Job(task).complete(task.start(grads))
            elif task.state.callbacks or process.callbacks:
                run_nodes(run_on_this_thread, task, task.start(grads))
            else:
                run_on_this_thread(task, task.start(grads))
        finally:
            task.join_streams()
        for callback in task.callbacks:  # which may append more
            callback()
    finally:
        running.task = outer
        task.close()


def _stack_is_deep() -> bool:
    try:
        sys._getframe(min(sys.getrecursionlimit(), 1000) // 2)
    except ValueError:
        return False
    return True


def _on_new_thread(function: Callable[..., None], *args: Any) -> None:
    """Call ``function`` on a new thread that has this one's CUDA state and queue."""
    queue, errors = _serving.queue, []
    current = streams.all_current()
    cuda = (runtime.api.getDevice(), runtime.cupy.cuda.get_allocator()) if current else None

    def stand_in() -> None:
        _serving.queue = queue
        try:
            if cuda is None:
                function(*args)
            else:
                with runtime.cupy.cuda.using_allocator(cuda[1]):
                    streams.run_with(current, cuda[0], function, *args)
        except BaseException as error:
            errors.append(error)

    context = contextvars.copy_context()
    thread = threading.Thread(None, context.run, "autograd-reentrant", (stand_in,), daemon=True)
    thread.start()
    thread.join()
    if errors:
        raise errors.pop()


def execute(task: GraphTask, grads: Grads) -> None:
    """Run ``task`` to its end, final callbacks included, from the gradients of its roots."""
    if task.state.tracer is not None:
        task.state.tracer.check_backward(task)
    if running.task is not None and _stack_is_deep():
        _on_new_thread(task.state.run, _complete, task, grads)
    else:
        task.state.run(_complete, task, grads)


def queue_callback(callback: Callable[[], object]) -> None:
    """Call ``callback()`` when the backward pass that is now running has all its gradients.

    Callbacks run in order, on the thread and the streams that called backward, unless it fails.
    """
    if running.task is None:
        raise RuntimeError("Final callbacks can only be installed during backward pass.")
    if not callable(callback):
        raise TypeError(f"queue_callback: expected a callable, not {type(callback).__name__}")
    running.task.callbacks.append(callback)
