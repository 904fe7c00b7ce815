import pytest

import autograd_gpu as torch
from autograd_gpu import func, nn
from support.checks import raises, same


@pytest.fixture
def tied():
    model = nn.Sequential(nn.Linear(1, 1, bias=False), nn.Linear(1, 1, bias=False))
    model[1].weight = nn.init.constant_(model[0].weight, 2)
    return model


ONE, THREE = torch.ones(1), torch.full((1, 1), 3.0)


def test_gradients_equal_those_of_backward():
    model, input = nn.GRU(2, 3), torch.randn(4, 1, 2)
    parameters = {name: each.detach() for name, each in model.named_parameters()}
    grads = func.grad(lambda own: func.functional_call(model, own, input)[0].sum())(parameters)
    assert all(each.grad is None for each in model.parameters())
    model(input)[0].sum().backward()
    for name, parameter in model.named_parameters():
        same(grads[name], parameter.grad, 1e-6)
        assert not grads[name].requires_grad


def test_ties(tied):
    same(func.functional_call(tied, {"1.weight": THREE}, ONE, strict=True), [9])
    same(func.functional_call(tied, {"1.weight": THREE}, ONE, tie_weights=False), [6])
    with raises("which are tied", ValueError):
        func.functional_call(tied, {"0.weight": THREE, "1.weight": THREE + 1}, ONE)


def test_a_shared_child_is_restored(tied):
    model, weight = nn.Sequential(tied[0], tied[0]), tied[0].weight
    same(func.functional_call(model, {"0.weight": THREE}, kwargs={"input": ONE}), [9])
    assert tied[0].weight is weight


def test_an_assignment_goes_to_the_dictionary():
    class Counter(nn.Module):
        def forward(self):
            self.count = self.count + 1

    module, state = Counter(), {"count": ONE}
    module.register_buffer("count", torch.zeros(1))
    func.functional_call(module, state)
    assert (state["count"], module.count) == (2, 0)


def test_the_module_is_restored_after_an_error(tied):
    weight = tied[0].weight
    with pytest.raises(RuntimeError):
        func.functional_call(tied, ({"0.weight": THREE}, {"extra": ONE}), torch.ones(5))
    assert tied[0].weight is tied[1].weight is weight
    assert not hasattr(tied, "extra")


@pytest.mark.parametrize(
    ("given", "phrase", "kind"),
    [
        ({}, "Missing key(s): ['0.weight', '1.weight']", RuntimeError),
        ({"0.weight": THREE, "other": ONE}, "Unexpected key(s): ['other']", RuntimeError),
        ({"0.weight": 3.0}, "not a Tensor", TypeError),
        ([{"0.weight": THREE}] * 2, "multiple dictionaries", ValueError),
        ([THREE], "to be a dict", ValueError),
    ],
)
def test_bad_dictionaries(tied, given, phrase, kind):
    with raises(phrase, kind):
        func.functional_call(tied, given, ONE, strict=True)


def test_a_property_is_set_for_the_call():
    class Scale(nn.Module):
        gain = property(lambda self: self._gain, lambda self, new: setattr(self, "_gain", new))

        def forward(self):
            return self.gain

    module = Scale()
    module.gain = torch.tensor(1.0)
    same(func.functional_call(module, {"gain": torch.tensor(3.0)}), 3)
    same(module(), 1)
