"""autograd.grad for inputs that the output does not depend on."""

import pytest

import autograd_gpu as torch
from support.checks import raises, same
from support.graphs import leaf

pytestmark = pytest.mark.usefixtures("on_each_device")


def test_unused_input_is_an_error_or_none():
    used, idle = leaf(2.0), leaf(1.0)
    with raises("allow_unused"):
        torch.autograd.grad(used * 3, [used, idle])
    assert torch.autograd.grad(used * 3, [used, idle], allow_unused=True)[1] is None


def test_materialize_grads_gives_zeros_like_the_input():
    used, idle = leaf(2.0), leaf([[1.0, 2.0]], torch.float32)
    g_used, g_idle = torch.autograd.grad(used * 3, [used, idle], materialize_grads=True)
    same(g_used, 3)
    same(g_idle, [[0, 0]])
    assert (g_idle.dtype, g_idle.device, g_idle.requires_grad) == (idle.dtype, idle.device, False)
    with raises("allow_unused", ValueError):
        torch.autograd.grad(used * 3, [idle], materialize_grads=True, allow_unused=False)


def test_materialized_zeros_can_be_differentiated_again():
    t, speed = leaf(4.0), leaf(7.0)
    value = speed * t
    for expected in (7, 0, 0, 0):
        (value,) = torch.autograd.grad(value, t, create_graph=True, materialize_grads=True)
        same(value, expected)
