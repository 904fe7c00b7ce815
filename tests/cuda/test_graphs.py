"""Manual capture and replay of CUDA graphs."""

import copy
import gc
import threading
from functools import partial

import cupy
import pytest

import autograd_gpu as torch
import cudasim
from autograd_gpu import cuda, nn
from autograd_gpu.testing import assert_close

pytestmark = pytest.mark.cuda


def captured(function, **options):
    graph = cuda.CUDAGraph()
    with cuda.graph(graph, **options):
        result = function()
    return graph, result


def assert_usable():
    assert not cuda.is_current_stream_capturing()
    assert cuda.current_stream() == cuda.default_stream()
    x = torch.ones(4, device="cuda")
    graph, y = captured(lambda: x * 2)
    graph.replay()
    assert y.tolist() == [2, 2, 2, 2]


def test_captured_work_runs_only_when_replayed_and_reads_its_inputs_afresh():
    x, count = torch.ones(4, device="cuda"), torch.zeros(4, device="cuda")

    def work():
        assert cuda.is_current_stream_capturing()
        count.add_(1)
        return x * 2 + count

    graph, y = captured(work)
    assert count.tolist() == [0] * 4
    for step in (1, 2):
        x.fill_(10 * step)
        graph.replay()
        assert y.tolist() == [21 * step] * 4


class Training:
    def __init__(self, model, optimizer_type):
        self.model = model
        self.optimizer = optimizer_type(model.parameters(), lr=0.1)
        self.scheduler = torch.optim.lr_scheduler.ExponentialLR(self.optimizer, 0.5)

    def step(self, x):
        self.optimizer.zero_grad()
        loss = self.model(x).square().mean()
        loss.backward()
        nn.utils.clip_grad_norm_(self.model.parameters(), 1.0)
        self.optimizer.step()
        return loss


@pytest.mark.parametrize("optimizer_type", [torch.optim.AdamW, torch.optim.SGD])
def test_a_replayed_training_step_follows_the_eager_one(optimizer_type):
    model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.5), nn.Tanh(), nn.Linear(8, 4)).cuda()
    eager, graphed = (Training(copy.deepcopy(model), optimizer_type) for _ in range(2))
    batches = torch.randn(4, 8, 4, device="cuda")
    torch.manual_seed(1)
    expected = []
    for batch in batches:
        expected.append(eager.step(batch).item())
        eager.scheduler.step()

    torch.manual_seed(1)
    x = batches[0].clone()
    warm_up = graphed.step(x)  # which keeps nodes of the default stream alive
    graphed.scheduler.step()
    graph, loss = captured(lambda: graphed.step(x))
    losses = [warm_up.item()]
    for batch in batches[1:]:
        x.copy_(batch)
        graph.replay()
        graphed.scheduler.step()
        losses.append(loss.item())
    assert losses == pytest.approx(expected)
    assert_close(graphed.model.state_dict(), eager.model.state_dict())


@pytest.mark.simulator
def test_a_replay_is_one_launch():
    training = Training(nn.Linear(4, 4).cuda(), torch.optim.AdamW)
    x = torch.ones(8, 4, device="cuda")
    training.step(x)
    graph, _ = captured(lambda: training.step(x))
    with cudasim.profile() as counts:
        graph.replay()
    assert (counts.graph_launches, counts.launches) == (1, 0)
    assert counts.host_syncs == counts.mallocs == counts.host_to_device_bytes == 0
    assert counts.kernels["cublas_gemm"].launches == 2


def test_backward_is_captured_on_the_worker_thread():
    x, threads = torch.ones(4, device="cuda", requires_grad=True), []
    x.register_hook(lambda _: threads.append(threading.current_thread()))
    graph, _ = captured(lambda: (x * x).sum().backward())
    assert threads != [threading.current_thread()]
    x.detach().fill_(3)
    graph.replay()
    assert x.grad.tolist() == [6] * 4


def test_each_replay_draws_new_numbers():
    x = torch.ones(64, device="cuda")
    graph, y = captured(lambda: nn.functional.dropout(x))
    draws = set()
    for _ in range(3):
        graph.replay()
        draws.add(tuple(y.tolist()))
    assert len(draws) == 3


def test_temporaries_of_a_graph_are_not_handed_to_others():
    x, stream = torch.ones(256, device="cuda"), cuda.Stream()
    graph, y = captured(lambda: (x * 2) * 3, stream=stream)
    cuda.empty_cache()
    cuda.synchronize()
    with stream:
        others = [torch.zeros(256, device="cuda") for _ in range(4)]
        graph.replay()
        assert not torch.cat(others).any()
        assert y.tolist() == [6] * 256


def test_a_pool_is_counted_shared_and_freed_after_its_last_graph_and_tensor():
    x, size = torch.ones(1024, device="cuda"), 4096
    gc.collect()
    cuda.empty_cache()
    before = cuda.memory_reserved()
    first, y = captured(lambda: (x * 2) * 3)
    assert cuda.memory_reserved() == before + 2 * size
    second, z = captured(lambda: y * 2, pool=first.pool())
    assert cuda.memory_reserved() == before + 2 * size
    first.replay()
    second.replay()
    first.reset()
    second = y = None
    cuda.empty_cache()
    assert z.tolist() == [12] * 1024
    del z
    cuda.empty_cache()
    assert cuda.memory_reserved() == before


@pytest.mark.simulator
def test_a_result_that_outlives_its_graph_holds_none_of_its_temporaries():
    x = torch.ones(1 << 16, device="cuda")
    gc.collect()
    cuda.empty_cache()
    before = cuda.mem_get_info()[0]
    graph, kept = captured(lambda: (x[:4] * 2, x * 2 + 1)[0])
    graph.replay()
    assert before - cuda.mem_get_info()[0] > 2 * x.nbytes
    del graph
    cuda.empty_cache()
    assert before - cuda.mem_get_info()[0] < x.nbytes
    assert kept.tolist() == [2] * 4


@pytest.mark.parametrize("index", [0, 1])
def test_a_captured_group_may_not_be_removed(index):
    params = [torch.ones(1, device="cuda") for _ in range(2)]
    for each in params:
        each.grad = each.clone()
    optimizer = torch.optim.SGD([{"params": [each]} for each in params])
    graph, _ = captured(optimizer.step)
    del optimizer.param_groups[index]
    with pytest.raises(RuntimeError, match=f"group {index} of SGD has been removed"):
        graph.replay()


def test_a_rate_on_the_cpu_must_be_pinned():
    x = torch.ones(1, device="cuda")
    x.grad, optimizer = x.clone(), torch.optim.SGD([x], torch.tensor(0.5))
    with pytest.raises(RuntimeError, match="lr, is a tensor on cpu"):
        captured(optimizer.step)
    optimizer.param_groups[0]["lr"] = rate = torch.tensor(0.5).pin_memory()
    graph, _ = captured(optimizer.step)
    before = x.item()
    rate.fill_(2)
    graph.replay()
    assert x.item() == before - 2


@pytest.mark.parametrize("is_tensor", [False, True])
def test_a_rate_may_not_change_between_a_number_and_a_tensor(is_tensor):
    x, rates = torch.ones(1, device="cuda"), [0.5, torch.tensor(0.5, device="cuda")]
    x.grad, optimizer = x.clone(), torch.optim.SGD([x], rates[is_tensor])
    graph, _ = captured(optimizer.step)
    optimizer.param_groups[0]["lr"] = rates[not is_tensor]
    with pytest.raises(RuntimeError, match="between a number and a tensor"):
        graph.replay()
    optimizer.param_groups[0]["lr"] = rates[is_tensor]
    graph.replay()
    assert x.item() == 0.5


@pytest.mark.simulator
def test_the_memory_of_a_capture_that_ran_out_is_counted_and_then_freed():
    def take(percent):
        return torch.empty(free * percent // 100, dtype=torch.uint8, device="cuda").numel()

    gc.collect()
    cuda.empty_cache()
    free, before, pool = cuda.mem_get_info()[0], cuda.memory_reserved(), cuda.graph_pool_handle()
    with cudasim.profile(execute=False):
        with pytest.raises(cuda.OutOfMemoryError):
            captured(lambda: [take(percent) for percent in (40, 45, 50)], pool=pool)
        assert cuda.memory_reserved() - before == free - cuda.mem_get_info()[0] > 0.8 * free
        del pool
        gc.collect()
        assert take(50) == free // 2
    cuda.empty_cache()


def test_peaks_count_the_memory_of_graphs():
    x = torch.ones(1 << 16, device="cuda")
    gc.collect()
    kept = []
    for _ in range(3):
        kept.append(captured(lambda: x * 2))
        cuda.reset_peak_memory_stats()
        kept += [x * 2, x * 3]
        assert cuda.max_memory_allocated() == cuda.memory_allocated()
        assert cuda.max_memory_reserved() == cuda.memory_reserved()
    peak = cuda.max_memory_allocated()
    del kept[0]
    kept.append(x[1024:] * 2)
    assert cuda.max_memory_allocated() == peak


def test_constants_and_pinned_tensors_can_be_uploaded():
    x, host = torch.arange(4.0, device="cuda"), torch.ones(2).pin_memory()
    graph, y = captured(lambda: x[2:] + torch.tensor([10.0, 20.0], device="cuda") + host.cuda())
    host.fill_(100)
    graph.replay()
    graph.reset()
    with cuda.Stream():
        torch.ones(2).cuda()  # which would reuse a staging buffer that nobody kept
    assert y.tolist() == [112, 123]


def test_a_side_stream_can_fork_and_join():
    x, side = torch.ones(4, device="cuda"), cuda.Stream()

    def work():
        doubled = x * 2
        side.wait_stream(cuda.current_stream())
        with side:
            doubled.record_stream(side)
            tripled = doubled * 3
        del doubled
        cuda.current_stream().wait_stream(side)
        return tripled + x * 2

    graph, y = captured(work)
    graph.replay()
    assert y.tolist() == [8] * 4
    assert_usable()


@pytest.mark.parametrize(
    ("name", "work"),
    [
        ("item", lambda x: x.sum().item()),
        ("tolist", lambda x: x.tolist()),
        ("cpu", lambda x: x.cpu()),
        ("nonzero", lambda x: x.nonzero()),
        ("masked_select", lambda x: torch.masked_select(x, x > 0)),
        ("getitem", lambda x: x[x > 0]),
        ("to", lambda x: torch.ones(2).to("cuda")),
        ("qr", lambda x: torch.linalg.qr(x)),
        ("synchronize", lambda x: cuda.synchronize()),
        ("Stream.query", lambda x: cuda.current_stream().query()),
        ("empty_cache", lambda x: cuda.empty_cache()),
    ],
)
def test_an_op_that_cannot_be_captured_is_named(name, work):
    x, graph = torch.ones(2, 2, device="cuda"), cuda.CUDAGraph()
    with pytest.raises(RuntimeError, match=rf"^{name}\(\) cannot be captured"), cuda.graph(graph):
        work(x)
    with pytest.raises(RuntimeError, match="without a preceding successful capture"):
        graph.replay()
    assert_usable()


def test_a_wait_in_backward_reaches_the_caller():
    x = torch.ones(4, device="cuda", requires_grad=True)
    x.register_hook(lambda grad: print(grad.tolist()))
    with pytest.raises(RuntimeError, match=r"tolist\(\) cannot be captured"):
        captured(lambda: (x * x).sum().backward())
    assert_usable()


def test_an_optimizer_must_have_taken_a_step():
    training = Training(nn.Linear(4, 4).cuda(), torch.optim.AdamW)
    x = torch.ones(8, 4, device="cuda")
    with pytest.raises(RuntimeError, match=r"AdamW.step\(\) cannot be captured.*one step"):
        captured(lambda: training.step(x))
    assert not training.optimizer.state


@pytest.mark.parametrize("make", [torch.optim.Adam, partial(torch.optim.SGD, momentum=0.5)])
def test_an_optimizer_can_be_captured_just_if_it_has_its_state(make):
    params = [torch.ones(4, device="cuda", requires_grad=True) for _ in range(2)]
    for each in params:
        each.grad = torch.arange(4.0, device="cuda")
    eager, resumed = (make([each], lr=0.1) for each in params)
    eager.step()
    params[1].detach().copy_(params[0].detach())
    resumed.load_state_dict(copy.deepcopy(eager.state_dict()))
    with cuda.graph(graph := cuda.CUDAGraph()):
        params[1].grad.clone().fill_(7)  # whose memory the settings must not get
        resumed.step()
    for _ in range(3):
        graph.replay()
        eager.step()
    assert_close(*params)

    eager.state.clear()
    with pytest.raises(RuntimeError, match="would create its state"), cuda.graph(cuda.CUDAGraph()):
        eager.step()
    assert not eager.state


def test_the_steps_in_one_graph_must_agree_on_their_numbers():
    x = torch.zeros((), device="cuda", requires_grad=True)
    x.grad, optimizer = torch.ones_like(x), torch.optim.SGD([x])

    def step_with(*rates):
        for optimizer.param_groups[0]["lr"] in rates:
            optimizer.step()

    with pytest.raises(RuntimeError, match="options have changed"):
        captured(lambda: step_with(1, 10))
    captured(lambda: step_with(2, 2))[0].replay()
    rates = torch.tensor([10.0, 100.0], device="cuda")
    captured(lambda: step_with(*rates))[0].replay()
    assert x.item() == -114


def test_a_scaler_may_first_be_used_in_a_capture_but_not_step_there():
    x, scaler = torch.ones((), device="cuda", requires_grad=True), torch.amp.GradScaler()
    optimizer = torch.optim.SGD([x], lr=0.25)
    with cuda.graph(graph := cuda.CUDAGraph()):
        scaler.scale(x).backward()
    scaler.update(4.0)
    graph.replay()
    assert x.grad.item() == 4
    with pytest.raises(RuntimeError, match=r"GradScaler\.step"), cuda.graph(cuda.CUDAGraph()):
        scaler.step(optimizer)
    scaler.step(optimizer)
    assert x.item() == 0.75


@pytest.mark.two_gpus
def test_capturing_on_the_wrong_gpu_warns():
    x = torch.ones(4, device="cuda:1")
    with pytest.warns(UserWarning, match="work on cuda:1 has run") as caught:
        captured(lambda: x * 2)
    assert caught[0].filename == __file__


def test_a_capture_that_other_code_broke_is_discarded():
    def work():
        with pytest.raises(cupy.cuda.runtime.CUDARuntimeError):
            cupy.cuda.get_current_stream().synchronize()

    with pytest.raises(RuntimeError, match="capture failed and was discarded"):
        captured(work)
    assert_usable()


def test_the_error_mode_decides_on_waits_for_other_streams():
    other = cuda.Stream()
    captured(other.synchronize, capture_error_mode="relaxed")
    for mode in ("global", "thread_local"):
        with pytest.raises(RuntimeError, match=f"capture_error_mode='{mode}' forbids"):
            captured(other.synchronize, capture_error_mode=mode)


def test_misuse():
    graph = cuda.CUDAGraph()
    with pytest.raises(RuntimeError, match="non-default stream"):
        graph.capture_begin()
    with pytest.raises(RuntimeError, match="without a preceding capture_begin"):
        graph.capture_end()
    with pytest.raises(TypeError, match="graph_pool_handle"):
        captured(list, pool=(0, 1))
    with pytest.raises(ValueError, match="Unknown capture error mode"):
        captured(list, capture_error_mode="strict")
    with pytest.raises(RuntimeError, match="cannot be nested"):
        captured(lambda: captured(list))
    with cuda.Stream():
        graph.capture_begin(cuda.graph_pool_handle())
        graph.capture_end()
        with pytest.raises(RuntimeError, match="already owns a captured graph"):
            graph.capture_begin()
    with pytest.raises(RuntimeError, match=r"CUDAGraph.replay\(\) cannot be captured"):
        captured(graph.replay)
    assert_usable()
