"""Forward-mode AD, whose switch is separate from the one for backward."""

import pytest

import autograd_gpu as torch
from autograd_gpu.autograd import forward_ad as fw
from support.checks import same
from support.graphs import const, leaf

pytestmark = pytest.mark.usefixtures("on_each_device")


def tangent(t):
    return fw.unpack_dual(t).tangent


def test_tangents_follow_operations_and_end_with_their_level():
    with fw.dual_level():
        x = fw.make_dual(const([1.0, 2.0]), const([1.0, 10.0]))
        y = x * x + 3 * x
        same(fw.unpack_dual(y).primal, [4, 10])
        same(tangent(y), [5, 70])
        assert tangent(x.detach()) is None
    with fw.dual_level():
        assert tangent(y) is None


def test_no_grad_keeps_tangents_and_inference_mode_drops_them():
    with fw.dual_level():
        x = fw.make_dual(const(3.0), const(1.0))
        with torch.inference_mode():
            dropped = x * x
        with torch.no_grad():
            kept = x * x
        assert tangent(dropped) is None
        same(tangent(kept), 6)


def test_forward_and_reverse_mode_compose_both_ways():
    x = leaf([1.0, 2.0])
    with fw.dual_level():
        dual = fw.make_dual(x, const([1.0, 10.0]))
        y = (dual**3).sum()
        same(torch.autograd.grad(tangent(y), x, retain_graph=True)[0], [6, 120])
        same(tangent(torch.autograd.grad(y, dual)[0]), [6, 120])
