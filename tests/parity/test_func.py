"""The function transforms on both libraries."""

import pytest
import torch as pytorch

import autograd_gpu
from support.checks import same
from support.modules import noise

pytestmark = pytest.mark.filterwarnings("ignore:`torch.jit.script` is deprecated")


def assert_same_tree(ours, theirs):
    if isinstance(theirs, pytorch.Tensor):
        same(ours, theirs)
        assert ours.requires_grad == theirs.requires_grad
        return
    assert type(ours) is type(theirs)
    assert len(ours) == len(theirs)
    for key in theirs if isinstance(theirs, dict) else range(len(theirs)):
        assert_same_tree(ours[key], theirs[key])


def scalar(weights, scale, x):
    return ((weights["w"] @ x).tanh() * weights["b"][0]).sum() * scale


def nested(weights, scale, x):
    return {"y": (weights["w"] @ x).sin() * weights["b"][0], "z": (x * scale, x.sum())}


def with_aux(function):
    return lambda *args: (function(*args), {"aux": args[2] * args[1]})


def pulled(func, args):
    value, pull, aux = func.vjp(with_aux(nested), *args, has_aux=True)
    return value, pull(value), aux


CALLS = {
    "grad": lambda func, args: func.grad(scalar)(*args),
    "grad with aux": lambda func, args: func.grad(with_aux(scalar), (-1, 0), True)(*args),
    "grad_and_value": lambda func, args: func.grad_and_value(with_aux(scalar), 1, True)(*args),
    "vjp": pulled,
    "jvp": lambda func, args: func.jvp(with_aux(nested), args, args, has_aux=True),
    "jacrev": lambda func, args: func.jacrev(with_aux(nested), (0, 2), has_aux=True)(*args),
    "jacfwd": lambda func, args: func.jacfwd(with_aux(nested), (0, 2), has_aux=True)(*args),
    "hessian": lambda func, args: func.hessian(scalar, (0, 2))(*args),
}


@pytest.mark.parametrize("name", CALLS)
def test_transform(name):
    def run(lib):
        weights = {"w": lib.tensor(noise(2, 3)), "b": [lib.tensor(noise(2))]}
        return CALLS[name](lib.func, (weights, lib.tensor(1.5).double(), lib.tensor(noise(3))))

    assert_same_tree(run(autograd_gpu), run(pytorch))
