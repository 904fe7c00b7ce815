"""Compiled functions: which outputs require grad, and outputs that are views.

Each function is called several times, since a compiler may warm up first.
"""

import itertools

import pytest

import autograd_gpu as torch
from support.checks import same
from support.graphs import const, leaf

pytestmark = pytest.mark.usefixtures("on_each_device")
compiled = torch.compile(fullgraph=True)
WARM = range(6)


def test_each_output_requires_grad_only_if_its_own_inputs_do():
    @compiled
    def fn(a, b):
        return (a * a + 1).sin(), (b * 2).cos(), a * b

    for (on_a, on_b), _ in itertools.product(
        [(True, False), (False, True), (False, False), (True, True)], WARM
    ):
        outputs = fn(const([1.0, 2.0]).requires_grad_(on_a), const([3.0, 4.0]).requires_grad_(on_b))
        assert [out.requires_grad for out in outputs] == [on_a, on_b, on_a or on_b]
        assert [out.grad_fn is not None for out in outputs] == [on_a, on_b, on_a or on_b]


def test_detached_and_discrete_outputs_do_not_require_grad():
    @compiled
    def fn(x):
        y = x * x
        return y, y.detach() + 1, y > 2, y.argmax()

    for _ in WARM:
        x = leaf([1.0, 2.0])
        outputs = fn(x)
        assert [out.requires_grad for out in outputs] == [True, False, False, False]
        (outputs[0] * outputs[1]).sum().backward()
        same(x.grad, [4, 20])


def test_use_inside_a_no_grad_block_does_not_strip_a_value_of_its_gradient():
    @compiled
    def fn(x):
        y = x * x + 1
        with torch.no_grad():
            scale = y * 2
        return y * scale, y, scale

    for _ in WARM:
        x = leaf([1.0, 2.0])
        product, y, scale = fn(x)
        assert (product.requires_grad, y.requires_grad, scale.requires_grad) == (True, True, False)
        (product + y).sum().backward()
        same(x.grad, [10, 44])


def test_grad_mode_of_each_call_is_honoured():
    fn, x = compiled(lambda x: x * x + 1), leaf([1.0, 2.0])
    for enabled, _ in itertools.product([False, True, False], WARM):
        with torch.set_grad_enabled(enabled):
            assert fn(x).requires_grad is enabled


def test_output_that_views_an_intermediate_can_be_changed_in_place():
    fn = compiled(lambda x: (x * x).view(4))
    for _ in WARM:
        x = leaf([[1.0, 2.0], [3.0, 4.0]])
        out = fn(x)
        out[1:].mul_(10)
        out.sum().backward()
        same(x.grad, [[2, 40], [60, 80]])


def test_outputs_that_view_one_intermediate_stay_aliases_with_cheap_nodes():
    @compiled
    def fn(x):
        hidden = x * x
        return hidden.view(4), hidden[1]

    for _ in WARM:
        x = leaf([[1.0, 2.0], [3.0, 4.0]])
        flat, row = fn(x)
        assert not any("AsStrided" in out.grad_fn.name() for out in (flat, row))
        row.mul_(10)
        same(flat, [1, 4, 90, 160])
        flat.sum().backward()
        same(x.grad, [[2, 4], [60, 80]])
    assert not torch.autograd.is_view_replay_enabled()


def test_a_replay_that_raises_has_counted_its_writes():
    count, weight = torch.ones(2), torch.ones(2, requires_grad=True)
    step = torch.compile(lambda ids: count.add_(1)[ids], fullgraph=True)
    for _ in range(3):
        step(torch.tensor([0]))
    pending = (weight * count).sum()
    with pytest.raises(IndexError):
        step(torch.tensor([9]))
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        pending.backward()
