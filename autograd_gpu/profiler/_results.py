"""The list of events that a profile gives, and what can be made of it."""

from __future__ import annotations

import collections
import os
import warnings
from collections.abc import Iterable
from typing import Any

from .._core.origin import user_frame_depth
from . import _averages, _table
from ._averages import FunctionEventAvg
from ._collector import Options
from ._events import FunctionEvent
from ._text import printable, shortened
from ._trace import Surroundings, write_trace


def _warn(message: str) -> None:
    """An error would lose the results of a long run."""
    warnings.warn(message, stacklevel=user_frame_depth())


class EventList(list[Any]):
    """A list of ``FunctionEvent``s, or from ``key_averages`` of ``FunctionEventAvg``s."""

    def __init__(
        self,
        events: Iterable[Any] = (),
        _options: Options | None = None,
        _surroundings: Surroundings | None = None,
        _is_by_module: bool = False,
    ) -> None:
        super().__init__(events)
        self._options, self._is_by_module = _options, _is_by_module
        self._surroundings = _surroundings or Surroundings([], {})
        self._has_host = _options is None or _options.cpu

    def __str__(self) -> str:
        return self.table()

    @property
    def self_cpu_time_total(self) -> float:
        """The host time of all events, in microseconds, summed over the threads."""
        return float(sum(each.self_cpu_time_total for each in self))

    def _single_events(self, caller: str) -> list[FunctionEvent]:
        if not all(isinstance(each, FunctionEvent) for each in self):
            raise TypeError(f"{caller} needs single events, but these are sums from key_averages")
        return self

    def key_averages(
        self,
        group_by_input_shape: bool = False,
        group_by_stack_n: int = 0,
        *,
        group_by_module: bool = False,
    ) -> EventList:
        """A row for each name, the costliest first, or with ``group_by_module`` for each module.

        Rows can be split by the shapes of the inputs, and by the innermost lines of your code.
        """
        events, options = self._single_events("key_averages"), self._options
        if group_by_module and (group_by_input_shape or group_by_stack_n):
            raise ValueError("group_by_module cannot be combined with another grouping")
        if options and group_by_input_shape and not options.record_shapes:
            _warn("group_by_input_shape has no effect without profile(record_shapes=True)")
        if options and group_by_stack_n and not options.with_stack:
            _warn("group_by_stack_n has no effect without profile(with_stack=True)")
        if group_by_module:
            return EventList(_averages.by_module(events), options, None, True)
        return EventList(_averages.by_name(events, group_by_input_shape, group_by_stack_n), options)

    def total_average(self) -> FunctionEventAvg:
        """The sum over all events."""
        return _averages.total_of(self)

    def table(
        self,
        sort_by: str | None = None,
        row_limit: int = 100,
        max_src_column_width: int = 75,
        max_name_column_width: int = 55,
        max_shapes_column_width: int = 80,
        header: str | None = None,
        top_level_events_only: bool = False,
    ) -> str:
        """As text. ``sort_by`` names a column, such as "device_time_total"; -1 is no row limit."""
        rows = _table.in_order(self, sort_by)
        if top_level_events_only:
            self._single_events("top_level_events_only")
            rows = [each for each in rows if each.cpu_parent is None]
        if not rows:
            return "No events were recorded."
        shown = rows if row_limit < 0 else rows[:row_limit]
        totals = {("CPU", "cpu"): self.self_cpu_time_total} if self._has_host else {}
        if on_device := sum(each.self_device_time_total for each in self):
            totals["CUDA", "device"] = on_device
        columns = [
            _table.Column(
                "Module" if self._is_by_module else "Name",
                lambda row: shortened(printable(row.name), max_name_column_width),
                is_text=True,
            )
        ]
        for (label, kind), whole in totals.items():
            columns += _table.time_columns(label, kind, whole, self._is_by_module)
        columns += _table.other_columns(shown, max_shapes_column_width, max_src_column_width)
        lines = [*filter(None, [header]), *_table.render(columns, shown)]
        if len(shown) < len(rows):
            lines.append(f"... and {len(rows) - len(shown):,} more")
        for (label, _), whole in totals.items():
            lines.append(f"Self {label} time total: {_table.show_time(whole)}")
        return "\n".join(lines)

    def export_chrome_trace(self, path: str | os.PathLike[str]) -> None:
        """Write a trace for Perfetto or ``chrome://tracing``; gzipped if it ends in ``.gz``."""
        events = self._single_events("export_chrome_trace")
        write_trace(path, events, self._surroundings, self._has_host)

    def export_stacks(
        self, path: str | os.PathLike[str], metric: str = "self_cpu_time_total"
    ) -> None:
        """Write lines of ``outer;inner;op microseconds``, which flame graph tools read.

        ``metric`` may also be "self_device_time_total". A node is under its forward's lines.
        """
        name = metric.replace("cuda", "device")
        if name not in (metrics := ("self_cpu_time_total", "self_device_time_total")):
            raise ValueError(f"metric must be {' or '.join(metrics)}, not {metric!r}")
        if self._options and not self._options.with_stack:
            raise ValueError("export_stacks needs profile(with_stack=True)")
        times: dict[tuple[str, ...], float] = collections.defaultdict(float)
        for event in self._single_events("export_stacks"):
            times[*reversed(event.stack), event.name] += getattr(event, name)
        with open(path, "w", encoding="utf-8") as file:
            for frames, time in times.items():
                if round(time):
                    stack = ";".join(printable(each).replace(";", ",") for each in frames)
                    file.write(f"{stack} {round(time)}\n")
