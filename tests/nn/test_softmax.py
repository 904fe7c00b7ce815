"""What ``nn.functional`` adds to softmax."""

import pytest

import autograd_gpu as torch
import autograd_gpu.nn.functional as F
from support.checks import same


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
@pytest.mark.parametrize(("ndim", "dim"), [(0, 0), (1, 0), (2, 1), (3, 0), (4, 1)])
def test_an_implicit_dimension_warns_at_the_caller(name, ndim, dim):
    input = torch.randn((2,) * ndim)
    with pytest.warns(UserWarning, match=f"Implicit dimension choice for {name}") as caught:
        same(getattr(F, name)(input), getattr(input, name)(dim))
    assert caught[0].filename == __file__


def test_hard_gumbel_draws_are_one_hot_and_follow_the_logits(device):
    chances = torch.tensor([0.1, 0.2, 0.7], device=device)
    draws = F.gumbel_softmax(chances.log()[:, None].expand(3, 2000), 0.5, hard=True, dim=0)
    assert ((draws == 0) | (draws == 1)).all()
    same(draws.mean(1), chances, 0, 0.04)


def test_a_hard_gumbel_draw_has_the_gradient_of_the_soft_one():
    logits, weights = torch.randn(2, 3, requires_grad=True), torch.randn(2, 3)
    torch.manual_seed(1)
    soft = F.gumbel_softmax(logits, 2).detach()
    torch.manual_seed(1)
    F.gumbel_softmax(logits, 2, hard=True).backward(weights)
    same(logits.grad, soft * (weights - (weights * soft).sum(1, keepdim=True)) / 2, 1e-5, 1e-6)
