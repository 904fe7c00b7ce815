"""A NaN that stands for a missing value, and that a loss masks out, leaves the gradient alone."""

import numpy as np
import pytest

import autograd_gpu as torch
from autograd_gpu.nn import functional as F
from support.checks import same

DISTANCES = {
    "abs": lambda x, y: (x - y).abs().sum(1),
    "l1_loss": lambda x, y: F.l1_loss(x, y, reduction="none").sum(1),
    "smooth_l1_loss": lambda x, y: F.smooth_l1_loss(x, y, reduction="none", beta=0).sum(1),
    "1-norm": lambda x, y: (x - y).norm(1, 1),
    "infinity norm": lambda x, y: (x - y).norm(np.inf, 1),
}


def operands(device):
    x = torch.tensor([[1.0, 0], [2, 2], [3, 0]], device=device, requires_grad=True)
    return x, torch.tensor([[0, 0], [np.nan, np.nan], [5, 0]], device=device)


@pytest.mark.parametrize("create_graph", [False, True])
@pytest.mark.parametrize("distance", DISTANCES.values(), ids=DISTANCES)
def test_a_masked_absolute_error(device, distance, create_graph):
    x, y = operands(device)
    loss = distance(x, y).nanmean()
    same(loss, 1.5)
    same(torch.autograd.grad(loss, x, create_graph=create_graph)[0], [[0.5, 0], [0, 0], [-0.5, 0]])


def test_a_compiled_masked_absolute_error(device):
    x, y = operands(device)
    loss_of = torch.compile(lambda x: (x - y).abs().nansum(), fullgraph=True)
    for _ in range(4):
        same(torch.autograd.grad(loss_of(x), x)[0], [[1, 0], [0, 0], [-1, 0]])


def test_the_sum_of_absolute_errors_has_no_slope_at_nan(device):
    x, y = operands(device)
    loss = F.l1_loss(x, y, reduction="sum")
    assert loss.isnan()
    same(torch.autograd.grad(loss, x)[0], [[1, 0], [0, 0], [-1, 0]])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16], ids=str)
def test_the_slope_of_abs_on_many_elements(dtype):
    x = torch.tensor([-np.inf, -2, -0.0, 0, np.nan, 3] * 200, dtype=dtype, requires_grad=True)
    expected = torch.tensor([-1, -1, 0, 0, 0, 1] * 200, dtype=dtype)
    assert torch.equal(x.sign(), expected)
    assert torch.equal(torch.autograd.grad(x.abs(), x, torch.full_like(x, 2))[0], 2 * expected)
