"""Batch and group normalization at the sizes that choose between the CUDA kernels."""

import numpy as np
import pytest

import autograd_gpu as torch
import cudasim
from autograd_gpu._backends.cuda import channel_norm
from autograd_gpu._backends.cuda.chip import Chip, chip
from autograd_gpu._backends.cuda.parameter_totals import MOST_SHARES
from autograd_gpu.nn import functional as F
from support.checks import same, to_numpy

SHAPES = {
    "one pixel": (700, 6),
    "short planes": (70, 6, 3),
    "odd planes": (20, 4, 7, 7),
    "a narrower last strip": (9, 10, 2),
    "few odd planes": (3, 4, 9, 15),
    "long odd planes": (3, 6, 1025),  # the last pack of the array is not whole
    "a piece to a plane": (5, 4, 4, 8),
    "many pieces to a plane": (3, 4, 1100),
}


SHARING = {"in a block": None, "in a cluster": 4, "in two passes": 0}


@pytest.fixture(params=SHARING)
def residence(request, monkeypatch, device):
    if (blocks := SHARING[request.param]) is None:
        return
    if device == "cpu" or blocks > chip(0).cluster_blocks:
        pytest.skip("the device has no such way")

    class Sharing(Chip):
        def blocks_to_hold(self, count, room):
            return blocks

    # Plans are cached by the chip's values, so each way has a count of processors of its own.
    gpu = Sharing(200 + blocks, chip(0).shared_bytes, max(blocks, 1))
    monkeypatch.setattr(channel_norm, "chip", lambda device: gpu)


def standardized(x, axes):
    return (x - x.mean(axes, keepdim=True)) / (
        x.var(axes, correction=0, keepdim=True) + 1e-5
    ).sqrt()


def outcomes(kind, x, weight, bias, running):
    """Ours, or in float64 the definition."""
    if x.dtype is not torch.float64:
        if kind == "group":
            return F.group_norm(x, 2, weight, bias)
        return F.batch_norm(x, *running, weight, bias, training=kind == "batch", momentum=1.0)
    planes = x.reshape(*x.shape[:2], -1)
    if kind == "group":
        unit = standardized(x.reshape(len(x), 2, -1), 2).view(planes.shape)
    elif kind == "batch":
        unit = standardized(planes, (0, 2))
        running[:] = planes.mean((0, 2)), planes.var((0, 2))
    else:
        unit = (planes - running[0][:, None]) / (running[1][:, None] + 1e-5).sqrt()
    return (unit * weight[:, None] + bias[:, None]).view(x.shape)


def channels_last(images):
    return images.movedim(1, -1).contiguous().movedim(-1, 1)


def check(
    device,
    kind,
    shape,
    dtype=torch.float32,
    offset=0,
    last=(),
    is_sliced=False,
    of_parameters=torch.float32,
):
    x, grad = (torch.randn(2, *shape) + 3).to(dtype)
    weight, bias, *statistics = (torch.rand(4, shape[1]) + 0.5).to(of_parameters)
    results = []
    for place, own, wide in ((device, dtype, of_parameters), ("cpu", *[torch.float64] * 2)):
        shifted = torch.empty(x.numel() + offset, dtype=own, device=place)[offset:].view(shape)
        if "input" in last:
            shifted = shifted.view(shifted.movedim(1, -1).shape).movedim(-1, 1)
        if is_sliced:
            whole = shifted.new_full((2 * shape[0], shape[1] + 3, *shape[2:]), np.nan)
            shifted = whole[1::2, 2:-1]
        leaves = [shifted.copy_(x), weight.to(place, wide), bias.to(place, wide)]
        leaves = [each.detach().requires_grad_() for each in leaves]
        running = [each.to(place, wide, copy=True) for each in statistics]
        result = outcomes(kind, *leaves, running)
        given = channels_last(grad.to(result)) if "grad" in last else grad.to(result)
        results.append([result, *running, *torch.autograd.grad(result, leaves, given)])
    tolerance = 1e-4 if dtype is torch.float32 else 8e-3
    for got, want in zip(*results, strict=True):
        same(got, want, 0, tolerance * np.abs(to_numpy(want)).max())


@pytest.mark.parametrize("kind", ["batch", "frozen", "group"])
@pytest.mark.parametrize("shape", SHAPES)
def test_planes_of_any_size(device, residence, kind, shape):
    check(device, kind, SHAPES[shape])


@pytest.mark.parametrize("last", [(), ("input",)], ids=["contiguous", "channels-last"])
def test_groups_with_parameters_of_a_half_type(device, last):
    check(device, "group", (3, 16, 40), torch.bfloat16, last=last, of_parameters=torch.bfloat16)


@pytest.mark.parametrize("kind", ["batch", "frozen"])
@pytest.mark.parametrize("shape", [(3, 16, 40), (20, 8, 7, 7), (700, 6)], ids=str)
def test_batches_with_statistics_of_a_half_type(device, kind, shape):
    check(device, kind, shape, torch.bfloat16, of_parameters=torch.bfloat16)


def test_a_running_variance_that_has_overflowed_stays_infinite(device):
    mean, variance = torch.tensor([[0.0], [np.inf]], device=device)
    F.batch_norm(torch.randn(4, 1, device=device), mean, variance, training=True)
    assert variance.item() == np.inf


@pytest.mark.cuda
@pytest.mark.parametrize("device", ["cuda"])
@pytest.mark.parametrize("pixels", [1280, 256, 1027], ids=["split", "in fours", "ragged"])
def test_groups_of_a_half_type_are_widened_under_autocast(device, residence, pixels):
    x = (torch.randn(3, 4, pixels, device=device) + 3).bfloat16().requires_grad_()
    weight, bias = (torch.rand(4, device=device, requires_grad=True) for _ in range(2))
    expected, half = F.group_norm(x.float(), 2, weight, bias), x.clone()
    with torch.autocast(device):
        result = F.group_norm(half, 2, weight, bias)
    half.zero_()  # backward reads a copy
    assert result.dtype is torch.float32
    same(result, expected, 1e-5, 1e-5)
    grad = torch.randn_like(result)
    grads = [torch.autograd.grad(each, (x, weight, bias), grad) for each in (result, expected)]
    for got, want in zip(*grads, strict=True):
        same(got, want, 2**-7 if got.dtype is x.dtype else 1e-4, 1e-5)


@pytest.mark.parametrize("batch", [MOST_SHARES, MOST_SHARES + 1])
def test_groups_add_up_the_gradients_of_many_samples(device, batch):
    check(device, "group", (batch, 6, 3))


def test_groups_of_an_empty_batch_give_zero_gradients(device):
    weight, bias = (torch.ones(4, device=device, requires_grad=True) for _ in range(2))
    F.group_norm(torch.ones(0, 4, 8, device=device), 2, weight, bias).sum().backward()
    assert weight.grad.tolist() == bias.grad.tolist() == [0] * 4


@pytest.mark.parametrize(("dtype", "offset"), [(torch.float32, 1), (torch.bfloat16, 0)])
@pytest.mark.parametrize("shape", [(40, 8), (3, 4, 40), (16, 12, 6, 7), (3, 3, 259)])
def test_unaligned_and_half_inputs(device, dtype, offset, shape):
    check(device, "batch", shape, dtype, offset)


@pytest.mark.parametrize("kind", ["batch", "frozen", "group"])
@pytest.mark.parametrize("last", [["input"], ["input", "grad"]], ids=str)
@pytest.mark.parametrize("shape", [(3, 16, 20, 10), (5, 12, 300)], ids=str)
def test_channels_last_inputs(device, residence, kind, shape, last):
    check(device, kind, shape, last=last)


@pytest.mark.parametrize(
    "shape",
    [(2, 20, 12, 12), (3, 60, 20), (2, 4, 50), (1, 264, 16)],
    ids=["two to a block", "fewer pixels than blocks", "odd planes", "too wide for a block"],
)
def test_groups_of_channels_last_inputs(device, residence, shape):
    check(device, "group", shape, last=["input"])


@pytest.mark.cuda
def test_groups_of_half_channels_last_inputs():
    check("cuda", "group", (2, 40, 8, 8), torch.bfloat16, last=["input", "grad"])


@pytest.mark.parametrize(
    ("kind", "shape", "offset"),
    [
        ("group", (3, 6, 100), 0),  # a block has whole pixels
        ("group", (2, 54, 36), 1),  # or one group
        ("batch", (2, 74, 36), 0),  # the last block starts early
        ("batch", (3, 3, 35), 3),
        ("frozen", (3, 8, 40), 1),  # only the start is odd
    ],
    ids=str,
)
def test_odd_channels_last_inputs(device, residence, kind, shape, offset):
    check(device, kind, shape, offset=offset, last=["input", "grad"][: 2 - offset % 2])


def test_groups_that_two_blocks_have_in_common(device, residence):
    """No block's count of channels divides the 37 groups, so the last one starts early."""

    def results(x, weight, grad):
        result = F.group_norm(x.requires_grad_().mT, 37, weight.requires_grad_())
        return result, *torch.autograd.grad(result, (x, weight), grad.mT)

    given = torch.randn(2, 40, 111), torch.randn(111), torch.randn(2, 40, 111)
    expected = results(*[each.double() for each in given])
    for got, wanted in zip(results(*[each.to(device) for each in given]), expected, strict=True):
        same(got, wanted, 1e-4, 1e-5)


@pytest.mark.simulator
@pytest.mark.parametrize(
    ("dtype", "tolerance"), [(torch.bfloat16, 8e-3), (torch.float16, 1e-3), (torch.float64, 1e-13)]
)
def test_odd_channels_are_read_in_place_and_kept_from_their_neighbours(dtype, tolerance):
    x = torch.randn(2, 40, 111).to(dtype)
    x[0, 0, 0], x[1, -1, 60] = np.nan, np.inf
    given = x.cuda().mT
    with cudasim.profile() as counts:
        result = F.group_norm(given, 37)
    assert [launch.name for launch in counts.trace] == ["batch_norm_tiles_forward"]
    expected = to_numpy(F.group_norm(x.mT, 37))
    np.testing.assert_allclose(to_numpy(result), expected, tolerance, tolerance)


@pytest.mark.parametrize("kind", ["batch", "frozen", "group"])
@pytest.mark.parametrize("shape", [(3, 4, 600), (3, 4, 9, 15), (70, 6, 4)], ids=str)
def test_slices_of_samples_and_channels(device, residence, kind, shape):
    check(device, kind, shape, is_sliced=True)


@pytest.mark.parametrize("shape", [(1200, 1), (300, 1, 4), (3, 1, 400), (8, 1, 150)])
def test_a_large_mean_does_not_swamp_the_variance(device, residence, shape):
    x = torch.tensor([9999.0, 10001.0] * 600, device=device).view(shape)
    same(F.batch_norm(x, None, None, training=True).flatten(), [-1, 1] * 600, 1e-3)


def test_frozen_statistics_keep_an_infinity_from_its_neighbours(device):
    for shape in ((32, 1), (8, 1, 4), (1, 1, 32)):
        x = torch.tensor([np.inf] + [0.0] * 31, device=device).view(shape).requires_grad_()
        F.batch_norm(x, x.new_zeros(1), x.new_ones(1), eps=0).sum().backward()
        same(x.grad, np.ones(shape))


def test_an_odd_plane_is_kept_from_its_neighbours(device, residence):
    x = torch.randn(2, 3, 131, device=device)
    x[:, 1] = np.nan
    grad = x.flip(2)
    pairs = (x, grad), (x[:, ::2].cpu(), grad[:, ::2].cpu())
    slopes = [
        torch.autograd.grad(F.batch_norm(own.requires_grad_(), None, None, training=True), own, g)
        for own, g in pairs
    ]
    same(slopes[0][0][:, ::2], slopes[1][0], 0, 1e-5)
