"""Tensors kept for backward: version checks and saved_tensors_hooks."""

import pytest

import autograd_gpu as torch
from support.checks import raises, same
from support.graphs import const, counted, leaf

pytestmark = pytest.mark.usefixtures("on_each_device")


CHANGES = {
    "directly": lambda t: t.add_(1),
    "through a view": lambda t: t[:1].zero_(),
    "through detach": lambda t: t.detach().mul_(2),
    "by assignment": lambda t: t.__setitem__(0, 9.0),
    "under no_grad": lambda t: torch.no_grad()(lambda: t.add_(1))(),
}


@pytest.mark.parametrize("how", CHANGES)
@pytest.mark.parametrize("saved", ["input", "output"])
def test_changing_a_saved_tensor_is_caught(saved, how):
    h = leaf([1.0, 2.0]) * 1
    y = h.sin() if saved == "input" else h.exp()
    loss = y.sum()
    CHANGES[how](h if saved == "input" else y)
    with raises("modified by an inplace operation"):
        loss.backward()


def test_only_what_backward_needs_is_guarded():
    x = leaf([1.0, 2.0])
    h = x * 1
    loss = (h * const([3.0, 4.0]) + h).sum()
    h.zero_()
    loss.backward()
    same(x.grad, [4, 5])


def test_pack_runs_when_saving_and_unpack_on_every_use():
    pack, unpack = counted(lambda t: t.tolist()), counted(lambda values: const(values) * 10)
    x = leaf([1.0, 2.0])
    with torch.autograd.graph.saved_tensors_hooks(pack, unpack):
        loss = (x * const([3.0, 4.0])).sum()
    assert (pack.calls, unpack.calls) == (1, 0)
    loss.backward(retain_graph=True)
    loss.backward()
    assert (pack.calls, unpack.calls) == (1, 2)
    same(x.grad, [60, 80])


def test_only_the_innermost_pair_of_hooks_applies():
    x, log = leaf(1.0), []

    def hooks(label):
        return torch.autograd.graph.saved_tensors_hooks(
            lambda t: log.append(label) or t.detach(), lambda t: t
        )

    with hooks("outer"):
        x.sin()
        with hooks("inner"):
            x.sin()
        x.sin()
    x.sin()
    assert log == ["outer", "inner", "outer"]
