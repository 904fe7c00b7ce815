"""The engine: accumulation, graph lifetime, higher orders, errors and reentrancy."""

import pytest

import autograd_gpu as torch
from support.checks import no_gc, raises, same
from support.graphs import const, counted, inner_backward, leaf, tap, tracked

pytestmark = pytest.mark.usefixtures("on_each_device")


def test_gradients_accumulate_in_the_shape_and_dtype_of_each_leaf():
    column, row = leaf([[1.0], [2.0]]), leaf([3.0, 4.0, 5.0], torch.float32)
    for _ in range(2):
        (column * row).sum().backward()
    same(column.grad, [[24], [24]])
    same(row.grad, [6, 6, 6])
    assert (column.grad.dtype, row.grad.dtype) == (torch.float64, torch.float32)


def test_non_scalar_output_needs_a_gradient_which_is_then_copied():
    a, b, given = leaf([1.0, 2.0]), leaf([3.0, 4.0]), const([5.0, 7.0])
    with raises("scalar outputs"):
        (a + b).backward()
    with raises("shape"):
        (a + b).backward(const([1.0, 1.0, 1.0]))
    (a + b).backward(given)
    a.grad.zero_()
    same(b.grad, [5, 7])
    same(given, [5, 7])


def test_shared_node_runs_once_and_only_when_needed():
    x, w = leaf(2.0), leaf(3.0)
    on_x, on_w = counted(lambda: None), counted(lambda: None)
    h = tap(x, on_x)
    (h * h + h * tap(w, on_w)).backward(inputs=[x])
    same(x.grad, 7)
    assert w.grad is None
    assert (on_x.calls, on_w.calls) == (1, 0)


def test_backward_releases_saved_tensors_unless_the_graph_is_retained():
    with no_gc():
        x = torch.ones(2, dtype=torch.float64, requires_grad=True)
        factor, held = tracked([2.0, 3.0])
        loss = (x * factor).sum()
        del factor
        loss.backward(retain_graph=True)
        assert held()
        loss.backward()
        assert not held()
    same(x.grad, [4, 6])
    with raises("second time"):
        loss.backward()


def test_create_graph_gives_higher_derivatives():
    x = leaf(2.0)
    y = x**4
    for expected in (32, 48, 48):
        (y,) = torch.autograd.grad(y, x, create_graph=True)
        same(y, expected)
    assert x.grad is None
    assert not torch.autograd.grad(x**4, x)[0].requires_grad


def test_error_in_a_nested_backward_reaches_the_caller_and_the_engine_recovers():
    def fail():
        raise KeyError("from the inside")

    x = leaf(1.0)
    with raises("from the inside", KeyError):
        tap(x, lambda: inner_backward(fail)).backward()
    assert x.grad is None and torch.is_grad_enabled()
    (x * 3).backward()
    same(x.grad, 3)


def test_backward_can_nest_hundreds_of_levels_deep():
    finished = []

    def descend(level):
        if level < 300:
            inner_backward(lambda: descend(level + 1))
        finished.append(level)

    descend(0)
    assert finished == list(range(300, -1, -1))
