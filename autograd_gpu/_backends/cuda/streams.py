"""Ordering work between streams.

CuPy has one object for the default streams of all devices, so a stream travels with its device.
"""

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

from .runtime import cupy, device_count, is_initialized, run_on

_Result = TypeVar("_Result")
CupyStream: TypeAlias = Any
CupyEvent: TypeAlias = Any
LEGACY_DEFAULT, PER_THREAD_DEFAULT = 1, 2  # the handles cudaStreamLegacy and cudaStreamPerThread


def current(device: int) -> CupyStream:
    return cupy.cuda.get_current_stream(device)


_last_chosen: dict[int, dict[int, CupyStream]] = {}


def current_by_device(device: int) -> dict[int, CupyStream]:
    """``{device: current(device)}``. The nodes of a graph share one, so it must not be changed."""
    stream, chosen = cupy.cuda.get_current_stream(device), _last_chosen.get(device)
    if chosen is None or chosen[device] is not stream:
        chosen = _last_chosen[device] = {device: stream}
    return chosen


def is_capturing(stream: CupyStream) -> bool:
    # The default stream never is, and asking it would fail while a blocking stream is.
    return bool(stream.ptr > LEGACY_DEFAULT and stream.is_capturing())


def may_be_kept(stream: CupyStream) -> bool:
    """Whether a reference keeps it usable. Its owner may destroy an external one."""
    return not isinstance(stream, cupy.cuda.ExternalStream)


def not_ours(name: str, given: object) -> TypeError:
    kind = f"{type(given).__module__}.{type(given).__name__}"
    return TypeError(
        f"{name}: expected a cuda.Stream, not {kind}. Inside `with` a CuPy stream, "
        "cuda.current_stream() gives one for it."
    )


def swap(device: int, stream: CupyStream) -> CupyStream:
    """Make ``stream`` current on ``device`` for this thread, and return the one that was."""
    previous = current(device)
    if previous is not stream:
        run_on(device, stream.use)
    return previous


def all_current() -> dict[int, CupyStream]:
    """This thread's stream on each device; nothing if CUDA is not in use."""
    return {device: current(device) for device in range(device_count() if is_initialized() else 0)}


def run_with(
    chosen: dict[int, CupyStream], device: int, function: Callable[..., _Result], *args: Any
) -> _Result:
    """Call ``function`` with these streams, and ``device``, current."""
    get_current = cupy.cuda.get_current_stream
    if len(chosen) == 1 and (stream := get_current(device)) is chosen.get(device):  # as is usual
        try:
            return run_on(device, function, *args)
        finally:
            if get_current(device) is not stream:
                swap(device, stream)
    previous = [(index, swap(index, stream)) for index, stream in chosen.items()]
    try:
        return run_on(device, function, *args)
    finally:
        for index, stream in previous:
            swap(index, stream)


def mark(device: int, stream: CupyStream) -> CupyEvent:
    """An event that happens once the work now queued on ``stream`` is done."""
    return run_on(device, lambda: stream.record(cupy.cuda.Event(disable_timing=True)))


def wait(device: int, stream: CupyStream, event: CupyEvent) -> None:
    run_on(device, stream.wait_event, event)


def order(device: int, earlier: CupyStream, later: CupyStream) -> None:
    """Make work queued on ``later`` from now on wait for the work now queued on ``earlier``."""
    if earlier.ptr != later.ptr:
        wait(device, later, mark(device, earlier))
