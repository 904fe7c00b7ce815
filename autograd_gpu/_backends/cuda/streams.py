"""Ordering work between streams.

CuPy has one object for the default streams of all devices, so a stream travels with its device.
"""

from typing import Any, TypeAlias

from .runtime import cupy, run_on

CupyStream: TypeAlias = Any
CupyEvent: TypeAlias = Any


def current(device: int) -> CupyStream:
    return cupy.cuda.get_current_stream(device)


def swap(device: int, stream: CupyStream) -> CupyStream:
    """Make ``stream`` current on ``device`` for this thread, and return the one that was."""
    previous = current(device)
    if previous is not stream:
        run_on(device, stream.use)
    return previous


def mark(device: int, stream: CupyStream) -> CupyEvent:
    """An event that happens once the work now queued on ``stream`` is done."""
    return run_on(device, lambda: stream.record(cupy.cuda.Event(disable_timing=True)))


def wait(device: int, stream: CupyStream, event: CupyEvent) -> None:
    run_on(device, stream.wait_event, event)


def order(device: int, earlier: CupyStream, later: CupyStream) -> None:
    """Make work queued on ``later`` from now on wait for the work now queued on ``earlier``."""
    if earlier.ptr != later.ptr:
        wait(device, later, mark(device, earlier))
