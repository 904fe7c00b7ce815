"""Streams and events. The simulator runs work as late as it may: a missing wait shows."""

import threading

import cupy
import pytest

import autograd_gpu as torch
from autograd_gpu.nn import functional as F
from support.checks import raises, same
from support.graphs import tap

pytestmark = pytest.mark.cuda


def on_side_stream(stream, function, x):
    """What a careful user writes. Backward must then get it right with no help."""
    main = torch.cuda.current_stream(x.device)
    stream.wait_stream(main)
    with torch.cuda.stream(stream):
        y = function(x)
    main.wait_stream(stream)
    x.record_stream(stream)
    y.record_stream(main)
    return y


def test_the_current_stream_is_cupys_own():
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        assert cupy.cuda.get_current_stream().ptr == stream.cuda_stream
    with cupy.cuda.Stream() as theirs:
        assert torch.cuda.current_stream().cuda_stream == theirs.ptr
    assert torch.cuda.current_stream() == torch.cuda.default_stream() != stream


@pytest.mark.two_gpus
def test_blocks_restore_the_device_and_the_stream():
    stream = torch.cuda.Stream(1)
    with pytest.raises(KeyError), stream:
        assert (torch.cuda.current_device(), torch.cuda.current_stream()) == (1, stream)
        assert torch.ones(1, device="cuda").device == torch.device("cuda:1")
        with torch.cuda.device(0):
            assert torch.cuda.current_stream() == torch.cuda.default_stream(0)
        raise KeyError
    assert (torch.cuda.current_device(), torch.cuda.current_stream(1)) == (
        0,
        torch.cuda.default_stream(1),
    )


@pytest.mark.parametrize("threads", [True, False])
def test_a_node_runs_on_its_forwards_stream_and_the_caller_waits(threads):
    x, seen = torch.full((64,), 2.0, device="cuda", requires_grad=True), []
    streams = [torch.cuda.Stream() for _ in range(3)]

    def branch(t):
        return tap(t * t, lambda: seen.append(torch.cuda.current_stream()))

    total = on_side_stream(streams[0], branch, x) + on_side_stream(streams[1], branch, x)
    streams[2].wait_stream(torch.cuda.current_stream())
    with streams[2], torch.autograd.set_multithreading_enabled(threads):
        total.backward(torch.full((64,), 3.0, device="cuda"))
        assert torch.cuda.current_stream() == streams[2]
        same(x.grad, [24] * 64)
    assert seen == [streams[1], streams[0]]


def test_final_callbacks_run_on_the_callers_thread_and_stream_after_all_others():
    side, seen = torch.cuda.Stream(), []
    with side:
        x = torch.full((8,), 2.0, device="cuda", requires_grad=True)

        def callback():
            seen.extend([threading.get_ident(), torch.cuda.current_stream(), x.grad.sum().item()])

        loss = tap(x * x, lambda: torch.autograd.queue_callback(callback)).sum()
    torch.cuda.current_stream().wait_stream(side)
    loss.backward()
    assert seen == [threading.get_ident(), torch.cuda.default_stream(), 32]


@pytest.mark.parametrize("through", [lambda x: x, lambda x: x.data, lambda x: x[:1]])
def test_record_stream_keeps_memory_from_being_reused(through):
    side, x = torch.cuda.Stream(), torch.full((128,), 1.0, device="cuda")
    side.wait_stream(torch.cuda.current_stream())
    with side:
        y = x * 2
    through(x).record_stream(side)
    del x
    overwriters = [torch.full((128,), 9.0, device="cuda") for _ in range(4)]
    same(overwriters[-1][:1], [9])
    with side:
        same(y, [2] * 128)


@pytest.mark.two_gpus
def test_a_copy_between_devices_is_ordered_on_both_sides():
    sender, receiver = torch.cuda.Stream(0), torch.cuda.Stream(1)
    with sender, receiver:
        x = torch.full((16,), 3.0, device="cuda:0")
        y = x.to("cuda:1")
        x.zero_()
        same(x, [0] * 16)
        same(y, [3] * 16)


def test_the_host_may_change_an_array_as_soon_as_it_is_uploaded():
    source = torch.ones(16)
    copy = source.to("cuda", non_blocking=True)
    source.zero_()
    same(copy, [1] * 16)


def test_events_time_and_order_work():
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    assert start.query()
    with raises("must be recorded", ValueError):
        start.elapsed_time(end)
    start.record()
    x, side = torch.ones(16, device="cuda") * 2, torch.cuda.Stream()
    end.record()
    with side:
        end.wait()
        same(x, [2] * 16)
    end.synchronize()
    assert end.query()
    assert start.elapsed_time(end) > 0
    with raises("enable_timing", ValueError):
        torch.cuda.Event().elapsed_time(end)


def test_the_per_thread_default_stream_keeps_backward_on_the_calling_thread():
    with cupy.cuda.Stream.ptds:
        x = torch.zeros(16, device="cuda", requires_grad=True)
        x.exp().sum().backward()
        same(x.grad, [1] * 16)


@pytest.mark.two_gpus
def test_a_region_over_two_devices_is_recomputed_on_its_forwards_streams():
    streams, seen = [torch.cuda.Stream(index) for index in (0, 1)], []

    def region(x):
        seen.append([torch.cuda.current_stream(index) for index in (0, 1)])
        return x.sin().to("cuda:1").exp()

    with streams[1], streams[0]:
        x = torch.zeros(4, device="cuda:0", requires_grad=True)
        torch.utils.checkpoint.checkpoint(region, x * 3, use_reentrant=False).sum().backward()
        same(x.grad, [3] * 4)
    assert seen == [streams, streams]


def test_a_gradient_from_another_stream_is_safe_to_use_and_drop():
    with (side := torch.cuda.Stream()):
        x = torch.ones(64, device="cuda", requires_grad=True)
        loss = (x * 3).sum()
    copy = torch.autograd.grad(loss, x)[0] * 1
    with side:
        same([torch.full((64,), 7.0, device="cuda") for _ in range(4)][-1][:1], [7])
    same(copy, [3] * 64)


def _replayed(draw):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = draw()
    return lambda: (graph.replay(), result.clone())[1]


def _compiled(draw):
    compiled = torch.compile(draw, fullgraph=True)
    for _ in range(3):
        compiled()
    return compiled


@pytest.mark.parametrize("wrap", [lambda draw: draw, _replayed, _compiled])
@pytest.mark.parametrize("kind", ["rand", "dropout"])
def test_draws_on_several_streams_come_in_the_order_of_the_program(wrap, kind):
    ones, side = torch.ones(64, device="cuda"), torch.cuda.Stream()
    plain = {"rand": lambda: torch.rand_like(ones), "dropout": lambda: F.dropout(ones)}[kind]
    torch.manual_seed(1)
    expected = [plain().tolist() for _ in range(4)], torch.cuda.get_rng_state().tolist()
    draw, results = wrap(plain), []
    torch.cuda.synchronize()
    torch.manual_seed(1)
    for stream in side, None, None, side:
        with torch.cuda.stream(stream):
            results.append(draw() if stream else plain())
    state = torch.cuda.get_rng_state().tolist()
    torch.cuda.synchronize()
    assert ([each.tolist() for each in results], state) == expected


def test_a_generator_may_be_made_on_one_stream_and_used_on_another():
    generator = torch.Generator("cuda").manual_seed(5)
    with torch.cuda.stream(torch.cuda.Stream()):
        drawn = torch.rand(3, device="cuda", generator=generator)
    del generator
    zeros = [torch.zeros(2, dtype=torch.long, device="cuda") for _ in range(8)]
    assert not torch.stack(zeros).any()
    torch.cuda.synchronize()
    same(drawn, torch.rand(3, generator=torch.Generator().manual_seed(5)))


def test_a_generator_may_be_dropped_while_another_stream_seeds_it():
    generator = torch.Generator("cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        generator.manual_seed(5)
    del generator
    zeros = [torch.zeros(2, dtype=torch.long, device="cuda") for _ in range(8)]
    assert not torch.stack(zeros).any()
    torch.cuda.synchronize()
    assert not torch.stack(zeros).any()


@pytest.mark.filterwarnings("ignore:.*ExternalStream:DeprecationWarning")
def test_a_generator_may_outlive_an_external_stream():
    generator, handle = torch.Generator("cuda").manual_seed(5), cupy.cuda.runtime.streamCreate()
    with cupy.cuda.ExternalStream(handle):
        drawn = torch.rand(3, device="cuda", generator=generator)
    torch.cuda.synchronize()
    cupy.cuda.runtime.streamDestroy(handle)
    del generator
    same(drawn, torch.rand(3, generator=torch.Generator().manual_seed(5)))


def test_a_stream_of_another_library_is_named():
    foreign, x = cupy.cuda.Stream(), torch.ones(1, device="cuda")
    own, event = torch.cuda.current_stream(), torch.cuda.Event()
    for use in torch.cuda.set_stream, own.wait_stream, event.record, event.wait, x.record_stream:
        with raises("expected a cuda.Stream, not cupy.cuda.stream.Stream", TypeError):
            use(foreign)


def test_a_stream_block_may_be_entered_again_and_decorate():
    side = torch.cuda.Stream()
    block = torch.cuda.stream(side)
    for _ in range(2):
        with block, block:
            assert torch.cuda.current_stream() == side
        assert block(torch.cuda.current_stream)() == side
        assert torch.cuda.current_stream() == torch.cuda.default_stream()


def test_a_lent_tensor_is_not_counted_once_its_borrower_has_finished():
    torch.cuda.empty_cache()
    before = torch.cuda.memory_allocated()
    torch.empty(1 << 20, device="cuda").record_stream(torch.cuda.Stream())
    torch.cuda.synchronize()
    assert torch.cuda.memory_allocated() <= before
