"""The right behaviour in cases that users of autograd engines have reported as broken."""

import pytest

import autograd_gpu as torch
from support.checks import no_warnings, raises, same
from support.graphs import const, leaf

pytestmark = pytest.mark.usefixtures("on_each_device")


def test_repeated_indices_add_up_their_gradients():
    table = leaf([[1.0, 2.0], [3.0, 4.0], [5.0, 6.0]])
    rows = table[const([2, 0, 2, -1], torch.int64)]
    (rows * const([[1.0], [10.0], [100.0], [1000.0]])).sum().backward()
    same(table.grad, [[10, 10], [0, 0], [1101, 1101]])


def test_power_has_finite_gradients_at_a_zero_base():
    base, exponent = leaf([0.0, 0.0, 0.0]), leaf([1.0, 2.0, 3.5])
    with no_warnings():
        (base**exponent).sum().backward()
    same(base.grad, [1, 0, 0])
    same(exponent.grad, [0, 0, 0])


def test_view_of_a_protected_view_is_protected_too():
    first, _ = (leaf([[1.0, 2.0], [3.0, 4.0]]) * 1).unbind()
    for view in (first, first[1:], first.view(2, 1).t()):
        with raises("multiple views"):
            view.add_(1)


def test_very_long_graph_can_be_differentiated_and_dropped():
    x = leaf(1.0)
    y = x
    for _ in range(60_000):
        y = y + x
    y.backward()
    del y
    same(x.grad, 60_001)


def test_recursive_decorated_function_restores_the_callers_mode():
    @torch.no_grad()
    def countdown(n):
        return (countdown(n - 1) if n else []) + [torch.is_grad_enabled()]

    assert countdown(3) == [False] * 4
    assert torch.is_grad_enabled()


def test_logaddexp_has_finite_curvature_far_from_zero():
    x = leaf([-900.0, 0.0, 900.0])
    (slope,) = torch.autograd.grad(torch.logaddexp(x, const(0.0)).sum(), x, create_graph=True)
    same(slope, [0, 0.5, 1])
    same(torch.autograd.grad(slope.sum(), x)[0], [0, 0.25, 0])
