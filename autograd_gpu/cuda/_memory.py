"""Statistics of the memory pools, which hold our tensors and the program's own arrays alike."""

from __future__ import annotations

from .._backends.cuda import capture, memory, runtime
from .._core.devices import DeviceLike
from ._devices import index_of


def memory_stats(device: DeviceLike | None = None) -> dict[str, int]:
    """The bytes in arrays and the bytes held by the pool, now and at their peaks."""
    index = index_of(device)
    memory.lent.release()
    runtime.run_on(index, memory.note_peaks, index)
    used, held = runtime.run_on(index, memory.usage)
    return {
        "allocated_bytes.all.current": used,
        "allocated_bytes.all.peak": memory.peak_allocated[index],
        "reserved_bytes.all.current": held,
        "reserved_bytes.all.peak": memory.peak_reserved[index],
    }


def _statistic(key: str, device: DeviceLike | None) -> int:
    return memory_stats(device)[key] if runtime.device_count() else 0


def memory_allocated(device: DeviceLike | None = None) -> int:
    """The bytes that arrays on a GPU occupy."""
    return _statistic("allocated_bytes.all.current", device)


def max_memory_allocated(device: DeviceLike | None = None) -> int:
    """The peak of ``memory_allocated``, sampled whenever a tensor is allocated."""
    return _statistic("allocated_bytes.all.peak", device)


def memory_reserved(device: DeviceLike | None = None) -> int:
    """The bytes that the pool holds on a GPU, in use or cached."""
    return _statistic("reserved_bytes.all.current", device)


def max_memory_reserved(device: DeviceLike | None = None) -> int:
    """The peak of ``memory_reserved``."""
    return _statistic("reserved_bytes.all.peak", device)


def reset_peak_memory_stats(device: DeviceLike | None = None) -> None:
    """Start the peaks afresh from the present values."""
    index = index_of(device)
    memory.lent.release()
    memory.peak_allocated[index] = memory.peak_reserved[index] = 0
    runtime.run_on(index, memory.note_peaks, index)


def mem_get_info(device: DeviceLike | None = None) -> tuple[int, int]:
    """The free and the total bytes of a GPU, according to the driver."""
    free, total = runtime.run_on(index_of(device), runtime.api.memGetInfo)
    return free, total


def empty_cache() -> None:
    """Give the pool's unused blocks back to the driver, on every GPU that holds a tensor."""
    if runtime.is_initialized():
        capture.refuse_wait()
        memory.lent.release(wait=True)
        for index in {*memory.peak_reserved, index_of(None)}:
            runtime.run_on(index, memory.free_unused)
