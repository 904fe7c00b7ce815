"""Device memory: poison, capacity, bounds and ownership."""

import threading

import pytest

import cudasim

if not cudasim.is_installed():
    pytest.skip("the simulator is not installed", allow_module_level=True)

import cupy as cp
import numpy as np

from cudasim.tests.launch import (
    CudaError,
    kernel,
    needs_two_devices,
    run,
)


@pytest.fixture
def no_peer_access():
    """Keep device 1 from device 0's memory, even if an earlier copy made them peers."""
    runtime = cp.cuda.runtime
    try:
        with cp.cuda.Device(1):
            runtime.deviceDisablePeerAccess(0)
    except runtime.CUDARuntimeError:
        were_peers = False
    else:
        were_peers = True
    yield
    if were_peers:
        with cp.cuda.Device(1):
            runtime.deviceEnablePeerAccess(0)


def test_unwritten_memory_reads_as_nan():
    cp.zeros(10, "f")
    assert np.isnan(cp.empty(10, "f").get()).all()


def test_running_out_of_memory():
    with pytest.raises(cp.cuda.memory.OutOfMemoryError):
        cp.empty(1 << 40, "b")


def test_array_bounds_follow_every_use_of_the_pool(new_stream):
    with new_stream() as stream:
        cp.empty(1, "f")
        with cp.cuda.using_allocator(cp.get_default_memory_pool().malloc):
            assert cp.ones(50, "f").get().all()
        stream.begin_capture()
        x = cp.empty(100, "f")
        stream.end_capture()
        x.fill(1)
        assert x.get().all()


@needs_two_devices
@pytest.mark.usefixtures("no_peer_access")
def test_devices_keep_their_own_memory():
    x = cp.ones(4, "f")
    with cp.cuda.Device(1), pytest.raises(CudaError, match="without peer access"):
        run(kernel("float* x", "*x = 0;"), 1, 1, x)
    seen = []
    with cp.cuda.Device(1):
        thread = threading.Thread(target=lambda: seen.append(cp.cuda.runtime.getDevice()))
        thread.start()
        thread.join()
    assert seen == [0]
