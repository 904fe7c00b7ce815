"""Gradients of seeded random programs against finite differences."""

import random

import numpy as np
import pytest

import autograd_gpu as torch
from autograd_gpu.autograd import forward_ad
from autograd_gpu.utils.checkpoint import checkpoint
from support.checks import same

SHAPES = [(3, 3), (3, 1), (3,)]  # all of which broadcast
UNARY = [
    torch.sin,
    torch.tanh,
    lambda x: x * 0.5,
    lambda x: 1 - x,
    lambda x: x.softmax(-1),
    lambda x: x.mean(0, keepdim=True),
    lambda x: x.flip(0),
]
BINARY = [
    torch.add,
    torch.sub,
    torch.mul,
    lambda a, b: a / (2 + b.cos()),
    lambda a, b: square(a) @ square(b) * 0.3,
]
# Views of a 3x3 tensor that have three elements.
LINES = [
    lambda x: x[1],
    lambda x: x[:, 2],
    lambda x: x.t()[0],
    lambda x: x.view(9)[::4],
    lambda x: x[1:].view(-1)[2:5],
]
WRITES = [
    torch.Tensor.add_,
    torch.Tensor.mul_,
    torch.Tensor.copy_,
    lambda x, _: x.sin_(),
    lambda x, _: x.mul_(x),
    lambda x, _: x.zero_(),
]


def square(x):
    return x.expand(3, 3)


class Program:
    """A function of tensors that depends on the seed alone, wherever its pieces run."""

    def __init__(self, seed, devices, reentrant=False, depth=2):
        self.seed, self.devices, self.reentrant, self.depth = seed, devices, reentrant, depth

    def __call__(self, *inputs):
        rng, values = random.Random(self.seed), list(inputs)
        kinds = [self.unary, self.binary, self.view, self.write, self.move, self.side_stream]
        kinds += [self.nested] * bool(self.depth)
        for _ in range(3 + 3 * self.depth):
            a, b = rng.choice(values[-3:]), rng.choice(values)
            values += rng.choice(kinds)(rng, a, b.to(a.device))
        home = inputs[0].device
        return sum(square(value).to(home) * rng.uniform(-1, 1) for value in values).tanh()

    def unary(self, rng, a, b):
        return [rng.choice(UNARY)(a)]

    def binary(self, rng, a, b):
        return [rng.choice(BINARY)(a, b)]

    def view(self, rng, a, b):
        return rng.choice([[square(a).t()], list(square(a).unbind()), [square(a)[:, :1]]])

    def write(self, rng, a, b):
        base = square(a).clone(memory_format=torch.contiguous_format)
        with torch.autograd.set_view_replay_enabled(rng.random() < 0.5):
            earlier = rng.choice(LINES)(base)
        for _ in range(2):
            rng.choice(WRITES)(rng.choice(LINES)(base), square(b)[0])
        return [base, earlier]

    def move(self, rng, a, b):
        return [a.to(self.devices[int(rng.random() * len(self.devices))], copy=True)]

    def side_stream(self, rng, a, b):
        function = rng.choice(BINARY)
        if not a.is_cuda:
            return [function(a, b)]
        main, side = torch.cuda.current_stream(a.device), torch.cuda.Stream(a.device)
        side.wait_stream(main)
        with side:
            result = function(a, b)
        main.wait_stream(side)
        for tensor, stream in ((a, side), (b, side), (result, main)):
            tensor.record_stream(stream)
        return [result]

    def nested(self, rng, a, b):
        region = Program(rng.random(), self.devices, self.reentrant, self.depth - 1)
        return [checkpoint(region, a, b, use_reentrant=rng.random() < 0.4 and self.reentrant)]


def random_arrays(seed):
    rng = np.random.default_rng(seed)
    return [rng.uniform(-1, 1, shape) for shape in SHAPES]


def directional_derivative(seed, point, direction):
    def at(step):
        inputs = [torch.tensor(x + step * d) for x, d in zip(point, direction, strict=True)]
        with torch.no_grad():
            return Program(seed, ["cpu"])(*inputs).numpy()

    return (at(1e-6) - at(-1e-6)) / 2e-6


def check_backward(seed, devices):
    point, direction, weights = (
        random_arrays(seed),
        random_arrays(seed + 1000),
        random_arrays(seed + 2000)[0],
    )
    inputs = [torch.tensor(x, device=devices[0], requires_grad=True) for x in point]
    Program(seed, devices, reentrant=True)(*inputs).backward(
        torch.tensor(weights, device=devices[0])
    )
    slope = sum(
        (x.grad.numpy(force=True) * d).sum() for x, d in zip(inputs, direction, strict=True)
    )
    same(
        slope,
        (directional_derivative(seed, point, direction) * weights).sum(),
        rtol=1e-6,
        atol=1e-7,
    )


@pytest.mark.parametrize("seed", range(100))
def test_backward_on_the_cpu(seed):
    check_backward(seed, ["cpu"])


@pytest.mark.cuda
@pytest.mark.parametrize("seed", range(40))
def test_backward_across_devices_and_streams(seed):
    check_backward(seed, [*(f"cuda:{i}" for i in range(torch.cuda.device_count())), "cpu"])


@pytest.mark.parametrize("seed", range(40))
def test_forward_mode(seed):
    point, direction = random_arrays(seed), random_arrays(seed + 1000)
    with forward_ad.dual_level():
        duals = [
            forward_ad.make_dual(torch.tensor(x), torch.tensor(d))
            for x, d in zip(point, direction, strict=True)
        ]
        tangent = forward_ad.unpack_dual(Program(seed, ["cpu"])(*duals)).tangent
    same(tangent, directional_derivative(seed, point, direction), rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize("seed", range(15))
def test_second_derivatives(seed):
    inputs = [torch.tensor(x, requires_grad=True) for x in random_arrays(seed)]
    options = {"fast_mode": True, "atol": 1e-7, "rtol": 1e-5, "check_fwd_over_rev": True}
    assert torch.autograd.gradgradcheck(Program(seed, ["cpu"], depth=1), inputs, **options)
