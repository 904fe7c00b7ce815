"""Recording the work of a stream as a CUDA graph.

Note [Capture]
Captured work does not run, and a replay repeats it on the same addresses. So memory allocated
meanwhile comes from a private pool, which lives as long as the graph, and whatever needs the host
is refused before CUDA hears of it. CUDA's own mode is always the relaxed one, the only one in
which the pool may grow and a kernel may be loaded.
"""

from __future__ import annotations

import collections
import contextlib
import functools
import sys
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from types import FrameType
from typing import Any

from . import memory, streams
from .runtime import api, cupy, run_on

_PACKAGE = Path(__file__).parents[2]
MODES = ("global", "thread_local", "relaxed")

under_way: list[Capture] = []
# By device. It is held from a turn at a generator's state until the work that uses it is queued.
# No user code may run under it, and no other lock be waited for.
turn_locks = collections.defaultdict[int, threading.RLock](threading.RLock)


class CaptureError(RuntimeError):
    """Something cannot be part of a CUDA graph."""


class Graph:
    """Captured work, and all that must outlive it."""

    def __init__(self, device: int, pool: memory.PrivatePool) -> None:
        self.device = device
        self.pool = pool
        self.executable: Any = None
        self.held: list[Any] = []
        self.preparations: dict[Callable[[], object], None] = {}  # an ordered set
        self.steps_optimizer = False  # for a profiler that counts steps

    def launch(self) -> None:
        """Queue the work on the current stream of its device."""
        refuse("replays another graph")
        with turn_locks[self.device]:
            for prepare in self.preparations:
                prepare()
            run_on(self.device, self.executable.launch)
        if self.held:  # the graph may be dropped before it has run
            memory.lent.release()
            memory.lent.hold(self.held, self.device, streams.current(self.device))


class Capture:
    """Captures this thread's current stream, until ``end`` or ``abandon``.

    ``mode`` says who else is refused a wait for the GPU, even on a stream that is not capturing:
    every thread, this one, or nobody.
    """

    def __init__(self, pool: memory.PrivatePool, mode: str = "relaxed") -> None:
        self.stream = cupy.cuda.get_current_stream()
        if self.stream.ptr in (0, streams.LEGACY_DEFAULT):
            raise CaptureError("CUDA graphs must be captured on a non-default stream.")
        if self.stream.is_capturing():
            raise CaptureError("This stream is capturing already; captures cannot be nested.")
        self.graph = Graph(api.getDevice(), pool)
        self.mode, self.thread = mode, threading.get_ident()
        self.stream.begin_capture(api.streamCaptureModeRelaxed)
        self._cleanup = contextlib.ExitStack()
        self._router = memory.Router(pool)
        self._cleanup.enter_context(cupy.cuda.using_allocator(self._router))
        under_way.append(self)
        self._cleanup.callback(self._leave)

    def _leave(self) -> None:
        under_way.remove(self)
        self.graph.held += memory.held_by_captures
        if not under_way:
            memory.held_by_captures.clear()

    def check_thread(self) -> None:
        if self.thread != threading.get_ident():  # the allocator to restore is that thread's
            raise CaptureError("A capture must end on the thread that began it.")

    def end(self) -> Graph:
        with self._cleanup:
            try:
                self.graph.executable = run_on(self.graph.device, self.stream.end_capture)
            except api.CUDARuntimeError as error:
                raise CaptureError(
                    f"The capture failed and was discarded ({error}). Inside a capture nothing may "
                    "wait for the GPU or use the default stream, and other streams must join the "
                    "capturing one before the end."
                ) from error
        return self.graph

    def missed_devices(self) -> list[int]:
        """The other GPUs that were given work instead, as far as allocations show."""
        seen = self._router.captured_on
        return [] if any(seen.values()) else sorted(seen.keys() - {self.graph.device})

    def abandon(self) -> None:
        with contextlib.suppress(CaptureError):
            self.end()


@functools.cache
def side_stream(device: int) -> streams.CupyStream:
    """The stream for captures whose caller names none."""
    return run_on(device, lambda: cupy.cuda.Stream(non_blocking=True))


@contextlib.contextmanager
def capturing(pool: memory.PrivatePool) -> Iterator[Graph]:
    """Capture what a block queues on the current device. The graph is ready when it has ended."""
    device = api.getDevice()
    previous = streams.swap(device, pool.stream)  # its own, since several threads may be capturing
    try:
        capture = Capture(pool)
        try:
            yield capture.graph
        except BaseException:
            capture.abandon()
            raise
        capture.end()
    finally:
        streams.swap(device, previous)


def current() -> Capture | None:
    """The capture that records this thread's current stream, if there is one."""
    if not under_way:
        return None
    stream = cupy.cuda.get_current_stream()
    if not streams.is_capturing(stream):
        return None
    # A stream that has joined by an event belongs to the capture that it waited for.
    own = [each for each in under_way if each.stream.ptr == stream.ptr]
    mine = [each for each in under_way if each.thread == threading.get_ident()]
    return (own or mine or under_way)[-1]


@contextlib.contextmanager
def paused(device: int | None) -> Iterator[None]:
    """What a block queues on ``device`` runs at once, uncaptured. It is for lasting state.

    None is the index of the CPU, where nothing is captured.
    """
    if device is None or not streams.is_capturing(streams.current(device)):
        yield
        return
    aside = run_on(device, lambda: cupy.cuda.Stream(non_blocking=True))
    previous = streams.swap(device, aside)
    try:
        yield
        aside.synchronize()  # a replay may come on any stream
    finally:
        streams.swap(device, previous)


def redirected(chosen: dict[int, streams.CupyStream]) -> dict[int, streams.CupyStream]:
    """Streams chosen before a capture began give way to the current ones, if those capture."""
    return {
        device: mine if streams.is_capturing(mine) and not streams.is_capturing(old) else old
        for device, old in chosen.items()
        for mine in [streams.current(device)]
    }


def refuse(reason: str) -> None:
    """Raise if the current stream is capturing. ``reason`` continues "it ..."."""
    if current() is not None:
        raise CaptureError(
            f"{_running_op()}() cannot be captured in a CUDA graph: it {reason}. Move it out of "
            "the captured region."
        )


def refuse_wait() -> None:
    """Call this ahead of anything that makes the host wait for a GPU."""
    if not under_way:
        return
    refuse("makes the host wait for the GPU")
    for each in list(under_way):
        if each.mode == "global" or (
            each.mode == "thread_local" and each.thread == threading.get_ident()
        ):
            raise CaptureError(
                f"{_running_op()}() waits for the GPU while a CUDA graph is being captured, which "
                f"capture_error_mode={each.mode!r} forbids."
            )


def _running_op() -> str:
    """The public function that the user's code is in. Reading the stack spares each op a check."""
    ops, others = list[str](), list[str]()
    frame: FrameType | None = sys._getframe(1)
    while frame is not None and (path := Path(frame.f_code.co_filename)).is_relative_to(_PACKAGE):
        name = frame.f_code.co_qualname
        if "<" not in name and not frame.f_code.co_name.startswith("_"):
            (ops if "_ops" in path.parts else others).append(name.removeprefix("Methods."))
        frame = frame.f_back
    return (ops or others)[-1]
