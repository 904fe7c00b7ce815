"""Races between streams and between a graph's branches, even where the data comes out right."""

from contextlib import nullcontext

import pytest

import cudasim

if not cudasim.is_installed():
    pytest.skip("the simulator is not installed", allow_module_level=True)

import cupy as cp
import numpy as np
from nvmath.bindings import cublas

from cudasim.tests.launch import CudaError, kernel, needs_queues

pytestmark = needs_queues


@pytest.fixture
def streams(new_stream):
    return [new_stream(non_blocking=True) for _ in range(3)]


@pytest.fixture
def work():
    """Pieces of work on an 8 x 8 matrix, which allocate nothing."""
    x, y, z = (cp.zeros((8, 8), "f") for _ in range(3))
    add, handle = kernel("float* x", "atomicAdd(x, 1.f);"), cublas.create()
    poll = kernel("volatile float* x", "while (*x == 1e9f);")
    restart = kernel("float* x", "*x = 0; atomicAdd(x, 1.f);")

    def multiply(out):
        one, zero = np.ones(1, "f"), np.zeros(1, "f")
        cublas.set_stream(handle, cp.cuda.get_current_stream().ptr)
        factors = z.data.ptr, 8, z.data.ptr, 8
        cublas.sgemm(
            handle, 0, 0, 4, 8, 8, one.ctypes.data, *factors, zero.ctypes.data, out.data.ptr, 8
        )

    pieces = {
        "write": lambda: x.fill(0),
        "write left": lambda: cp.negative(z[:, :4], out=x[:, :4]),
        "write right": lambda: cp.negative(z[:, 4:], out=x[:, 4:]),
        "read": lambda: cp.negative(x[:4], out=y[:4]),
        "copy out": lambda: y[4:].data.copy_from_async(x.data, 128),
        "copy in": lambda: x.data.copy_from_async(z.data, 4),
        "add": lambda: add((1,), (1,), (x,)),
        "poll": lambda: poll((1,), (1,), (x,)),
        "store and add": lambda: restart((1,), (1,), (x,)),
        "multiply left": lambda: multiply(x),
        "multiply right": lambda: multiply(x[:, 4:]),
    }
    for each in pieces.values():
        each()
    cp.cuda.Device().synchronize()
    yield pieces
    cublas.destroy(handle)


def finish(races):
    with pytest.raises(CudaError, match="race between streams") if races else nullcontext():
        cp.cuda.Device().synchronize()


def on(stream, piece):
    with stream:
        piece()


@pytest.mark.parametrize("captured", [False, True])
@pytest.mark.parametrize("ordered", [False, True])
@pytest.mark.parametrize(
    ("first", "second", "clash"),
    [
        ("write", "write", True),
        ("write", "read", True),
        ("read", "write", True),
        ("read", "copy out", False),
        ("copy in", "copy out", True),
        ("write left", "write right", False),
        ("add", "add", False),
        ("add", "read", True),
        ("poll", "read", False),
        ("poll", "add", False),
        ("store and add", "add", True),
        ("multiply left", "multiply right", False),
        ("multiply left", "write left", True),
    ],
)
def test_work_on_the_same_bytes_must_be_ordered(
    streams, work, first, second, clash, ordered, captured
):
    main, side, _ = streams
    if captured:
        main.begin_capture()
    side.wait_event(main.record())
    on(main, work[first])
    if ordered:
        side.wait_event(main.record())
    on(side, work[second])
    main.wait_event(side.record())
    if captured:
        main.end_capture().launch(main)
    finish(races=clash and not ordered)


def test_order_passes_through_a_third_stream(streams, work):
    first, middle, last = streams
    on(first, work["write"])
    middle.wait_event(first.record())
    last.wait_event(middle.record())
    on(last, work["read"])
    finish(races=False)


def test_an_event_does_not_cover_later_work(streams, work):
    first, second, _ = streams
    event = first.record()
    on(first, work["write"])
    second.wait_event(event)
    on(second, work["read"])
    finish(races=True)


@pytest.mark.parametrize("in_time", [False, True])
def test_the_host_orders_only_what_it_queues_after_its_wait(streams, work, in_time):
    first, second, idle = streams
    on(idle, lambda: cp.zeros(1))  # still pending, so nothing may be forgotten
    on(first, work["write"])
    if in_time:
        first.synchronize()
    on(second, work["read"])
    first.synchronize()
    finish(races=not in_time)


def test_a_replay_races_with_other_streams(streams, work):
    first, second, _ = streams
    first.begin_capture()
    on(first, work["write"])
    first.end_capture().launch(first)
    on(second, work["read"])
    finish(races=True)
