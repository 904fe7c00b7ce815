"""The kernels of grid_sample against the tensor ops that the CPU uses."""

import itertools

import pytest

import autograd_gpu as torch
from autograd_gpu._backends.cuda import grid_sampling
from autograd_gpu.autograd import forward_ad
from autograd_gpu.nn import functional as F
from autograd_gpu.testing import assert_close
from autograd_gpu.utils.checkpoint import checkpoint

pytestmark = pytest.mark.cuda

MODES = "nearest", "bilinear", "bicubic"


def outcome(device, image, grid, *options):
    image, grid = (each.detach().to(device).requires_grad_() for each in (image, grid))
    result = F.grid_sample(image, grid, *options)
    grad = torch.linspace(-1, 2, result.numel()).view(result.shape).to(result)
    return [each.cpu() for each in (result, *torch.autograd.grad(result, (image, grid), grad))]


def assert_as_on_the_cpu(*args):
    assert_close(outcome("cuda", *args), outcome("cpu", *args), rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("size", [(4, 5), (3, 7), (1, 6)], ids=str)
def test_points_on_pixels_edges_and_mirrors_take_the_same_taps(mode, size):
    units = torch.arange(-140, 141) / 42
    grid = torch.stack([units, units.roll(100)], -1).view(1, 1, -1, 2)
    for options in itertools.product(grid_sampling.PADDING_MODES, (False, True)):
        assert_as_on_the_cpu(torch.randn(1, 2, *size), grid, mode, *options)


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
@pytest.mark.parametrize("padding_mode", grid_sampling.PADDING_MODES)
def test_volumes_with_many_channels_and_strided_operands(mode, padding_mode):
    volume = torch.randn(2, 3, 4, 5, 19).permute(0, 4, 1, 2, 3)
    grid = torch.randn(3, 2, 3, 3, 7).permute(1, 2, 3, 4, 0)
    assert_as_on_the_cpu(volume, grid, mode, padding_mode, False)


@pytest.mark.parametrize("padding_mode", grid_sampling.PADDING_MODES)
def test_coordinates_that_are_huge_or_not_finite_stay_within_the_image(padding_mode):
    units = torch.tensor([0.3, 1e30, -1e30, 3e9, torch.inf, -torch.inf, torch.nan])
    grid = torch.stack(torch.meshgrid(units, units, indexing="ij"), -1)[None]
    assert_as_on_the_cpu(torch.randn(1, 2, 3, 4), grid, "bilinear", padding_mode, False)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16], ids=str)
def test_half_gradients_are_added_in_float32(dtype):
    image = torch.zeros(1, 1, 1, 1, dtype=dtype, device="cuda", requires_grad=True)
    F.grid_sample(image, image.new_zeros(1, 64, 64, 2), align_corners=False).sum().backward()
    assert image.grad.item() == 64 * 64


def test_64_bit_places(monkeypatch):
    monkeypatch.setattr(grid_sampling, "index_for", lambda size: "long long")
    assert_as_on_the_cpu(
        torch.randn(2, 3, 4, 5), torch.randn(2, 3, 3, 2), "bilinear", "zeros", True
    )


def test_every_mode_of_differentiating_agrees_with_the_cpu():
    def total(x):
        image = x * 1
        grid = image.permute(0, 2, 3, 1) / 2  # so each gradient reaches x by two ways
        result = F.grid_sample(image, grid, "bicubic", align_corners=False)
        image += 1
        grid += 1
        return result.add_(1).square().sum()

    def outcomes(x):
        compiled = torch.compile(lambda: torch.autograd.grad(total(x), x), fullgraph=True)
        loss = total(x)
        with forward_ad.dual_level():
            seed = forward_ad.make_dual(loss.new_ones(()), loss.new_full((), 3))
            dual = forward_ad.unpack_dual(torch.autograd.grad(loss, x, seed)[0])
        return (
            [compiled() for _ in range(4)],
            tuple(dual),
            torch.autograd.grad(checkpoint(total, x, use_reentrant=False), x),
            torch.func.jacrev(torch.func.grad(total))(x.detach()),
        )

    x = torch.randn(1, 2, 2, 3, dtype=torch.float64, requires_grad=True)
    assert_close(outcomes(x.detach().cuda().requires_grad_()), outcomes(x), check_device=False)


def test_the_deterministic_gradient_is_the_same():
    torch.use_deterministic_algorithms(True)
    try:
        assert_as_on_the_cpu(
            torch.randn(2, 9, 4, 5), torch.randn(2, 3, 3, 2), "bilinear", "zeros", True
        )
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.parametrize("mode", MODES)
def test_no_copy_of_an_image_is_kept_that_outweighs_the_taps(mode):
    image = torch.zeros(1, 64, 64, 64, device="cuda")
    grid = torch.zeros(1, 8, 8, 2, device="cuda", requires_grad=True)
    before = torch.cuda.memory_allocated()
    result = F.grid_sample(image, grid, mode, align_corners=False)
    assert torch.cuda.memory_allocated() - before < min(image.nbytes / 2, 24 * result.nbytes)
