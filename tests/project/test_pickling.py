"""A module or a loader that holds a public function can be pickled."""

import pickle

import pytest

import autograd_gpu as torch
from docs.make_reference import PAGES, public_members


def survives(value):
    try:
        return pickle.loads(pickle.dumps(value)) == value
    except (pickle.PicklingError, AttributeError):
        return False


@pytest.mark.parametrize("namespace", [name for names in PAGES.values() for name in names])
def test_every_public_callable_is_pickled_by_name(namespace):
    members = public_members(namespace)
    assert [name for name, each in members.items() if callable(each) and not survives(each)] == []


def test_every_method_of_a_tensor_is_pickled_by_name():
    names = [name for name in dir(torch.Tensor) if name[0] != "_" or name.endswith("__")]
    members = {name: getattr(torch.Tensor, name) for name in names}
    assert [name for name, each in members.items() if callable(each) and not survives(each)] == []
