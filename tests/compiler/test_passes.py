"""Fusion and the other passes: what they remove, and what they must leave."""

import itertools
import random

import numpy as np
import pytest

import autograd_gpu as torch
from autograd_gpu._compiler.ir import Buffer, Ref
from autograd_gpu._core.devices import CPU
from autograd_gpu.utils.checkpoint import checkpoint
from support.checks import raises
from support.compiling import assert_replays_like_eager, graph_of, replayed


def test_a_chain_and_its_sum_are_one_loop():
    text = graph_of(lambda x, y: ((x * y).tanh() + 1).sum(1), torch.ones(2, 3), torch.ones(3))
    assert text.count("FusionGroup") == 1
    assert "load(args[0]: float32[2, 3])" in text and "= sum(" in text
    assert text.count("%") == 2  # the result, written and returned: no temporary


def test_repeated_and_unused_ops_go():
    def function(x):
        x.flip(0).exp()
        return x.cumsum(0) + x.cumsum(0)

    text = graph_of(function, torch.ones(3))
    assert text.count("cumsum") == 1 and "flip" not in text and "exp" not in text


def test_ops_that_only_look_alike_stay(device):
    def function(x):
        before, noise = x.cumsum(0), torch.rand_like(x)
        x.mul_(2)
        copy, twin = x.clone(), x.clone()
        copy[0] = 5
        return before + x.cumsum(0), noise - torch.rand_like(x), copy, twin, x * 0.0, x * -0.0

    assert_replays_like_eager(function, torch.rand(4, device=device), is_native=False)


def test_a_recomputation_is_not_merged_with_its_forward():
    def step(x):
        loss = checkpoint(lambda x: x.cumsum(0).sin(), x, use_reentrant=False).sum()
        return loss, torch.autograd.grad(loss, x)

    assert graph_of(step, torch.ones(3, requires_grad=True)).count("cumsum(args[0]") == 2


def test_writes_that_cross_reads(device):
    def function(x):
        x[1:].copy_(x[:-1])
        x.add_(x.t())
        total = x.sum(0)
        x[:, :2].mul_(x[:, 2:])
        x.sub_(total)
        return (x * 2).t() + x

    assert_replays_like_eager(function, torch.rand(4, 4, device=device), is_native=False)


def test_a_write_to_windows_that_share_elements():
    def function(x):
        x.unfold(0, 3, 1).add_(1)
        return x * 2

    assert_replays_like_eager(function, torch.rand(40), is_native=False)


def test_a_copy_stays_if_it_is_seen_as_a_wider_type(device):
    def function(x, wide):
        pairs = torch.view_as_complex(x[1:].clone().view(2, 2))
        rows = [wide[:, :1] * 2, wide[:, :2] * 3]  # one is stacked below the other
        products = rows[0].t().flatten()[:, None] @ wide[:1] + rows[1] @ wide[:2]
        return pairs.exp(), products, rows[1].view(torch.int64).cumsum(0)

    x, wide = torch.rand(5, device=device), torch.rand(9, 9, device=device)
    assert_replays_like_eager(function, x, wide, is_native=False)


def test_more_parts_of_a_buffer_than_fusion_remembers():
    def function(x):
        table = torch.zeros(50, 4)
        for step in range(50):
            table[step] = x[step].flip(0) + table[step - 45 if step >= 45 else 49]
        return table

    assert_replays_like_eager(function, torch.rand(50, 4), is_native=False)


@pytest.mark.parametrize("shape", [(5, 3, 7), (64, 33, 20), (1, 3, 70_001), (20_011, 1, 2)])
def test_sums_over_any_dimensions(shape):
    def function(x):
        dims = [(0,), (1,), (2,), (0, 2), (0, 1, 2)]
        return [x.sum(each) for each in dims], (x * x).mean((0, 1)), (x > 0.5).sum(-1)

    assert_replays_like_eager(function, torch.rand(shape), tolerance=2e-6)


def test_half_types_are_rounded_after_each_op(device):
    def function(x, y):
        return (x + 1000 - 1000) * 3, (y + 100 - 100).sum(), (x * 1e-4).float(), x * 1e5

    x = torch.randn(50, device=device)
    assert_replays_like_eager(function, x.half(), x.bfloat16(), tolerance=0)


def test_integers_and_booleans(device):
    def function(x):
        small = x.to(torch.uint8)
        mask = (x > 2) ^ (x.abs() < 7)
        return small * 200 + 100, ~x << 2, mask + mask, torch.where(mask, x, -(2**40)), x / 2, x**2

    assert_replays_like_eager(function, torch.arange(-20, 20, device=device))


@pytest.mark.parametrize("dtype", [torch.int32, torch.int64])
def test_integers_wrap(dtype, device):
    lowest, highest = torch.iinfo(dtype).min, torch.iinfo(dtype).max

    def function(x):
        signs = x + 1 > x, x - 1 < x, x * 4 > 0, -x < 0, x.abs() < 0, x**2 < 0, x == lowest
        return signs, (x * 65537).double(), x.sign() ** x

    x = torch.tensor([highest, lowest, highest // 2, 5, -3, 3037000500 % highest], dtype=dtype)
    assert_replays_like_eager(function, x.to(device))


def test_the_vectorised_functions_are_accurate_everywhere():
    names = ["exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "sigmoid", "erf"]
    bits = np.random.default_rng(0).integers(0, 2**32, 4000, dtype=np.uint32).view(np.float32)
    special = torch.tensor([0, -0.0, 1, -1, torch.inf, -torch.inf, torch.nan, 88.7, -103, 1e-42])
    x = torch.cat([torch.from_numpy(bits), torch.randn(2000) * 5, special])
    compiled = torch.compile(lambda x: [getattr(x, name)() for name in names], fullgraph=True)
    for _ in range(2):
        compiled(x)
    for name, result in zip(names, replayed(compiled, x), strict=True):
        expected = getattr(x.double(), name)().float()
        np.testing.assert_allclose(result.numpy(), expected.numpy(), 8e-7, 3e-39, err_msg=name)


def test_what_has_no_native_form_runs_between_native_calls_and_raises_as_in_eager_mode():
    def function(x, y):
        return ((x + 1) // y).float().erfinv() * 2, torch.complex(x * 1.0, y * 1.0).exp()

    x, y = torch.tensor([1, 2]), torch.tensor([3, 4])
    compiled = assert_replays_like_eager(function, x, y, is_native=False)
    assert "through NumPy: floor_divide, erfinv" in compiled.explain()
    with raises("ZeroDivisionError"):
        compiled(x, y * 0)


def test_a_users_op_runs_on_each_replay(device):
    calls = []

    @torch.kernels.op
    def doubled(x):
        calls.append(1)
        return x * 2

    compiled = torch.compile(lambda x: doubled(x + 1) + doubled(x + 1), fullgraph=True)
    results = [compiled(torch.full((), n, device=device)).item() for n in range(5)]
    assert results == [4, 8, 12, 16, 20] and len(calls) == 10
    assert "3 replayed" in compiled.explain()


def test_a_users_op_whose_shape_varies_is_an_error():
    positive = torch.kernels.op(lambda x: x[x > 0])
    compiled = torch.compile(lambda x: positive(x).sum())
    for _ in range(3):
        compiled(torch.ones(3))
    with raises("depend on its inputs' values"):
        compiled(torch.arange(3.0))


def test_empty_tensors(device):
    def function(x, y):
        return (x * 2).sum(0) + y, torch.cat([x, y[None]]), x + y, x.t(), torch.empty_like(x)

    x, y = (torch.rand(shape, device=device, requires_grad=True) for shape in [(0, 3), (3,)])
    assert_replays_like_eager(function, x, y, is_native=False)


def test_refs_that_meet_are_never_said_not_to():
    rng, buffer = random.Random(0), Buffer(1000, CPU)

    def random_ref():
        dtype, rank = rng.choice([torch.float32, torch.float64]), rng.randint(0, 3)
        shape, strides = rng.choices([1, 2, 3], k=rank), rng.choices([0, 1, 2, 4, 8, 16], k=rank)
        return Ref(buffer, dtype, tuple(shape), tuple(strides), rng.randrange(12) * dtype.itemsize)

    def bytes_of(ref):
        size = ref.dtype.itemsize
        places = [np.dot(index, ref.strides) for index in itertools.product(*map(range, ref.shape))]
        return {ref.offset + int(place) * size + byte for place in places for byte in range(size)}

    for _ in range(3000):
        first, second = random_ref(), random_ref()
        assert first.overlaps(second) or not bytes_of(first) & bytes_of(second)
