"""Events in the trace event format, which Perfetto and ``chrome://tracing`` read."""

from __future__ import annotations

import gzip
import itertools
import json
import os
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from .._core.record import NODE
from ._events import FunctionEvent, Interval
from ._text import printable

_Entry = dict[str, Any]
_FIRST_GPU = 1 << 30  # each GPU is shown as a process, with a number that no real one has


class Surroundings(NamedTuple):
    memory: list[tuple[float, str, int]]  # a time, a device and its bytes in use
    metadata: dict[str, Any]


class _Place(NamedTuple):
    """Where a slice starts."""

    pid: int
    tid: int
    ts: float


def _label(kind: str, pid: int, tid: int, name: str) -> _Entry:
    return {"ph": "M", "name": f"{kind}_name", "pid": pid, "tid": tid, "args": {"name": name}}


def _details(event: FunctionEvent) -> _Entry:
    details = {
        "phase": event.phase,
        "module": event.module,
        "shapes": str(event.input_shapes) if event.input_shapes else None,
        "source": event.stack[0] if event.stack else None,
        "flops": event.flops,
        "cpu bytes": event.cpu_memory_usage,
        "cuda bytes": event.device_memory_usage,
    }
    number = {"sequence number": event.sequence_nr} if event.sequence_nr >= 0 else {}
    return {
        name: printable(value) if isinstance(value, str) else value
        for name, value in details.items()
        if value
    } | number


def _slice(event: FunctionEvent, pid: int, tid: int, interval: Interval) -> _Entry:
    start, end = round(interval.start, 3), round(interval.end, 3)
    return {
        "ph": "X",
        "name": printable(event.name),
        "cat": event.scope.value,
        "pid": pid,
        "tid": tid,
        "ts": start,
        "dur": round(end - start, 3),
        "args": _details(event),
    }


def _arrow(name: str, number: int, tail: _Place, head: _Place) -> Iterator[_Entry]:
    common = {"name": name, "cat": name, "id": number}
    yield {"ph": "s", **common, **tail._asdict()}
    yield {"ph": "f", "bp": "e", **common, **head._asdict()}


def _on_streams(events: Sequence[FunctionEvent]) -> Iterator[tuple[FunctionEvent, Interval]]:
    """Device ranges, nudged so that they nest: times are rounded, and threads share streams."""
    timed = [(each, each.device_range) for each in events if each.device_range is not None]
    inner_limits: dict[FunctionEvent | tuple[Any, Any], Interval] = {}
    for event, (start, end) in timed:
        track = event.device_index, event.stream
        parent = event.cpu_parent
        while parent and not (
            parent in inner_limits and (parent.device_index, parent.stream) == track
        ):
            parent = parent.cpu_parent
        free = inner_limits.get(parent or track, Interval(0.0, float("inf")))
        start = min(max(start, free.start), free.end)
        end = min(max(end, start), free.end)
        inner_limits[parent or track] = Interval(end, free.end)
        inner_limits[event] = Interval(start, end)
        yield event, Interval(start, end)


def _entries(
    events: Sequence[FunctionEvent], surroundings: Surroundings, has_host: bool
) -> Iterator[_Entry]:
    host, arrows = os.getpid(), itertools.count(1)
    yield _label("process", host, 0, "Python")
    threads: dict[tuple[int, str], int] = {}
    places: dict[FunctionEvent, _Place] = {}
    forwards: dict[int, _Place] = {}
    for event in events if has_host else ():
        thread = event.thread, event.thread_name
        if thread not in threads:
            tid = threads[thread] = host + len(threads)
            yield _label("thread", host, tid, printable(event.thread_name))
        entry = _slice(event, host, threads[thread], event.time_range)
        yield entry
        place = places[event] = _Place(host, entry["tid"], entry["ts"])
        if event.sequence_nr >= 0 and event.scope is not NODE:
            forwards[event.sequence_nr] = place
        elif event.sequence_nr in forwards:
            yield from _arrow("backward", next(arrows), forwards[event.sequence_nr], place)
    streams: dict[tuple[int, int | None], int] = {}
    for event, interval in _on_streams(events):
        index = event.device_index or 0
        pid = _FIRST_GPU + index
        if (pid, event.stream) not in streams:
            count = sum(other == pid for other, _ in streams)
            tid = streams[pid, event.stream] = 2 * _FIRST_GPU - 1 - len(streams)
            yield _label("process", pid, 0, f"cuda:{index}")
            yield _label(
                "thread", pid, tid, f"stream {count}" if event.stream else "default stream"
            )
        entry = _slice(event, pid, streams[pid, event.stream], interval)
        yield entry
        if event in places and places[event].ts <= entry["ts"]:
            head = _Place(pid, entry["tid"], entry["ts"])
            yield from _arrow("launch", next(arrows), places[event], head)
    for time, device, nbytes in surroundings.memory:
        counter = {"ph": "C", "name": f"memory {device}", "pid": host, "tid": 0}
        yield counter | {"ts": round(time, 3), "args": {"bytes": nbytes}}


def write_trace(
    path: str | os.PathLike[str],
    events: Sequence[FunctionEvent],
    surroundings: Surroundings,
    has_host: bool,
) -> None:
    opener: Any = gzip.open if os.fspath(path).endswith(".gz") else open
    encode = json.JSONEncoder(separators=(",", ":"), check_circular=False).encode
    with opener(path, "wt", encoding="ascii") as file:
        file.write('{"traceEvents":[')
        for position, entry in enumerate(_entries(events, surroundings, has_host)):
            file.write(f"{',' * bool(position)}\n{encode(entry)}")
        file.write(f"\n],{encode({**surroundings.metadata, 'displayTimeUnit': 'ms'})[1:]}\n")
