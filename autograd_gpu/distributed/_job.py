"""Keeps track of the operations that are under way, so that none waits for ever.

Note [Nothing hangs]
Every wait polls, so it can time out, and it sleeps between polls. A thread polls what nobody is
waiting for: MPI only makes progress when called, and a GPU that waits for a lost rank cannot
raise. A rank that exits tells the others how many operations it has started, so they know at once
which of theirs it will never join.
"""

from __future__ import annotations

import atexit
import collections
import contextlib
import os
import threading
import time
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

from . import _launch

_SPIN = 1e-3  # seconds for which a wait does not sleep
_NAP = 1e-3  # the longest sleep while data may be flowing
_DOZE = 0.05  # between looks at what needs no help
_YOUNG = 1.0  # seconds for which an operation that nobody waits for gets help after each nap


class DistBackendError(RuntimeError):
    """Communication failed: a rank did not arrive in time, or has exited."""


class Pending:
    """An operation that has begun. ``poll`` says whether it is over."""

    def __init__(self, name: str, poll: Callable[[], bool], timeout: float) -> None:
        self.name, self.timeout = name, timeout
        self.poll: Callable[[], bool] | None = poll
        self.started = time.monotonic()
        self.held: Any = None  # the memory that it uses
        self.cancel: Callable[[], None] | None = None
        self.is_on_gpu = False
        self.channel: Hashable = None
        self.number = 0  # among the operations on its channel
        self.peers: Sequence[int] = ()  # the ranks that must start it too
        self._lock = threading.Lock()

    def is_over(self) -> bool:
        with self._lock:
            if self.poll is not None and self.poll():
                self.poll = self.held = self.cancel = None
            return self.poll is None


def _pause(waited: float) -> None:
    if waited < _SPIN and hasattr(os, "sched_yield"):
        os.sched_yield()
    else:
        time.sleep(min(waited / 32, _NAP))


class Job:
    """All ranks, as one of them sees them. There is one for the life of the process."""

    def __init__(self, timeout: float) -> None:
        _launch.make_errors_fatal()
        self._owns_mpi = _launch.running_mpi() is None
        self.mpi = mpi = _launch.start_mpi(timeout)
        self.rank, self.size = mpi.COMM_WORLD.Get_rank(), mpi.COMM_WORLD.Get_size()
        self._started: collections.Counter[Hashable] = collections.Counter()  # by channel
        self._departed: dict[int, collections.Counter[Hashable]] = {}  # the same, by rank
        self._watched: list[Pending] = []
        self._failed: list[Pending] = []  # MPI may yet write to their memory
        self._changed = threading.Condition()
        self._monitor: threading.Thread | None = None
        self._is_leaving = False
        self._farewells: Any = None
        self.at_exit: list[Callable[[], None]] = []  # called once the others know, the last first
        atexit.register(self._leave)
        self._farewells = self.duplicate(mpi.COMM_WORLD, "init_process_group", timeout)
        node = self._farewells.Split_type(mpi.COMM_TYPE_SHARED)
        self.local_rank, self.local_size = node.Get_rank(), node.Get_size()
        _launch.share_cores(node)
        node.Free()

    def duplicate(self, communicator: Any, name: str, timeout: float) -> Any:
        """A copy of a communicator of all ranks."""
        copy, request = communicator.Idup()
        self.wait(self.counted(Pending(name, request.Test, timeout), "groups", range(self.size)))
        return copy

    def counted(self, pending: Pending, channel: Hashable, peers: Sequence[int]) -> Pending:
        """Make it the next operation on ``channel``, where each of ``peers`` must start one too."""
        with self._changed:
            self._started[channel] += 1
            pending.channel, pending.number, pending.peers = channel, self._started[channel], peers
        return pending

    def wait(self, pending: Pending, timeout: float | None = None) -> None:
        start = time.monotonic()
        try:
            while not pending.is_over():
                waited = time.monotonic() - start
                if waited > _SPIN:
                    self._check(pending, waited, pending.timeout if timeout is None else timeout)
                _pause(waited)
        except BaseException:
            self._failed.append(pending)
            raise

    def _check(self, pending: Pending, waited: float, timeout: float) -> None:
        absent = [
            rank
            for rank, started in self._read_farewells().items()
            if rank in pending.peers and started[pending.channel] < pending.number
        ]
        if absent and not pending.is_over():
            raise DistBackendError(
                f"{pending.name} cannot finish: rank {absent[0]} has exited without joining it"
            )
        if waited > timeout:
            raise DistBackendError(
                f"{pending.name} timed out after {timeout:g} s on rank {self.rank}: another rank"
                " has not joined it. The ranks must make the same calls in the same order."
            )

    def _read_farewells(self) -> dict[int, collections.Counter[Hashable]]:
        with self._changed:
            while self._farewells is not None and (message := self._farewells.improbe()):
                rank, started = message.recv()
                self._departed = self._departed | {rank: started}
            return self._departed

    def watch(self, pending: Pending) -> None:
        """Have the monitor see it to its end."""
        with self._changed:
            self._watched.append(pending)
            if self._monitor is None:
                self._monitor = threading.Thread(None, self._run, "distributed", daemon=True)
                self._monitor.start()
            elif len(self._watched) == 1 or not pending.is_on_gpu:
                self._changed.notify()

    @contextlib.contextmanager
    def time_limit(self, name: str, timeout: float) -> Iterator[None]:
        """End the job if a block that cannot be interrupted takes too long."""
        pending = Pending(name, lambda: False, timeout)
        pending.is_on_gpu = True
        self.watch(pending)
        try:
            yield
        finally:
            pending.poll = lambda: True

    def _run(self) -> None:
        try:
            while not self._is_leaving:
                self._look()
        except Exception as error:
            _launch.end_job(f"ends the job: {error}")

    def _look(self) -> None:
        now, needs_help = time.monotonic(), False
        for each in list(self._watched):
            if each.is_over():
                continue
            if each.is_on_gpu:
                self._check(each, now - each.started, each.timeout)
            else:
                needs_help |= now - each.started < _YOUNG
        with self._changed:
            self._watched = [each for each in self._watched if each.poll is not None]
            is_new = any(not each.is_on_gpu and each.started > now for each in self._watched)
            if not self._is_leaving:
                pause = _NAP if needs_help or is_new else _DOZE
                self._changed.wait(pause if self._watched else None)

    def drain(self, chosen: Callable[[Pending], bool] = lambda pending: True) -> None:
        """Finish what was begun and never waited for."""
        for pending in filter(chosen, list(self._watched)):
            if not pending.is_over() and (cancel := pending.cancel) is not None:
                cancel()
            if pending not in self._failed:
                self.wait(pending)

    def _leave(self) -> None:
        if not (_launch.is_rank() and _launch.running_mpi()):
            return
        with self._changed:
            self._is_leaving = True
            self._changed.notify()
        if self._monitor is not None:
            self._monitor.join()
        try:
            self.drain()
        except DistBackendError as error:
            _launch.end_job(f"ends the job: {error}")
        if unfinished := [each for each in self._failed if not each.is_over()]:
            _launch.end_job(f"ends the job: it is exiting, and {unfinished[0].name} never finished")
        farewell = self.rank, self._started
        requests = [self._farewells.isend(farewell, rank) for rank in range(self.size)]
        for close in reversed(self.at_exit):
            close()
        start = time.monotonic()
        # MPI_Finalize would spin while, say, rank 0 saves the model.
        while not (len(self._read_farewells()) == self.size and self.mpi.Request.Testall(requests)):
            time.sleep(min((time.monotonic() - start) / 8, _DOZE))
        if self._owns_mpi:
            self.mpi.Finalize()
