import copy
import pickle
import weakref

import pytest

import autograd_gpu as torch
from autograd_gpu import nn
from support.checks import no_gc, raises, same


class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.first = nn.Linear(2, 2)
        self.rest = nn.Sequential(nn.Tanh(), nn.Linear(2, 2, bias=False))
        self.rest[1].weight = self.first.weight
        self.scale = nn.Parameter(torch.ones(1))
        self.count = nn.Buffer(torch.tensor(0))
        self.register_buffer("shift", torch.zeros(2), persistent=False)

    def forward(self, x):
        return self.rest(self.first(x)) * self.scale + self.shift


def names(pairs):
    return [name for name, _ in pairs]


def test_members_are_listed_once_and_in_order():
    model = Model()
    assert names(model.named_parameters()) == ["scale", "first.weight", "first.bias"]
    assert names(model.named_parameters("m", remove_duplicate=False))[-1] == "m.rest.1.weight"
    assert names(model.named_parameters(recurse=False)) == ["scale"]
    assert names(model.named_buffers()) == ["count", "shift"]
    assert names(model.named_modules()) == ["", "first", "rest", "rest.0", "rest.1"]
    assert {"scale", "count", "first", "forward"} <= set(dir(model))
    visited = []
    model.apply(visited.append)
    assert visited == [model.first, *model.rest, model.rest, model]


def test_assignment_moves_a_name_between_kinds():
    model = Model()
    model.shift = torch.ones(2)
    assert "shift" not in model.state_dict()
    model.shift = nn.Parameter(torch.ones(2))
    model.scale = model.first = None
    del model.count
    assert list(model.state_dict()) == ["shift", "rest.1.weight"]
    assert model.scale is None
    assert not hasattr(model, "count")


@pytest.mark.parametrize(
    ("action", "phrase", "kind"),
    [
        (lambda m: setattr(m, "scale", torch.ones(1)), "'Tensor' as parameter 'scale'", TypeError),
        (lambda m: setattr(m, "first", 3), "'int' as module 'first'", TypeError),
        (lambda m: setattr(m, "count", 3), "'int' as buffer 'count'", TypeError),
        (lambda m: m.register_buffer("a.b", None), 'can\\\'t contain "."', KeyError),
        (lambda m: m.register_buffer("", None), "empty string", KeyError),
        (lambda m: m.register_buffer(1, None), "should be a string", TypeError),
        (lambda m: m.add_module("scale", nn.ReLU()), "already exists", KeyError),
        (lambda m: setattr(Model.__new__(Model), "x", m), "before Module.__init__", AttributeError),
        (lambda m: m.absent, "'Model' object has no attribute 'absent'", AttributeError),
        (lambda m: m.get_submodule("rest.2"), "no attribute `2`", AttributeError),
        (lambda m: m.get_submodule("scale"), "not an nn.Module", AttributeError),
        (lambda m: m.get_parameter("count"), "not an nn.Parameter", AttributeError),
        (lambda m: m.get_buffer("scale"), "not a buffer", AttributeError),
        (lambda m: m.set_submodule("new", nn.ReLU(), True), "no attribute `new`", AttributeError),
        (lambda m: m.to(torch.int64), "only accepts floating point", TypeError),
        (lambda m: m.train("yes"), "expected to be boolean", ValueError),
        (lambda m: nn.Module()(), 'missing the required "forward"', NotImplementedError),
        (lambda m: nn.Parameter([1.0]), "must be a Tensor", TypeError),
        (lambda m: nn.Parameter(m.count), "can require gradients", RuntimeError),
    ],
)
def test_misuse(action, phrase, kind):
    with raises(phrase, kind):
        action(Model())


def test_dotted_names():
    model, relu = Model(), nn.ReLU()
    model.set_submodule("rest.0", relu)
    assert model.get_submodule("rest.0") is relu
    assert model.get_submodule("") is model
    assert model.get_parameter("rest.1.weight") is model.first.weight
    assert model.get_buffer("count") is model.count


def test_modes_reach_all_descendants():
    model = Model().eval().requires_grad_(False)
    assert not any(each.training for each in model.modules())
    assert not model(torch.ones(2)).requires_grad


def test_to_keeps_parameters_ties_and_gradients(device):
    model = Model()
    weight, loss = model.first.weight, model(torch.ones(2)).sum()
    loss.backward()
    before = weight.grad.clone()
    model.to(device, torch.float64)
    assert model.first.weight is model.rest[1].weight is weight
    assert {each.dtype for each in (weight, weight.grad, model.shift)} == {torch.float64}
    assert {each.device.type for each in (weight, weight.grad, model.count)} == {device}
    assert model.count.dtype is torch.int64
    model(torch.ones(2).to(weight)).sum().backward()  # while the old graph is alive
    same(weight.grad, 2 * before, 1e-5)


@pytest.mark.parametrize("name", ["half", "bfloat16", "double"])
def test_casts(name):
    model = getattr(Model(), name)()
    assert (model.scale.dtype, model.count.dtype) == (getattr(torch, name), torch.int64)
    assert model.float().shift.dtype is torch.float32


def test_a_memory_format_applies_where_the_rank_fits():
    model = nn.ParameterList([torch.ones(2, 3, 4, 5), torch.ones(2)])
    assert model.to(memory_format=torch.channels_last)[0].stride() == (60, 1, 15, 3)


def test_zero_grad():
    model = Model()
    model(torch.ones(2)).sum().backward()
    model.zero_grad(set_to_none=False)
    same(model.scale.grad, [0])
    model.zero_grad()
    assert model.scale.grad is None


def test_zero_grad_keeps_gradients_in_their_flat_buffer():
    layer, flat = nn.Linear(2, 1), torch.ones(3)
    layer.weight.grad, layer.bias.grad = flat[None, :2], flat[2:]
    layer.zero_grad(set_to_none=False)
    layer(torch.full((2,), 3.0)).sum().backward()
    same(flat, [3, 3, 1])


@pytest.mark.parametrize(
    "duplicate", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))]
)
def test_a_copy_is_tied_within_but_not_to_the_original(duplicate):
    model = Model()
    model.scale.requires_grad_(False).note = ["frozen"]
    output = model(torch.ones(2))
    twin = duplicate(model)
    nn.init.zeros_(model.first.weight)
    assert twin.first.weight is twin.rest[1].weight
    assert [type(each) for each in twin.parameters()] == [nn.Parameter] * 3
    assert (twin.scale.requires_grad, twin.scale.note) == (False, ["frozen"])
    same(twin(torch.ones(2)), output)
    twin(torch.ones(2)).sum().backward()
    assert twin.first.bias.grad is not None
    assert model.first.bias.grad is None


def test_a_parameter_shares_memory_and_gives_plain_tensors():
    data = torch.ones(2)
    parameter = nn.Parameter(data)
    assert parameter.data_ptr() == data.data_ptr()
    assert not data.requires_grad
    assert {type(each) for each in (parameter * 2, parameter[0], parameter.data)} == {torch.Tensor}


def test_a_module_is_freed_without_the_collector():
    with no_gc():
        model = Model()
        model.first.register_full_backward_hook(lambda *_: None)
        model(torch.ones(2, requires_grad=True)).sum().backward()
        references = [weakref.ref(each) for each in (model, model.first, model.first.weight)]
        del model
        assert [each() for each in references] == [None] * 3


def test_state_dict_round_trip(device):
    source, target = Model(), Model().to(device)
    state = source.state_dict()
    assert list(state) == ["scale", "count", "first.weight", "first.bias", "rest.1.weight"]
    assert not state["scale"].requires_grad
    assert source.state_dict(prefix="m.", keep_vars=True)["m.scale"] is source.scale
    assert repr(target.load_state_dict(state)) == "<All keys matched successfully>"
    same(target.rest[1].weight, source.first.weight)


def test_loading_reports_every_problem():
    model = Model()
    state = model.state_dict() | {"rest.1.bias": torch.ones(2), "gone.x": 1, "scale.x": 1}
    del state["count"]
    missing, unexpected = model.load_state_dict(state, strict=False)
    assert (missing, sorted(unexpected)) == (["count"], ["gone.x", "rest.1.bias", "scale.x"])
    with pytest.raises(RuntimeError) as caught:
        model.load_state_dict(state | {"scale": torch.ones(3), "first.bias": [0, 0]})
    for phrase in (
        'Missing key(s) in state_dict: "count"',
        "Unexpected",
        "size mismatch for scale",
    ):
        assert phrase in str(caught.value)
    assert "received <class 'list'>" in str(caught.value)


def test_assign_adopts_the_tensors():
    state, model = Model().double().state_dict(), Model().requires_grad_(False)
    model.load_state_dict(state, assign=True)
    assert model.scale.data_ptr() == state["scale"].data_ptr()
    assert model.count is state["count"]
    assert (type(model.scale), model.scale.requires_grad) == (nn.Parameter, False)


def test_extra_state():
    class Counter(nn.Module):
        def get_extra_state(self):
            return self.calls

        def set_extra_state(self, state):
            self.calls = state

    model = nn.Sequential(Counter())
    model.load_state_dict({"0._extra_state": 3})
    assert model.state_dict() == {"0._extra_state": 3}


def test_to_empty_keeps_the_parameters_and_their_ties(device):
    model = nn.Sequential(nn.Linear(2, 2), nn.Linear(2, 2), nn.BatchNorm1d(2))
    weight = model[1].weight = model[0].weight
    assert model.to_empty(device=device) is model
    assert model[0].weight is model[1].weight is weight
    assert {each.device.type for each in model.state_dict().values()} == {device}


@pytest.mark.parametrize("kind", [torch.float64, torch.DoubleTensor, "torch.DoubleTensor"])
def test_type_takes_whatever_a_tensors_does(kind):
    assert nn.Linear(2, 2).type(kind).weight.dtype is torch.float64


def test_zero_grad_honours_subclasses():
    zeroed = []

    class Noting(torch.Tensor):
        def zero_(self):
            zeroed.append(self)
            return super().zero_()

    class Elsewhere(torch.nn.Parameter):
        grad = property(lambda self: self.main_grad)

    layer = torch.nn.Linear(1, 1)
    layer.weight, layer.bias.grad = Elsewhere(torch.ones(1, 1)), torch.ones(1).as_subclass(Noting)
    layer.weight.main_grad = torch.ones(1, 1)
    layer.zero_grad(set_to_none=False)
    assert layer.weight.main_grad.item() == 0 == layer.bias.grad.item() and len(zeroed) == 1
