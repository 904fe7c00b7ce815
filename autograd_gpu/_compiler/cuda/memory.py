"""The memory at fixed addresses on which compiled CUDA graphs work, and copies to and from it."""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Hashable, Sequence
from typing import Any, ClassVar

import numpy as np

from ..._backends.cuda import capture, streams
from ..._backends.cuda.arguments import VECTOR_BYTES, Struct
from ..._backends.cuda.launcher import MAX_BLOCKS, THREADS, Extent, Kernel
from ..._backends.cuda.memory import PrivatePool, empty, free_unused, hoards, lent
from ..._backends.cuda.runtime import api, cupy
from ..._backends.rounding import ceil_div
from ..._codegen import cuda as printer
from .branches import BRANCHES
from .launches import TABLE_WORDS, Code, batch_kernel, job_table
from .slots import Pointer, Slots

Copy = tuple[int, int, int]  # to, from, and how many bytes

_BYTE = np.dtype(np.uint8)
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
        self._slots = weakref.WeakValueDictionary[Hashable, Slots]()
        self._is_claimed = False
        hoards.add(self)

    @classmethod
    def shared(cls, device: int) -> Workspace:
        return cls._shared.get(device) or cls._shared.setdefault(device, cls(device))

    @functools.cached_property
    def branches(self) -> list[streams.CupyStream]:
        """The streams that fork from a capture's. They last, since the pool has blocks for each."""
        return [cupy.cuda.Stream(non_blocking=True) for _ in range(BRANCHES - 1)]

    def slots(self, output: Hashable) -> Slots:
        """Hold the lock."""
        return self._slots.setdefault(output, Slots(self.let_go))

    def claim(self, nbytes: int) -> None:
        """Make it that large, and the current stream the one that may use it. Hold the lock."""
        stream = cupy.cuda.get_current_stream()
        if self._done is not None:
            streams.wait(self._device, stream, self._done)
        elif self._stream is not None:
            streams.order(self._device, self._stream, stream)
        self._stream, self._done, self._is_claimed = stream, None, True
        if nbytes > self._nbytes:
            self._drop_arena()
            if nbytes >= _WORTH_FREEING and not capture.under_way:
                lent.release(wait=True)
                free_unused()  # what the eager calls have left cached is as large again
            self.arena, self._nbytes = allocate(nbytes), nbytes

    def _drop_arena(self) -> None:
        self.let_go(self.arena)
        for user in self.users:
            user.forget_captures()
        self.arena, self._nbytes = None, -1

    def give_back(self) -> bool:
        """See ``Hoard``. The next run makes and captures anew what it needs."""
        if capture.under_way or self._device != api.getDevice() or not self.lock.acquire(False):
            return False
        try:
            drops_arena = self.arena is not None and not self._is_claimed
            if drops_arena:
                self._drop_arena()
                self.pool = PrivatePool()
            dropped = [each.give_back() for each in self._slots.values()]
            return drops_arena or any(dropped)
        finally:
            self.lock.release()

    def finish(self) -> None:
        """Call it when a run is queued. Another thread cannot name this one's default stream."""
        self._is_claimed = False
        if self._stream is not None and self._stream.ptr == streams.PER_THREAD_DEFAULT:
            self._done = streams.mark(self._device, self._stream)

    def let_go(self, *held: Any) -> None:
        """Keep memory out of the pool until the runs that are queued have ended."""
        if self._done is not None:
            lent.append((self._done, held))
        elif self._stream is not None:
            lent.hold(held, self._device, self._stream)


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
