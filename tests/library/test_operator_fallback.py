"""Custom operators that have a device kernel but no autograd kernel."""

import pytest

import autograd_gpu as torch
from support.checks import no_warnings, raises, same
from support.graphs import const, define_op, in_threads, leaf

pytestmark = pytest.mark.usefixtures("on_each_device")


library = torch.library


def opaque_double():
    return define_op("opaque(Tensor x) -> Tensor", lambda x: x.detach() * 2)


def test_mode_is_warn_by_default_and_shared_by_all_threads():
    assert library.get_autograd_fallback_mode() == "warn"
    library.set_autograd_fallback_mode("nothing")
    assert in_threads(library.get_autograd_fallback_mode) == ["nothing"]
    with pytest.raises((RuntimeError, ValueError), match="loud"):
        library.set_autograd_fallback_mode("loud")
    assert library.get_autograd_fallback_mode() == "nothing"


def test_warning_comes_in_backward_and_no_gradient_passes_an_opaque_kernel():
    x = leaf([1.0, 2.0])
    with no_warnings():
        y = opaque_double()(x)
    same(y, [2, 4])
    assert y.requires_grad
    with pytest.warns(UserWarning, match="opaque.*autograd kernel"):
        y.sum().backward()
    assert x.grad is None


@pytest.mark.parametrize("mode", ["warn", "nothing"])
def test_kernel_that_records_its_own_history_keeps_its_gradient(mode):
    class Steep(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: x * 2)
        backward = staticmethod(lambda ctx, grad: grad * 7)

    library.set_autograd_fallback_mode(mode)
    x = leaf(3.0)
    y = define_op("steep(Tensor x) -> Tensor", lambda x: Steep.apply(x) + x * x)(x)
    with pytest.warns(UserWarning, match="autograd kernel") if mode == "warn" else no_warnings():
        y.backward()
    same(x.grad, 13)


def test_only_floating_and_complex_results_require_grad():
    dtypes = (torch.float32, torch.complex128, torch.int64, torch.bool)
    op = define_op(
        "casts(Tensor x) -> (Tensor, Tensor, Tensor, Tensor)",
        lambda x: tuple(x.detach().to(d) for d in dtypes),
    )
    assert [out.requires_grad for out in op(leaf([1.0]))] == [True, True, False, False]


def test_fallback_stays_out_when_no_gradient_is_wanted():
    op, x, w = opaque_double(), leaf(1.0), leaf(3.0)
    assert not op(const(1.0)).requires_grad
    with torch.no_grad():
        assert not op(x).requires_grad
    with no_warnings():
        same(torch.autograd.grad(op(x) * w, w)[0], 2)
    library.set_autograd_fallback_mode("nothing")
    assert not op(x).requires_grad


@pytest.mark.parametrize("key", ["Autograd", "CompositeImplicitAutograd"])
def test_kernel_registered_for_autograd_gives_no_warning(key):
    x = leaf(3.0)
    with no_warnings():
        define_op("square(Tensor x) -> Tensor", lambda x: x * x, key)(x).backward()
    same(x.grad, 6)


def test_error_mode_refuses_to_differentiate():
    library.set_autograd_fallback_mode("error")
    assert library.get_autograd_fallback_mode() == "error"
    op = opaque_double()
    same(op(const(1.0)), 2)
    with raises("opaque"):
        op(leaf(1.0)).backward()


def test_lists_of_tensors_are_searched_in_arguments_and_results():
    op = define_op(
        "each(Tensor[] xs, float by) -> Tensor[]", lambda xs, by: [x.detach() * by for x in xs]
    )
    outputs = op([const(1.0), leaf(2.0)], 3.0)
    assert [(out.item(), out.requires_grad) for out in outputs] == [(3, True), (6, True)]
    with pytest.warns(UserWarning, match="autograd kernel"):
        outputs[0].backward()
