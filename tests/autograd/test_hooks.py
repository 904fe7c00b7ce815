"""Hooks on tensors and nodes, and retain_grad."""

import pytest

import autograd_gpu as torch
from support.checks import raises, same
from support.graphs import leaf

pytestmark = pytest.mark.usefixtures("on_each_device")


def test_order_of_every_kind_of_hook():
    x, log = leaf(1.0), []
    y = x * 2
    x.register_post_accumulate_grad_hook(lambda t: log.append("accumulated"))
    x.register_hook(lambda g: log.append("leaf"))
    y.grad_fn.register_hook(lambda grads_in, grads_out: log.append("after node"))
    y.grad_fn.register_prehook(lambda grads_out: log.append("before node"))
    y.register_hook(lambda g: log.append("tensor"))
    y.backward()
    assert log == ["tensor", "before node", "after node", "leaf", "accumulated"]


def test_hooks_replace_the_gradient_in_registration_order_until_removed():
    x = leaf(1.0)
    first = x.register_hook(lambda g: g + 1)
    x.register_hook(lambda g: g * 10)
    same(torch.autograd.grad(x * 2, x)[0], 30)
    first.remove()
    first.remove()
    same(torch.autograd.grad(x * 2, x)[0], 20)
    with raises("require"):
        x.detach().register_hook(lambda g: g)


def test_retained_grad_comes_after_tensor_hooks_and_before_node_hooks():
    x = leaf(1.0)
    y = x * 2
    y.retain_grad()
    y.register_hook(lambda g: g * 3)
    y.grad_fn.register_prehook(lambda grads: (grads[0] * 5,))
    y.grad_fn.register_hook(lambda grads_in, grads_out: (grads_in[0] + 1, *grads_in[1:]))
    y.backward()
    assert y.retains_grad and not y.is_leaf
    same(y.grad, 3)
    same(x.grad, 31)


def test_after_an_in_place_change_hooks_stay_with_the_old_value_and_retain_grad_moves():
    y, seen = leaf(1.0) * 1, {}
    y.retain_grad()
    y.register_hook(lambda g: seen.update(old=g.item()))
    y.mul_(5)
    y.register_hook(lambda g: seen.update(new=g.item()))
    (y * 2).backward()
    assert seen == {"old": 10, "new": 2}
    same(y.grad, 2)


def test_post_accumulate_hook_sees_the_running_total_and_is_skipped_by_grad():
    x, totals = leaf(1.0), []
    x.register_post_accumulate_grad_hook(lambda t: totals.append(t.grad.item()))
    (x * 2).backward()
    torch.autograd.grad(x * 100, x)
    (x * 3 + x).backward()
    assert totals == [2, 6]
