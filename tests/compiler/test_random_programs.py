"""Seeded random programs, compiled and eager: values, gradients, requires_grad and aliasing."""

import itertools
import random

import numpy as np
import pytest

import autograd_gpu as torch
from autograd_gpu.nn import functional as F
from autograd_gpu.utils.checkpoint import checkpoint
from support.compiling import WARM_UP, assert_alike, replayed


class Wave(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x.sin()

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0].cos()


def square(x):
    return x.expand(4, 4)


def without_grad(x):
    with torch.no_grad():
        return x * 0.5


def slope(x):
    with torch.enable_grad():
        point = x * 1 if x.requires_grad and x.grad_fn else x.detach().requires_grad_()
        return torch.autograd.grad(point.tanh().sum(), point, create_graph=True)[0]


UNARY = [
    *(torch.sin, torch.tanh, torch.sigmoid, torch.clone, Wave.apply, without_grad, slope),
    lambda x: 1 - x * 0.5,
    lambda x: x.softmax(-1),
    lambda x: x.mean(0, keepdim=True),
    lambda x: x.sum(-1, keepdim=True) / 3,
    lambda x: x.flip(0),
    lambda x: F.dropout(x, 0.3),
    lambda x: x.float().double(),
    lambda x: torch.ones_like(x) + torch.tensor(0.5, device=x.device),
]
BINARY = [
    *(torch.add, torch.sub, torch.mul),
    lambda a, b: a / (2 + b.cos()),
    lambda a, b: torch.where(a > 0.1, a, b),
    lambda a, b: square(a) @ square(b) * 0.3,
    lambda a, b: torch.cat([square(a)[:, 1:], square(b)[:, :1]], 1),
]
VIEWS = [
    torch.Tensor.detach,
    lambda x: square(x).t(),
    lambda x: square(x)[1],
    lambda x: square(x)[:, 2:3],
    lambda x: square(x).diagonal(),
]
# Views of a contiguous 4x4 tensor that have four elements.
LINES = [lambda x: x[1], lambda x: x[:, 2], lambda x: x.t()[0], lambda x: x.view(16)[3:7]]
WRITES = [
    *(torch.Tensor.add_, torch.Tensor.mul_, torch.Tensor.copy_),
    lambda x, _: x.sin_(),
    lambda x, _: x.zero_(),
]


def compute(steps, values):
    """``steps`` holds random numbers, drawn ahead since a replay would draw none."""
    values = list(values)
    for kind, first, second, choice, other, inner in steps:
        a, b = values[-3:][first % len(values[-3:])], values[second % len(values)]
        if kind == "unary":
            values.append(UNARY[choice % len(UNARY)](a))
        elif kind == "binary":
            values.append(BINARY[choice % len(BINARY)](a, b))
        elif kind == "view":
            values.append(VIEWS[choice % len(VIEWS)](a))
        elif kind == "write":
            base = square(a).clone(memory_format=torch.contiguous_format)
            earlier = LINES[other % len(LINES)](base)
            WRITES[choice % len(WRITES)](LINES[first % len(LINES)](base), square(b)[0])
            values += [base, earlier]
        else:

            def region(x, inner=inner, captured=b):
                return compute(inner, [captured, x])[-1] * 0.9

            values.append(checkpoint(region, a, use_reentrant=False))
    return values


def random_steps(rng, count, kinds):
    steps = []
    for kind in rng.choices(kinds, k=count):
        inner = random_steps(rng, 3, ["unary", "binary"]) if kind == "checkpoint" else None
        steps.append((kind, *(rng.randrange(1000) for _ in range(4)), inner))
    return steps


def random_program(seed):
    rng = random.Random(seed)
    kinds = ["unary", "unary", "binary", "binary", "view", "write", "checkpoint"]
    steps, picks = random_steps(rng, 10, kinds), [rng.randrange(1000) for _ in range(3)]
    changes_input = rng.random() < 0.5

    def program(target, *others):
        if changes_input:
            target[1:3].add_(square(others[-1])[0] * 0.5)
        values = compute(steps, [target, *others])
        return [values[-1], *(values[pick % len(values)] for pick in picks)]

    return program


def observe(call, seed, data_seed, device):
    """All that can be seen of one call, and of what is done with its results."""
    rng, data = random.Random(-seed), np.random.default_rng(data_seed)

    def new(*shape):
        return torch.tensor(data.uniform(-1, 1, shape), device=device)

    leaves = [new(*shape).requires_grad_(rng.random() < 0.7) for shape in [(5, 4), (4, 1), (4,)]]
    owner = leaves[0] * 1
    target = owner[1:] if rng.random() < 0.5 else owner[1:].clone()
    args = [target, rng.choice([leaves[1], leaves[1], target, owner[2], target.t()]), leaves[2]]
    torch.manual_seed(data_seed)
    outputs = call(*args)
    tensors = [*outputs, *args, owner]
    relations = [
        (a is b, a._storage is b._storage, a._base is b, a._base is b._base)
        for a, b in itertools.combinations(tensors, 2)
    ]
    facts = [relations, [(each.stride(), each.storage_offset(), each._version) for each in tensors]]
    seen = [[each.clone() for each in tensors], [each * 1 for each in tensors if each.is_leaf]]
    loss = sum((each * new(*each.shape)).sum() for each in tensors)
    inputs = [each for each in leaves if each.requires_grad]
    if inputs and loss.requires_grad:
        if rng.random() < 0.3:
            grads = torch.autograd.grad(loss, inputs, create_graph=True, materialize_grads=True)
            loss = loss + sum(each.square().sum() for each in grads)
        loss.backward()
        seen += [torch.zeros_like(each) if each.grad is None else each.grad for each in inputs]
    return facts, seen


def check(seed, device, backend):
    program = random_program(seed)
    compiled = torch.compile(program, fullgraph=True, backend=backend)
    for call in range(WARM_UP):
        observe(compiled, seed, call, device)
    facts, seen = observe(lambda *args: replayed(compiled, *args), seed, WARM_UP, device)
    expected_facts, expected = observe(program, seed, WARM_UP, device)
    assert facts == expected_facts
    assert_alike(seen, expected, 1e-6)


@pytest.mark.parametrize("seed", range(10))
def test_with_all_passes(seed, device):
    check(seed, device, "native")


@pytest.mark.parametrize("seed", range(10, 70))
def test_op_by_op(seed):
    check(seed, "cpu", "eager")
