"""Temporaries that their readers compute for themselves, and those that must stay."""

import collections
import math
import random
import re

import numpy as np
import pytest

import autograd_gpu as torch
from autograd_gpu._compiler.coverage import Apart, Cut, Finer, Within, coverage
from autograd_gpu._compiler.ir import Ref
from autograd_gpu._core.devices import CPU
from autograd_gpu.nn import functional as F
from support.compiling import assert_replays_like_eager, graph_of, inline_at_any_price, replayed


def stored(text):
    """The sizes of the buffers that loops write."""
    stores = re.findall(r"^ +(%\d+): \w+\[([\d, ]*)\][^=\n]* = v\d+$", text, re.MULTILINE)
    sizes = collections.Counter()
    for name, shape in stores:
        sizes[name] += math.prod(map(int, shape.split(",")))
    return sorted(sizes.values())


def addresses(ref):
    steps = np.tensordot(ref.strides, np.indices(ref.shape), 1)
    return ref.offset // ref.dtype.itemsize + steps


def random_view(rng, whole):
    shape = rng.choice([(96,), (8, 12), (12, 8), (2, 4, 12), (4, 12, 2), (2, 4, 3, 4)])
    ref = whole.view(shape)
    for dim, size in enumerate(shape):
        if rng.random() < 0.4:
            start = rng.randrange(size)
            ref = ref.narrow(dim, start, rng.randint(1, size - start))
        if rng.random() < 0.15:
            sizes, strides = list(ref.shape), list(ref.strides)
            sizes[dim], strides[dim] = (sizes[dim] + 1) // 2, 2 * strides[dim]
            ref = ref.restride(tuple(sizes), tuple(strides))
    return ref.permute(*rng.sample(range(len(shape)), len(shape)))


def test_coverage_agrees_with_the_addresses():
    rng, whole, answers = random.Random(0), Ref.new((96,), torch.float32, CPU), set()
    for _ in range(2000):
        written, pending = random_view(rng, whole), [random_view(rng, whole)]
        pending[0] = pending[0].expand((rng.randint(1, 2), *pending[0].shape))
        twin = Ref.new(written.shape, torch.float32, CPU)
        index_at = dict(zip(addresses(written).flat, addresses(twin).flat, strict=True))
        while pending:
            loaded = pending.pop()
            expected = [index_at.get(each) for each in addresses(loaded).flat]
            answers.add(type(answer := coverage(loaded, written)))
            match answer:
                case Apart():
                    assert set(expected) == {None}
                case Within(remap):
                    assert list(addresses(remap(twin)).flat) == expected
                case Finer(shape):
                    assert len(shape) > len(loaded.shape)
                    pending.append(loaded.view(shape))
                case Cut(dim, at):
                    assert 0 < at < loaded.shape[dim]
                    rest = loaded.shape[dim] - at
                    pending += loaded.narrow(dim, 0, at), loaded.narrow(dim, at, rest)
    assert answers == {Apart, Within, Finer, Cut, type(None)}


def test_a_rotary_embedding_is_one_loop_each_way(device):
    def rotate(x, cos, sin):
        heads = x.unflatten(-1, (4, 32)).transpose(1, 2)
        return heads * cos + torch.cat([-heads[..., 16:], heads[..., :16]], -1) * sin

    def backward(x, cos, sin, grad):
        return torch.autograd.grad(rotate(x, cos, sin), x, grad.transpose(1, 2))

    x, (cos, sin) = torch.randn(2, 24, 128, device=device), torch.randn(2, 24, 32, device=device)
    grad = torch.randn(2, 24, 4, 32, device=device)
    for function, args in ((rotate, ()), (backward, (grad,))):
        given = x.clone().requires_grad_(bool(args)), cos, sin, *args
        text = graph_of(function, *given)
        assert text.count("FusionGroup") == 1 and stored(text) == [x.numel()]
        assert_replays_like_eager(function, *given)


def test_backward_computes_an_activation_again_from_what_it_reads_anyway(device):
    def step(gate, up, weight):
        loss = ((F.silu(gate) * up) @ weight).square().sum()
        return torch.autograd.grad(loss, (gate, up))

    gate, up = (torch.randn(64, 96, device=device, requires_grad=True) for _ in range(2))
    given = gate, up, torch.randn(96, 8, device=device) / 16
    assert stored(graph_of(step, *given)).count(gate.numel()) == 3  # the product, and two gradients
    assert_replays_like_eager(step, *given)


def test_a_widened_copy_is_not_stored_for_a_norm(device):
    def norm(x):
        wide = x.float()
        return (wide * torch.rsqrt(wide.square().mean(-1, keepdim=True) + 1e-6)).to(x.dtype)

    x = torch.randn(64, 96, dtype=torch.bfloat16, device=device)
    assert stored(graph_of(norm, x)).count(x.numel()) == 1


def test_a_value_stays_if_its_source_changes(device, monkeypatch):
    inline_at_any_price(monkeypatch)

    def changed_later(x):
        doubled = x * 2
        running = (doubled + 1).cumsum(0)
        x.copy_(running.flip(0))
        return doubled * x.cumsum(1)

    def changed_at_once(x):
        both = x.neg() + x.mul_(3)
        return (both + 1).cumsum(0) * both + x

    def changed_by_the_reader(x):
        x.mul_(torch.cat([x[:, 32:] * 2, x[:, :32] * 3], 1))

    for function in (changed_later, changed_at_once, changed_by_the_reader):
        assert_replays_like_eager(function, torch.rand(64, 64, device=device), is_native=False)


def test_a_value_stays_if_it_is_read_before_its_last_write_or_as_another_type(monkeypatch):
    inline_at_any_price(monkeypatch)

    def function(x, y):
        doubled = x * 2
        before = (doubled[2:4] + 1).cumsum(0)
        doubled[1:] = y[1:]
        return before, doubled.T * 3, (x * 4).view(torch.int32).T + 1

    args = torch.rand(2, 8, 8)
    compiled = torch.compile(function, fullgraph=True)
    compiled.graph_for(*args)
    for got, expected in zip(replayed(compiled, *args), function(*args), strict=True):
        np.testing.assert_allclose(got, expected, rtol=1e-6)


def test_a_sum_across_pieces_is_not_cut(device, monkeypatch):
    inline_at_any_price(monkeypatch)

    def function(x, y):
        return torch.cat([x * 2, y * 3], 1).square().mean(1), torch.cat([x, y]).square().sum(1)

    assert_replays_like_eager(function, *torch.rand(2, 16, 32, device=device))


def test_a_costly_row_is_not_computed_again_for_each_of_many():
    text = graph_of(lambda x, row: x * row.exp().sin(), torch.ones(512, 64), torch.ones(64))
    assert stored(text) == [64, 512 * 64]


@pytest.mark.parametrize(("steps", "copies"), [(2, 0), (12, 1)])
def test_a_narrow_value_is_kept_for_long_rather_than_its_wide_source(monkeypatch, steps, copies):
    inline_at_any_price(monkeypatch)

    def function(x):
        wide = x.cumsum(0)
        narrow, later = wide.float(), wide.float() + 1
        for _ in range(steps):
            later = later.cumsum(1)
        return narrow * later

    text = graph_of(function, torch.ones(8, 8, dtype=torch.float64))
    assert len(stored(text)) == 2 + copies


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_an_element_has_one_value_wherever_it_is_computed(device, dtype, monkeypatch):
    inline_at_any_price(monkeypatch)

    def function(x):
        scaled, squared, shifted = x * 0.3, x.square(), x * 3.7 + 0.1
        best = shifted.masked_fill(x > 0.5, -9).amax(1, keepdim=True)
        return scaled + scaled.T, squared - squared.T, shifted - best == 0

    x, compiled = torch.rand(32, 32, dtype=dtype, device=device), torch.compile(function)
    assert stored(compiled.graph_for(x)).count(x.numel()) == 4  # the results, and amax's input
    for got, expected in zip(replayed(compiled, x), function(x), strict=True):
        assert got.equal(expected)


def test_a_call_into_a_library_is_not_repeated(monkeypatch):
    inline_at_any_price(monkeypatch)
    assert stored(graph_of(lambda x: x.atan().diff(), torch.ones(9))) == [8, 9]


def test_a_loop_is_not_cut_into_runs_shorter_than_a_vector():
    def activation(x, y):
        return torch.cat([x, y], 1).tanh()

    for columns, temporaries in ((3, 1), (32, 0)):
        text = graph_of(activation, *torch.ones(2, 512, columns))
        assert len(stored(text)) == 1 + temporaries


def test_a_long_chain_of_transposes_stays_small(monkeypatch):
    inline_at_any_price(monkeypatch)

    def function(x):
        for _ in range(60):
            x = (x + x.T) * 0.5
        return x

    loops = graph_of(function, torch.ones(4, 4)).split("FusionGroup")[1:]
    assert 1 < len(loops) < 10 and all(len(loop) < 8000 for loop in loops)


@pytest.mark.cuda
def test_no_kernel_gets_too_many_arrays(monkeypatch):
    inline_at_any_price(monkeypatch)
    text = graph_of(lambda *terms: sum(terms).diff(), *torch.ones(16, 9, device="cuda"))
    assert stored(text) == [8, 9]


def test_a_slice_does_not_keep_all_of_a_large_temporary(monkeypatch):
    inline_at_any_price(monkeypatch)

    def function(x):
        first, second = (x.cumsum(dim)[-1] * 2 for dim in range(2))
        return first[:, None] + second

    assert stored(graph_of(function, torch.ones(32, 8))) == [8, 8, 64]


def test_nothing_is_computed_again_across_an_op_that_may_do_anything(monkeypatch):
    inline_at_any_price(monkeypatch)
    running = torch.kernels.op(lambda array: array.cumsum(0))

    def function(x):
        doubled = x * 2
        return running(doubled + 1) * doubled

    assert stored(graph_of(function, torch.ones(8))) == [8, 8, 8]
