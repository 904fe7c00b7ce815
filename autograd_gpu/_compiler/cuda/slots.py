"""Where compiled CUDA graphs compute their large outputs, which the caller leases."""

from __future__ import annotations

import bisect
import collections
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from ..._backends.cuda.memory import allocate
from ..._backends.cuda.runtime import cupy

Pointer = Any  # a cupy.cuda.MemoryPointer, which keeps its memory alive

_MOST_LEASES = 3  # of one size
_MOST_OVERSIZE = 4  # a result that the caller keeps holds all of its slot
_leased: dict[int, int] = {}  # for the address of each lease that is out, its bytes


class _Lease:
    """Lives as long as some array shows the slot."""

    __slots__ = ("start",)

    def __init__(self, start: Pointer, nbytes: int) -> None:
        self.start = start
        _leased[start.ptr] = nbytes

    def __del__(self, end: Callable[[int], int] = _leased.pop) -> None:  # globals die at exit
        end(self.start.ptr)


def is_leased(address: int) -> bool:
    """Whether a compiled graph made this memory, so that the address will come again."""
    return address in _leased


class _Slot(NamedTuple):
    nbytes: int
    start: Pointer


class Slots:
    """For one output of all the plans of a function, which would otherwise each keep their own.

    The caller gets a lease on that memory in place of a copy, and no run uses the slot again until
    the lease has died. If the caller keeps many, one more slot stays here and is copied from.
    Like a block of the pool, a slot serves only the stream that allocated it.
    """

    def __init__(self, let_go: Callable[[Any], None]) -> None:
        self._let_go = let_go
        self._by_stream: dict[int, list[_Slot]] = collections.defaultdict(list)  # smallest first

    def take(self, stream: int, nbytes: int) -> tuple[Pointer, Pointer | None]:
        """A free slot, and the same memory as the caller may own it, if there is one to spare."""
        leases, most = 0, _MOST_OVERSIZE * nbytes
        for size, start in self._by_stream[stream]:
            if (leased := _leased.get(start.ptr)) is None and nbytes <= size <= most:
                break
            leases += leased == nbytes
        else:
            self._drop_free(stream, nbytes / _MOST_OVERSIZE, nbytes)  # it can do their work
            start = allocate(nbytes)
            bisect.insort(self._by_stream[stream], _Slot(nbytes, start), key=lambda at: at.nbytes)
        if leases >= _MOST_LEASES:
            return start, None
        memory = cupy.cuda.UnownedMemory(start.ptr, nbytes, _Lease(start, nbytes), start.device_id)
        return start, cupy.cuda.MemoryPointer(memory, 0)

    def _drop_free(self, stream: int, least: float = 0, most: float = math.inf) -> bool:
        slots = self._by_stream[stream]
        chosen = [each for each in slots if least <= each.nbytes <= most]
        if free := [each for each in chosen if each.start.ptr not in _leased]:
            self._by_stream[stream] = [each for each in slots if each not in free]
            self._let_go(free)
        return bool(free)

    def give_back(self) -> bool:
        """Drop those that are not leased, and say whether there were any."""
        return sum(map(self._drop_free, list(self._by_stream))) > 0
