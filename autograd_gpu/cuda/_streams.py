"""Streams and events."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
from collections.abc import Iterator
from typing import Any, Self

from .._backends.cuda import capture, faults, streams, transfer
from .._backends.cuda.runtime import cupy, run_on
from .._core.devices import Device, DeviceLike
from .._core.state import refuse_replay
from ._devices import current_device, index_of, set_device

_turns: dict[tuple[int, int], Iterator[int]] = collections.defaultdict(itertools.count)


@functools.cache
def _pooled(device: int, priority: int, slot: int) -> streams.CupyStream:
    return run_on(device, lambda: cupy.cuda.Stream(non_blocking=True, priority=priority))


class Stream:
    """A queue of work on one GPU. It runs in order, and unordered with other streams.

    As in PyTorch, streams are handed out in turn from 32 per device and priority. The memory pool
    has a cache for each stream, so new ones without end would leak.
    """

    def __init__(self, device: DeviceLike | None = None, priority: int = 0) -> None:
        self._index = index_of(device)
        self._stream = _pooled(self._index, priority, next(_turns[self._index, priority]) % 32)
        self._blocks: list[Any] = []
        transfer.expect_streams()

    @classmethod
    def _around(cls, index: int, stream: streams.CupyStream) -> Stream:
        self = object.__new__(cls)
        self._index, self._stream, self._blocks = index, stream, []
        return self

    @property
    def device(self) -> Device:
        return Device("cuda", self._index)

    @property
    def cuda_stream(self) -> int:
        """The ``cudaStream_t``."""
        return int(self._stream.ptr)

    def wait_event(self, event: Event) -> None:
        """Make work queued from now on wait for ``event``."""
        event.wait(self)

    def wait_stream(self, stream: Stream) -> None:
        """Make work queued from now on wait for the work now queued on ``stream``."""
        self.wait_event(_checked("wait_stream", stream).record_event())

    def record_event(self, event: Event | None = None) -> Event:
        """Record ``event``, or a new one, after the work now queued."""
        event = event or Event()
        event.record(self)
        return event

    def query(self) -> bool:
        """Whether all queued work is done."""
        streams.run_with({self._index: self._stream}, self._index, capture.refuse, "asks the GPU")
        return bool(run_on(self._index, lambda: self._stream.done))

    def synchronize(self) -> None:
        """Wait for all queued work."""
        if self != current_stream(self._index):
            refuse_replay("it orders streams")
        streams.run_with({self._index: self._stream}, self._index, capture.refuse_wait)
        run_on(self._index, self._stream.synchronize)
        faults.check()

    def __enter__(self) -> Self:
        self._blocks.append(block := stream(self))
        block.__enter__()
        return self

    def __exit__(self, *exception: Any) -> None:
        self._blocks.pop().__exit__(*exception)

    def __cuda_stream__(self) -> tuple[int, int]:
        return 0, self.cuda_stream

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Stream) and (self._index, self.cuda_stream) == (
            other._index,
            other.cuda_stream,
        )

    def __hash__(self) -> int:
        return hash((self._index, self.cuda_stream))

    def __repr__(self) -> str:
        return f"<autograd_gpu.cuda.Stream device={self.device} cuda_stream={self.cuda_stream:#x}>"


def _checked(name: str, stream: object) -> Stream:
    if not isinstance(stream, Stream):
        raise streams.not_ours(name, stream)
    return stream


class Event:
    """A point in a stream. It belongs to the GPU on which it is first recorded."""

    def __init__(self, enable_timing: bool = False, blocking: bool = False) -> None:
        self._options = {"disable_timing": not enable_timing, "block": blocking}
        self._event: streams.CupyEvent = None
        self.device: Device | None = None

    def record(self, stream: Stream | None = None) -> None:
        """Mark the end of the work now queued on ``stream``, by default the current one."""
        stream = _checked("record", stream or current_stream())
        if self._options["disable_timing"]:
            refuse_replay("it orders streams")
        if self.device is None:
            self._event = run_on(stream._index, lambda: cupy.cuda.Event(**self._options))
            self.device = stream.device
        elif self.device is not stream.device:
            raise RuntimeError(
                f"Event device {self.device} does not match recording stream's device"
                f" {stream.device}."
            )
        run_on(stream._index, stream._stream.record, self._event)

    def wait(self, stream: Stream | None = None) -> None:
        """Make work queued on ``stream`` from now on wait for this event."""
        stream = _checked("wait", stream or current_stream())
        refuse_replay("it orders streams")
        if self._event is not None:
            streams.wait(stream._index, stream._stream, self._event)

    def query(self) -> bool:
        """Whether the event has happened."""
        return self._event is None or bool(self._event.done)

    def synchronize(self) -> None:
        """Wait for the event."""
        if self._options["disable_timing"]:
            refuse_replay("it orders streams")
        if self._event is not None:
            capture.refuse_wait()
            self._event.synchronize()
            faults.check()

    def elapsed_time(self, end_event: Event) -> float:
        """The milliseconds from this event to ``end_event``. Both must have happened."""
        pair = self, end_event
        if any(each._options["disable_timing"] for each in pair):
            raise ValueError("Both events must be created with argument 'enable_timing=True'.")
        if any(each._event is None for each in pair):
            raise ValueError("Both events must be recorded before calculating elapsed time.")
        if not (self.query() and end_event.query()):
            raise RuntimeError(
                "Both events must be completed before calculating elapsed time: call synchronize()."
            )
        return float(cupy.cuda.get_elapsed_time(self._event, end_event._event))


def current_stream(device: DeviceLike | None = None) -> Stream:
    """This thread's current stream on a GPU."""
    index = index_of(device)
    return Stream._around(index, streams.current(index))


def default_stream(device: DeviceLike | None = None) -> Stream:
    """The stream on which every thread starts."""
    return Stream._around(index_of(device), cupy.cuda.Stream.null)


def set_stream(stream: Stream) -> None:
    """Make ``stream``, and its GPU, current for this thread."""
    set_device(_checked("set_stream", stream)._index)
    if stream.cuda_stream:
        transfer.expect_streams()
    streams.swap(stream._index, stream._stream)


class stream(contextlib.ContextDecorator):
    """Make ``stream``, and its GPU, current for a block. None does nothing."""

    def __init__(self, stream: Stream | None) -> None:
        self._stream = stream and _checked("stream", stream)
        self._previous: list[tuple[int, Stream]] = []

    def _recreate_cm(self) -> stream:
        return stream(self._stream)  # several threads may call a decorated function

    def __enter__(self) -> None:
        if self._stream is not None:
            self._previous.append((current_device(), current_stream(self._stream._index)))
            set_stream(self._stream)

    def __exit__(self, *exception: object) -> None:
        if self._stream is not None:
            device, previous = self._previous.pop()
            set_stream(previous)
            set_device(device)
