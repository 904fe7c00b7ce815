"""Result dtypes, special values, and gradients at kinks, on both libraries."""

import itertools

import numpy as np
import pytest
import torch as pytorch

import autograd_gpu
from support.promotion import (
    BINARY,
    SHORT_NAMES,
    UNARY,
    assert_same_special_values,
    on_special_values,
)

pytestmark = pytest.mark.filterwarnings("ignore")
DTYPES = list(SHORT_NAMES.values())
TENSORS = list(itertools.product(DTYPES, [(2,), ()]))
NUMBERS = [True, 2, 2.5, 2j]


def result_dtype(lib, name, *operands):
    """None if the library refuses these operands."""
    args = [
        lib.ones(each[1], dtype=getattr(lib, each[0])) if isinstance(each, tuple) else each
        for each in operands
    ]
    try:
        return str(getattr(lib, name)(*args).dtype).rpartition(".")[2]
    except (RuntimeError, TypeError):
        return None


def differences(name, cases):
    """Where PyTorch has a real result we need the same dtype; a complex one we may lack."""
    for operands in cases:
        want, got = (result_dtype(lib, name, *operands) for lib in (pytorch, autograd_gpu))
        optional = got is None and any("complex" in str(each) or each == 2j for each in operands)
        if want in DTYPES and got != want and not optional:
            yield operands, got, want


@pytest.mark.parametrize("name", UNARY)
def test_result_dtypes_of_one_operand(name):
    assert not list(differences(name, itertools.product(TENSORS)))


@pytest.mark.parametrize("name", BINARY)
def test_result_dtypes_of_two_operands(name):
    assert not list(differences(name, itertools.product(TENSORS, TENSORS + NUMBERS)))


@pytest.mark.parametrize("name", UNARY + BINARY)
def test_special_values(name):
    got, want = (on_special_values(lib, name) for lib in (autograd_gpu, pytorch))
    assert_same_special_values(name, got, want)


@pytest.mark.parametrize(
    "name",
    [
        *(
            "relu",
            "relu6",
            "leaky_relu",
            "hardtanh",
            "hardsigmoid",
            "hardswish",
            "elu",
            "selu",
            "celu",
        ),
        *("softplus", "logsigmoid", "mish", "softsign", "silu", "gelu"),
    ],
)
def test_activations_and_their_slopes_at_kinks(name):
    def observe(lib):
        x = lib.tensor([-3.0, -1, -0.0, 0, 1, 3, 6, 20], requires_grad=True)
        y = getattr(lib.nn.functional, name)(x)
        return y.tolist(), lib.autograd.grad(y.sum(), x)[0].tolist()

    np.testing.assert_allclose(observe(autograd_gpu), observe(pytorch), rtol=1e-5, atol=1e-6)
