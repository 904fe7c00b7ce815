"""GraphExecGroup: several backward calls share one recomputation of a region."""

import contextlib

import pytest

import autograd_gpu as torch
from autograd_gpu.utils import checkpoint as cp
from support.checks import raises, same
from support.graphs import counted, leaf

pytestmark = pytest.mark.usefixtures("on_each_device")


def two_heads():
    region, a, b = counted(lambda a, b: (a**2, b**3)), leaf(3.0), leaf(2.0)
    return region, a, b, *cp.checkpoint(region, a, b, use_reentrant=False)


@pytest.mark.parametrize("grouped, calls", [(False, 3), (True, 2)])
def test_disjoint_backward_calls_share_a_recomputation(grouped, calls):
    region, a, b, left, right = two_heads()
    with cp.GraphExecGroup() if grouped else contextlib.nullcontext():
        left.backward()
        right.backward()
    assert (region.calls, a.grad.item(), b.grad.item()) == (calls, 6, 12)


@pytest.mark.parametrize("reuse, calls", [(True, 2), (False, 3)])
def test_sharing_belongs_to_the_group_instance(reuse, calls):
    region, a, b, left, right = two_heads()
    with cp.GraphExecGroup() as group:
        left.backward()
    with group if reuse else cp.GraphExecGroup():
        right.backward()
    assert (region.calls, a.grad.item(), b.grad.item()) == (calls, 6, 12)


def test_overlap_is_an_error_even_with_retain_graph():
    _, a, _, left, _ = two_heads()
    with cp.GraphExecGroup():
        left.backward(retain_graph=True)
        with raises("GraphExecGroup", cp.CheckpointError):
            left.backward(retain_graph=True)
    left.backward()
    same(a.grad, 12)


def test_groups_do_not_nest():
    with cp.GraphExecGroup(), raises("nested"), cp.GraphExecGroup():
        pass


def test_plain_graphs_and_reentrant_regions_are_unaffected():
    x, region = leaf(3.0), counted(lambda t: t * t)
    y = cp.checkpoint(region, x, use_reentrant=True) + torch.mul(x, x)
    with cp.GraphExecGroup():
        y.backward(retain_graph=True)
        y.backward()
    assert (region.calls, x.grad.item()) == (3, 24)
