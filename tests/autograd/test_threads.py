"""Per-thread switches, set_multithreading_enabled, and concurrent backward passes."""

import threading

import pytest

import autograd_gpu as torch
from support.checks import same
from support.graphs import in_threads, leaf, tap

pytestmark = pytest.mark.usefixtures("on_each_device")


autograd = torch.autograd


def switches():
    return {
        "grad": torch.is_grad_enabled(),
        "inference": torch.is_inference_mode_enabled(),
        "multithreading": autograd.is_multithreading_enabled(),
        "replay": autograd.is_view_replay_enabled(),
    }


DEFAULTS = {"grad": True, "inference": False, "multithreading": True, "replay": False}
FLIPS = {
    "grad": lambda: torch.set_grad_enabled(False),
    "multithreading": lambda: autograd.set_multithreading_enabled(False),
    "replay": lambda: autograd.set_view_replay_enabled(True),
}


def test_multithreading_switch_is_a_function_and_a_context_manager():
    autograd.set_multithreading_enabled(False)
    assert autograd.is_multithreading_enabled() is False
    with pytest.raises(KeyError), autograd.set_multithreading_enabled(True):
        assert autograd.is_multithreading_enabled() is True
        raise KeyError
    assert autograd.is_multithreading_enabled() is False


def test_without_multithreading_backward_stays_on_the_calling_thread():
    seen = []
    with autograd.set_multithreading_enabled(False):
        tap(leaf(1.0), lambda: seen.append(threading.get_ident())).backward()
    assert seen == [threading.get_ident()]


@pytest.mark.parametrize("name", FLIPS)
def test_each_switch_changes_alone_and_for_one_thread(name):
    assert in_threads(lambda: (FLIPS[name](), switches())[1]) == [
        {**DEFAULTS, name: not DEFAULTS[name]}
    ]
    assert switches() == DEFAULTS


def test_new_thread_starts_from_the_defaults():
    with torch.inference_mode(), autograd.set_view_replay_enabled(True):
        assert switches() == {
            "grad": False,
            "inference": True,
            "multithreading": False,
            "replay": True,
        }
        assert in_threads(switches) == [DEFAULTS]
    assert switches() == DEFAULTS


@pytest.mark.parametrize("create_graph", [False, True])
def test_backward_sees_the_callers_switches_with_grad_mode_set_by_create_graph(create_graph):
    x, seen = leaf(1.0), []
    y = tap(x, lambda: seen.append(switches()))
    with autograd.set_view_replay_enabled(True), torch.set_grad_enabled(not create_graph):
        autograd.grad(y, x, create_graph=create_graph)
        assert torch.is_grad_enabled() is not create_graph
    assert seen == [{**DEFAULTS, "replay": True, "grad": create_graph}]


def test_concurrent_backward_passes_lose_no_contribution():
    w = leaf([1.0] * 2000)
    shared = (w * w).sum()

    def work():
        for _ in range(25):
            (w * 3).sum().backward()
            shared.backward(retain_graph=True)

    in_threads(*[work] * 4)
    same(w.grad, [500] * 2000)


@pytest.mark.parametrize(
    ("setter", "name"),
    [(autograd.set_multithreading_enabled, "multithreading"), (torch.set_grad_enabled, "grad")],
)
def test_a_setter_as_a_decorator_acts_only_during_the_call(setter, name):
    inside = setter(False)(switches)
    assert switches() == DEFAULTS
    assert inside() == {**DEFAULTS, name: False}
    assert switches() == DEFAULTS
