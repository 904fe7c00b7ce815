"""A recomputation that differs from its forward: CheckpointError and debug reports."""

import contextlib

import pytest

import autograd_gpu as torch
from autograd_gpu.utils import checkpoint as cp
from support.checks import raises, same
from support.graphs import const, current_device, leaf

pytestmark = pytest.mark.usefixtures("on_each_device")


def unstable(first, later, **options):
    """Checkpoint a region that runs `first` in forward and `later` when recomputed."""
    steps = iter([first, later])

    def moody_region(t):
        return next(steps)(t)

    x = leaf([1.0, 2.0])
    return x, cp.checkpoint(moody_region, x, use_reentrant=False, **options).sum()


@pytest.mark.parametrize("field", ["shape", "dtype", "device"])
def test_different_metadata_is_an_error(field):
    if field == "device" and current_device() == "cpu":
        pytest.skip("needs a second device")
    change = {"shape": lambda t: t[:1], "dtype": lambda t: t.float(), "device": lambda t: t.cpu()}[
        field
    ]
    _, loss = unstable(torch.sin, lambda t: change(t).sin())
    with raises("different metadata", cp.CheckpointError) as caught:
        loss.backward()
    assert isinstance(caught.value, RuntimeError) and field in str(caught.value)


@pytest.mark.parametrize("check", ["default", "none"])
def test_saving_fewer_or_more_tensors_is_always_an_error(check):
    _, loss = unstable(lambda t: t.sin().sin(), torch.sin, determinism_check=check)
    with raises("number of tensors", cp.CheckpointError):
        loss.backward()
    with cp.set_checkpoint_early_stop(False):
        _, loss = unstable(torch.sin, lambda t: t.sin().sin(), determinism_check=check)
    with raises("more tensors", cp.CheckpointError):
        loss.backward()


def test_determinism_check_none_skips_the_metadata_comparison():
    x, loss = unstable(
        lambda t: t * const([2.0, 2.0]),
        lambda t: t * const([5.0], torch.float32),
        determinism_check="none",
    )
    loss.backward()
    same(x.grad, [5, 5])


def test_bad_options_are_refused():
    x = leaf(1.0)
    with raises("determinism_check", ValueError):
        cp.checkpoint(torch.sin, x, use_reentrant=False, determinism_check="strict")
    with raises("use_reentrant=False", ValueError):
        cp.checkpoint(torch.sin, x, use_reentrant=True, debug=True)


@pytest.mark.parametrize(
    "override, argument, detailed",
    [
        ("absent", False, False),
        ("absent", True, True),
        (True, False, True),
        (False, True, False),
        (None, True, True),
        (None, False, False),
    ],
)
def test_debug_report_lists_the_operations_of_both_runs_and_their_callers(
    override, argument, detailed
):
    with (
        contextlib.nullcontext()
        if override == "absent"
        else cp.set_checkpoint_debug_enabled(override)
    ):
        _, loss = unstable(
            lambda t: t.flip(0).sin(), lambda t: t.cumsum(0)[:1].sin(), debug=argument
        )
    with pytest.raises(cp.CheckpointError) as caught:
        loss.backward()
    assert [word in str(caught.value) for word in ("flip", "cumsum", "moody_region")] == [
        detailed
    ] * 3


def test_debug_changes_neither_good_results_nor_other_errors():
    x, loss = unstable(lambda t: t * t, lambda t: t * t, debug=True)
    loss.backward()
    same(x.grad, [2, 4])

    def fail(t):
        raise RuntimeError("my own error")

    _, loss = unstable(torch.sin, fail, debug=True)
    with pytest.raises(RuntimeError) as caught:
        loss.backward()
    assert type(caught.value) is RuntimeError and str(caught.value) == "my own error"


def test_debug_override_nests_and_is_undone_by_an_error():
    def detailed():
        _, loss = unstable(lambda t: t.flip(0).sin(), lambda t: t[:1].sin())
        with pytest.raises(cp.CheckpointError) as caught:
            loss.backward()
        return "flip" in str(caught.value)

    with pytest.raises(KeyError), cp.set_checkpoint_debug_enabled(True):
        with cp.set_checkpoint_debug_enabled(False):
            assert not detailed()
        assert detailed()
        raise KeyError
    assert not detailed()
