"""Programs that PyTorch orders, or that need no order there. The simulator reports any race."""

import io
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import autograd_gpu as torch
import cudasim
from autograd_gpu import cuda
from autograd_gpu._backends.cuda import random as draws
from autograd_gpu.nn import functional as F

pytestmark = pytest.mark.cuda


def _loaded():
    file = io.BytesIO()
    torch.save(torch.ones(4), file)
    return torch.load(io.BytesIO(file.getvalue()), map_location="cuda")


UPLOADS = {
    "to": lambda: torch.ones(4).cuda(),
    "cast": lambda: torch.ones(4).to("cuda", torch.float16),
    "copy_": lambda: torch.empty(4, device="cuda").copy_(torch.ones(4)),
    "literal": lambda: torch.tensor([1.0] * 4, device="cuda"),
    "load": _loaded,
}


@pytest.mark.parametrize("upload", UPLOADS.values(), ids=UPLOADS)
@pytest.mark.parametrize("order", ["stream first", "upload first", "on the stream"])
def test_any_stream_may_use_a_blocking_upload(upload, order):
    stream = None if order == "upload first" else cuda.Stream()
    with cuda.stream(stream if order == "on the stream" else None):
        x = upload()
    with cuda.default_stream() if order == "on the stream" else stream or cuda.Stream():
        assert (x * 2).tolist() == [2] * 4


@pytest.mark.simulator
def test_the_host_waits_for_an_upload_only_if_a_stream_could_tell():
    def waits(upload):
        with cudasim.profile() as counts:
            upload(torch.ones(4))
        return counts.host_syncs

    param = torch.ones(4, device="cuda")
    param.grad = param.clone()
    assert not waits(lambda x: x.cuda())
    cuda.Stream()
    assert waits(lambda x: x.cuda()) == 1
    assert not waits(lambda x: x.to("cuda", torch.float16, True))
    assert not waits(lambda x: param.copy_(x, non_blocking=True))
    assert not waits(lambda _: torch.optim.SGD([param]).step())
    assert not waits(lambda x: param[[0, 1]].fill_(x[0]))
    assert not waits(lambda _: torch.Generator("cuda").manual_seed(1))


@pytest.mark.two_gpus
@pytest.mark.parametrize(
    "copy",
    [
        lambda x, y: y.copy_(x),
        lambda x, y: x.T.to(y.device),
        lambda x, y: x.to(y.device, torch.half),
    ],
)
def test_the_sending_stream_covers_all_of_a_copy_between_gpus(copy):
    x, y = (torch.full((2, 2), 1.0 - index, device=index) for index in range(2))
    user = cuda.Stream(1)
    result = copy(x, y)
    user.wait_stream(cuda.current_stream(0))
    with user:
        assert result.sum().item() == 4


@pytest.mark.parametrize("kind", ["graph", "compiled"])
def test_a_replay_and_another_threads_draws_take_turns(kind):
    x, graph = torch.ones(32, device="cuda"), cuda.CUDAGraph()
    with cuda.graph(graph):
        F.dropout(x)
    compiled = torch.compile(lambda: F.dropout(x))
    jobs = graph.replay if kind == "graph" else compiled, lambda: F.dropout(x)

    streams = cuda.Stream(), cuda.Stream()

    def repeat(job, stream, count=300):
        with stream:
            for _ in range(count):
                job()

    cuda.synchronize()
    repeat(jobs[0], streams[0], 4)  # a recording would take the other's draws for a side effect
    torch.manual_seed(0)
    for _ in range(600):
        F.dropout(x)
    expected = cuda.get_rng_state()
    torch.manual_seed(0)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(2) as threads:
            list(threads.map(repeat, jobs, streams))
    finally:
        sys.setswitchinterval(interval)
    assert cuda.get_rng_state().equal(expected)


def test_no_replay_comes_between_a_seeds_turn_and_its_write(monkeypatch):
    x, graph, stream = torch.ones(32, device="cuda"), cuda.CUDAGraph(), cuda.Stream()
    with cuda.graph(graph):
        F.dropout(x)
    cuda.manual_seed(1)
    F.dropout(x)
    expected, assign = cuda.get_rng_state(), draws.assign
    other = threading.Thread(target=cuda.stream(stream)(graph.replay))

    def preempted(*arrays):
        other.start()
        other.join(0.1)
        assign(*arrays)

    monkeypatch.setattr(draws, "assign", preempted)
    cuda.manual_seed(1)
    other.join()
    assert cuda.get_rng_state().equal(expected)


def test_a_first_stream_that_is_made_within_cupys_own_capture():
    import cupy

    x = torch.ones(4).cuda()
    with cupy.cuda.Stream(non_blocking=True) as capturing:
        capturing.begin_capture()
        stream = cuda.Stream()
        capturing.end_capture()
    with stream:
        assert (x * 2).tolist() == [2] * 4


def test_a_hook_within_a_draw_does_not_hold_up_another_threads_replay():
    x, graph, finished = torch.ones(8, device="cuda"), cuda.CUDAGraph(), []
    with cuda.graph(graph):
        F.dropout(x)

    def pack(saved):
        other = threading.Thread(target=graph.replay, daemon=True)
        other.start()
        other.join(20)
        finished.append(not other.is_alive())
        return saved

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda saved: saved):
        F.dropout(x.requires_grad_())
    assert finished == [True]


def test_a_hook_within_a_draw_may_draw_while_another_thread_seeds():
    x, drawn = torch.ones(8, device="cuda", requires_grad=True), []
    seeder = threading.Thread(target=torch.manual_seed, args=(0,), daemon=True)
    other = threading.Thread(target=lambda: drawn.append(torch.rand(1)), daemon=True)

    def pack(saved):
        seeder.start()
        seeder.join(0.1)  # until it waits for this draw
        other.start()  # in this thread's place, so that a failure does not hang
        other.join(20)
        assert drawn
        return saved

    with torch.autograd.graph.saved_tensors_hooks(pack, lambda saved: saved):
        F.dropout(x)
    seeder.join()


def test_an_optimizer_may_step_other_parameters_on_each_stream_and_be_dropped():
    params, grad = [torch.ones(8, device="cuda") for _ in range(2)], torch.ones(8, device="cuda")
    optimizer, streams = torch.optim.SGD(params, lr=0.25), [cuda.default_stream(), cuda.Stream()]
    cuda.synchronize()
    for param, stream in zip(params, streams, strict=True):
        with stream:
            param.grad = grad
            optimizer.step()
            optimizer.zero_grad()
    del optimizer
    others = [torch.zeros(8, device="cuda") for _ in range(30)]
    cuda.synchronize()
    assert torch.cat(params).unique().tolist() == [0.75] and not torch.cat(others).any()


@pytest.mark.parametrize("way", ["DLPack first", "DLPack", "CuPy"])
def test_record_stream_lasts_as_long_as_exported_memory(way):
    x, stream = torch.ones(300, device="cuda"), cuda.Stream()
    cuda.synchronize()
    early = [torch.from_dlpack(x)] if way == "DLPack first" else []
    x.record_stream(stream)
    if way == "CuPy":
        x = torch.from_cupy(x.cupy())
    else:
        x = early.pop() if early else torch.from_dlpack(x)
    for _ in range(20):  # until an event that is polled has happened
        torch.empty(1, device="cuda")
    with stream:
        y = x * 2
    del x
    others = [torch.zeros(300, device="cuda") for _ in range(4)]
    cuda.synchronize()
    assert y.sum().item() == 600 and not torch.cat(others).any()


def test_two_streams_may_fill_other_rows_of_one_tensor():
    x, rows = torch.zeros(2, 3, device="cuda"), torch.arange(2, device="cuda").split(1)
    cuda.synchronize()
    for value, row in enumerate(rows, 1):
        with cuda.Stream():
            x.index_fill_(0, row, value)
    cuda.synchronize()
    assert x.tolist() == [[1] * 3, [2] * 3]


@pytest.mark.parametrize(
    "order",
    [
        lambda x: cuda.current_stream().wait_stream(cuda.default_stream()),
        lambda x: cuda.current_stream().record_event(),
        lambda x: cuda.Stream().synchronize(),
        lambda x: cuda.Event().synchronize(),
        lambda x: x.record_stream(cuda.current_stream()),
    ],
)
def test_a_function_that_orders_streams_is_not_replayed(order):
    compiled = torch.compile(lambda x: (order(x), x * 2)[1], fullgraph=True)
    with pytest.raises(RuntimeError, match="it orders streams"):
        for _ in range(3):
            compiled(torch.ones(2, device="cuda"))
