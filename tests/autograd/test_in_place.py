"""In-place changes: that they happen in place, and that history and tangents follow them."""

import operator

import pytest

import autograd_gpu as torch
from autograd_gpu.autograd import Function, forward_ad
from autograd_gpu.nn import functional as F
from autograd_gpu.utils.checkpoint import checkpoint
from support.checks import raises, same
from support.graphs import const, in_threads, leaf

pytestmark = pytest.mark.usefixtures("on_each_device")


@pytest.mark.parametrize(
    "name",
    [
        "add",
        "sub",
        "mul",
        "truediv",
        "floordiv",
        "mod",
        "pow",
        "and",
        "or",
        "xor",
        "lshift",
        "rshift",
    ],
)
def test_augmented_assignment_writes_to_its_target(name):
    dtype = torch.float64 if name == "truediv" else torch.int64
    target = const([7, 12], dtype)
    assert getattr(operator, f"i{name}")(target, 2) is target
    same(target, [getattr(operator, f"i{name}")(value, 2) for value in (7, 12)])


def test_a_comparison_in_place_ends_the_gradient():
    x = leaf([1.0, 2.0])
    with forward_ad.dual_level():
        hidden = forward_ad.make_dual(x, const([1.0, 1.0])) * 2
        hidden[0].gt_(0)
        same(forward_ad.unpack_dual(hidden).tangent, [0, 2])
    same(torch.autograd.grad(hidden.sum(), x)[0], [0, 2])
    same(torch.autograd.grad((x * 2).eq_(2).sum(), x)[0], [0, 0])
    with raises("leaf Variable"):
        x.gt_(0)


@pytest.mark.parametrize("whole", [True, False])
def test_a_dirty_output_without_a_gradient_loses_its_history(whole):
    class Clear(Function):
        @staticmethod
        def forward(ctx, x, y):
            ctx.mark_dirty(x)
            ctx.mark_non_differentiable(x)
            return x.zero_(), y * 2

        backward = staticmethod(lambda ctx, _, grad: (None, grad * 2))

    x = leaf([1.0])
    hidden = x * 1
    _, doubled = Clear.apply(hidden if whole else hidden[:], x)
    (hidden + doubled).backward()
    same(x.grad, [2])


def test_results_that_were_reshaped_inside_an_op_are_not_views():
    x, weight = leaf([[[1.0, 2.0]]]), const([[1.0, 0.0], [0.0, 1.0]])
    with torch.no_grad():
        frozen = F.linear(x, weight)
    frozen += checkpoint(lambda t: t @ weight, x, use_reentrant=True).mul_(3)
    frozen.sum().backward()
    same(x.grad, [[[3, 3]]])


def test_views_still_guard_a_tensor_whose_data_was_assigned_to_itself():
    x = leaf([1.0, 2.0])
    view = x.view(2, 1)
    x.data -= 1
    loss = (view * view).sum()
    with torch.no_grad():
        x.add_(1)
    with raises("modified by an inplace operation"):
        loss.backward()


def test_results_have_tangents_of_their_own_on_any_thread():
    tangent = const([1.0, 2.0])
    with forward_ad.dual_level():
        dual = forward_ad.make_dual(const([0.0, 0.0]), tangent)
        (shifted,) = in_threads(lambda: dual + 1)
        tangent.zero_()
        same(forward_ad.unpack_dual(shifted).tangent, [1, 2])
