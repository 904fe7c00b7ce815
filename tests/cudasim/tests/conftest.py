"""Isolates the simulator's tests from the others in their process.

pytest loads this file even where the tests are skipped, so only the fixtures import CuPy.
"""

import gc
from collections.abc import Callable, Iterator
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
import pytest


def _finish_queued_work() -> None:
    import cupy as cp

    for device in range(cp.cuda.runtime.getDeviceCount()):
        with cp.cuda.Device(device):
            cp.cuda.runtime.deviceSynchronize()


@pytest.fixture(autouse=True)
def idle_machine() -> Iterator[None]:
    """Start on the default stream of device 0, with the guarded pool and with no work queued."""
    import cupy as cp

    with ExitStack() as stack:
        # Collecting another test's stream or memory would run queued work or break a capture.
        if gc.isenabled():
            gc.disable()
            stack.callback(gc.enable)
        for device in reversed(range(cp.cuda.runtime.getDeviceCount())):
            stack.enter_context(cp.cuda.Device(device))
            stack.enter_context(cp.cuda.Stream.null)
            with suppress(cp.cuda.runtime.CUDARuntimeError):  # a fault of an earlier test
                cp.cuda.runtime.deviceSynchronize()
        stack.enter_context(cp.cuda.using_allocator(cp.get_default_memory_pool().malloc))
        yield
        _finish_queued_work()


@pytest.fixture
def new_stream() -> Iterator[Callable[..., Any]]:
    """Make streams whose open captures and pooled memory end with the test, even if it fails."""
    import cupy as cp

    streams = []

    def create(*, non_blocking: bool = False) -> Any:
        streams.append(cp.cuda.Stream(non_blocking=non_blocking))
        return streams[-1]

    yield create
    for stream in streams:
        with suppress(cp.cuda.runtime.CUDARuntimeError):  # not capturing, or invalidated
            stream.end_capture()
    for stream in streams:
        cp.get_default_memory_pool().free_all_blocks(stream)


@pytest.fixture
def rng() -> np.random.Generator:
    return np.random.default_rng(0)
