"""Each way in which the kernels of convolution share out their work, against the CPU."""

import numpy as np
import pytest

import autograd_gpu as torch
import cudasim
from autograd_gpu._backends.cuda import convolution, windows
from autograd_gpu.nn import functional as F
from support.convolving import assert_like_the_cpu, outcome

pytestmark = pytest.mark.cuda


DEPTHWISE = {
    "whole strips": ((3, 5, 28, 20), (3, 3), {"padding": 1}),
    "overlapping last strips": ((3, 5, 27, 20), (3, 3), {"padding": 1}),
    "many small planes": ((9, 70, 7, 7), (7, 7), {"padding": 3}),
    "more columns than registers": ((2, 3, 28, 40), (7, 9), {"padding": 3}),
    "planes shorter than a strip": ((9, 70, 3, 5), (3, 3), {"padding": 1}),
    "bands of a plane": ((2, 3, 101, 130), (3, 3), {"padding": 1}),
    "a block that starts at the last strips": ((2, 3, 27, 130), (5, 5), {"padding": 2}),
    "stride": ((3, 5, 30, 40), (3, 3), {"padding": 1, "stride": 2}),
    "stride in odd rows": ((3, 5, 33, 35), (3, 3), {"stride": 2}),
    "dilation": ((3, 5, 28, 20), (3, 3), {"padding": 2, "dilation": 2}),
    "windows in the padding": ((3, 5, 14, 20), (3, 3), {"padding": 4}),
    "rows too long to stage": ((1, 2, 5, 9000), (3, 3), {"padding": 1}),
    "a sequence as an image": ((2, 3, 1, 1000), (1, 15), {"padding": (0, 7)}),
    "the longest stride": ((64, 80, 9), (9,), {"stride": 2**30 - 1}),
    "a sequence": ((2, 3, 2001), (4,), {"padding": 3}),
    "a sequence with unread samples": ((2, 3, 3002), (3,), {"stride": 3}),
    "a volume": ((2, 3, 9, 10, 11), (3, 2, 3), {"padding": 1}),
}


@pytest.mark.parametrize("name", DEPTHWISE)
def test_a_filter_for_each_channel(name):
    shape, kernel, options = DEPTHWISE[name]
    assert_like_the_cpu(shape, (shape[1], 1, *kernel), groups=shape[1], **options)


def test_strips_with_64_bit_indices(monkeypatch):
    monkeypatch.setattr(windows, "_SMALL", 100)
    test_a_filter_for_each_channel("stride")


def test_padding_is_not_multiplied():
    weight = torch.ones(5, 1, 3, 3)
    weight[:, :, 0, 0] = np.inf
    result, *_ = outcome(torch.ones(3, 5, 29, 20), weight, "cuda", groups=5, padding=1)
    assert result[:, :, 1:, 1:].isinf().all()
    assert result[:, :, 0].isfinite().all()
    assert result[..., 0].isfinite().all()


def test_the_last_strip_leaves_alone_the_taps_that_never_meet_a_pixel():
    x = torch.ones(3, 5, 29, 20)
    x[:, :, -1] = np.inf
    _, _, grad = outcome(x, torch.ones(5, 1, 3, 3), "cuda", groups=5)
    assert grad.isfinite().all(3).flatten(1).tolist() == [[True, True, False]] * 5


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize(
    ("size", "kernel", "options"),
    [
        ((28, 28), (3, 3), {"stride": 2, "padding": 1}),
        ((56, 56), (3, 3), {"stride": 2, "padding": 1}),  # its gradient is staged
        ((66, 70), (3, 3), {"stride": 2}),  # with taps that are aligned differently
        ((65, 67), (3, 2), {"stride": (2, 3), "dilation": 2}),
        ((28, 32), (1, 1), {"stride": 2}),
        ((24, 32), (5, 5), {"padding": 2}),
        ((24, 32), (2, 2), {"stride": 2}),  # patches
        ((24, 32), (8, 8), {"stride": 8}),
        ((25, 32), (8, 8), {"stride": 8}),  # and a row that none holds
    ],
    ids=str,
)
def test_columns(dtype, size, kernel, options):
    assert_like_the_cpu((2, 3, *size), (7, 3, *kernel), dtype, **options)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("taps", [1, 3])
def test_many_images_have_a_share_each_in_the_gradient_of_the_weight(dtype, taps):
    assert_like_the_cpu((130, 2, 8, 16), (3, 2, taps, taps), dtype, padding=taps // 2)


@pytest.mark.simulator
def test_those_shares_need_no_copy_of_the_images():
    x, weight = torch.ones(130, 2, 8, 16).cuda(), torch.ones(3, 2, 1, 1).cuda().requires_grad_()
    result = F.conv2d(x, weight)
    with cudasim.profile() as counts:
        torch.autograd.grad(result, weight, result)
    assert [launch.name for launch in counts.trace if launch.arrays] == ["reduce"]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
@pytest.mark.parametrize("workspace", [2**25, 1000])
@pytest.mark.parametrize(
    ("size", "kernel", "options"),
    [
        ((12, 16), (3, 3), {"padding": 1}),
        ((13, 17), (2, 5), {"padding": (0, 3), "dilation": (2, 1)}),
        ((50,), (7,), {}),
    ],
    ids=str,
)
def test_few_filters_of_many_channels(dtype, workspace, size, kernel, options, monkeypatch):
    monkeypatch.setattr(convolution, "_WORTH_TRANSPOSING", 1)
    monkeypatch.setattr(convolution, "_WORKSPACE", workspace)
    bias = torch.tensor([1, -2], dtype=dtype)
    assert_like_the_cpu((2, 24, *size), (2, 24, *kernel), dtype, bias, **options)


@pytest.mark.simulator
def test_few_filters_make_columns_of_the_result():
    with cudasim.profile(execute=False):
        x = torch.empty(4, 64, 64, 64, device="cuda")
        weight = torch.empty(3, 64, 3, 3, device="cuda", requires_grad=True)
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        F.conv2d(x, weight, padding=1).sum().backward()
    assert torch.cuda.max_memory_allocated() - before < 2 * x.nbytes


@pytest.mark.simulator
@pytest.mark.parametrize(("channels", "filters", "stride"), [(256, 1, 1), (1, 256, 1), (1, 256, 2)])
@pytest.mark.parametrize("size", [(16, 63, 63), (1, 255, 255)], ids=str)
def test_the_workspace_bounds_the_side_with_many_channels(
    channels, filters, stride, size, monkeypatch
):
    monkeypatch.setattr(convolution, "_WORKSPACE", 1 << 19)
    with cudasim.profile(execute=False):
        x = torch.empty(size[0], channels, *size[1:], device="cuda", requires_grad=True)
        weight = torch.empty(filters, channels, 3, 3, device="cuda", requires_grad=True)
        y = F.conv2d(x, weight, None, stride, 1)
        grad = torch.empty_like(y)
        for run in (
            lambda: F.conv2d(x, weight, None, stride, 1),
            lambda: torch.autograd.grad(y, x, grad, retain_graph=True)[0],
            lambda: torch.autograd.grad(y, weight, grad, retain_graph=True)[0],
        ):
            torch.cuda.reset_peak_memory_stats()
            result = run()
            assert torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated() < 3 * (4 << 19)
            del result
