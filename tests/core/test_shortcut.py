"""The shortcut for pointwise CPU ops gives what the general path gives, in the same order."""

import random

import pytest

import autograd_gpu as torch
from support.checks import raises, same

UNARY = [torch.sin, torch.tanh, torch.neg, lambda x: x + 1, lambda x: 2 - x, lambda x: x.sum(0)]
BINARY = [torch.add, torch.mul, torch.sub, torch.maximum]


def gradients_and_hook_order(seed):
    rng, order = random.Random(seed), []
    torch.manual_seed(seed)
    leaves = [
        torch.randn(shape, dtype=torch.float64).requires_grad_()
        for shape in [(2, 3), (2, 3), (3,), ()]
    ]
    values = list(leaves)
    for number in range(25):
        a, b = rng.choice(values[-3:]), rng.choice(values)
        values.append(rng.choice(UNARY)(a) if rng.random() < 0.5 else rng.choice(BINARY)(a, b))
        if rng.random() < 0.15:
            values[-1].register_hook(lambda grad, number=number: order.append(number))
    loss = sum(value.sum() for value in [*leaves, *rng.sample(values, 3), values[-1]])
    wanted = rng.choice([None, leaves[:2]])
    loss.backward(inputs=wanted)
    return [each.grad for each in wanted or leaves], order


@pytest.mark.parametrize("seed", range(60))
def test_random_graphs(seed):
    grads, order = gradients_and_hook_order(seed)
    with torch.profiler.add_global_callback(lambda record: None):  # which forces the general path
        expected, expected_order = gradients_and_hook_order(seed)
    assert order == expected_order
    assert len({grad.data_ptr() for grad in grads}) == len(grads)
    for got, want in zip(grads, expected, strict=True):
        same(got, want)


@pytest.mark.parametrize("spoil", ["change", "free"])
def test_a_fault_in_the_middle_of_a_chain_is_named(spoil):
    middle = torch.ones(2, requires_grad=True).exp()
    end = (middle + 1).sin()
    if spoil == "change":
        middle.detach().zero_()
    else:
        middle.sum().backward()
    with raises("ExpBackward0"):
        end.sum().backward()
