"""A loader's side of its worker processes.

Each worker answers its requests in order, so batches stay in order if they are taken from the
workers in the order of the requests. Two threads for each worker send the requests and receive the
answers meanwhile, so that the loader waits in one place, where its timeout applies.
"""

from __future__ import annotations

import collections
import contextlib
import math
import multiprocessing.util
import os
import queue
import socket
import threading
import time
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from . import _channel
from ._fetching import Fetcher
from ._worker import Outcome, job_signals_held, serve

_GRACE_SECONDS = 1.0  # for workers to finish the batch in hand before they are killed
_CLEANUP_SECONDS = 5.0  # instead, if they have been asked for nothing more
_POLL_SECONDS = 0.5
_Inbox = queue.SimpleQueue[tuple["_Worker", _channel.Packet | None]]


class _Worker:
    def __init__(self, context: Any, *arguments: Any) -> None:
        self.connection, far_end = socket.socketpair()
        with far_end:
            for end in (self.connection, far_end):
                end.settimeout(None)  # whatever default the program has set
            self.process = context.Process(target=serve, args=(far_end, *arguments), daemon=True)
            try:
                forks = context.get_start_method() == "fork"
                with job_signals_held() if forks else contextlib.nullcontext():
                    self.process.start()
            except BaseException:
                self.connection.close()
                raise
        self.answers: collections.deque[_channel.Packet] = collections.deque()
        self.unwanted = 0  # answers yet to come that belong to an abandoned pass
        self.outbox = queue.SimpleQueue[_channel.Packet | None]()
        self.threads: list[threading.Thread] = []

    def start_threads(self, inbox: _Inbox) -> None:
        def send() -> None:
            with contextlib.suppress(OSError):  # the other thread reports that it has died
                while packet := self.outbox.get():
                    _channel.send(self.connection, packet)

        def forward() -> None:
            try:
                with contextlib.suppress(OSError):
                    while True:
                        inbox.put((self, _channel.receive(self.connection)))
            finally:
                inbox.put((self, None))

        for target in (send, forward):
            thread = threading.Thread(target=target, name="DataLoader", daemon=True)
            thread.start()
            self.threads.append(thread)

    def hang_up(self) -> None:
        self.outbox.put(None)
        with contextlib.suppress(OSError):
            self.connection.shutdown(socket.SHUT_RDWR)


def _stop(workers: list[_Worker], asked: collections.deque[_Worker], owner: int) -> None:
    if os.getpid() != owner:  # a forked child has copies of its parent's pools
        return
    for worker in workers:
        worker.hang_up()
    is_abandoned = asked or any(worker.unwanted for worker in workers)
    deadline = time.monotonic() + (_GRACE_SECONDS if is_abandoned else _CLEANUP_SECONDS)
    for worker in workers:
        worker.process.join(max(deadline - time.monotonic(), 0))
        worker.process.kill()
        worker.process.join()
        for thread in worker.threads:
            if thread is not threading.current_thread():
                thread.join(_GRACE_SECONDS)
        worker.connection.close()


class Pool:
    """Worker processes. They end on ``close``, or when the pool is dropped or the program ends."""

    def __init__(
        self,
        context: Any,
        count: int,
        fetcher: Fetcher,
        seed: int,
        initialize: Callable[[int], object] | None,
    ) -> None:
        self._workers: list[_Worker] = []
        self._inbox: _Inbox = queue.SimpleQueue()
        self._asked: collections.deque[_Worker] = collections.deque()  # one for each open request
        self._pass, self._failure = 0, ""
        self.readers = weakref.WeakSet[object]()  # whoever may still take from the current pass
        self.close = weakref.finalize(self, _stop, self._workers, self._asked, os.getpid())
        # At exit, before multiprocessing sends its children a SIGTERM that they may ignore.
        multiprocessing.util.Finalize(self, self.close, exitpriority=0)
        for index in range(count):
            self._workers.append(
                _Worker(context, fetcher, (index, count, seed + index), initialize)
            )
        for worker in self._workers:  # no thread starts until the forks are done
            worker.start_threads(self._inbox)

    def begin(self, requests: Iterator[Any], depth: int) -> None:
        """Start a pass, dropping any earlier one, and keep ``depth`` requests with each worker."""
        for worker in self._workers:
            worker.unwanted += self._asked.count(worker) - len(worker.answers)
            worker.answers.clear()
        self._asked.clear()
        self._pass += 1
        self._requests = requests
        for worker in self._workers * depth:
            self._ask(worker)

    def _ask(self, worker: _Worker) -> None:
        try:
            packet = _channel.pack((self._pass, next(self._requests)))
        except StopIteration:
            return
        self._asked.append(worker)
        worker.outbox.put(list(map(bytes, packet)))  # a copy, as a sampler may reuse its array

    def take(self, in_order: bool, timeout: float) -> Any:
        """The next batch. Raises what the worker raised, or StopIteration after the last."""
        while self._asked:
            worker = self._await_answer(in_order, timeout)
            self._asked.remove(worker)
            outcome, value = _channel.unpack(worker.answers.popleft())
            if outcome is Outcome.EXHAUSTED:
                continue
            self._ask(worker)
            if outcome is Outcome.BATCH:
                return value
            try:
                raise value
            finally:
                del value  # or the traceback and this frame would keep each other, and the pool
        raise StopIteration

    def _await_answer(self, in_order: bool, timeout: float) -> _Worker:
        deadline = time.monotonic() + (timeout or math.inf)
        while not self._failure:
            for worker in [self._asked[0]] if in_order else self._asked:
                if worker.answers:
                    return worker
            try:
                left = max(deadline - time.monotonic(), 0)
                worker, packet = self._inbox.get(timeout=min(left, _POLL_SECONDS))
            except queue.Empty:
                if left <= _POLL_SECONDS:
                    raise RuntimeError(f"DataLoader timed out after {timeout} seconds") from None
                for worker in self._workers:
                    if not worker.process.is_alive():  # a child of its own holds the socket open
                        worker.hang_up()
                continue
            if packet is None:
                self.close()
                self._failure = (
                    f"DataLoader worker (pid {worker.process.pid}) exited unexpectedly with exit "
                    f"code {worker.process.exitcode}. With num_workers=0 the cause may be clearer."
                )
            elif worker.unwanted:
                worker.unwanted -= 1
            else:
                worker.answers.append(packet)
        raise RuntimeError(self._failure)
