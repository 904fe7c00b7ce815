"""queue_callback: work that runs when the backward pass that queued it is complete."""

import pytest

import autograd_gpu as torch
from support.checks import raises
from support.graphs import counted, inner_backward, leaf, tap

pytestmark = pytest.mark.usefixtures("on_each_device")


def queue(callback):
    torch.autograd.queue_callback(callback)


def test_callback_runs_once_all_gradients_are_ready():
    a, b, seen = leaf(2.0), leaf(3.0), []
    tap(a * b, lambda: queue(lambda: seen.append((a.grad.item(), b.grad.item())))).backward()
    (a * b).backward()
    assert seen == [(3, 2)]


def test_callbacks_run_in_order_and_may_queue_more():
    x, log = leaf(1.0), []

    def first():
        log.append("first")
        queue(lambda: log.append("third"))

    def hook(grad):
        queue(first)
        queue(lambda: log.append("second"))

    y = x * 2
    y.register_hook(hook)
    torch.autograd.grad(y, x)
    assert log == ["first", "second", "third"]


def test_queueing_outside_backward_is_refused():
    with raises("during backward"):
        queue(lambda: None)


def test_nested_backward_runs_its_own_callbacks_and_leaves_the_outer_ones():
    x, log = leaf(1.0), []

    def node():
        queue(lambda: log.append(("queued before", x.grad.item())))
        inner_backward(lambda: queue(lambda: log.append(("inner", x.grad))))
        log.append("inner returned")
        queue(lambda: log.append(("queued after", x.grad.item())))

    tap(x * 4, node).backward()
    assert log == [("inner", None), "inner returned", ("queued before", 4), ("queued after", 4)]


def test_callbacks_of_a_failed_backward_never_run():
    callback = counted(lambda: None)

    def node():
        queue(callback)
        raise ValueError("node failed")

    with raises("node failed", ValueError):
        tap(leaf(1.0), node).backward()
    (leaf(1.0) * 2).backward()
    assert callback.calls == 0


def test_error_in_a_callback_reaches_the_caller():
    def callback():
        raise ValueError("callback failed")

    x = leaf(1.0)
    with raises("callback failed", ValueError):
        tap(x, lambda: queue(callback)).backward()
    assert x.grad.item() == 1


def test_a_callback_may_call_backward_whose_own_callbacks_come_first():
    x, log = leaf(1.0), []

    def callback():
        queue(lambda: log.append("outer"))
        inner_backward(lambda: queue(lambda: log.append("inner")))

    tap(x, lambda: queue(callback)).backward()
    assert log == ["inner", "outer"]
