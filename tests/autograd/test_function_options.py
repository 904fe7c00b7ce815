"""The less common parts of ``autograd.Function``."""

import pytest

import autograd_gpu as torch
from autograd_gpu.autograd import Function, forward_ad, gradcheck, gradgradcheck
from autograd_gpu.autograd.function import once_differentiable
from support.checks import raises, same
from support.graphs import const, leaf

pytestmark = pytest.mark.usefixtures("on_each_device")


class ScaledExp(Function):
    @staticmethod
    def forward(x, scale=2.0):
        return (x * scale).exp()

    @staticmethod
    def setup_context(ctx, inputs, output):
        ctx.scale = inputs[1]
        ctx.save_for_backward(output)
        ctx.save_for_forward(output)

    @staticmethod
    def backward(ctx, grad):
        return grad * ctx.saved_tensors[0] * ctx.scale, None

    @staticmethod
    def jvp(ctx, tangent, _):
        return tangent * ctx.saved_tensors[0] * ctx.scale


class Double(Function):
    """In place."""

    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(2)

    backward = staticmethod(lambda ctx, grad: grad * 2)
    jvp = staticmethod(lambda ctx, tangent: tangent.mul_(2))


@pytest.mark.parametrize("function", [ScaledExp.apply, lambda x: ScaledExp.apply(x, scale=0.5)])
def test_setup_context_with_a_saved_output_in_every_mode(function):
    x = leaf([0.1, 0.7])
    assert gradcheck(function, x, check_forward_ad=True, check_batched_grad=True)
    assert gradgradcheck(function, x, check_fwd_over_rev=True, gen_non_contig_grad_outputs=True)


def test_mark_dirty_on_a_view_changes_the_base():
    def function(x):
        base = x * x
        Double.apply(base[1:])
        return base

    assert gradcheck(function, leaf([1.0, 2.0, 3.0]), check_forward_ad=True)
    with raises("leaf Variable"):
        Double.apply(leaf([1.0]))


def test_once_differentiable_refuses_a_second_derivative():
    class Square(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.save_for_backward(x)
            return x * x

        backward = staticmethod(
            once_differentiable(lambda ctx, grad: grad * 2 * ctx.saved_tensors[0])
        )

    x = leaf(3.0)
    (slope,) = torch.autograd.grad(Square.apply(x), x, create_graph=True)
    same(slope, 6)
    with raises("once_differentiable"):
        torch.autograd.grad(slope + x, x)


def test_a_function_without_jvp_refuses_a_tangent():
    class Plain(Function):
        forward = staticmethod(lambda ctx, x: x * 2)

    with forward_ad.dual_level(), raises("jvp", NotImplementedError):
        Plain.apply(forward_ad.make_dual(const(1.0), const(1.0)))


@pytest.mark.parametrize("fast_mode", [False, True])
@pytest.mark.parametrize(
    ("backward", "jvp", "phrase"),
    [(3, 2, "Jacobian mismatch for output 0"), (2, 3, "forward mode")],
)
def test_gradcheck_catches_a_wrong_derivative(backward, jvp, phrase, fast_mode):
    members = {
        "forward": lambda ctx, x: x * 2,
        "backward": lambda ctx, g: g * backward,
        "jvp": lambda ctx, t: t * jvp,
    }
    wrong = type("Wrong", (Function,), {name: staticmethod(each) for name, each in members.items()})
    x, options = leaf([1.0, 2.0]), {"check_forward_ad": True, "fast_mode": fast_mode}
    with raises(phrase):
        gradcheck(wrong.apply, x, **options)
    assert gradcheck(wrong.apply, x, raise_exception=False, **options) is False
    same(x, [1, 2], rtol=0, atol=0)


def test_gradcheck_catches_a_backward_that_cannot_take_none():
    class Careless(Function):
        @staticmethod
        def forward(ctx, x):
            ctx.set_materialize_grads(False)
            return x * 2

        backward = staticmethod(lambda ctx, grad: grad * 2)

    with raises("undefined output grads"):
        gradcheck(Careless.apply, leaf([1.0]))
    assert gradcheck(Careless.apply, leaf([1.0]), check_undefined_grad=False)
