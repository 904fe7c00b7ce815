import pytest

import autograd_gpu as torch
from autograd_gpu import Tensor, library
from support.checks import raises, same
from support.graphs import const, current_device, define_op, leaf

pytestmark = pytest.mark.usefixtures("on_each_device")


def test_custom_op_needs_a_gradient_and_then_has_two():
    @library.custom_op("custom::power", mutates_args=())
    def power(x: Tensor, *, exponent: int = 2) -> Tensor:
        return torch.tensor(x.numpy(force=True) ** exponent, device=x.device)

    x = leaf([1.0, 2.0])
    with raises("custom::power: an autograd kernel was not registered"):
        power(x).sum().backward()

    def setup_context(ctx, inputs, keyword_only_inputs, output):
        ctx.save_for_backward(*inputs)
        ctx.exponent = keyword_only_inputs["exponent"]

    def backward(ctx, grad):
        return grad * ctx.exponent * power(*ctx.saved_tensors, exponent=ctx.exponent - 1)

    power.register_autograd(backward, setup_context=setup_context)
    same(torch.ops.custom.power(x, exponent=3), [1, 8])
    assert torch.autograd.gradgradcheck(lambda x: power(x, exponent=3), x)
    with raises("Expected a value of type 'Tensor' for argument 'x'"):
        power(2.0)


def test_lists_of_tensors_get_lists_of_gradients():
    @library.custom_op("custom::scale_all", mutates_args=())
    def scale_all(tensors, by):
        return [each * by for each in tensors]

    def backward(ctx, grads):
        assert ctx.needs_input_grad == ([True, False], False)
        return [grads[0] * 3, None], None

    scale_all.register_autograd(backward)
    x = leaf(1.0)
    first, second = scale_all([x, const(2.0)], 3)
    (first * second).backward()
    same(x.grad, 18)


def test_a_declared_write_counts_as_an_in_place_change():
    @library.custom_op("custom::clear", mutates_args=["x"])
    def clear(x):
        x.data.zero_()

    factor = const(2.0)
    loss = leaf(1.0) * factor
    clear(factor)
    with raises("modified by an inplace operation"):
        loss.backward()
    with raises("non-functional"):
        clear.register_autograd(lambda ctx: None)


def test_an_in_place_kernel_without_autograd_warns_through_the_base():
    fill = define_op(
        "fill(Tensor(a!) out, Tensor x) -> Tensor(a!)",
        lambda out, x: out.detach().copy_(x.detach()) * 0 + out,
    )
    x, base = leaf([1.0]), const([0.0, 0.0])
    fill(base[:1], x)
    assert base.requires_grad
    with pytest.warns(UserWarning, match="autograd kernel"):
        base.sum().backward()


def test_kernels_are_chosen_by_device_and_overloads_by_arguments():
    lib = library.Library("chosen", "DEF")
    lib.define("pick.tensor(Tensor x, Tensor y) -> str")
    lib.define('pick.number(Tensor x, float y=1.5, *, int[] dims=[0, 1], str tag="a,b") -> str')
    lib.impl("pick.tensor", lambda x, y: "cpu", "CPU")
    library.impl(lib, "pick.tensor", "CUDA")(lambda x, y: "cuda")
    library.impl(
        "chosen::pick.number", "default", lambda x, y, *, dims, tag: (y, dims, tag), lib=lib
    )
    x = const(1.0)
    assert torch.ops.chosen.pick(x, x) == current_device()
    assert torch.ops.chosen.pick(x) == torch.ops.chosen.pick.number(x) == (1.5, [0, 1], "a,b")
    with raises("already a kernel"):
        lib.impl("pick.tensor", print, "CPU")
    with raises("single DEF"):
        library.Library("chosen", "DEF")
    del lib
    assert not hasattr(torch.ops.chosen, "pick")


def test_mistakes_are_named():
    lib = library.Library("mistakes", "FRAGMENT")
    with raises("cannot parse the argument 'Tensor'"):
        lib.define("bad(Tensor) -> Tensor")
    with raises("mistakes::absent does not exist"):
        lib.impl("absent", print)
    library.define("mistakes::bare", "(Tensor x) -> Tensor", lib=lib)
    with raises("Could not run 'mistakes::bare'", NotImplementedError):
        torch.ops.mistakes.bare(const(1.0))
    with raises("unknown dispatch key", ValueError):
        lib.impl("bare", print, "TPU")
