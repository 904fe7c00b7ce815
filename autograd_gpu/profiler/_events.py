"""What a collector noted, as a tree of events on each thread."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from .._core.record import USER_RANGE, Record, RecordScope
from ._collector import Collector
from ._text import as_lists


class Interval(NamedTuple):
    """In microseconds since profiling began."""

    start: float
    end: float

    def elapsed_us(self) -> float:
        return self.end - self.start


@dataclass(eq=False, repr=False, slots=True)
class Costs:
    """Times are in microseconds, and memory is the bytes gained. ``self_`` leaves out children."""

    name: str
    count: int = 0
    cpu_time_total: float = 0.0
    self_cpu_time_total: float = 0.0
    device_time_total: float = 0.0
    self_device_time_total: float = 0.0
    cpu_memory_usage: int = 0
    self_cpu_memory_usage: int = 0
    device_memory_usage: int = 0
    self_device_memory_usage: int = 0
    flops: int = 0
    input_shapes: list[Any] = field(default_factory=list)
    stack: list[str] = field(default_factory=list)

    @property
    def key(self) -> str:
        return self.name

    @property
    def cpu_time(self) -> float:
        """The mean host time of a call."""
        return self.cpu_time_total / max(self.count, 1)

    @property
    def device_time(self) -> float:
        """The mean device time of a call."""
        return self.device_time_total / max(self.count, 1)

    def __repr__(self) -> str:
        return (
            f"<{type(self).__name__} {self.name!r} count={self.count}"
            f" cpu_time_total={self.cpu_time_total:.1f}us"
            f" device_time_total={self.device_time_total:.1f}us>"
        )


@dataclass(eq=False, repr=False, slots=True, kw_only=True)
class FunctionEvent(Costs):
    """One op, backward node, module or range.

    It has ``name``, ``scope``, ``phase``, ``sequence_nr``, ``thread``, ``thread_name``,
    ``time_range``, ``cpu_parent``, ``cpu_children``, ``input_shapes``, ``stack`` and ``flops``. Its
    times, in microseconds, are ``cpu_time_total`` and ``device_time_total``; the bytes that it
    gained are ``cpu_memory_usage`` and ``device_memory_usage``. With ``self_`` in front these four
    leave out its children. If it queued work on a GPU it has a ``device_index``, ``stream`` and
    ``device_range``.
    """

    id: int
    scope: RecordScope
    phase: str
    sequence_nr: int
    thread: int
    thread_name: str
    modules: tuple[str, ...]
    time_range: Interval
    device_index: int | None = None
    stream: int | None = None
    device_range: Interval | None = None
    cpu_parent: FunctionEvent | None = None
    cpu_children: list[FunctionEvent] = field(default_factory=list)

    @property
    def module(self) -> str | None:
        """The path of the innermost module; in backward, the forward's."""
        return self.modules[-1] if self.modules else None


def events_of(collector: Collector, zero: int, first_id: int) -> list[FunctionEvent]:
    """In the order of their starts. ``zero`` is the time, in nanoseconds, to count from."""
    started = [
        (start, track, record)
        for track, (_, starts) in enumerate(list(collector.tracks))
        for record, start in starts.copy().items()
        if start <= collector.stopped
    ]
    started.sort(key=lambda each: each[0])
    enclosing: list[list[FunctionEvent]] = [[] for _ in collector.tracks]
    events = []
    for number, (start, track, record) in enumerate(started, first_id):
        events.append(_event(collector, record, collector.tracks[track][0], start, zero, number))
        _nest(events[-1], enclosing[track])
    for event in reversed(events):
        if event.cpu_parent is None:
            _total(event)
    return events


def _event(
    collector: Collector, record: Record, thread_name: str, start: int, zero: int, id: int
) -> FunctionEvent:
    end = min(collector.ends.get(record, collector.stopped), collector.stopped)
    event = FunctionEvent(
        record.name,
        1,
        id=id,
        scope=record.scope,
        phase=record.phase,
        sequence_nr=record.sequence_nr,
        thread=record.thread_id,
        thread_name=thread_name,
        modules=record._origin.modules,
        time_range=Interval((start - zero) / 1e3, (end - zero) / 1e3),
    )
    event.flops = collector.flops.get(record, 0)
    if collector.options.record_shapes:
        event.input_shapes = as_lists(collector.shapes.get(record, ()))
    if collector.options.with_stack:
        event.stack = list(record._origin.stack)
    if collector.memory is not None and (growth := collector.memory.growth.get(record)):
        event.cpu_memory_usage, event.device_memory_usage = growth
    if (span := collector.on_device.get(record)) is not None:
        event.device_index, event.stream = span.device, span.stream
        event.device_range = Interval((span.start - zero) / 1e3, (span.end - zero) / 1e3)
    return event


def _nest(event: FunctionEvent, enclosing: list[FunctionEvent]) -> None:
    """Two ranges may overlap, as a step does with a block that calls ``step()``. One is cut."""
    start, end = event.time_range
    while enclosing and enclosing[-1].time_range.end <= start:
        enclosing.pop()
    if enclosing:
        parent = enclosing[-1]
        earlier, limit = parent.time_range
        if end - limit > start - earlier and not parent.cpu_children and not parent.cpu_parent:
            parent.time_range, parent.cpu_parent = Interval(start, limit), event
            event.cpu_children.append(parent)
            enclosing.insert(-1, event)
            return
        if end > limit:
            event.time_range = Interval(start, limit)
        event.cpu_parent = parent
        parent.cpu_children.append(event)
    enclosing.append(event)


def _deepest_first(root: FunctionEvent) -> list[FunctionEvent]:
    events = [root]
    for event in events:
        events += event.cpu_children
    return events[::-1]


def _timed_inside(event: FunctionEvent) -> Iterator[Interval]:
    """The outermost device ranges below ``event`` that are on its stream."""
    pending = list(event.cpu_children)
    while pending:
        each = pending.pop()
        if each.device_range is None:
            pending += each.cpu_children
        elif (each.device_index, each.stream) == (event.device_index, event.stream):
            yield each.device_range


def _total(root: FunctionEvent) -> None:
    for event in _deepest_first(root):
        event.cpu_time_total = event.self_cpu_time_total = event.time_range.elapsed_us()
        event.self_cpu_memory_usage = event.cpu_memory_usage
        event.self_device_memory_usage = event.device_memory_usage
        if event.device_range is not None:
            inside = [each.elapsed_us() for each in _timed_inside(event)]
            if not (inside and event.scope is USER_RANGE):  # between a plan's kernels it only waits
                own = max(0.0, event.device_range.elapsed_us() - sum(inside))
                event.device_time_total = event.self_device_time_total = own
        for child in event.cpu_children:
            event.self_cpu_time_total -= child.cpu_time_total
            event.device_time_total += child.device_time_total
            event.self_cpu_memory_usage -= child.cpu_memory_usage
            event.self_device_memory_usage -= child.device_memory_usage
        event.self_cpu_time_total = max(0.0, event.self_cpu_time_total)
