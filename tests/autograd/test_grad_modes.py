"""no_grad, enable_grad and inference_mode, with and without parentheses."""

import pytest

import autograd_gpu as torch
from support.checks import raises, same
from support.graphs import const, leaf

pytestmark = pytest.mark.usefixtures("on_each_device")


def state():
    return torch.is_grad_enabled(), torch.is_inference_mode_enabled()


INSIDE = {"no_grad": (False, False), "enable_grad": (True, False), "inference_mode": (False, True)}


@pytest.mark.parametrize("ambient", [False, True])
@pytest.mark.parametrize("parentheses", [False, True])
@pytest.mark.parametrize("name", INSIDE)
def test_decorator_with_or_without_parentheses(name, parentheses, ambient):
    torch.set_grad_enabled(ambient)
    decorator = getattr(torch, name)() if parentheses else getattr(torch, name)

    @decorator
    def scale(x, *, by):
        """Scale x."""
        return (x * by).requires_grad, state()

    assert state() == (ambient, False)
    assert scale(leaf(1.0), by=2) == (name == "enable_grad", INSIDE[name])
    assert state() == (ambient, False)
    assert (scale.__name__, scale.__doc__) == ("scale", "Scale x.")


@pytest.mark.parametrize("name", ["no_grad", "inference_mode"])
def test_bare_decorator_on_a_method_restores_the_mode_after_an_error(name):
    class Model:
        @getattr(torch, name)
        def predict(self):
            raise KeyError(self, state())

    model = Model()
    with pytest.raises(KeyError) as caught:
        model.predict()
    assert caught.value.args == (model, INSIDE[name])
    assert state() == (True, False)


def test_decorated_generator_holds_the_mode_only_while_it_runs():
    @torch.no_grad
    def modes():
        yield torch.is_grad_enabled()
        yield torch.is_grad_enabled()

    assert [(inside, torch.is_grad_enabled()) for inside in modes()] == [(False, True)] * 2


def test_modes_nest_and_inference_mode_can_be_switched_off():
    with torch.no_grad():
        with torch.inference_mode():
            assert torch.inference_mode(False)(state)() == (True, False)
            assert torch.inference_mode(mode=False)(state)() == (True, False)
            assert state() == (False, True)
        with torch.set_grad_enabled(True):
            assert state() == (True, False)
        assert state() == (False, False)
    assert state() == (True, False)


def test_inference_tensor_cannot_be_saved_or_changed_outside_but_its_clone_can():
    with torch.inference_mode():
        frozen = const([1.0, 2.0]).add_(1)
    x = leaf([1.0, 1.0])
    assert frozen.is_inference() and frozen[:1].is_inference()
    with raises("saved for backward"):
        x * frozen
    (x * frozen.clone() + frozen).sum().backward()
    same(x.grad, [2, 3])
    with raises("inference tensor"):
        frozen.add_(1)
    with raises("inference tensor"):
        frozen.requires_grad_()


def test_normal_tensor_stays_normal_and_guarded_inside_inference_mode():
    h = leaf([1.0, 2.0]) * 1
    loss = h.sin().sum()
    with torch.inference_mode():
        view = h[:1]
        h.add_(1)
    assert not h.is_inference() and not view.is_inference()
    with raises("modified by an inplace operation"):
        loss.backward()
    with raises("inference mode"):
        view.mul_(2)


def test_a_decorated_generator_takes_values_and_errors_and_is_closed_in_its_mode():
    seen = []

    @torch.inference_mode()
    def echo():
        try:
            while True:
                try:
                    seen.append(((yield), state()))
                except KeyError:
                    seen.append(("error", state()))
        finally:
            seen.append(("closed", state()))

    generator = echo()
    next(generator)
    generator.send("sent")
    generator.throw(KeyError())
    generator.close()
    assert seen == [(event, INSIDE["inference_mode"]) for event in ("sent", "error", "closed")]
    assert state() == (True, False)
