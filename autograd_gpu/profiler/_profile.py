"""The profiler that needs no other tool."""

from __future__ import annotations

import enum
import json
import os
import platform
import time
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Self

from .._backends.cuda import runtime
from ._averages import STEP
from ._collector import Collector, Options
from ._events import events_of
from ._results import EventList
from ._schedule import ProfilerAction
from ._trace import Surroundings

_RECORDING = ProfilerAction.RECORD, ProfilerAction.RECORD_AND_SAVE


class ProfilerActivity(enum.Enum):
    """Where to measure time."""

    CPU = 0
    CUDA = 2


def supported_activities() -> set[ProfilerActivity]:
    """The CPU, and CUDA if there is a GPU."""
    return set(ProfilerActivity) if runtime.device_count() else {ProfilerActivity.CPU}


def _chosen(activities: Iterable[ProfilerActivity] | None) -> set[ProfilerActivity]:
    if activities is None:
        return set(ProfilerActivity)  # CUDA costs nothing until it is used
    chosen = set(activities)
    if not chosen or not chosen <= set(ProfilerActivity):
        raise ValueError(f"activities must list ProfilerActivity.CPU or .CUDA, not {activities!r}")
    if ProfilerActivity.CUDA in chosen and not runtime.device_count():
        warnings.warn("CUDA is not available, so only the CPU is profiled", stacklevel=3)
        return {ProfilerActivity.CPU}
    return chosen


class profile:
    """Time each op, backward node, module and range, on all threads and GPUs.

    ``record_shapes``, ``profile_memory``, ``with_stack`` and ``with_flops`` record more, at some
    cost. ``with_modules=False`` leaves out the modules' own ranges. ``with_kernels`` runs compiled
    plans one kernel at a time, to time each. With a ``schedule``, call ``step()`` after each step:
    ``on_trace_ready(profile)`` is then called after each cycle, and only the last cycle's events
    are kept unless ``acc_events``.

    >>> x = torch.ones(4, 4, requires_grad=True)
    >>> with torch.profiler.profile(with_flops=True) as profile:
    ...     (x @ x).sum().backward()
    >>> [(row.count, row.flops) for row in profile.key_averages() if row.key == "mm"]
    [(3, 384)]
    """

    def __init__(
        self,
        *,
        activities: Iterable[ProfilerActivity] | None = None,
        schedule: Callable[[int], ProfilerAction] | None = None,
        on_trace_ready: Callable[[profile], object] | None = None,
        record_shapes: bool = False,
        profile_memory: bool = False,
        with_stack: bool = False,
        with_flops: bool = False,
        with_modules: bool = True,
        with_kernels: bool = False,
        acc_events: bool = False,
    ) -> None:
        for name, function in (("schedule", schedule), ("on_trace_ready", on_trace_ready)):
            if not (function is None or callable(function)):
                raise TypeError(f"{name} must be callable or None, not {type(function).__name__}")
        self.activities = _chosen(activities)
        self.schedule, self.on_trace_ready, self.acc_events = schedule, on_trace_ready, acc_events
        self.step_num = 0
        self.current_action = ProfilerAction.NONE
        self._options = Options(
            cpu=ProfilerActivity.CPU in self.activities,
            cuda=ProfilerActivity.CUDA in self.activities,
            record_shapes=record_shapes,
            profile_memory=profile_memory,
            with_stack=with_stack,
            with_flops=with_flops,
            with_modules=with_modules,
            with_kernels=with_kernels,
        )
        self._is_running = False
        self._collector: Collector | None = None
        self._unread: list[Collector] = []  # turning them into events waits until someone asks
        self._zero: int | None = None  # when the first of the cycles that are kept began
        self._metadata: dict[str, Any] = {}
        self._events = self._no_events()

    def _no_events(self) -> EventList:
        return EventList((), self._options, Surroundings([], self._metadata))

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def start(self) -> None:
        """Begin, as a ``with`` block does."""
        if self._is_running:
            raise RuntimeError("this profile is running already")
        self._begin_step()
        self._is_running = True

    def stop(self) -> None:
        """End, and wait once for the GPUs that were used."""
        self._is_running = False
        self._end_cycle()
        self.current_action = ProfilerAction.NONE

    def step(self) -> None:
        """Say that the next step begins."""
        self.step_num += 1
        if self._is_running:
            self._begin_step()

    def _begin_step(self) -> None:
        action = self.schedule(self.step_num) if self.schedule else ProfilerAction.RECORD
        if not isinstance(action, ProfilerAction):
            raise TypeError(f"a schedule must return a ProfilerAction, not {action!r}")
        if not (self.current_action is ProfilerAction.RECORD and action in _RECORDING):
            self._end_cycle()
        self.current_action = action
        if action is not ProfilerAction.NONE:
            self._collector = self._collector or Collector(self._options)
            if self.schedule:
                self._collector.begin_step(f"{STEP}#{self.step_num}")

    def _end_cycle(self) -> None:
        collector, self._collector = self._collector, None
        if collector is None:
            return
        collector.stop(is_wanted=self.current_action in _RECORDING)
        if self.current_action in _RECORDING:
            if not self.acc_events:
                self._events, self._unread, self._zero = self._no_events(), [], None
            self._unread.append(collector)
            if self.on_trace_ready is not None:
                self.on_trace_ready(self)

    def events(self) -> EventList:
        """All that was recorded, in the order of starting."""
        if self._collector is not None and not (self._unread or self._events):
            raise RuntimeError("the profile is still recording: read it after its `with` block")
        events = self._events
        while self._unread:
            collector = self._unread.pop(0)
            zero = self._zero = self._zero or collector.began
            events += events_of(collector, zero, len(events))
            for when, device, nbytes in collector.memory.samples if collector.memory else ():
                events._surroundings.memory.append(((when - zero) / 1e3, device, nbytes))
        return events

    def key_averages(
        self,
        group_by_input_shape: bool = False,
        group_by_stack_n: int = 0,
        *,
        group_by_module: bool = False,
    ) -> EventList:
        """The sums for each op, or each op and shape, line or module. Print their ``table()``."""
        return self.events().key_averages(
            group_by_input_shape, group_by_stack_n, group_by_module=group_by_module
        )

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write a trace for Perfetto or ``chrome://tracing``; gzipped if it ends in ``.gz``."""
        self.events().export_chrome_trace(path)

    def export_stacks(
        self, path: str | os.PathLike[str], metric: str = "self_cpu_time_total"
    ) -> None:
        """Write the time under each stack of lines, for a flame graph. Needs ``with_stack``."""
        self.events().export_stacks(path, metric)

    def add_metadata(self, key: str, value: str) -> None:
        """Add a string to the trace's top level."""
        self.add_metadata_json(key, json.dumps(value))

    def add_metadata_json(self, key: str, value: str) -> None:
        """Add a value, given as JSON, to the trace's top level."""
        if key == "traceEvents":
            raise ValueError('"traceEvents" is where the trace keeps its events')
        self._metadata[key] = json.loads(value)


def tensorboard_trace_handler(
    dir_name: str | os.PathLike[str], worker_name: str | None = None, use_gzip: bool = False
) -> Callable[[profile], None]:
    """An ``on_trace_ready`` that writes each cycle's trace to a new file in ``dir_name``."""

    def save(finished: profile) -> None:
        folder, worker = Path(dir_name), worker_name or f"{platform.node()}_{os.getpid()}"
        folder.mkdir(parents=True, exist_ok=True)
        name = f"{worker}.{time.time_ns()}.pt.trace.json{'.gz' * use_gzip}"
        finished.export_chrome_trace(folder / name)

    return save
