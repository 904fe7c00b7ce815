"""Memory must not pile up as shapes change, in the pool or in compiled plans."""

import contextlib
import gc

import pytest

import autograd_gpu as torch
import cudasim
from autograd_gpu import nn
from autograd_gpu._compiler.cuda import memory, runner
from autograd_gpu.testing import assert_close
from support.pools import own_pool

pytestmark = pytest.mark.cuda


@pytest.fixture
def pool(monkeypatch):
    """An empty one, in which tiny tensors are leased."""
    monkeypatch.setattr(runner, "_LARGE", 256)
    monkeypatch.setattr(memory.Workspace, "_shared", type(memory.Workspace._shared)())
    gc.collect()
    torch.cuda.empty_cache()
    with own_pool() as own:
        yield own


def settled(pool):
    torch.cuda.empty_cache()
    return pool.used_bytes()


@pytest.mark.parametrize("temporaries", [0, 2])
def test_growing_tensors_that_are_kept_strand_no_memory(pool, temporaries):
    kept = []
    for size in range(1 << 16, 17 << 12, 128):
        kept.append([torch.empty(size, device="cuda") for _ in range(1 + temporaries)].pop())
    assert settled(pool) == pool.total_bytes()


@pytest.mark.simulator
def test_training_on_rising_lengths_fits_a_gpu_that_is_nearly_full(pool):
    with cudasim.profile(execute=False):
        ballast = torch.empty(
            torch.cuda.mem_get_info()[0] - (1300 << 20), dtype=torch.uint8, device="cuda"
        )
        layers = [(nn.Linear(512, 2048), nn.GELU(), nn.Linear(2048, 512)) for _ in range(6)]
        model = nn.Sequential(*[each for layer in layers for each in (*layer, nn.LayerNorm(512))])
        optimizer, losses = torch.optim.AdamW(model.cuda().parameters()), []
        for length in range(4000, 7900, 26):
            loss = model(torch.empty(length, 512, device="cuda")).square().mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.detach())
    assert pool.total_bytes() - ballast.nbytes > 1100 << 20


class Training:
    """Checks each compiled step against eager mode."""

    def __init__(self):
        layers = [each for _ in range(6) for each in (nn.Linear(16, 16), nn.Tanh())]
        self.model = nn.Sequential(*layers).cuda()
        self.compiled = torch.compile(self.model, fullgraph=True)
        self.data = torch.randn(3, 512, 16, device="cuda")  # a new address would be captured too

    def gradient(self, model, *inputs):
        return torch.autograd.grad(sum(model(x).sum() for x in inputs), self.model[0].weight)

    def steps(self, *lengths, count=4):
        for _ in range(count):
            inputs = [self.data[at, :length] for at, length in enumerate(lengths)]
            got = self.gradient(self.compiled, *inputs)
            assert_close(got, self.gradient(self.model, *inputs), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("lengths", [(256, 240, 224, 208), (208, 224, 240, 256)], ids=str)
def test_the_plans_of_a_function_share_the_memory_of_their_activations(pool, lengths):
    training = Training()
    training.steps(lengths[0])
    alone = settled(pool)
    for length in lengths[1:] + lengths:
        training.steps(length)
    assert settled(pool) < 2 * alone  # each has only its own copies of inputs


@pytest.mark.simulator
@pytest.mark.parametrize("schedule", [[(64,), (32,), (48,)], [(32, 64)], [(64, 32, 32)]], ids=str)
def test_plans_that_share_memory_settle_on_their_captures(pool, schedule, monkeypatch):
    training, captures = Training(), []
    for lengths in schedule * 3:
        training.steps(*lengths)
    record = runner.GraphRunner._record
    monkeypatch.setattr(runner.GraphRunner, "_record", lambda *a: captures.append(1) or record(*a))
    for lengths in schedule * 2:
        training.steps(*lengths, count=1)
    assert not captures


def test_small_results_that_are_kept_hold_no_large_slot(pool):
    compiled, x = torch.compile(torch.tanh, fullgraph=True), torch.ones(4096, 64, device="cuda")
    kept = [compiled(x[: 2 + step % 3]) for step in range(18) if compiled(x) is not None]
    assert settled(pool) < 4 * x.nbytes
    assert_close(kept[-1], x[:4].tanh())


def test_idle_plans_give_back_what_their_primitives_used(pool):
    x, weight = torch.ones(4, 16, 32, 32, device="cuda"), torch.ones(16, 16, 3, 3, device="cuda")
    compiled = torch.compile(lambda: nn.functional.conv2d(x, weight).sum(), fullgraph=True)
    expected = [compiled().item() for _ in range(4)][-1]
    torch.cuda.empty_cache()
    before = torch.cuda.memory_reserved()
    pool.set_limit(1)
    with contextlib.suppress(torch.cuda.OutOfMemoryError):
        torch.empty(1 << 20, device="cuda")
    pool.set_limit(0)
    assert torch.cuda.memory_reserved() < before - 7 * x.nbytes  # the columns
    assert compiled().item() == expected


def test_idle_plans_give_their_memory_back_before_an_allocation_fails(pool):
    training = Training()
    training.steps(512)
    kept = training.compiled(x := torch.randn(512, 16, device="cuda")).detach()
    pool.set_limit(1)
    before = settled(pool)
    with contextlib.suppress(torch.cuda.OutOfMemoryError):
        torch.empty(1 << 20, device="cuda")
    assert settled(pool) < before - 5 * x.nbytes
    pool.set_limit(0)
    training.steps(512)
    assert_close(kept, training.model(x))
    assert "1 plan(s)" in training.compiled.explain()
