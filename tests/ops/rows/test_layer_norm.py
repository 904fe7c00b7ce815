"""Layer norm, at each length that takes another way."""

import numpy as np
import pytest

import autograd_gpu as torch
import cudasim
from autograd_gpu._backends.cuda import parameter_totals
from autograd_gpu._backends.cuda.chip import Chip
from autograd_gpu.nn import functional as F
from support.checks import same
from support.rows import assert_close, drawn, plan_for


def layer_norm_by_hand(x, weight, bias, grad):
    x = x - x.mean(1, keepdims=True)
    rstd = 1 / np.sqrt((x * x).mean(1, keepdims=True) + 1e-5)
    unit, g = x * rstd, grad * weight
    along = g.mean(1, keepdims=True) + unit * (g * unit).mean(1, keepdims=True)
    return unit * weight + bias, rstd * (g - along), (grad * unit).sum(0), grad.sum(0)


@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        *[
            (shape, torch.float32)
            for shape in [(300, 384), (2, 8200), (18, 10_244), (35, 16_388), (2, 41_003)]
        ],
        ((2, 9000), torch.float64),
        ((70, 150), torch.float32),  # rows that are aligned to half a vector
        ((4000, 21), torch.float32),  # several tiles to a block
    ],
    ids=str,
)
def test_layer_norm_of_rows(device, small_chip, shape, dtype):
    pairs = [
        drawn(device, *own, dtype=dtype, shift=3) for own in (shape, shape[1:], shape[1:], shape)
    ]
    (*inputs, grad), arrays = zip(*pairs, strict=True)
    result = F.layer_norm(inputs[0], shape[1:], *inputs[1:])
    actual = result, *torch.autograd.grad(result, inputs, grad)
    assert_close(actual, layer_norm_by_hand(*arrays), dtype)


@pytest.mark.parametrize("wanted", range(3))
def test_layer_norm_gives_any_one_gradient(device, wanted):
    pairs = [drawn(device, *own) for own in ((70, 384), (384,), (384,), (70, 384))]
    (*inputs, grad), arrays = zip(*pairs, strict=True)
    inputs = [each.requires_grad_(number == wanted) for number, each in enumerate(inputs)]
    F.layer_norm(inputs[0], [384], *inputs[1:]).backward(grad)
    assert_close([inputs[wanted].grad], [layer_norm_by_hand(*arrays)[wanted + 1]])


@pytest.fixture
def turing(monkeypatch):
    yield from plan_for(monkeypatch, Chip(40, 63 << 10))


@pytest.mark.simulator
@pytest.mark.parametrize("columns", [5177, 8192])
def test_the_sums_of_a_float64_layer_norm_fit_a_small_shared_memory(turing, columns):
    with cudasim.profile(execute=False) as counts:
        x = torch.empty(2000, columns, dtype=torch.float64, device="cuda", requires_grad=True)
        result = F.layer_norm(x, [columns], x[0].detach().requires_grad_())
        result.backward(result.detach())
    del x, result
    torch.cuda.empty_cache()
    assert 0 < counts.kernels["layer_norm_backward"].shared_bytes <= 64 << 10


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("shape", "dtype"), [((2, 768, 49), torch.float32), ((3, 136, 35), torch.bfloat16)], ids=str
)
def test_layer_norm_of_the_channels_of_odd_planes(shape, dtype):
    (x, values), columns = drawn("cuda", *shape, dtype=dtype, shift=3), shape[1]
    x.detach()[:, 0] = values[:, 0] = 256
    pairs = [drawn("cuda", *own) for own in ([columns], [columns], x.mT.shape)]
    (*parameters, grad), (*arrays, g) = zip(*pairs, strict=True)
    with torch.autocast("cuda"):
        result = F.layer_norm(x.mT, [columns], *parameters)
    slopes, *totals = torch.autograd.grad(result, [x, *parameters], grad)
    pixels = values.swapaxes(1, 2).reshape(-1, columns)
    expected = layer_norm_by_hand(pixels, *arrays, g.reshape(-1, columns))
    assert_close([result.flatten(0, 1), *totals], [expected[0], *expected[2:]])
    assert_close([slopes.mT.flatten(0, 1)], expected[1:2], dtype)


@pytest.mark.cuda
@pytest.mark.parametrize("shape", [(9, 768), (2, 8196), (3, 20_480), (191, 88), (3, 9000)], ids=str)
def test_layer_norm_of_half_rows_under_autocast(shape):
    pairs = [drawn("cuda", *shape, dtype=torch.bfloat16)]
    pairs += [drawn("cuda", *own) for own in (shape[1:], shape[1:], shape)]
    (*inputs, grad), arrays = zip(*pairs, strict=True)
    with torch.autocast("cuda"):
        result = F.layer_norm(inputs[0], shape[1:], *inputs[1:])
    slopes, *totals = torch.autograd.grad(result, inputs, grad)
    expected = layer_norm_by_hand(*arrays)
    assert_close([result, *totals], [expected[0], *expected[2:]])
    assert_close([slopes], expected[1:2], torch.bfloat16)


def test_an_outlier_at_the_start_of_a_row_costs_no_precision(device):
    x, values = drawn(device, 2, 384)
    x.detach()[:, 0] = values[:, 0] = 3000
    assert_close([F.layer_norm(x, [384])], layer_norm_by_hand(values, 1, 0, values)[:1])


@pytest.mark.cuda
@pytest.mark.parametrize(("columns", "dtype"), [(768, torch.bfloat16), (1027, torch.float32)])
def test_many_shares_of_layer_norms_parameters_are_left_to_a_reduction(monkeypatch, columns, dtype):
    """Those of odd rows are padded."""
    monkeypatch.setattr(parameter_totals, "MOST_SHARES", 1)
    x, grad = torch.randn(2, 200, columns).to(dtype)
    found = []
    for place in (("cuda", dtype), ("cpu", torch.float64)):
        weight, bias = (torch.ones(columns).to(*place).requires_grad_() for _ in range(2))
        result = F.layer_norm(x.to(*place), (columns,), weight, bias)
        found.append(torch.autograd.grad(result, (weight, bias), grad.to(*place)))
    for got, want in zip(*found, strict=True):
        same(got, want, 2**-8 if dtype is torch.bfloat16 else 1e-5, 1e-4)
