"""Summing events by op, shape, line or module."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass

from .._core.origin import BACKWARD, RECOMPUTATION
from .._core.record import MODULE, USER_RANGE
from ._events import Costs, FunctionEvent

STEP = "ProfilerStep"
_BETWEEN_OPS, _OUTSIDE = "(modules, between ops)", "(no module)"
_TOTALS = "cpu_time_total", "device_time_total", "cpu_memory_usage", "device_memory_usage"
_OWN = tuple(f"self_{name}" for name in _TOTALS)


@dataclass(eq=False, repr=False, slots=True)
class FunctionEventAvg(Costs):
    """The sums over ``count`` events, with the times, memory and FLOPs of a ``FunctionEvent``.

    A module's row also has ``backward_cpu_time_total`` and ``backward_device_time_total``: the part
    of its totals that was backward or recomputation.
    """

    backward_cpu_time_total: float = 0.0
    backward_device_time_total: float = 0.0


def _add(row: Costs, names: Iterable[str], event: Costs, sources: Iterable[str]) -> None:
    for name, source in zip(names, sources, strict=True):
        if value := getattr(event, source):
            setattr(row, name, getattr(row, name) + value)


def total_of(events: Iterable[Costs]) -> FunctionEventAvg:
    """Each moment counts once, however deeply events nest."""
    row = FunctionEventAvg("Total")
    for event in events:
        _add(row, (*_TOTALS, *_OWN, "count"), event, (*_OWN, *_OWN, "count"))
        row.flops += event.flops
    return row


def by_name(events: Iterable[FunctionEvent], by_shape: bool, lines: int) -> list[FunctionEventAvg]:
    """The costliest first. Modules share one row, for the time that none of their ops took."""
    rows: dict[Hashable, FunctionEventAvg] = {}
    for event in events:
        is_module = event.scope is MODULE
        is_step = event.scope is USER_RANGE and event.name.startswith(f"{STEP}#")
        name = _BETWEEN_OPS if is_module else f"{STEP}*" if is_step else event.name
        shapes = event.input_shapes if by_shape and not is_module else []
        stack = [] if is_module else event.stack[:lines]
        key = name, str(shapes) if shapes else "", *stack
        row = rows.get(key)
        if row is None:
            row = rows[key] = FunctionEventAvg(name, input_shapes=shapes, stack=stack)
        _add(row, (*_TOTALS, *_OWN), event, (*(_OWN if is_module else _TOTALS), *_OWN))
        row.count += 1
        row.flops += event.flops
    return sorted(
        rows.values(), key=lambda row: (-row.self_device_time_total, -row.self_cpu_time_total)
    )


def by_module(events: list[FunctionEvent]) -> list[FunctionEventAvg]:
    """In the order of their first calls. A module's totals include the modules that it calls."""
    # Two models may both have a "blocks.0".
    has_rivals = len({event.modules[0] for event in events if len(event.modules) > 1}) > 1
    rows: dict[str, FunctionEventAvg] = {}
    outside = FunctionEventAvg(_OUTSIDE)
    chains: dict[tuple[str, ...], list[FunctionEventAvg]] = {(): [outside]}
    for event in events:
        if event.modules not in chains:
            root, *below = event.modules
            names = [root, *(f"{root}.{path}" if has_rivals else path for path in below)]
            chains[event.modules] = [
                rows.setdefault(name, FunctionEventAvg(name)) for name in dict.fromkeys(names)
            ]
        chain, is_backward = chains[event.modules], event.phase in (BACKWARD, RECOMPUTATION)
        costs = [(name, getattr(event, own)) for name, own in zip(_TOTALS, _OWN, strict=True)]
        costs += [(f"backward_{name}", value) for name, value in costs[:2] if is_backward]
        for name, value in [*costs, ("flops", event.flops)]:
            for row in chain if value else ():
                setattr(row, name, getattr(row, name) + value)
        _add(chain[-1], _OWN, event, _OWN)
        chain[-1].count += (event.scope is MODULE and not is_backward) or not event.modules
    return [*rows.values(), *[outside] * bool(outside.count)]
