"""After an in-place change a view's history is rebuilt: by one strided step, or by replay."""

import pytest

import autograd_gpu as torch
from support.checks import same
from support.graphs import const, leaf

pytestmark = pytest.mark.usefixtures("on_each_device")


autograd = torch.autograd


def test_switch_is_a_function_and_a_context_manager():
    assert autograd.is_view_replay_enabled() is False
    autograd.set_view_replay_enabled(True)
    assert autograd.is_view_replay_enabled() is True
    with pytest.raises(KeyError), autograd.set_view_replay_enabled(False):
        assert not autograd.is_view_replay_enabled()
        raise KeyError
    assert autograd.is_view_replay_enabled()


@pytest.mark.parametrize("replay, node", [(False, "AsStridedBackward"), (True, "ViewBackward")])
def test_replay_changes_the_node_but_not_the_gradient(replay, node):
    x = leaf([[1.0, 2.0], [3.0, 4.0]])
    with autograd.set_view_replay_enabled(replay):
        flat = (x * 1).view(4)
        flat.mul_(3)
        assert node in flat.grad_fn.name()
    flat.backward(const([1.0, 2.0, 3.0, 4.0]))
    same(x.grad, [[3, 6], [9, 12]])


def test_whole_chain_is_replayed_if_the_switch_was_on_when_the_view_was_made():
    base = leaf([1.0, 2.0, 3.0, 4.0]) * 1
    with autograd.set_view_replay_enabled(True):
        early = base.view(2, 2)[1]
    late = base.view(2, 2)[1]
    base.mul_(2)
    assert "SelectBackward" in early.grad_fn.name()
    assert "ViewBackward" in early.grad_fn.next_functions[0][0].name()
    assert "AsStridedBackward" in late.grad_fn.name()


@pytest.mark.parametrize("before", [False, True])
@pytest.mark.parametrize("mode", [False, True])
def test_inference_mode_starts_with_replay_off_and_restores_it(mode, before):
    autograd.set_view_replay_enabled(before)
    with torch.inference_mode(mode):
        assert autograd.is_view_replay_enabled() is False
    assert autograd.is_view_replay_enabled() is before
