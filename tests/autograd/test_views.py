"""In-place changes to views, and the report on where a forbidden view was made."""

import pytest

import autograd_gpu as torch
from support.checks import raises, same
from support.graphs import const, leaf

pytestmark = pytest.mark.usefixtures("on_each_device")


def test_changing_a_view_updates_the_history_of_its_base_and_siblings():
    x, w = leaf([[1.0, 2.0], [3.0, 4.0]]), leaf(5.0)
    base = x * 1
    top_row = base[0]
    base.t()[1].mul_(w)
    same(top_row, [1, 10])
    (top_row.sum() + base.sum()).backward()
    same(x.grad, [[2, 10], [1, 5]])
    same(w.grad, 8)


def test_writing_into_a_plain_buffer_makes_it_and_its_views_differentiable():
    x, buffer = leaf([1.0, 2.0]), const([0.0, 0.0, 0.0])
    tail = buffer[1:]
    buffer[:2] = x * x
    assert buffer.requires_grad and tail.requires_grad
    tail.sum().backward()
    same(x.grad, [0, 4])


def test_leaves_and_their_views_change_only_under_no_grad():
    x = leaf([1.0, 2.0])
    for target in (x, x[:1]):
        with raises("leaf"):
            target.add_(1)
    with torch.no_grad():
        x[:1].add_(1)
    same(x, [2, 2])
    assert x.is_leaf


def window_made_without_grad(base):
    with torch.no_grad():
        return base[:1]


def test_view_made_under_no_grad_cannot_be_changed_with_grad_on():
    base = leaf([1.0, 2.0]) * 1
    view = window_made_without_grad(base)
    with raises("no_grad mode"):
        view.mul_(2)
    same(base, [1, 2])
    with torch.no_grad():
        view.mul_(2)
    same(base, [2, 2])


def test_forbidden_view_error_points_to_anomaly_mode():
    view = window_made_without_grad(leaf([1.0, 2.0]) * 1)
    with raises("detect_anomaly") as caught:
        view.mul_(2)
    assert "window_made_without_grad" not in str(caught.value)


@pytest.mark.filterwarnings("ignore:Anomaly")
def test_anomaly_mode_tells_where_the_view_was_made():
    with torch.autograd.detect_anomaly(check_nan=False):
        view = window_made_without_grad(leaf([1.0, 2.0]) * 1)
        with raises("no_grad mode") as caught:
            view.mul_(2)
    assert "window_made_without_grad" in str(caught.value)
    assert "test_views.py" in str(caught.value)


@pytest.mark.filterwarnings("ignore")
def test_anomaly_mode_rejects_nan_gradients_unless_check_nan_is_off():
    x = leaf(0.0)
    with torch.autograd.detect_anomaly(), raises("nan"):
        (x.sqrt() * 0).backward()
    with torch.autograd.detect_anomaly(check_nan=False):
        (x.sqrt() * 0).backward()
    assert x.grad.isnan().item()
    assert not torch.is_anomaly_enabled()


def test_a_view_outlives_a_change_of_its_bases_shape():
    x = leaf([[1.0, 2.0], [3.0, 4.0]])
    base = x.clone()
    row = base[0]
    base.t_()
    row.mul_(2)
    base.backward(const([[1.0, 10.0], [100.0, 1000.0]]))
    same(x.grad, [[2, 200], [10, 1000]])
