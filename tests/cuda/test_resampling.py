"""The kernel that blends neighbours, against the tensor ops that do so on the CPU."""

import numpy as np
import pytest

import autograd_gpu as torch
from autograd_gpu._backends.cuda import resampling, windows
from autograd_gpu.nn import functional as F
from support.checks import same

pytestmark = pytest.mark.cuda

FILTERS = {
    "linear": {"mode": "bilinear"},
    "aligned": {"mode": "bilinear", "align_corners": True},
    "cubic": {"mode": "bicubic"},
    "antialiased": {"mode": "bicubic", "antialias": True},
}
SIZES = [((5, 8), (13, 16)), ((1, 2), (40, 37)), ((33, 40), (4, 1)), ((9, 4), (2, 12))]


def result_and_gradient(x, size, device, **options):
    x = x.to(device, copy=True).requires_grad_()
    result = F.interpolate(x, size, **options)
    grad = torch.arange(result.numel()).cos().view(result.shape).to(result)
    return result, *torch.autograd.grad(result, x, grad)


@pytest.mark.parametrize("filter", FILTERS)
@pytest.mark.parametrize(("old", "new"), SIZES, ids=str)
def test_growing_and_shrinking(filter, old, new):
    x = torch.randn(3, 3, *old)
    results = [result_and_gradient(x, new, each, **FILTERS[filter]) for each in ("cuda", "cpu")]
    for got, want in zip(*results, strict=True):
        same(got, want, 1e-5, 1e-5)


@pytest.mark.parametrize("filter", ["linear", "antialiased"])
@pytest.mark.parametrize(
    ("planes", "old", "new"),
    [
        (601, (6, 12), (9, 20)),  # several to a block, and fewer in the last
        (2, (50, 40), (99, 84)),  # in bands
        (2, (51, 33), (100, 35)),
        (1, (300, 70), (40, 130)),  # some rows of the gradient have no reader
        (1, (5, 3000), (9, 6001)),  # too wide for shared memory
    ],
    ids=str,
)
def test_each_way_to_share_out_planes(filter, planes, old, new):
    x = torch.randn(1, planes, *old)
    results = [result_and_gradient(x, new, each, **FILTERS[filter]) for each in ("cuda", "cpu")]
    for got, want in zip(*results, strict=True):
        same(got, want, 0, 1e-6 * max(*old, *new))  # coordinates are rounded


def test_a_misaligned_image_that_shrinks():
    image = torch.randn(1 + 2 * 16 * 16, device="cuda")[1:].view(1, 2, 16, 16)
    same(F.interpolate(image, 8, mode="bilinear"), F.avg_pool2d(image, 2), 0, 1e-6)


@pytest.mark.parametrize("filter", ["linear", "antialiased"])
def test_with_64_bit_indices(monkeypatch, filter):
    monkeypatch.setattr(windows, "_SMALL", 0)
    monkeypatch.setattr(resampling, "_MOST_ROWS", 0)  # planes on chip need none
    test_growing_and_shrinking(filter, (9, 4), (2, 12))


def test_half_types_are_rounded_once_and_under_autocast_not_at_all():
    x = torch.randn(1, 2, 4, 8, device="cuda").half()
    wide = F.interpolate(x.float(), (7, 16), mode="bilinear")
    same(F.interpolate(x, (7, 16), mode="bilinear"), wide.half(), 0, 0)
    with torch.autocast("cuda"):
        same(F.interpolate(x, (7, 16), mode="bilinear"), wide, 0, 0)


def test_an_infinite_gradient_reaches_only_the_samples_that_were_blended(device):
    x = torch.zeros(1, 1, 6, device=device, requires_grad=True)
    grad = torch.zeros(1, 1, 12, device=device)
    grad[..., 5] = np.inf
    F.interpolate(x, 12, mode="linear").backward(grad)
    assert x.grad.flatten().tolist() == [0, 0, np.inf, np.inf, 0, 0]


def test_an_infinite_pixel_reaches_only_its_neighbours(device):
    x = torch.zeros(1, 2, 6, 8, device=device)
    x[0, 0, 3, 7] = np.inf
    reached = ~F.interpolate(x, scale_factor=2, mode="bilinear").isfinite()
    assert reached.nonzero()[:, 1:].tolist() == [
        [0, i, j] for i in range(5, 9) for j in (13, 14, 15)
    ]


def test_a_compiled_step_resamples():
    def step(x):
        return torch.autograd.grad(F.interpolate(x, (13, 16), mode="bilinear").square().sum(), x)[0]

    compiled = torch.compile(step, fullgraph=True)
    for _ in range(4):
        x = torch.randn(3, 3, 5, 8, device="cuda", requires_grad=True)
        same(compiled(x), step(x), 1e-6)


def test_backward_finds_every_reader_where_coordinates_are_rounded():
    """Beyond 2 ** 23, float32 has no halves."""
    old, new = 500_001, 2**23 + 2**18
    x = torch.zeros(1, 1, old, device="cuda", requires_grad=True)
    F.interpolate(x, new, mode="linear").sum().backward()
    assert x.grad.sum(dtype=torch.float64).item() == pytest.approx(new, abs=0.5)
