"""The shortcuts on the CPU give what the general path gives, in the same order."""

import contextlib
import itertools
import random

import pytest

import autograd_gpu as torch
from support.checks import raises, same

UNARY = [torch.sin, torch.tanh, torch.neg, lambda x: x + 1, lambda x: 2 - x, lambda x: x.sum(0)]
BINARY = [torch.add, torch.mul, torch.sub, torch.maximum]


# Each maps 6x6 matrices to another.
ON_MATRICES = [
    lambda a, b: a + b,
    lambda a, b: a.tanh() * b[2],
    lambda a, b: a.t(),
    lambda a, b: a.clone(),
    lambda a, b: a.reshape(2, 3, 6).permute(2, 0, 1).reshape(6, 6),
    lambda a, b: a[:, 1].unsqueeze(1).expand(6, 6),
    lambda a, b: a[1, 2].t() - b[None].squeeze(0)[...],
    lambda a, b: torch.cat([a[::2], b[1:4]]),
    lambda a, b: torch.cat([a.chunk(3, 1)[2].sigmoid(), b[:, :0], b.split([2, 4], 1)[1]], 1),
    lambda a, b: torch.cat(a.chunk(2)[::-1] + b.chunk(1))[:6],
    lambda a, b: torch.stack(a.unbind(1)[::2] + b.unbind()[:3]),
    lambda a, b: a @ b / 6,
    lambda a, b: (a.reshape(2, 3, 6) @ b.reshape(2, 3, 6).mT).reshape(3, 6).repeat(2, 1) / 6,
    lambda a, b: torch.addmm(b, a, b.t(), beta=0.5, alpha=0.2),
    lambda a, b: torch.addmm(b, a.detach(), a.detach(), alpha=0.2),
    lambda a, b: torch.baddbmm(b[0], a[None], b[None], alpha=0.2)[0],
    lambda a, b: torch.nn.functional.linear(a[:1], b, a[3]).tanh().expand(6, 6),
    lambda a, b: (b @ a[:, :1]).sin() * a,
    lambda a, b: a.softmax(1),
]


def general_path():
    return torch.profiler.add_global_callback(lambda record: None)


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
    with general_path():
        expected, expected_order = gradients_and_hook_order(seed)
    assert order == expected_order
    assert len({grad.data_ptr() for grad in grads}) == len(grads)
    for got, want in zip(grads, expected, strict=True):
        same(got, want)


def matrix_gradients(seed):
    """Of two passes, the second of which accumulates; and all that hooks saw, in order."""
    rng, seen = random.Random(seed), []
    torch.manual_seed(seed)
    leaves = [torch.randn(6, 6, dtype=torch.float64).requires_grad_() for _ in range(3)]
    values = list(leaves)
    for _ in range(12):
        values.append(rng.choice(ON_MATRICES)(rng.choice(values[-2:]), rng.choice(values)))
    for number in rng.sample(range(len(values)), rng.randrange(4)):
        values[number].register_hook(lambda grad, number=number: seen.append((number, grad)))
    outputs = [values[-1], rng.choice(values)]
    given = [torch.randn(6, 6, dtype=torch.float64), torch.randn(6, 6, dtype=torch.float64).t()]
    inner = torch.autograd.grad(outputs, values[3:5], given, True, allow_unused=True)
    for _ in range(2):
        torch.autograd.backward(outputs, given, retain_graph=True)
    others = [*inner, *given, *(grad for _, grad in seen)]
    return [leaf.grad for leaf in leaves] + others, [number for number, _ in seen]


@pytest.mark.parametrize("seed", range(150))
def test_random_graphs_of_views_and_products(seed):
    grads, order = matrix_gradients(seed)
    with general_path():
        expected, expected_order = matrix_gradients(seed)
    assert order == expected_order
    assert [grad is None for grad in grads] == [grad is None for grad in expected]
    for got, want in zip(grads, expected, strict=True):
        if want is not None:
            same(got, want)
            same(got[1:].t(), want[1:].t())  # a view is cut from the storage


@pytest.mark.parametrize("steps", [1, 2, 11])
def test_a_weight_that_is_used_at_every_step(steps):
    def gradient():
        torch.manual_seed(0)
        weight = (torch.randn(16, 16, dtype=torch.float64) / 4).requires_grad_()
        state = torch.randn(2, 16, dtype=torch.float64)
        for step in range(steps):
            state = (state @ (weight if step % 4 == 3 else weight.t())).tanh() + weight[0]
        state.square().sum().backward()
        return weight.grad

    with general_path():
        expected = gradient()
    same(gradient(), expected)
    assert gradient().stride() == expected.stride()


def test_results_of_strided_operands_are_laid_out_alike():
    base = torch.arange(64.0).reshape(4, 4, 4)
    operands = [
        base[:2, :2, :2],
        base[::2, ::2, ::2].transpose(0, 2),
        base[0, :2, :2].expand(2, 2, 2),
        base[:2, :1, :2],
        base[0, :2, :2].t(),
        base.as_strided((2, 2, 2), (1, 1, 1)),
    ]
    for a, b in itertools.product(operands, repeat=2):
        with general_path():
            expected = [a - b, a.sin()]
        for got, want in zip([a - b, a.sin()], expected, strict=True):
            same(got, want)
            assert got.stride() == want.stride()


@pytest.mark.parametrize("path", [contextlib.nullcontext, general_path])
def test_a_view_of_the_given_gradient_shares_its_version(path):
    leaf, given = torch.ones(2, 2, requires_grad=True), torch.ones(4, 2)
    with path():
        (grad,) = torch.autograd.grad(torch.cat([torch.ones(2, 2), leaf.t()]), leaf, given)
    grad[0].zero_()
    assert given._version == 1 and given.tolist() == [[1, 1], [1, 1], [0, 1], [0, 1]]


@pytest.mark.parametrize("spoil", ["change", "free"])
def test_a_fault_in_a_product_is_named(spoil):
    other = torch.ones(2, 2)
    middle = torch.ones(2, 2, requires_grad=True) @ other
    end = middle.t().sin()
    if spoil == "change":
        other.zero_()
    else:
        middle.sum().backward()
    with raises("MmBackward0"):
        end.sum().backward()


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
