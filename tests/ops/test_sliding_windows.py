"""What the records of convolution, pooling and sampling cannot show."""

import numpy as np
import pytest

import autograd_gpu as torch
import cudasim
from autograd_gpu import nn
from autograd_gpu._backends.cpu import windows as cpu_windows
from autograd_gpu._backends.cuda import convolution as cuda_convolution
from autograd_gpu._backends.cuda import windows as cuda_windows
from autograd_gpu.nn import functional as F
from support.checks import only_our_kernels, raises, same, to_numpy


def outcome(device):
    """The result and the gradients of a small network that runs every window kernel."""
    torch.manual_seed(0)
    shapes = (5, 4, 6, 6), (6, 2, 3, 3), (6,)
    leaves = [torch.randn(shape).to(device).requires_grad_() for shape in shapes]
    features = F.conv2d(*leaves, padding=1, groups=2)
    result = F.avg_pool2d(F.max_pool2d(features, 3, 1, 1), 2)
    return [result, *torch.autograd.grad(result, leaves, torch.randn(result.shape).to(device))]


@pytest.mark.parametrize("workspace", [1, 3000])
def test_chunks_of_the_batch_add_up(device, monkeypatch, workspace):
    whole = outcome("cpu")
    monkeypatch.setattr(cpu_windows, "_WORKSPACE", workspace)
    monkeypatch.setattr(cuda_convolution, "_WORKSPACE", workspace)
    for got, want in zip(outcome(device), whole, strict=True):
        same(got, want, 1e-4, 1e-5)


@pytest.mark.cuda
def test_the_kernels_for_huge_arrays_agree(monkeypatch):
    usual = outcome("cuda")
    monkeypatch.setattr(cuda_windows, "_SMALL", 100)
    for got, want in zip(outcome("cuda"), usual, strict=True):
        same(got, want, 0, 0)


@pytest.mark.simulator
def test_the_workspace_is_bounded():
    with cudasim.profile(execute=False):
        x = torch.empty(64, 16, 128, 128, device="cuda", requires_grad=True)
        weight = torch.empty(1, 16, 5, 5, device="cuda", requires_grad=True)
        before = torch.cuda.memory_allocated()
        torch.cuda.reset_peak_memory_stats()
        F.conv2d(x, weight, padding=2).sum().backward()
    # All the columns at once would take 25 times the input.
    assert torch.cuda.max_memory_allocated() - before < 3.2 * x.nbytes


def test_convolution_saves_only_its_arguments():
    x, weight = (torch.ones(1, 1, 3, 3, requires_grad=True) for _ in range(2))
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(saved.append, lambda packed: packed):
        F.conv2d(x, weight, padding=1)
    assert [each.data_ptr() for each in saved] == [x.data_ptr(), weight.data_ptr()]


def test_autocast_lowers_convolutions(device):
    layers = nn.Conv2d(1, 2, 2), nn.BatchNorm2d(2), nn.MaxPool2d(2), nn.ConvTranspose2d(2, 1, 2)
    model = nn.Sequential(*layers).to(device)
    with torch.autocast(device, torch.bfloat16):
        result = model(torch.randn(2, 1, 5, 5).to(device))
    result.sum().backward()
    assert result.dtype is torch.bfloat16
    assert {each.grad.dtype for each in model.parameters()} == {torch.float32}


def test_a_window_of_only_padding_has_no_maximum():
    with raises("a window holds no element of the input"):
        F.max_pool1d(torch.ones(1, 2), 2, padding=1, dilation=3)


def test_infinity_reaches_only_the_windows_that_hold_it(device):
    x = torch.tensor([[1, 2, np.inf, 4, 5]], device=device)
    same(F.adaptive_avg_pool1d(x, 3), [[1.5, np.inf, 4.5]])


def test_points_outside_any_image_read_zero(device):
    image = torch.full((1, 1, 2, 2), np.inf, device=device)
    grid = torch.tensor([[[[5, 0], [0, -1e30], [np.inf, 0], [0, np.nan]]]], device=device)
    same(F.grid_sample(image, grid, align_corners=False), np.zeros((1, 1, 1, 4)))


def test_the_default_alignment_warns():
    with pytest.warns(UserWarning, match="align_corners=False") as caught:
        grid = F.affine_grid(torch.eye(2, 3)[None], (1, 1, 1, 2))
    assert caught[0].filename == __file__
    assert to_numpy(grid).ravel().tolist() == [-0.5, 0, 0.5, 0]


@pytest.mark.simulator
def test_resampling_stays_on_the_gpu():
    x = torch.randn(1, 1, 3, 5).cuda().requires_grad_()
    theta = torch.eye(2, 3)[None].cuda()
    with only_our_kernels(), cudasim.profile() as counts:
        resized = F.interpolate(F.pad(x, (1, 1, 0, 1), "reflect"), (5, 3), mode="bilinear")
        grid = F.affine_grid(theta, (1, 1, 3, 3), align_corners=False)
        F.adaptive_avg_pool2d(F.grid_sample(resized, grid, align_corners=False), 2).sum().backward()
    assert counts.host_syncs == 0
