"""autograd.Function, and what its backward receives for outputs without a gradient."""

import pytest

import autograd_gpu as torch
from autograd_gpu.autograd import forward_ad as fw
from support.checks import raises, same
from support.graphs import const, leaf

pytestmark = pytest.mark.usefixtures("on_each_device")


def test_forward_runs_without_grad_and_backward_replaces_its_derivative():
    seen = []

    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, a, b, scale):
            seen.append((torch.is_grad_enabled(), tuple(ctx.needs_input_grad)))
            ctx.save_for_backward(b)
            ctx.scale = scale
            return a * b

        @staticmethod
        def backward(ctx, grad):
            return grad * ctx.saved_tensors[0] * ctx.scale, None, None

    a = leaf(2.0)
    Product.apply(a, const(3.0), 10).backward()
    same(a.grad, 30)
    assert seen == [(False, (True, False, False))]


@pytest.mark.parametrize(
    "wrong, phrase",
    [(lambda g: (g, g), "number of gradients"), (lambda g: g[:1], "invalid gradient")],
)
def test_what_backward_returns_is_checked(wrong, phrase):
    class Careless(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x.clone())
        backward = staticmethod(lambda ctx, grad: wrong(grad))

    with raises(phrase):
        Careless.apply(leaf([1.0, 2.0])).sum().backward()


def test_mark_dirty_moves_the_input_onto_the_new_node():
    class Triple(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            ctx.mark_dirty(x)
            return x.mul_(3)

        backward = staticmethod(lambda ctx, grad: grad * 3)

    x = leaf([1.0, 2.0])
    h = x * 1
    assert Triple.apply(h) is h
    h.sum().backward()
    same(x.grad, [3, 3])


@pytest.mark.parametrize(
    "grads, non_diff_grads, for_unused, for_marked",
    [
        (None, None, [0, 0], [0]),  # None: the setter is not called
        (None, True, [0, 0], [0]),
        (None, False, [0, 0], None),
        (True, False, [0, 0], None),
        (False, None, None, None),
        (False, True, None, None),
        (False, False, None, None),
    ],
)
def test_zeros_or_none_for_unused_and_non_differentiable_outputs(
    grads, non_diff_grads, for_unused, for_marked
):
    received = []

    class Three(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            if grads is not None:
                ctx.set_materialize_grads(grads)
            if non_diff_grads is not None:
                ctx.set_materialize_non_diff_grads(non_diff_grads)
            marked = x[:1].clone()
            ctx.mark_non_differentiable(marked)
            return x.clone(), x.clone(), marked

        @staticmethod
        def backward(ctx, *incoming):
            received.extend(None if g is None else g.tolist() for g in incoming)
            return incoming[0]

    used, unused, marked = Three.apply(leaf([1.0, 2.0]))
    assert unused.requires_grad and not marked.requires_grad
    used.sum().backward()
    assert received == [[1, 1], for_unused, for_marked]


def test_function_with_a_jvp_takes_part_in_forward_mode():
    class Steep(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        jvp = staticmethod(lambda ctx, tangent: tangent * 7)

    with fw.dual_level():
        primal, tangent = fw.unpack_dual(Steep.apply(fw.make_dual(const(1.0), const(3.0))))
        same(primal, 2)
        same(tangent, 21)


def test_input_returned_unchanged_becomes_a_view_that_cannot_be_changed():
    class Reverse(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x)
        backward = staticmethod(lambda ctx, grad: -grad)

    x = leaf([1.0, 2.0])
    h = x * 1
    out = Reverse.apply(h)
    assert out is not h
    (out * 3 + h).sum().backward()
    same(x.grad, [-2, -2])
    with raises("custom Function"):
        out.add_(1)
