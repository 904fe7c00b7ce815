"""The kernels for padding, nearest neighbours and triangles, against the CPU's tensor ops."""

import pytest

import autograd_gpu as torch
import cudasim
from autograd_gpu._backends.cuda import windows
from autograd_gpu.nn import functional as F
from support.checks import same

pytestmark = pytest.mark.cuda


def assert_like_the_cpu(function, *shape, dtype=torch.float32):
    """Small whole numbers, so that sums are exact in any order."""
    values, results = torch.randint(1, 100, shape).to(dtype), []
    for device in ("cuda", "cpu"):
        x = values.to(device, copy=True).requires_grad_(dtype.is_floating_point)
        results.append([result := function(x)])
        if x.requires_grad:
            grad = (torch.arange(result.numel()) % 7 - 3).view(result.shape).to(result)
            results[-1] += torch.autograd.grad(result, x, grad)
    for got, want in zip(*results, strict=True):
        assert got.stride() == want.stride()
        same(got, want, 0, 0)


# Rows shorter than a pack, the widest margins, many planes to a block, and many blocks to a plane.
PADDINGS = [
    ((3, 2, 2), (1, 0, 0, 1)),
    ((2, 5, 9), (8, 8, 4, 4)),
    ((70, 7, 7), (1, 2, 2, 1)),
    ((2, 61, 67), (3, 0, 5, 2)),
    ((2, 5003), (70, 150)),
    ((2, 5003), (700, 1500)),
    ((1, 1024), (0, 1)),  # the last block has a part of a pack
    ((2, 16, 257), (0, 40, 3, 0)),
    ((1, 2, 6, 1, 21), (2, 1, 0, 0, 5, 3)),
]


@pytest.mark.parametrize("mode", ["constant", "reflect", "replicate", "circular"])
def test_padding(mode):
    for shape, counts in PADDINGS:
        assert_like_the_cpu(lambda x, counts=counts: F.pad(x, counts, mode), *shape)


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.uint8, torch.int64], ids=str)
def test_padding_of_other_sizes_of_element(dtype):
    assert_like_the_cpu(lambda x: F.pad(x, (1, 2, 2, 1), "reflect"), 9, 11, 13, dtype=dtype)
    assert_like_the_cpu(lambda x: F.pad(x, (1, 2, 2, 1), value=3), 9, 11, 13, dtype=dtype)


@pytest.mark.parametrize(("dtype", "value"), [(torch.int64, 2.7), (torch.uint8, -1)], ids=str)
def test_a_constant_is_converted_to_the_dtype(dtype, value):
    assert_like_the_cpu(lambda x: F.pad(x, (1, 2), value=value), 3, 9, dtype=dtype)


def test_a_circle_may_wrap_around_once_on_each_side():
    assert_like_the_cpu(lambda x: F.pad(x, (5, 5, 1, 1), "circular"), 2, 1, 5)


@pytest.mark.parametrize(
    "counts",
    [(0, 0, 1, 2), (1, 0, 0, 0, 0, 2), (1,) * 8, (0, 0, 0, 0, 1, 1, -1, 0), (-1, 2), (-1, 0)],
)
def test_constant_margins_on_any_dimensions(counts):
    assert_like_the_cpu(lambda x: F.pad(x, counts, value=-2), 3, 4, 5, 6)
    assert_like_the_cpu(lambda x: F.pad(x[1:].mT, counts), 3, 4, 5, 6)


RESIZINGS = [
    ((3, 2, 5, 8), (13, 17)),
    ((1, 2, 50, 61), (77, 40)),
    ((1, 1, 200, 90), (7, 9)),
    ((2, 1, 3001), (7000,)),
    ((1, 1, 2), (301,)),
    ((1, 2, 4, 13, 19), (3, 8, 1)),  # nothing reads the last block's samples
    ((1, 1, 300, 1001), (30, 100)),
    ((1, 2, 4, 5, 9), (9, 3, 20)),
]


@pytest.mark.parametrize("mode", ["nearest", "nearest-exact"])
def test_nearest_neighbours(mode):
    for shape, size in RESIZINGS:
        assert_like_the_cpu(lambda x, size=size: F.interpolate(x, size, mode=mode), *shape)
    assert_like_the_cpu(lambda x: F.interpolate(x, scale_factor=1.7, mode=mode), 1, 2, 9, 23)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bool], ids=str)
def test_triangles(dtype):
    for shape in (5, 3, 2), (3, 37, 41), (1, 1), (2, 0, 3):
        for diagonal in (0, 2, -3, 2**40, -(2**40)):
            assert_like_the_cpu(lambda x, at=diagonal: x.triu(at), *shape, dtype=dtype)
            assert_like_the_cpu(lambda x, at=diagonal: x[1:].tril(at), *shape, dtype=dtype)


def test_the_gradient_of_a_sample_with_very_many_copies():
    x = torch.ones(1, 1, 2, 2, device="cuda", requires_grad=True)
    for result in F.pad(x, (200,) * 4, "replicate"), F.interpolate(x, (402, 403)):
        (grad,) = torch.autograd.grad(result, x, torch.full_like(result, 0.05))
        same(grad.sum(), result.numel() * 0.05, 2e-5)


@pytest.mark.simulator
def test_wide_replicated_margins_take_one_launch():
    x = torch.ones(1, 3, 20, 20, device="cuda")
    with cudasim.profile() as counts:
        F.pad(x, (15,) * 4, "replicate")
    assert counts.launches == 1


def test_with_64_bit_indices(monkeypatch):
    monkeypatch.setattr(windows, "_SMALL", 0)
    assert_like_the_cpu(lambda x: F.pad(x, (3, 0, 5, 2), "reflect"), 2, 61, 67)
    assert_like_the_cpu(lambda x: F.interpolate(x, (77, 40)), 1, 2, 50, 61)
    assert_like_the_cpu(torch.triu, 3, 37, 41)
