"""Lays scratch buffers out in one block, so that those which never live together share memory."""

from __future__ import annotations

import bisect
import collections
from collections.abc import Callable, Mapping
from types import MappingProxyType
from typing import NamedTuple

from .._core.devices import Device
from .ir import Buffer, Graph


class Arena(NamedTuple):
    nbytes: int
    offsets: dict[Buffer, int]


def last_uses(graph: Graph) -> list[list[Buffer]]:
    """For each op, the scratch buffers that no later op uses."""
    seen, dying = graph.external, []
    for op in reversed(graph.ops):
        used = dict.fromkeys(ref.buffer for ref in op.reads + op.writes)
        dying.append([buffer for buffer in used if buffer not in seen])
        seen.update(used)
    return dying[::-1]


class _Heap:
    def __init__(self) -> None:
        self.nbytes = 0
        self._gaps: list[tuple[int, int]] = []  # start and end, in order

    def take(self, size: int) -> int:
        fitting = [gap for gap in self._gaps if gap[1] - gap[0] >= size]
        if fitting:
            start, end = min(fitting, key=lambda gap: gap[1] - gap[0])
            at = self._gaps.index((start, end))
            self._gaps[at : at + 1] = [(start + size, end)] * (start + size < end)
            return start
        is_open = self._gaps and self._gaps[-1][1] == self.nbytes
        start = self._gaps.pop()[0] if is_open else self.nbytes
        self.nbytes = start + size
        return start

    def give_back(self, start: int, end: int) -> None:
        at = bisect.bisect(self._gaps, (start, end))
        if at < len(self._gaps) and self._gaps[at][0] == end:
            end = self._gaps.pop(at)[1]
        if at and self._gaps[at - 1][1] == start:
            at -= 1
            start = self._gaps.pop(at)[0]
        self._gaps.insert(at, (start, end))


def plan_arena(
    graph: Graph,
    device: Device,
    padded: Callable[[int], int],
    resting: Mapping[Buffer, int] = MappingProxyType({}),
) -> Arena:
    """``padded`` gives the room for a buffer of so many bytes: a positive, aligned amount.

    ``resting`` gives the number of ops for which a buffer keeps its room after its last use.
    """
    heap, external = _Heap(), graph.external
    offsets: dict[Buffer, int] = {}
    leaving = collections.defaultdict[int, list[Buffer]](list)
    for position, (op, dying) in enumerate(zip(graph.ops, last_uses(graph), strict=True)):
        for ref in op.writes + op.reads:
            buffer = ref.buffer
            if buffer.device is device and buffer not in external and buffer not in offsets:
                offsets[buffer] = heap.take(padded(buffer.nbytes))
        for buffer in dying:
            leaving[position + resting.get(buffer, 0)].append(buffer)
        for buffer in leaving.pop(position, ()):
            if buffer in offsets:
                heap.give_back(offsets[buffer], offsets[buffer] + padded(buffer.nbytes))
    return Arena(heap.nbytes, offsets)
