import math

import numpy as np
import pytest

import autograd_gpu as torch
from autograd_gpu.testing import assert_close, make_tensor
from support.checks import raises

ONES = torch.ones(2, 2)


@pytest.mark.parametrize(
    ("actual", "expected", "phrase", "remedy"),
    [
        (ONES + 1e-3, ONES, "Mismatched elements: 4 / 4 (100.0%)", {"rtol": 2e-3, "atol": 0}),
        (1.0, 1.001, "Scalars are not close", {"rtol": 0, "atol": 0.01}),
        (np.arange(2), np.array([0, 2]), "Tensor-likes are not equal", {"rtol": 0, "atol": 1}),
        (
            torch.tensor([2**62]),
            torch.tensor([2**62 + 1]),
            "absolute difference: 1 ",
            {"rtol": 0, "atol": 1},
        ),
        (ONES * math.nan, ONES * math.nan, "difference: nan", {"equal_nan": True}),
        (ONES.double(), ONES, "attribute 'dtype'", {"check_dtype": False}),
        ({"a": [0, 1]}, {"a": (0, 2)}, "for item ['a'][1]", {"rtol": 1, "atol": 0}),
    ],
)
def test_a_difference_is_reported_unless_it_is_allowed(actual, expected, phrase, remedy):
    with raises(phrase, AssertionError):
        assert_close(actual, expected)
    assert_close(actual, expected, **remedy)


@pytest.mark.parametrize(
    ("actual", "expected", "options", "kind", "phrase"),
    [
        (ONES, ONES[0], {}, AssertionError, "attribute 'shape'"),
        (ONES, ONES.t(), {"check_stride": True}, AssertionError, "attribute 'stride()'"),
        (ONES, ONES * math.inf, {}, AssertionError, "not close"),
        (ONES > 0, ONES < 0, {}, AssertionError, "not equal"),
        (ONES * 1j, ONES * -1j, {}, AssertionError, "absolute difference: 2.0"),
        ([1], [1, 2], {}, AssertionError, "length of the sequences"),
        ({"a": 1}, {"b": 1}, {}, AssertionError, "keys of the mappings"),
        (None, ONES, {}, AssertionError, "None mismatch"),
        (1, 2, {"msg": "mine"}, AssertionError, "mine"),
        (1, 2, {"msg": str.upper}, AssertionError, "EXPECTED 2 BUT GOT 1"),
        (ONES, 1.0, {}, TypeError, "No comparison pair"),
        (
            ONES.as_subclass(type("Mine", (torch.Tensor,), {})),
            ONES,
            {"allow_subclasses": False},
            TypeError,
            "Mine",
        ),
        (ONES, ONES, {"rtol": 1}, ValueError, "got no atol"),
    ],
)
def test_refusals(actual, expected, options, kind, phrase):
    with raises(phrase, kind):
        assert_close(actual, expected, **options)


def test_the_message_locates_the_worst_element():
    with pytest.raises(AssertionError) as caught:
        assert_close(torch.tensor([1.0, 2.0, 9.0]), torch.tensor([1.0, 1.0, 6.0]))
    assert str(caught.value).splitlines()[-2:] == [
        "Greatest absolute difference: 3.0 at index (2,) (up to 1e-05 allowed)",
        "Greatest relative difference: 1.0 at index (1,) (up to 1.3e-06 allowed)",
    ]


def test_the_default_tolerance_follows_the_dtype():
    assert_close(
        [ONES.bfloat16() + 0.01, ONES * math.inf, ONES[:0]],
        [ONES.bfloat16(), ONES * math.inf, ONES[:0]],
    )
    with raises("not close", AssertionError):
        assert_close(ONES.double() + 1e-6, ONES.double())


@pytest.mark.cuda
def test_devices():
    with raises("attribute 'device'", AssertionError):
        assert_close(ONES.cuda(), ONES)
    assert_close(ONES.cuda(), ONES, check_device=False)


@pytest.mark.parametrize(
    ("dtype", "low", "high"),
    [
        (torch.bool, 0, 1),
        (torch.uint8, 0, 9),
        (torch.int64, -9, 9),
        (torch.float16, -9, 9),
        (torch.complex64, -9, 9),
    ],
)
def test_make_tensor_fills_the_default_range(dtype, low, high):
    x = make_tensor(50, 20, dtype=dtype, device="cpu")
    assert (x.shape, x.dtype) == ((50, 20), dtype)
    values = (x.imag if dtype.is_complex else x).double()
    assert low <= values.min() < low + 0.5
    assert high - 0.5 < values.max() <= high


def test_make_tensor_options(device):
    x = make_tensor((9, 2), dtype=torch.int64, device=device, low=0, high=2, exclude_zero=True)
    assert (x == 1).all()
    x = make_tensor(
        3, 2, dtype=torch.float32, device=device, noncontiguous=True, requires_grad=True
    )
    assert (x.is_contiguous(), x.is_leaf, x.requires_grad, x.device.type) == (
        False,
        True,
        True,
        device,
    )
    for options in ({"low": 2, "high": 1}, {"low": 300, "high": 400}, {"requires_grad": True}):
        with raises("make_tensor", ValueError):
            make_tensor(1, dtype=torch.uint8, device=device, **options)
