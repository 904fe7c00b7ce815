"""Compiled functions on a GPU: what a replay asks of it, and whose memory it uses."""

import copy
import gc
from concurrent.futures import ThreadPoolExecutor

import cupy
import pytest

import autograd_gpu as torch
import cudasim
from autograd_gpu import nn
from autograd_gpu._compiler.cuda import runner
from autograd_gpu.testing import assert_close

pytestmark = pytest.mark.cuda


def randn(*shape, **options):
    return torch.randn(shape, device="cuda", **options)


def warmed(function, *args, calls=4):
    compiled = torch.compile(function, fullgraph=True)
    for _ in range(calls):
        compiled(*args)
    return compiled


@pytest.fixture
def small_is_large(monkeypatch):
    """Lets tiny tensors be leased, and used where they are."""
    monkeypatch.setattr(runner, "_LARGE", 256)


def trainer(model):
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1)

    def step(x):
        optimizer.zero_grad()
        loss = model(x).square().mean()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.detach()

    return step, torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.8)


def network():
    layers = nn.Linear(8, 16), nn.LayerNorm(16), nn.Tanh(), nn.Dropout(0.5), nn.Linear(16, 8)
    return nn.Sequential(*layers).cuda()


@pytest.mark.usefixtures("small_is_large")
def test_a_step_with_dropout_and_a_schedule_follows_the_eager_one():
    first, batches, runs = network(), randn(8, 4, 8), []
    for wrap in (lambda step: step, lambda step: torch.compile(step, fullgraph=True)):
        model = copy.deepcopy(first)
        step, scheduler = trainer(model)
        step, losses = wrap(step), []
        torch.manual_seed(1)
        for batch in batches:
            losses.append(step(batch.clone()))
            scheduler.step()
        runs.append((losses, model.state_dict(), [each.grad for each in model.parameters()]))
    assert_close(*runs, rtol=1e-3, atol=1e-4)


@pytest.mark.simulator
@pytest.mark.parametrize("leasing", [False, True])
def test_a_steady_step_is_one_graph_launch_and_its_copies(leasing, request):
    if leasing:
        request.getfixturevalue("small_is_large")
    x = randn(4, 8)
    step = warmed(trainer(network())[0], x, calls=7)
    with cudasim.profile() as counts:
        for _ in range(3):
            step(x)
    assert counts.graph_launches == 3
    assert counts.launches == counts.kernels["copy_many"].launches == 3  # the loss and gradients
    assert counts.device_to_device_bytes == 3 * x.nbytes
    assert counts.host_syncs == counts.mallocs == counts.host_to_device_bytes == 0


@pytest.mark.usefixtures("small_is_large")
def test_results_are_never_overwritten_however_many_are_kept():
    compiled = warmed(lambda x: (x * 2, x.sum()), randn(128))
    inputs = [randn(128) for _ in range(7)]
    kept = [(doubled[1:], total) for doubled, total in map(compiled, inputs)]
    del compiled
    gc.collect()
    torch.cuda.empty_cache()
    assert_close(kept, [(x[1:] * 2, x.sum()) for x in inputs])


@pytest.mark.simulator
@pytest.mark.usefixtures("small_is_large")
def test_large_saved_tensors_go_from_forward_to_backward_without_a_copy():
    x, grad = randn(16, 16, requires_grad=True), randn(16, 16)
    compiled = torch.compile(lambda x: (x @ x).tanh() @ x, fullgraph=True)
    for _ in range(6):
        torch.autograd.grad(compiled(x), x, grad)
    with cudasim.profile() as counts:
        found = torch.autograd.grad(compiled(x), x, grad)
    assert (counts.graph_launches, counts.launches, counts.device_to_device_bytes) == (2, 0, 0)
    assert_close(found, torch.autograd.grad((x @ x).tanh() @ x, x, grad), rtol=1e-4, atol=1e-4)


def test_inputs_that_are_changed_unaligned_or_too_large_to_copy(monkeypatch):
    compiled = warmed(lambda x: x.mul_(2).softmax(0), randn(8))
    for bytes_per_launch in (runner._BYTES_PER_LAUNCH, 1):
        monkeypatch.setattr(runner, "_BYTES_PER_LAUNCH", bytes_per_launch)
        for start in (0, 0, 0, 1, 1, 1):
            memory = torch.ones(10, device="cuda")
            assert compiled(memory[start : start + 8]).tolist() == [0.125] * 8
            assert memory.tolist() == [1] * start + [2] * 8 + [1] * (2 - start)


def test_a_parameter_that_keeps_moving():
    layer, x = nn.Linear(8, 8).cuda().requires_grad_(False), randn(4, 8)
    compiled, old = warmed(layer, x), []
    for _ in range(6):
        old.append(layer.weight.data)
        layer.weight.data = randn(8, 8)
        assert_close(compiled(x), layer(x))


def test_calls_on_two_streams_take_turns_with_the_scratch_memory():
    def function(x):
        return (x * 2).softmax(0) + 1

    inputs = randn(8), randn(8)
    compiled, results = warmed(function, inputs[0]), []
    torch.cuda.synchronize()
    for x in inputs:
        with torch.cuda.Stream():
            results.append(compiled(x))
    torch.cuda.synchronize()
    assert_close(results, [*map(function, inputs)])


def test_a_capture_leaves_the_caller_on_its_stream():
    with torch.cuda.Stream() as stream:
        warmed(lambda x: x * 2, randn(8))
        assert torch.cuda.current_stream() == stream


def test_threads_on_their_own_default_streams_take_turns_too():
    def function(x):
        return (x * 2).softmax(0) + 1

    def call(x):
        with cupy.cuda.Stream.ptds:
            return compiled(x), torch.cuda.current_stream().record_event()

    inputs = randn(8), randn(8)
    compiled, results = warmed(function, inputs[0]), []
    torch.cuda.synchronize()
    for x in inputs:
        with ThreadPoolExecutor(1) as thread:
            results.append(thread.submit(call, x).result())
    for x, (result, event) in reversed(list(zip(inputs, results, strict=True))):
        event.synchronize()
        assert_close(result, function(x))


@pytest.mark.simulator
@pytest.mark.two_gpus
@pytest.mark.parametrize(
    "detour",
    [
        lambda y: (y.cpu() + torch.empty(4, 4).fill_(1)).cuda(),
        lambda y: (y.to("cuda:1") + 1).to("cuda:0"),
        lambda y: torch.linalg.qr(y).R,
    ],
    ids=["host", "other GPU", "cuSOLVER"],
)
def test_what_cannot_be_captured_runs_between_two_graphs(detour):
    def function(x):
        y = detour(x * 2)
        return y * x, y.cpu()

    compiled, x = warmed(function, randn(4, 4)), randn(4, 4)
    with cudasim.profile() as counts:
        results = compiled(x)
    assert_close(results, function(x))
    assert counts.graph_launches == 2
    assert "outside the graphs" in compiled.explain()


@pytest.mark.simulator
def test_a_primitive_computes_in_the_plan_s_memory_even_if_it_allocates_more():
    def function(x):
        return x.T.cumsum(1).T.softmax(1)

    x = randn(8, 8)
    with cudasim.profile() as eager:
        expected = function(x)
    compiled = warmed(function, x)
    with cudasim.profile() as replay:
        assert_close(compiled(x).cpu(), expected.cpu())
    assert len(replay.trace) <= len(eager.trace)


def test_scratch_is_reused_by_lifetime_shared_between_plans_and_freed():
    def function(x):
        for _ in range(20):
            x = x.softmax(1)
        return x.sum()

    def allocated():
        gc.collect()
        torch.cuda.empty_cache()
        return torch.cuda.memory_allocated()

    x, before = randn(8, 1024), allocated()
    plans = [warmed(function, x, calls=3) for _ in range(2)]
    assert allocated() - before < 5 * x.nbytes  # a copy of the input for each, and two between them
    del plans
    assert allocated() <= before


def test_a_bad_index_is_still_reported():
    table, index = randn(4, 8), torch.tensor([1, 2], device="cuda")
    compiled = warmed(lambda index: table[index], index)
    with pytest.raises(IndexError, match="out of bounds"):
        compiled(index + 2).cpu()
