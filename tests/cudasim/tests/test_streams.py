"""The order of queued work, and the rules of capture."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext

import pytest

import cudasim

if not cudasim.is_installed():
    pytest.skip("the simulator is not installed", allow_module_level=True)

import cupy as cp

from cudasim.tests.launch import (
    CudaError,
    needs_queues,
    needs_two_devices,
)


@needs_queues
@pytest.mark.parametrize("ordered", [True, False])
def test_streams_are_ordered_only_by_events(new_stream, ordered):
    x = cp.zeros(4, "f")
    cp.cuda.Device().synchronize()
    producer, consumer = new_stream(non_blocking=True), new_stream(non_blocking=True)
    with producer:
        x.fill(1)
    if ordered:
        consumer.wait_event(producer.record())
    with consumer:
        assert x.get()[0] == ordered
    with nullcontext() if ordered else pytest.raises(CudaError, match="race between streams"):
        producer.synchronize()


@needs_two_devices
def test_default_stream_orders_a_copy_between_devices():
    x = cp.zeros(4, "f") + 7
    with cp.cuda.Device(1):
        y = cp.asarray(x)
    x.fill(0)
    cp.cuda.Device().synchronize()
    assert y.get().tolist() == [7] * 4


def test_capture_modes(new_stream):
    runtime = cp.cuda.runtime
    stream, other = new_stream(non_blocking=True), new_stream(non_blocking=True)
    with ThreadPoolExecutor(1) as worker:
        stream.begin_capture(runtime.streamCaptureModeThreadLocal)
        worker.submit(lambda: runtime.free(runtime.malloc(8))).result()
        with pytest.raises(CudaError, match="WrongThread"):
            worker.submit(stream.end_capture).result()
        stream.end_capture()
    event = other.record()
    for call in [other.synchronize, event.synchronize, lambda: runtime.hostAlloc(8, 0)]:
        stream.begin_capture(runtime.streamCaptureModeGlobal)
        with pytest.raises(CudaError, match="not permitted"):
            call()
        with pytest.raises(CudaError, match="Invalidated"):
            stream.end_capture()
    stream.begin_capture()
    other.begin_capture()
    with pytest.raises(CudaError, match="Merge"):
        stream.wait_event(other.record())
    other.end_capture()
    with pytest.raises(CudaError, match="Invalidated"):
        stream.end_capture()
