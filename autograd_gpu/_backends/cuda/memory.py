"""Device memory. All of it comes from CuPy's current allocator, so there is one pool."""

import collections
import math
import weakref
from typing import Any

from ..types import Array, ArrayType, Shape
from . import streams
from .runtime import api, cupy


class OutOfMemoryError(RuntimeError):
    """A GPU has too little free memory. The device stays usable."""


# Per device, the most bytes in use and the most held by the pool, as of our own allocations.
peak_allocated: collections.defaultdict[int, int] = collections.defaultdict(int)
peak_reserved: collections.defaultdict[int, int] = collections.defaultdict(int)


class InFlight(collections.deque[tuple[streams.CupyEvent, Any]]):
    """Buffers that Python is done with, but that queued work still uses."""

    def hold(self, buffer: Any, device: int, stream: streams.CupyStream) -> None:
        self.append((streams.mark(device, stream), buffer))

    def release(self, wait: bool = False) -> int:
        """Drop the buffers whose work is done, oldest first, and say how many."""
        count = 0
        while not cupy.cuda.get_current_stream().is_capturing():  # a query would end a capture
            try:
                event, buffer = self.popleft()
            except IndexError:
                break
            if wait:
                event.synchronize()
            elif not event.done:
                self.appendleft((event, buffer))
                break
            count += 1
        return count


lent = InFlight()


def pool() -> Any:
    owner = getattr(cupy.cuda.get_allocator(), "__self__", None)
    return owner if isinstance(owner, cupy.cuda.MemoryPool) else cupy.get_default_memory_pool()


def empty(shape: Shape, dtype: ArrayType, strides: Shape | None = None) -> Array:
    """Uninitialised memory on the current device. ``strides`` must be dense."""
    if lent:
        lent.release()
    try:
        array = cupy.ndarray(shape, dtype)
    except cupy.cuda.memory.OutOfMemoryError:
        if not lent.release(wait=True):
            raise _out_of_memory(math.prod(shape) * dtype.itemsize) from None
        return empty(shape, dtype, strides)
    note_peaks(array.data.device_id)
    return array if strides is None else view(array, dtype, (shape, strides, 0))


def note_peaks(device: int) -> None:
    owner = pool()
    peak_allocated[device] = max(peak_allocated[device], owner.used_bytes())
    peak_reserved[device] = max(peak_reserved[device], owner.total_bytes())


def _out_of_memory(wanted: int) -> OutOfMemoryError:
    free, total = api.memGetInfo()
    return OutOfMemoryError(
        f"CUDA out of memory. Tried to allocate {wanted / 2**20:,.2f} MiB on GPU "
        f"{api.getDevice()}, where {free / 2**20:,.2f} of {total / 2**20:,.2f} MiB are free and "
        f"arrays hold {pool().used_bytes() / 2**20:,.2f} MiB."
    )


def view(buffer: Array, dtype: ArrayType, geometry: tuple[Shape, Shape, int]) -> Array:
    """Look at the memory that starts at ``buffer``'s first element through ``geometry``."""
    shape, strides, offset = geometry
    size = dtype.itemsize
    start = buffer.data + offset * size if offset and 0 not in shape else buffer.data
    return cupy.ndarray(shape, dtype, start, tuple([step * size for step in strides]))


class Loan:
    """Keeps a buffer out of the pool while streams other than its own may still use it.

    The pool hands a freed block to the stream that allocated it, at once. So when the owner drops
    the loan, the buffer waits in a queue until each borrower has finished what it was given.
    """

    def __init__(self, buffer: Array) -> None:
        self.borrowers: dict[int, streams.CupyStream] = {}
        # Unlike __del__, this keeps the streams alive even if the garbage collector frees the loan.
        weakref.finalize(self, _settle, buffer, self.borrowers).atexit = False


def _settle(buffer: Array, borrowers: dict[int, streams.CupyStream]) -> None:
    for stream in borrowers.values():
        lent.hold(buffer, buffer.data.device_id, stream)
