"""Softmax, at each length that takes another way."""

import numpy as np
import pytest
import scipy.special

import autograd_gpu as torch
from autograd_gpu._backends.cuda import lines
from autograd_gpu._backends.cuda.axis_kernels import AxisKernels
from autograd_gpu._backends.cuda.chip import Chip, chip
from autograd_gpu.nn import functional as F
from support.checks import same, to_numpy
from support.rows import CASES, TOLERANCES, assert_close, drawn


def check_softmax(device, shape, dim, dtype, log):
    (x, values), (grad, g) = (
        drawn(device, *shape, dtype=dtype, shift=9),
        drawn(device, *shape, dtype=dtype),
    )
    result = x.log_softmax(dim) if log else x.softmax(dim)
    expected = scipy.special.log_softmax(values, dim)
    weights = np.exp(to_numpy(result).astype(float)) if log else to_numpy(result)
    scaled = g if log else g * weights
    slopes = scaled - weights * scaled.sum(dim, keepdims=True)
    actual = result, *torch.autograd.grad(result, x, grad)
    assert_close(actual, [expected if log else np.exp(expected), slopes], dtype)


@pytest.mark.parametrize(("shape", "dtype"), CASES, ids=str)
def test_softmax_of_rows(device, small_chip, shape, dtype):
    check_softmax(device, shape, 1, dtype, log=False)


@pytest.mark.cuda
def test_softmax_of_rows_that_a_cluster_shares(small_clusters):
    check_softmax("cuda", (2, 50_257), 1, torch.float32, log=False)
    x = torch.full((2, 50_257), -np.inf, device="cuda")
    x[0, 30_000], x[1, 0], x[1, -1] = -1e30, 5, 5
    assert to_numpy(x.softmax(1)[x > -np.inf]).tolist() == [1, 0.5, 0.5]


@pytest.mark.parametrize("shape", [(3, 5, 8), (2, 300, 12), (2, 70, 3), (1, 9000, 2)], ids=str)
def test_log_softmax_of_columns(device, shape):
    check_softmax(device, shape, 1, torch.float32, log=True)


@pytest.mark.cuda
@pytest.mark.parametrize("length", [7, 14, 30])
def test_short_columns_stay_on_a_chip_with_little_shared_memory(monkeypatch, length):
    monkeypatch.setattr(lines, "chip", lambda device: Chip(4, min(chip(0).shared_bytes, 64_000)))
    monkeypatch.setattr(lines, "_keeping", lines._keeping.__wrapped__)
    monkeypatch.setattr(AxisKernels, "_in_two_passes", lambda *_: pytest.fail("read twice"))
    check_softmax("cuda", (3, length, 16), 1, torch.bfloat16, log=True)


def test_long_columns_may_be_masked_or_hold_infinity(device):
    x = torch.full((1, 9000, 3), -np.inf, device=device)
    x[0, 8000, 0], x[0, 0, 1], x[0, -1, 1], x[0, 5, 2], x[0, 6, 2] = -1e30, 5, 5, np.inf, 0
    result = x.log_softmax(1)
    same(result[..., :2][x[..., :2] > -np.inf], [-np.log(2), 0, -np.log(2)], 1e-6)
    assert result[..., 2].isnan().all()


def test_a_mask_may_cover_whole_segments_of_a_row(device, small_chip):
    x = torch.full((2, 50_257), -np.inf, device=device)
    x[0, 30_000], x[1, 0], x[1, -1] = -1e30, 5, 5
    assert to_numpy(x.softmax(1)[x > -np.inf]).tolist() == [1, 0.5, 0.5]
    losses = F.cross_entropy(x, torch.tensor([30_000, 0], device=device), reduction="none")
    same(losses, [0, np.log(2)], 1e-6)


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((3, 5, 475), torch.float32),  # with its last warp full
        ((2, 35, 477), torch.float32),  # and here nearly idle
        ((3, 9, 723), torch.bfloat16),
        ((2, 3, 181), torch.float64),
    ],
    ids=str,
)
def test_softmax_down_odd_planes(odd_packs, shape, dtype):
    check_softmax("cuda", shape, 1, dtype, log=True)


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("shape", "dtype", "offset"),
    [
        ((5, 21, 163), torch.float32, 3),  # the array starts and ends within a pack
        ((23, 21, 35), torch.float32, 0),  # several planes to a tile
        ((3, 19, 296), torch.bfloat16, 1),  # only the start is odd
        ((1, 3, 5501), torch.float16, 0),
        ((2, 150, 57), torch.float64, 1),
        ((2, 768, 49), torch.float32, 0),  # a cluster keeps the planes
        ((3, 136, 35), torch.bfloat16, 0),
    ],
    ids=str,
)
def test_log_softmax_of_the_channels_of_odd_planes(shape, dtype, offset):
    values = torch.randn(shape).to(dtype)
    values[0, 0, 0], values[0, -1, 2], values[-1, 1:, -1] = np.nan, np.inf, -np.inf
    x = torch.empty(values.numel() + offset, dtype=dtype, device="cuda")[offset:].view(shape)
    got, want = (to_numpy(each.mT.log_softmax(-1)) for each in (x.copy_(values), values))
    np.testing.assert_allclose(got, want, TOLERANCES[dtype], TOLERANCES[dtype])


@pytest.mark.parametrize("create_graph", [False, True])
def test_the_gradients_of_a_row_may_add_up_to_more_than_float16_holds(device, create_graph):
    x = torch.zeros(8, dtype=torch.float16, device=device, requires_grad=True)
    grad = torch.tensor([1e4] * 7 + [2e4], dtype=torch.float16, device=device)
    (found,) = torch.autograd.grad(x.log_softmax(0), x, grad, create_graph=create_graph)
    assert found.dtype is torch.float16
    np.testing.assert_allclose(found.tolist(), [-1250] * 7 + [8750], atol=16)


@pytest.mark.parametrize("create_graph", [False, True])
def test_they_may_also_differ_by_more_than_that(device, create_graph):
    x = torch.tensor([3.0, 0], dtype=torch.float16, device=device, requires_grad=True)
    grad = torch.tensor([-5e4, 5e4], dtype=torch.float16, device=device)
    (found,) = torch.autograd.grad(x.softmax(0), x, grad, create_graph=create_graph)
    np.testing.assert_allclose(found.tolist(), [-4517, 4517], rtol=0.01)
