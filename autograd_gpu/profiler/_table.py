"""Events, or their sums, as text."""

from __future__ import annotations

import operator
import unicodedata
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ._events import Costs
from ._text import printable, short_source, shortened, show_shapes

_SORT_KEYS = (
    *("cpu_time", "cpu_time_total", "self_cpu_time_total"),
    *("device_time", "device_time_total", "self_device_time_total"),
    *("cpu_memory_usage", "self_cpu_memory_usage"),
    *("device_memory_usage", "self_device_memory_usage"),
    *("count", "flops"),
)


class Column(NamedTuple):
    title: str
    show: Callable[[Any], str]
    is_text: bool = False


def _scaled(value: float, units: Sequence[str], step: int) -> str:
    power = 0
    while abs(value) >= 999.5 and power + 1 < len(units):
        value, power = value / step, power + 1
    digits = 0 if isinstance(value, int) or abs(value) >= 99.95 else 1 if abs(value) >= 10 else 2
    return f"{value:.{digits}f} {units[power]}".rstrip() if value else "-"


def show_time(microseconds: float) -> str:
    return _scaled(microseconds, ("us", "ms", "s"), 1000)


def _show_bytes(count: int) -> str:
    return _scaled(count, ("B", "KiB", "MiB", "GiB"), 1024)


def _show_share(part: float, whole: float) -> str:
    return f"{part / whole:.1%}" if part and whole else "-"


def _of(title: str, name: str, show: Callable[[Any], str]) -> Column:
    return Column(title, lambda row: show(getattr(row, name)))


def time_columns(label: str, kind: str, whole: float, by_module: bool) -> list[Column]:
    """``kind`` is "cpu" or "device", and ``whole`` the time of that kind in the whole profile."""
    total, own = f"{kind}_time_total", f"self_{kind}_time_total"
    if by_module:
        backward = f"backward_{total}"

        def show_forward(row: Costs) -> str:
            return show_time(getattr(row, total) - getattr(row, backward))

        return [
            _of(f"{label} total %", total, lambda time: _show_share(time, whole)),
            _of(f"{label} total", total, show_time),
            Column(f"{label} fwd", show_forward),
            _of(f"{label} bwd", backward, show_time),
        ]
    return [
        _of(f"Self {label} %", own, lambda time: _show_share(time, whole)),
        _of(f"Self {label}", own, show_time),
        _of(f"{label} total", total, show_time),
        _of(f"{label} avg", f"{kind}_time", show_time),
    ]


def other_columns(rows: Sequence[Costs], shapes_width: int, source_width: int) -> list[Column]:
    """Those for which some row has a value."""

    def source(stack: list[str]) -> str:
        return shortened(printable(" < ".join(map(short_source, stack))), source_width)

    candidates: list[tuple[str, str, Callable[[Any], str]]] = [
        ("CPU Mem", "cpu_memory_usage", _show_bytes),
        ("CUDA Mem", "device_memory_usage", _show_bytes),
        ("FLOPs", "flops", lambda count: _scaled(count, ("", "K", "M", "G", "T", "P"), 1000)),
        ("Calls", "count", str),
        ("Input Shapes", "input_shapes", lambda each: shortened(show_shapes(each), shapes_width)),
        ("Source Location", "stack", source),
    ]
    return [
        _of(title, name, show)._replace(is_text=name in ("input_shapes", "stack"))
        for title, name, show in candidates
        if any(getattr(row, name) for row in rows)
    ]


def in_order(rows: Sequence[Any], sort_by: str | None) -> list[Any]:
    if sort_by is None:
        return list(rows)
    if (name := sort_by.replace("cuda", "device")) not in _SORT_KEYS:
        raise ValueError(f"cannot sort by {sort_by!r}: choose from {', '.join(_SORT_KEYS)}")
    return sorted(rows, key=operator.attrgetter(name), reverse=True)


def _width(text: str) -> int:
    """In a terminal's cells."""
    if text.isascii():
        return len(text)
    wide = sum(unicodedata.east_asian_width(each) in "WF" for each in text)
    return len(text) + wide - sum(map(bool, map(unicodedata.combining, text)))


def render(columns: list[Column], rows: Sequence[Costs]) -> list[str]:
    cells = [[column.title, *map(column.show, rows)] for column in columns]
    for column, texts in zip(columns, cells, strict=True):
        width = max(map(_width, texts))
        texts.insert(1, "-" * width)
        for at, text in enumerate(texts):
            padding = " " * (width - _width(text))
            texts[at] = text + padding if column.is_text else padding + text
    return ["  ".join(line).rstrip() for line in zip(*cells, strict=True)]
