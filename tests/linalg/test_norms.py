"""Norms where they have no slope, or no range to spare."""

import functools

import numpy as np
import pytest

import autograd_gpu as torch
import cudasim
from autograd_gpu._ops.linalg import norms
from autograd_gpu.testing import assert_close
from autograd_gpu.utils.checkpoint import checkpoint
from support.checks import same


@pytest.mark.parametrize("ord", [2, 1, 3, 0.5, 0, -1, np.inf, -np.inf])
def test_derivatives_at_zero_are_zero(ord):
    x = torch.zeros(3, dtype=torch.float64, requires_grad=True)
    (grad,) = torch.autograd.grad(x.norm(ord), x, create_graph=True)
    same(grad, np.zeros(3))
    same(torch.autograd.grad(grad.sum(), x, materialize_grads=True)[0], np.zeros(3))


def test_second_derivative_at_a_zero_element():
    x = torch.tensor([2.0, 0.0], requires_grad=True)
    (grad,) = torch.autograd.grad(x.norm(), x, create_graph=True)
    same(torch.autograd.grad(grad[1], x)[0], [0, 0.5])


@pytest.mark.parametrize("ord", [2, 1, 3, np.inf])
def test_nan_reaches_the_norm(device, ord):
    assert torch.tensor([1, np.nan], device=device).norm(ord).isnan()


def test_a_1_norm_may_be_changed_in_place(device):
    x = torch.tensor([2.0, -3.0, 0.0], device=device, requires_grad=True)
    penalty = x.norm(1)
    penalty *= 2
    penalty.backward()
    assert x.grad.tolist() == [2, -2, 0]


def test_an_infinite_gradient_reaches_only_the_largest_magnitudes(device):
    x = torch.tensor([1.0, -3.0, 3.0], device=device, requires_grad=True)
    x.norm(np.inf).backward(torch.tensor(np.inf, device=device))
    assert x.grad.tolist() == [0, -np.inf, np.inf]


@pytest.mark.parametrize("mode", ["use_mm_for_euclid_dist", "donot_use_mm_for_euclid_dist"])
def test_points_that_coincide_have_a_finite_gradient(mode):
    points = torch.tensor([[0.0, 0.0], [3.0, 4.0]], requires_grad=True)
    distances = torch.cdist(points, points, compute_mode=mode)
    distances.sum().backward()
    same(distances, [[0.0, 5], [5, 0]])
    same(points.grad, [[-1.2, -1.6], [1.2, 1.6]], rtol=1e-6)


@pytest.mark.simulator
def test_the_euclidean_norm_is_one_kernel():
    x = torch.ones(4, 4, device="cuda")
    with cudasim.profile() as counts:
        x.norm()
    assert (counts.launches, counts.host_syncs) == (1, 0)


def derivatives(function, *inputs):
    """The result, its gradients, and theirs."""
    result = function(*inputs)
    wanted = [each for each in inputs if each.requires_grad]
    first = torch.autograd.grad(result.sin().sum(), wanted, retain_graph=True)
    again = torch.autograd.grad(result.sin().sum(), wanted, create_graph=True)
    return result, first, torch.autograd.grad(sum(each.square().sum() for each in again), wanted)


@pytest.mark.parametrize("p", [0, 1, 1.5, 2, np.inf])
@pytest.mark.parametrize("needs", [(True, True), (True, False), (False, True), "the same"], ids=str)
def test_distances_in_blocks_equal_those_taken_at_once(p, needs, device, monkeypatch):
    x1, x2 = (
        torch.randn(each, dtype=torch.float64).to(device) for each in [(2, 1, 7, 3), (2, 4, 3)]
    )
    inputs = (
        [x1.requires_grad_()] * 2
        if needs == "the same"
        else map(torch.Tensor.requires_grad_, (x1, x2), needs)
    )
    inputs, distances = [*inputs], functools.partial(torch.cdist, p=p)
    expected = derivatives(distances, *inputs)
    monkeypatch.setattr(norms, "_MOST_DIFFERENCES", 100)
    assert_close(derivatives(distances, *inputs), expected)


def test_distances_in_blocks_work_in_every_mode(device, monkeypatch):
    def total(x):
        own = x * 1
        distances = torch.cdist(own, x[:4].sin(), 1)
        own += 1
        return distances.add_(1).square().sum()

    def outcomes():
        compiled = torch.compile(lambda: torch.autograd.grad(total(x), x), fullgraph=True)
        loss = total(x)
        with torch.inference_mode():
            unwatched = torch.autograd.grad(loss, x)
        return (
            [compiled() for _ in range(4)],
            unwatched,
            torch.autograd.grad(checkpoint(total, x, use_reentrant=False), x),
            torch.func.hessian(total)(x.detach()),
            torch.func.jacrev(torch.func.grad(total))(x.detach()),
        )

    x = torch.randn(7, 3, dtype=torch.float64, device=device, requires_grad=True)
    expected = outcomes()
    monkeypatch.setattr(norms, "_MOST_DIFFERENCES", 30)
    assert_close(outcomes(), expected)


@pytest.mark.simulator
def test_distances_never_hold_all_their_differences():
    with cudasim.profile(execute=False):
        x = torch.empty(2048, 256, device="cuda", requires_grad=True)
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        torch.cdist(x, x, 1).sum().backward()
    assert torch.cuda.max_memory_allocated() - before < 256 << 20  # the differences have 4 GiB
