"""Device memory. It comes from CuPy's current allocator, so there is one pool, but for graphs."""

import collections
import functools
import math
import weakref
from typing import Any, NamedTuple, Protocol

from ..types import Array, ArrayType, Shape
from . import streams
from .rehearsal import local, perform
from .runtime import api, cupy, run_on

_MOST_ELEMENTS = 1 << 58


class OutOfMemoryError(RuntimeError):
    """A GPU has too little free memory. The device stays usable."""


# Per device, the most bytes in use and the most held by the pool, as of our own allocations.
peak_allocated: collections.defaultdict[int, int] = collections.defaultdict(int)
peak_reserved: collections.defaultdict[int, int] = collections.defaultdict(int)


class InFlight(collections.deque[tuple[streams.CupyEvent, Any]]):
    """Buffers that Python is done with, but that queued work still uses."""

    def hold(self, buffer: Any, device: int, stream: streams.CupyStream) -> None:
        if streams.is_capturing(stream):  # its events never happen
            held_by_captures.append(buffer)
        else:
            self.append((streams.mark(device, stream), buffer))

    def release(self, wait: bool = False) -> int:
        """Drop the buffers whose work is done, oldest first, and say how many."""
        count = 0
        while not streams.is_capturing(cupy.cuda.get_current_stream()):  # a query may end that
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


class Hoard(Protocol):
    """Keeps memory that it could do without."""

    def give_back(self) -> bool:
        """Let go of that on the current device, and say whether there was any."""


hoards: weakref.WeakSet[Hoard] = weakref.WeakSet()
lent = InFlight()
held_by_captures: list[Any] = []  # until no capture is under way


class PrivatePool:
    """The memory of CUDA graphs. What they have freed, they still use, so nobody else gets it."""

    def __init__(self) -> None:
        segments: list[Any] = []
        grown: collections.Counter[int] = collections.Counter()

        def grow(size: int) -> Any:
            # Short of memory, CuPy frees a pool's unused blocks. This reference outlasts that.
            segments.append(cupy.cuda.memory.MemoryPointer(cupy.cuda.Memory(size), 0))
            grown[segments[-1].device_id] += size
            return segments[-1]

        self.blocks = cupy.cuda.MemoryPool(grow)
        _private.append(_Tenancy(self.blocks, segments, grown, weakref.ref(self)))

    @functools.cached_property
    def stream(self) -> streams.CupyStream:
        """A stream for this pool's captures: it reuses a block only on the stream that had it."""
        return cupy.cuda.Stream(non_blocking=True)


class _Tenancy(NamedTuple):
    """What is left of a private pool when its graphs are gone, and its tensors may not be."""

    blocks: Any
    segments: list[Any]
    grown: collections.Counter[int]  # the bytes of the segments on each device
    owner: weakref.ref[PrivatePool]


_private: list[_Tenancy] = []
# By device, as last counted. Until a capture allocates, it can only have fallen.
_private_usage: dict[int, tuple[int, int]] = {}
_last_seen: tuple[Any, Any] = None, None  # an allocator and its pool


class Router:
    """An allocator that gives capturing streams the memory of a private pool."""

    def __init__(self, private: PrivatePool) -> None:
        self._private, self._outer, self.shared = private, cupy.cuda.get_allocator(), pool()
        self.captured_on: dict[int, bool] = {}  # for each device that allocated, whether any was

    def __call__(self, size: int) -> Any:
        is_captured, device = streams.is_capturing(cupy.cuda.get_current_stream()), api.getDevice()
        self.captured_on[device] = is_captured or self.captured_on.get(device, False)
        if not is_captured:
            return self._outer(size)
        try:
            return self._private.blocks.malloc(size)
        finally:
            _private_usage.pop(device, None)


def pool() -> Any:
    """The pool that all work outside graphs shares."""
    global _last_seen
    allocator, (known, owner) = cupy.cuda.get_allocator(), _last_seen
    if allocator is not known:
        if type(allocator) is Router:
            return allocator.shared
        owner = getattr(allocator, "__self__", None)
        if not isinstance(owner, cupy.cuda.MemoryPool):
            return cupy.get_default_memory_pool()
        _last_seen = allocator, owner
    return owner


def usage() -> tuple[int, int]:
    """The bytes in arrays and the bytes held, over all pools of the current device."""
    shared, device, used, held = pool(), api.getDevice(), 0, 0
    for blocks, segments, grown, _ in _private:
        used += blocks.used_bytes()
        held += grown[device] if segments else blocks.total_bytes()
    _private_usage[device] = used, held
    return used + shared.used_bytes(), held + shared.total_bytes()


def free_unused() -> bool:
    """Give the driver all that no array and no graph needs. Say whether there was any."""
    before = usage()[1]
    pool().free_all_blocks()
    for each in list(_private):
        if each.owner() is None:
            each.segments.clear()  # the pool itself holds those that tensors still use
            for device in each.grown:
                run_on(device, each.blocks.free_all_blocks)
            if not any(run_on(device, each.blocks.total_bytes) for device in each.grown):
                _private[:] = [other for other in _private if other is not each]
    return usage()[1] < before


def allocate(nbytes: int) -> Any:
    """A pointer that owns uninitialised memory on the current device."""
    return allocate_each([nbytes], [])[0]


def allocate_each(sizes: list[int], pointers: list[Any]) -> list[Any]:
    """Add such a pointer to ``pointers`` for each of at least one size, and return them."""
    if lent:
        lent.release()
    for nbytes in sizes:
        try:
            pointers.append(cupy.cuda.alloc(nbytes))
        except cupy.cuda.memory.OutOfMemoryError:
            note_peaks(api.getDevice())
            _make_room(nbytes)
            pointers.append(allocate(nbytes))
    note_peaks(pointers[-1].device_id)
    return pointers


def empty(shape: Shape, dtype: ArrayType, strides: Shape | None = None) -> Array:
    """An uninitialised array on the current device. ``strides`` must be dense."""
    if local.rehearsal is not None:
        array = local.rehearsal.empty(shape, dtype)
    else:
        if lent:
            lent.release()
        if math.prod(shape) > _MOST_ELEMENTS:  # CuPy's count of bytes would wrap
            raise _out_of_memory(math.prod(shape) * dtype.itemsize)
        try:
            array = cupy.ndarray(shape, dtype)
        except cupy.cuda.memory.OutOfMemoryError:
            _make_room(math.prod(shape) * dtype.itemsize)
            return empty(shape, dtype, strides)
        note_peaks(array.data.device_id)
    return array if strides is None else view(array, dtype, (shape, strides, 0))


def zero(array: Array) -> None:
    """Clear a contiguous array, without a kernel."""
    nbytes = array.nbytes
    perform(lambda at: api.memsetAsync(*at, 0, nbytes, cupy.cuda.get_current_stream().ptr), array)


def note_peaks(device: int) -> None:
    allocator, shared = _last_seen
    bound = _private_usage.get(device)
    if bound is not None and allocator is cupy.cuda.get_allocator():
        used, held = shared.used_bytes() + bound[0], shared.total_bytes() + bound[1]
        if used <= peak_allocated[device] and held <= peak_reserved[device]:
            return
    used, held = usage()
    if used > peak_allocated[device]:
        peak_allocated[device] = used
    if held > peak_reserved[device]:
        peak_reserved[device] = held


def _make_room(wanted: int) -> None:
    """After an allocation has failed: free something for another try, or raise."""
    if not (
        lent.release(wait=True) or free_unused() or any(each.give_back() for each in [*hoards])
    ):
        raise _out_of_memory(wanted) from None


def _out_of_memory(wanted: int) -> OutOfMemoryError:
    def spell(nbytes: int) -> str:
        return f"{nbytes / 2**20:,.2f} MiB"

    (free, total), (used, held), limit = api.memGetInfo(), usage(), pool().get_limit()
    return OutOfMemoryError(
        f"CUDA out of memory. Tried to allocate {spell(wanted)} on GPU {api.getDevice()}, where "
        f"{spell(free)} of {spell(total)} are free. The pools hold {spell(held)}, of which arrays "
        f"use {spell(used)}.{f' The limit set on the pool is {spell(limit)}.' if limit else ''}"
    )


def view(buffer: Array, dtype: ArrayType, geometry: tuple[Shape, Shape, int]) -> Array:
    """Look at the memory that starts at ``buffer``'s first element through ``geometry``."""
    shape, strides, offset = geometry
    size = dtype.itemsize
    in_bytes = tuple([step * size for step in strides])
    return view_in_bytes(buffer, dtype, shape, in_bytes, offset * size)


def view_in_bytes(
    buffer: Array, dtype: ArrayType, shape: Shape, strides: Shape, offset: int
) -> Array:
    start = buffer.data + offset if offset and 0 not in shape else buffer.data
    return cupy.ndarray(shape, dtype, start, strides)


def holding(array: Array, owner: object) -> Array:
    """The same array, but that ``owner`` lives as long as it or any view of it."""
    start, whole = array.data, array.data.mem
    memory = cupy.cuda.UnownedMemory(whole.ptr, whole.size, (whole, owner), whole.device_id)
    pointer = cupy.cuda.MemoryPointer(memory, start.ptr - whole.ptr)
    return cupy.ndarray(array.shape, array.dtype, pointer, array.strides)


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
