"""Activation checkpointing: both variants, nesting, early stop and recomputation."""

import math

import pytest

import autograd_gpu as torch
from autograd_gpu.utils import checkpoint as cp
from support.checks import no_gc, no_warnings, raises, same
from support.graphs import const, counted, leaf, tracked

pytestmark = pytest.mark.usefixtures("on_each_device")


both_variants = pytest.mark.parametrize("reentrant", [False, True])


def checkpoint(fn, *args, **kwargs):
    return cp.checkpoint(fn, *args, use_reentrant=False, **kwargs)


class Cube(torch.autograd.Function):
    """Reads its saved tensor `reads` times in backward."""

    @staticmethod
    def forward(ctx, x, reads):
        ctx.save_for_backward(x)
        ctx.reads = reads
        return x**3

    @staticmethod
    def backward(ctx, grad):
        copies = [ctx.saved_tensors[0] for _ in range(ctx.reads)]
        return grad * 3 * copies[0] ** 2, None


@both_variants
def test_region_runs_once_more_and_gives_the_usual_gradients(reentrant):
    x, w = leaf([1.0, 2.0]), leaf(3.0)
    region = counted(lambda t, power: (t * w) ** power)
    with no_warnings():
        y = cp.checkpoint(region, x, 2, use_reentrant=reentrant)
    assert region.calls == 1
    y.sum().backward()
    assert region.calls == 2
    same(x.grad, [18, 36])
    same(w.grad, 30)


@both_variants
def test_intermediate_tensors_are_not_kept(reentrant):
    alive = []

    def region(t):
        factor, held = tracked([2.0, 3.0])
        alive.append(held)
        return t * factor

    x = torch.ones(2, dtype=torch.float64, requires_grad=True)
    with no_gc():
        loss = cp.checkpoint(region, x, use_reentrant=reentrant).sum()
        assert [held() for held in alive] == [False]
        loss.backward(retain_graph=True)
        assert [held() for held in alive] == [False, False]
    same(x.grad, [2, 3])


@both_variants
@pytest.mark.parametrize("preserve", [False, True])
def test_random_numbers_repeat_unless_told_not_to(reentrant, preserve):
    x = leaf([1.0] * 8)
    y = cp.checkpoint(
        lambda t: t * torch.rand_like(t), x, use_reentrant=reentrant, preserve_rng_state=preserve
    )
    y.sum().backward()
    assert (x.grad.tolist() == y.tolist()) is preserve


def test_leaving_out_use_reentrant_warns_and_picks_the_reentrant_variant():
    x = leaf(1.0)
    with pytest.warns(UserWarning, match="use_reentrant"):
        y = cp.checkpoint(torch.sin, x)
    with raises("use_reentrant"):
        torch.autograd.grad(y, x)
    with pytest.warns(UserWarning, match="use_reentrant"):
        y = cp.checkpoint_sequential([lambda t: t * t] * 3, 2, x)
    y.backward()
    same(x.grad, 8)


def test_non_reentrant_takes_any_arguments_and_supports_higher_orders():
    x = leaf(2.0)
    y = checkpoint(lambda box, *, power: {"out": box[0] ** power}, [x], power=3)["out"]
    (slope,) = torch.autograd.grad(y, x, create_graph=True)
    same(slope, 12)
    same(torch.autograd.grad(slope * x, x)[0], 36)


def test_nested_regions_recompute_once_per_level():
    inner = counted(lambda t: t * t)
    outer = counted(lambda t: checkpoint(inner, t * t) ** 2)
    x = leaf(2.0)
    checkpoint(outer, x).backward()
    same(x.grad, 8 * 2**7)
    assert (outer.calls, inner.calls) == (2, 3)


@pytest.mark.parametrize("early_stop", [False, True])
def test_region_may_compute_gradients_itself(early_stop):
    def region(t):
        (slope,) = torch.autograd.grad(t.sin(), t, create_graph=True)
        return slope * t

    x = leaf(0.5)
    with cp.set_checkpoint_early_stop(early_stop):
        y = checkpoint(region, x)
    y.backward()
    same(x.grad, math.cos(0.5) - 0.5 * math.sin(0.5))


def test_every_backward_and_every_outside_read_recomputes():
    region, x = counted(lambda t: Cube.apply(t + 1, 1)), leaf(1.0)
    y = checkpoint(region, x)
    for calls in (2, 3):
        y.backward(retain_graph=True)
        assert region.calls == calls
    for calls in (4, 5):
        same(y.grad_fn.saved_tensors[0], 2)
        assert region.calls == calls
    same(x.grad, 24)


def test_reading_saved_tensors_twice_in_one_backward_is_an_error():
    y = checkpoint(Cube.apply, leaf(1.0), 2)
    with raises("already unpacked", cp.CheckpointError):
        y.backward()


def reaches_the_end(**options):
    """Run a forward now; the result runs backward and says if recomputation went to the end."""
    end = counted(lambda t: t + 1)
    x = leaf(3.0)
    y = checkpoint(lambda t: end(t * t), x, **options)

    def finish():
        y.backward()
        same(x.grad, 6)
        return end.calls == 2

    return finish


def test_recomputation_stops_after_the_last_saved_tensor_by_default():
    assert not reaches_the_end()()
    assert reaches_the_end(early_stop=False)()


def test_early_stop_setting_is_read_in_forward_and_beats_the_argument():
    with cp.set_checkpoint_early_stop(False):
        with cp.set_checkpoint_early_stop(True):
            forced_on = reaches_the_end(early_stop=False)
        forced_off = reaches_the_end(early_stop=True)
    default = reaches_the_end()
    assert forced_off()
    with cp.set_checkpoint_early_stop(False):
        assert not forced_on() and not default()


def test_changing_an_input_before_backward_is_caught():
    factor = const(2.0)
    y = checkpoint(torch.mul, leaf(1.0), factor)
    factor.add_(1)
    with raises("modified by an inplace operation"):
        y.backward()


@both_variants
def test_region_under_no_grad_is_an_ordinary_call(reentrant):
    region = counted(lambda t: t * t)
    with torch.no_grad():
        y = cp.checkpoint(region, leaf(3.0), use_reentrant=reentrant)
    assert (y.item(), y.requires_grad, region.calls) == (9, False, 1)
