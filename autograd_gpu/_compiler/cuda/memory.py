"""The memory at fixed addresses on which compiled CUDA graphs work, and copies to and from it."""

from __future__ import annotations

import collections
import functools
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, ClassVar

import numpy as np

from ..._backends.cuda import capture, streams
from ..._backends.cuda.arguments import VECTOR_BYTES, Struct
from ..._backends.cuda.launcher import MAX_BLOCKS, THREADS, Extent, Kernel
from ..._backends.cuda.memory import PrivatePool, empty, free_unused, lent
from ..._backends.cuda.runtime import api, cupy
from ..._backends.rounding import ceil_div
from ..._codegen import cuda as printer
from .branches import BRANCHES
from .launches import TABLE_WORDS, Code, batch_kernel, job_table

Pointer = Any  # a cupy.cuda.MemoryPointer, which keeps its memory alive
Copy = tuple[int, int, int]  # to, from, and how many bytes

_BYTE = np.dtype(np.uint8)
_MOST_SLOTS = 3
_WORTH_FREEING = 64 << 20  # bytes of scratch; freeing makes the host wait
_COPIES_PER_LAUNCH = (TABLE_WORDS - 1) // 6


def allocate(nbytes: int) -> Pointer:
    return empty((nbytes,), _BYTE).data


class Workspace:
    """Scratch memory. It holds nothing from one run to the next, so a device's graphs share it."""

    _shared: ClassVar[weakref.WeakValueDictionary[int, Workspace]] = weakref.WeakValueDictionary()

    def __init__(self, device: int) -> None:
        self._device = device
        self._stream: streams.CupyStream | None = None
        self._done: streams.CupyEvent | None = None
        self._nbytes = -1
        self.lock = threading.RLock()
        self.arena: Pointer = None
        self.pool = PrivatePool()  # for what primitives allocate while they run
        self.users: weakref.WeakSet[Any] = weakref.WeakSet()

    @classmethod
    def shared(cls, device: int) -> Workspace:
        return cls._shared.get(device) or cls._shared.setdefault(device, cls(device))

    @functools.cached_property
    def branches(self) -> list[streams.CupyStream]:
        """The streams that fork from a capture's. They last, since the pool has blocks for each."""
        return [cupy.cuda.Stream(non_blocking=True) for _ in range(BRANCHES - 1)]

    def claim(self, nbytes: int) -> None:
        """Make it that large, and the current stream the one that may use it. Hold the lock."""
        stream = cupy.cuda.get_current_stream()
        if self._done is not None:
            streams.wait(self._device, stream, self._done)
        elif self._stream is not None:
            streams.order(self._device, self._stream, stream)
        self._stream, self._done = stream, None
        if nbytes > self._nbytes:
            self.let_go(self.arena)
            for user in self.users:
                user.forget_captures()
            self.arena, self._nbytes = None, -1
            if nbytes >= _WORTH_FREEING and not capture.under_way:
                lent.release(wait=True)
                free_unused()  # what the eager calls have left cached is as large again
            self.arena, self._nbytes = allocate(nbytes), nbytes

    def finish(self) -> None:
        """Call it when a run is queued. Another thread cannot name this one's default stream."""
        if self._stream is not None and self._stream.ptr == streams.PER_THREAD_DEFAULT:
            self._done = streams.mark(self._device, self._stream)

    def let_go(self, *held: Any) -> None:
        """Keep memory out of the pool until the runs that are queued have ended."""
        if self._done is not None:
            lent.append((self._done, held))
        elif self._stream is not None:
            lent.hold(held, self._device, self._stream)


_leased: set[int] = set()  # the addresses of the leases that are out


class _Lease:
    """Lives as long as some array shows the slot."""

    __slots__ = ("slot",)

    def __init__(self, slot: Pointer) -> None:
        self.slot = slot
        _leased.add(slot.ptr)

    def __del__(self, end: Callable[[int], None] = _leased.discard) -> None:  # globals die at exit
        end(self.slot.ptr)


def is_leased(address: int) -> bool:
    """Whether a compiled graph made this memory, so that the address will come again."""
    return address in _leased


class Slots:
    """Where a large output is computed.

    The caller gets a lease on that memory in place of a copy, and no run uses the slot again until
    the lease has died. If the caller keeps many, one more slot stays here and is copied from.
    Like a block of the pool, a slot serves only the stream that allocated it.
    """

    def __init__(self, nbytes: int) -> None:
        self._nbytes = nbytes
        self._by_stream: dict[int, list[Pointer]] = collections.defaultdict(list)

    def take(self, stream: int) -> tuple[Pointer, Pointer | None]:
        """A free slot, and the same memory as the caller may own it, if there is one to spare."""
        slots, at = self._by_stream[stream], 0
        while at < len(slots) and slots[at].ptr in _leased:
            at += 1
        if at == len(slots):
            slots.append(allocate(self._nbytes))
        slot = slots[at]
        if at == _MOST_SLOTS:
            return slot, None
        memory = cupy.cuda.UnownedMemory(slot.ptr, self._nbytes, _Lease(slot), slot.device_id)
        return slot, cupy.cuda.MemoryPointer(memory, 0)


@functools.cache
def _copy_kernel() -> Kernel:
    byte, packed = "unsigned char", printer.Access.PACKED
    body = printer.Body(
        (printer.Operand("to", byte),), (printer.Operand("from", byte),), (), ("from_",)
    )
    loop = printer.Loop(VECTOR_BYTES, "long long", 0, (packed, packed))
    return batch_kernel("copy_many", (Code.of(body, loop),))


@functools.lru_cache(maxsize=256)
def _plan_copies(
    copies: tuple[Copy, ...],
) -> tuple[list[Copy], list[tuple[Extent, Extent, Struct]]]:
    """Those to make one by one, and launches for the others. A loop meets the same ones again."""
    single, jobs = [], []
    for target, source, nbytes in copies:
        if not nbytes:
            continue
        if len(copies) <= 2 or (target | source) % VECTOR_BYTES:
            single.append((target, source, nbytes))
        else:
            blocks = min(ceil_div(nbytes, VECTOR_BYTES * THREADS), MAX_BLOCKS)
            jobs.append((blocks, (0, target, source, nbytes)))
    starts = range(0, len(jobs), _COPIES_PER_LAUNCH)
    return single, [job_table(jobs[start : start + _COPIES_PER_LAUNCH]) for start in starts]


def copy_all(copies: Sequence[Copy]) -> None:
    """Queue copies within the current device. Many share a launch."""
    if not copies:
        return
    single, launches = _plan_copies(tuple(copies))
    for each in single:
        api.memcpyAsync(*each, api.memcpyDeviceToDevice, cupy.cuda.get_current_stream().ptr)
    for launch in launches:
        _copy_kernel()(*launch)
