from collections import OrderedDict

import pytest

import autograd_gpu as torch
from autograd_gpu import nn
from support.checks import raises


@pytest.mark.parametrize("make", [nn.ModuleList, lambda modules: nn.Sequential(*modules)])
def test_sequences_behave_like_lists(make):
    a, b, c, d = (nn.Identity() for _ in range(4))
    sequence = make([a, b])
    sequence.append(c).insert(-1, d)
    assert list(sequence) == [a, b, d, c]
    assert (sequence[-1], list(sequence[1::2])) == (c, [b, c])
    assert sequence.pop(1) is b
    sequence[0] = b
    sequence += make([a])
    del sequence[1:3]
    assert dict(sequence.named_children()) == {"0": b, "1": a}
    assert list(sequence + sequence) == [b, a, b, a]
    with raises("index 2 is out of range", IndexError):
        sequence[2]
    with raises("Module or None expected", TypeError):
        sequence.insert(0, torch.relu)
    assert list(sequence) == [b, a]


def test_a_slice_of_a_sequential_keeps_the_names_and_can_grow():
    named = nn.Sequential(OrderedDict(first=nn.ReLU(), second=nn.Tanh()))
    assert named[1:].second is named.second
    tail = (named * 2)[2:]
    assert len(tail.append(nn.ReLU())) == 3


def test_module_dict():
    a, b = nn.ReLU(), nn.Tanh()
    modules = nn.ModuleDict({"b": b, "a": a})
    modules.update([("c", a)])
    del modules["a"]
    assert (list(modules.items()), "a" in modules) == ([("b", b), ("c", a)], False)
    assert (modules.pop("b"), len(modules), modules.c) == (b, 1, a)
    with raises("#0 is not a pair", ValueError):
        modules.update([("d",)])


def test_parameter_list():
    values = nn.ParameterList([torch.ones(1), "note"])
    values += [nn.Parameter(torch.ones(2))]
    values[0] = torch.ones(3)
    assert [len(each) for each in values.parameters()] == [3, 2]
    assert list(values.state_dict()) == ["0", "2"]
    assert values[1:][-1] is values[2]
    assert "(0): Parameter containing: [autograd_gpu.float32 of size 3]" in repr(values)
    with raises("expects an iterable", TypeError):
        values.extend(torch.ones(2))


def test_parameter_dict():
    values = nn.ParameterDict({"b": torch.ones(1), "a": torch.ones(2)})
    assert isinstance(values.setdefault("c", torch.ones(3)), nn.Parameter)
    assert list(values.state_dict()) == list(values.keys()) == ["a", "b", "c"]
    twin = values.copy()
    assert values.pop("a") is twin.get("a")
    values.clear()
    assert (list(values.parameters()), values.get("a", 1), len(twin)) == ([], 1, 3)
    with pytest.raises(KeyError):
        values["training"]


def test_a_sequential_is_repeated_in_place():
    layers = [nn.ReLU(), nn.Tanh()]
    chain = same_chain = nn.Sequential(*layers)
    chain *= 2
    assert list(same_chain) == layers * 2


def test_a_parameter_dict_in_reverse():
    parameters = nn.ParameterDict([(name, torch.ones(1)) for name in "ab"])
    assert list(reversed(parameters)) == ["b", "a"]
