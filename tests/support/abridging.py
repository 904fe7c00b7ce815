"""Running a scenario with abridged calls, and again with plain ones."""

import contextlib
from unittest import mock

import autograd_gpu as torch
from autograd_gpu._backends.cuda import recipes
from support.checks import to_numpy

IMAGES, ROWS, WEIGHT, BIAS = (2, 4, 8, 8), (2, 5, 8), (16, 8), (16,)


def labels(count, classes):
    return torch.arange(count, device="cuda") % classes


def leaves_of(*shapes):
    return [torch.randn(shape, device="cuda", requires_grad=True) for shape in shapes]


def plainly():
    recipes.forget()
    return mock.patch.object(recipes, "_PLAIN_CALLS", float("inf"))


def is_abridged(tensor):
    call = tensor.grad_fn._abridged
    return call is not None and call.parts is None


def described(tensor):
    looks = tensor.dtype, tensor.shape, tensor.stride(), tensor._version, tensor.requires_grad
    return looks, to_numpy(tensor).tobytes()


def both_ways(scenario):
    """Assert that ``scenario`` sees the same either way. An earlier run makes the recipes."""
    outcomes = []
    for mode in (contextlib.nullcontext, contextlib.nullcontext, plainly):
        torch.manual_seed(len(outcomes) > 0)
        with mode():
            outcomes.append(scenario())
    assert outcomes[1] == outcomes[2]
    return outcomes[1]
