"""The C++ forms of the reductions that are not sums."""

import math

import pytest

import autograd_gpu as torch
from support.compiling import assert_replays_like_eager

DIMS = [(0,), (1,), (2,), (0, 2), (0, 1, 2)]


@pytest.mark.parametrize("dtype", [torch.float32, torch.int64])
def test_extremes_with_ties_and_nan(dtype):
    def extremes(x):
        over_several = [f(x, dims) for f in (torch.amax, torch.amin) for dims in DIMS]
        over_one = [[*x.max(dim), *x.min(dim, True), x.argmax(dim)] for dim in range(3)]
        return over_several, over_one, x.permute(2, 0, 1).argmin()

    x = torch.randint(-20, 20, (3, 5, 70)).to(dtype)
    if dtype.is_floating_point:
        x[1, 2, [40, 68]], x[2, 0] = math.nan, -math.inf
    assert_replays_like_eager(extremes, x, tolerance=0)


def test_any_and_all():
    mask = torch.rand(4, 70) < torch.tensor([[0], [0.05], [0.95], [1]])
    assert_replays_like_eager(lambda x: (x.any(1), x.all(1), x[1:].all(0), x.any()), mask)


def test_statistics():
    def statistics(x):
        norm = torch.linalg.vector_norm
        return [[x.var(d), x.std(d, correction=0), x.logsumexp(d), norm(x, 2, d)] for d in DIMS]

    x = torch.randn(3, 5, 70)
    x[0, 0], x[1, 1, 3], x[2, 2] = -math.inf, math.inf, 1e6
    assert_replays_like_eager(statistics, x)
    assert_replays_like_eager(statistics, torch.randn(3, 5, 70) + 100)


def test_equal_elements_have_no_variance():
    x = torch.full((2, 77), 0.1, dtype=torch.float64)
    assert_replays_like_eager(lambda x: (x.var(1), x[0, 0].amax()), x, tolerance=0)
