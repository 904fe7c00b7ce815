import copy
import pickle

import numpy as np
import pytest

import autograd_gpu as torch
from support.checks import raises


class Labelled(torch.Tensor):
    pass


class WithUnit(torch.Tensor):
    def __new__(cls, data, unit):
        self = super().__new__(cls, data)
        self.unit = unit
        return self


@pytest.mark.parametrize(
    ("data", "dtype"),
    [
        ([True, 2], torch.int64),
        ([1, 2.0], torch.float32),
        ([1, 2j], torch.complex64),
        ([], torch.float32),
        (np.float64(1), torch.float64),
        ([np.ones(2, np.int16), np.ones(2, np.uint8)], torch.int16),
        ([torch.tensor(1), torch.tensor(2.0, dtype=torch.float64)], torch.float64),
    ],
)
def test_tensor_infers_the_dtype(data, dtype):
    assert torch.tensor(data).dtype is dtype


def test_only_tensor_copies_an_array():
    array = np.zeros(2)
    made = torch.tensor(array), torch.as_tensor(array), torch.from_numpy(array)
    array[0] = 1
    assert [each[0].item() for each in made] == [0, 1, 1]


def test_tensor_reads_sizes_data_or_a_tensor():
    assert [torch.Tensor(*args).shape for args in [(), (2,), (2, 3), (torch.Size([4, 1]),)]] == [
        (0,),
        (2,),
        (2, 3),
        (4, 1),
    ]
    assert repr(torch.Tensor((2, 3))) == "tensor([2., 3.])"
    assert torch.Tensor(np.arange(2)).dtype is torch.float32
    x = torch.ones(2, requires_grad=True)
    torch.Tensor(x).sum().backward()
    assert x.grad.tolist() == [1, 1]
    with raises("must be a sequence", TypeError):
        torch.Tensor(2.5)


def test_subclasses():
    assert repr(Labelled([1])) == "Labelled([1.])"
    length = WithUnit(torch.ones(2), "m")
    assert (type(length), length.unit, length.sum().item()) == (WithUnit, "m", 2)
    x = torch.ones(2, requires_grad=True)
    assert x.as_subclass(Labelled).grad_fn is not None
    made = torch.Tensor._make_subclass(Labelled, x * 2, True)
    assert (type(made), made.is_leaf, made.requires_grad) == (Labelled, True, True)


def test_legacy_types(device):
    assert torch.LongTensor([1.9]).tolist() == [1]
    assert torch.BoolTensor(2, 1).shape == (2, 1)
    x = torch.ones(1, device=device)
    assert isinstance(x, torch.FloatTensor) == (device == "cpu")
    assert not isinstance(x, torch.DoubleTensor)
    assert x.type() == "autograd_gpu." + "cuda." * x.is_cuda + "FloatTensor"
    assert x.type(x.type()) is x
    for kind in (torch.LongTensor, "torch.LongTensor"):
        assert isinstance(x.type(kind), torch.LongTensor)
    assert (x.type(torch.int8).dtype, x.type(torch.int8).device) == (torch.int8, x.device)
    assert (x.long().new([2.5]).tolist(), x.new(2).device) == ([2], x.device)
    with raises("invalid type", ValueError):
        x.type("float")
    with raises("expected autograd_gpu.int64", TypeError):
        torch.LongTensor(x)


def test_factory_options():
    x = torch.empty(size=(2, 3), layout=torch.strided, pin_memory=False)
    assert (x.layout, x.is_sparse, x.nelement(), torch.numel(x), x.ndimension()) == (
        torch.strided,
        False,
        6,
        6,
        2,
    )
    assert torch.empty(1, 2, 3, 4, memory_format=torch.channels_last).stride() == (24, 1, 8, 2)
    for factory in (torch.eye, torch.arange, torch.randn):
        assert factory(2, dtype=float, requires_grad=True).is_leaf
    with raises("unexpected keyword argument 'names'", TypeError):
        torch.zeros(2, names=["rows"])
    with raises("pin_memory()", NotImplementedError):
        torch.zeros(2, pin_memory=True)


def test_linspace_ends_exactly():
    assert torch.linspace(0.1, 0.7, 37, dtype=torch.float64)[[0, -1]].tolist() == [0.1, 0.7]


def test_limits():
    assert torch.finfo() == torch.finfo(torch.complex64) != torch.finfo(torch.float64)
    assert (torch.finfo(torch.bfloat16).eps, torch.iinfo(torch.int8).min) == (2**-7, -128)
    with raises("iinfo", TypeError):
        torch.finfo(torch.int64)
    with raises("integer input type", TypeError):
        torch.iinfo(torch.bool)


def test_predicates():
    assert (torch.is_tensor(torch.ones(1)), torch.is_tensor(np.ones(1))) == (True, False)
    assert (torch.is_floating_point(torch.ones(1)), torch.is_complex(torch.ones(1))) == (
        True,
        False,
    )


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_keeps_everything_but_the_memory(duplicate, device):
    x = torch.randn(2, 3, dtype=torch.bfloat16).t().to(device)
    x = torch.Tensor._make_subclass(Labelled, x, True)
    x.label = ["weight"]
    x.sum().backward()
    twin = duplicate(x)
    assert torch.equal(twin, x)
    for name in ("__class__", "dtype", "device", "requires_grad", "is_leaf", "label"):
        assert getattr(twin, name) == getattr(x, name)
    assert twin.stride() == x.stride()
    assert twin.data_ptr() != x.data_ptr()
    assert twin.label is not x.label
    for shape in [(), (0, 2)]:
        assert duplicate(torch.ones(shape, device=device)).shape == shape


def test_deepcopy_keeps_sharing_and_gradients(device):
    x = torch.zeros(4, device=device, requires_grad=True)
    x.grad = torch.ones_like(x)
    whole, part = copy.deepcopy([x, x.detach()[2:]])
    part.fill_(5)
    assert (whole.tolist(), x.tolist()) == ([0, 0, 5, 5], [0] * 4)
    assert whole.grad.tolist() == [1] * 4
    assert whole.grad.data_ptr() != x.grad.data_ptr()
    with raises("graph leaves"):
        copy.deepcopy(x * 2)


def test_a_shallow_copy_shares_memory():
    x = torch.zeros(2)
    copy.copy(x).add_(1)
    assert x.tolist() == [1, 1]


def test_a_pickled_view_holds_only_its_own_elements():
    assert len(pickle.dumps(torch.zeros(10_000)[:2])) < 1000


@pytest.mark.cuda
def test_pinned_memory():
    x = torch.arange(6.0).view(2, 3).t()
    pinned = x.pin_memory()
    assert (x.is_pinned(), pinned[1:].is_pinned(), pinned.clone().is_pinned()) == (
        False,
        True,
        False,
    )
    assert pinned.pin_memory() is pinned
    assert pinned.cuda().tolist() == x.tolist()
    assert torch.empty(0).pin_memory().is_pinned()
    with raises("only CPU tensors"):
        x.cuda().pin_memory()


@pytest.mark.parametrize(
    ("call", "kind", "phrase"),
    [
        (lambda: torch.tensor([1j], dtype=torch.float32), TypeError, "complex data"),
        (lambda: torch.tensor([2**63]), OverflowError, "64 bits"),
        (lambda: torch.tensor("text"), TypeError, "invalid data type"),
        (lambda: torch.tensor([torch.ones(2)]), ValueError, "use stack()"),
        (lambda: torch.arange(0, 1, 0.1, dtype=torch.int64), RuntimeError, "nonzero"),
        (lambda: torch.arange(2, dtype=torch.bool), NotImplementedError, "bool"),
        (torch.arange, TypeError, "arange"),
    ],
)
def test_values_that_do_not_fit_are_refused(call, kind, phrase):
    with raises(phrase, kind):
        call()


def test_deep_copies_of_views_in_other_dtypes_stay_tied(device):
    memory = torch.arange(11, dtype=torch.uint8, device=device)
    number = torch.zeros(1, dtype=torch.complex64, device=device)
    views = [memory[4:8].view(torch.int32), memory, number, torch.view_as_real(number)]
    word, bytes_, twin, parts = copy.deepcopy(views)
    word.fill_(-1)
    twin.fill_(1 + 2j)
    assert bytes_.tolist() == [0, 1, 2, 3, 255, 255, 255, 255, 8, 9, 10]
    assert parts.tolist() == [[1, 2]]
    assert (memory.tolist(), number.tolist()) == (list(range(11)), [0])
