"""The callback behind ``profile``. While the program runs it notes as little as it can."""

from __future__ import annotations

import sys
import threading
from collections.abc import Sequence
from time import perf_counter_ns
from typing import Any, NamedTuple

from .._core.record import KERNEL, MODULE, OP, USER_RANGE, USUAL_SCOPES, Callback, Range, Record
from .._core.size import Size
from ._callbacks import on_all_threads
from ._device_time import DeviceSpan, DeviceTimer
from ._flops import FORMULAS
from ._memory import MemoryMeter
from ._text import shapes_of


class Options(NamedTuple):
    cpu: bool
    cuda: bool
    record_shapes: bool
    profile_memory: bool
    with_stack: bool
    with_flops: bool
    with_modules: bool
    with_kernels: bool


Track = tuple[str, dict[Record, int]]  # a thread's name, and when each of its ranges started


class _OwnTrack(threading.local):
    """Ids would not tell threads apart: one that has ended leaves its id to the next."""

    def __init__(self, tracks: list[Track]) -> None:
        self.starts: dict[Record, int] = {}
        tracks.append((threading.current_thread().name, self.starts))


class Collector:
    """One stretch of recording, from its making to ``stop``. Times are in nanoseconds."""

    def __init__(self, options: Options) -> None:
        self.options = options
        self.tracks: list[Track] = []
        self._track = _OwnTrack(self.tracks)
        self.ends: dict[Record, int] = {}
        self.shapes: dict[Record, tuple[Any, ...]] = {}
        self.flops: dict[Record, int] = {}
        self.on_device: dict[Any, DeviceSpan] = {}
        self.memory = MemoryMeter() if options.profile_memory else None
        self._timer = DeviceTimer() if options.cuda else None
        self._has_details = options.record_shapes or options.profile_memory or options.with_flops
        self._step: Record | None = None
        optional = {MODULE: options.with_modules, KERNEL: options.with_kernels}
        self.began = self.stopped = perf_counter_ns()
        callback = Callback(
            self._start,
            self._end,
            needs_inputs=self._has_details,
            needs_source=options.with_stack,
            scopes=USUAL_SCOPES | {scope for scope, is_wanted in optional.items() if is_wanted},
            is_passive=True,
        )
        self._handle = on_all_threads(callback)

    def _start(self, span: Range) -> None:
        if self._has_details:
            if self.options.record_shapes:
                find_shapes = _sizes if span.scope is KERNEL else shapes_of
                self.shapes[span] = find_shapes(span.inputs or ())
            if self.memory is not None:
                self.memory.start(span)
        if (timer := self._timer) is not None and "cupy" in sys.modules:
            timer.start(span)
        self._track.starts[span] = perf_counter_ns()

    def _end(self, span: Range) -> None:
        self.ends[span] = perf_counter_ns()
        if (timer := self._timer) is not None and "cupy" in sys.modules:
            timer.end(span)
        if self._has_details:
            if self.memory is not None:
                self.memory.end(span)
            is_counted = self.options.with_flops and span.scope is OP and span.name in FORMULAS
            if is_counted and not _has_failed(span):
                self.flops[span] = FORMULAS[span.name](span.inputs or (), span.outputs)

    def begin_step(self, name: str | None) -> None:
        """End the last step, and start one of this name. Other callbacks do not see steps."""
        now = perf_counter_ns()
        if self._step is not None:
            self.ends[self._step] = now
        self._step = None if name is None else Record(name, USER_RANGE, -1, None)
        if self._step is not None:
            self._track.starts[self._step] = now

    def stop(self, is_wanted: bool) -> None:
        self._handle.remove()
        self.begin_step(None)
        self.stopped = perf_counter_ns()
        if self.memory is not None:
            self.memory.close()
        timer, self._timer = self._timer, None
        if timer is not None and is_wanted:
            self.on_device = timer.read()


def _sizes(inputs: Sequence[Any]) -> tuple[Any, ...]:
    return tuple(each for each in inputs if isinstance(each, Size))


def _has_failed(span: Range) -> bool:
    return type(span.outputs) is tuple and not span.outputs
