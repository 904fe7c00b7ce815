import math

import numpy as np
import pytest

import autograd_gpu as torch
from autograd_gpu import nn
from autograd_gpu.nn import init
from support.checks import raises, same, to_numpy

FAN_IN, FAN_OUT = 40 * 5, 50 * 5


@pytest.mark.parametrize(
    ("fill", "args", "mean", "std"),
    [
        (init.uniform_, (1, 3), 2, 1 / math.sqrt(3)),
        (init.normal_, (1, 3), 1, 3),
        (init.xavier_uniform_, (2,), 0, math.sqrt(8 / (FAN_IN + FAN_OUT))),
        (init.xavier_normal_, (), 0, math.sqrt(2 / (FAN_IN + FAN_OUT))),
        (init.kaiming_uniform_, (1,), 0, math.sqrt(1 / FAN_IN)),
        (init.kaiming_normal_, (0, "fan_out", "relu"), 0, math.sqrt(2 / FAN_OUT)),
        (init.trunc_normal_, (1, 2, 1, 99), 1 + math.sqrt(8 / math.pi), math.sqrt(4 - 8 / math.pi)),
        (init.orthogonal_, (), 0, math.sqrt(1 / FAN_IN)),
    ],
)
def test_random_fills(fill, args, mean, std):
    parameter = nn.Parameter(torch.empty(50, 40, 5))
    assert fill(parameter, *args, generator=torch.Generator().manual_seed(1)) is parameter
    assert parameter.is_leaf
    same([to_numpy(parameter).mean(), to_numpy(parameter).std()], [mean, std], 0, 0.04 * std)
    same(fill(torch.empty(50, 40, 5), *args, generator=torch.Generator().manual_seed(1)), parameter)


@pytest.mark.parametrize("shape", [(3, 5), (5, 3)])
def test_orthogonal(shape, device):
    matrix = to_numpy(init.orthogonal_(torch.empty(shape, dtype=torch.float64, device=device), 2))
    same(np.linalg.svd(matrix, compute_uv=False), [2, 2, 2])


def test_patterns():
    same(init.eye_(torch.empty(2, 3)), np.eye(2, 3))
    same((init.sparse_(torch.empty(10, 3), 0.25) == 0).sum(0), [3, 3, 3])
    weight = init.dirac_(torch.empty(4, 3, 3), groups=2)
    assert weight.nonzero().tolist() == [[0, 0, 1], [1, 1, 1], [2, 0, 1], [3, 1, 1]]


def test_a_fill_invalidates_graphs_that_saved_the_tensor():
    weight = nn.Parameter(torch.ones(1))
    loss = weight * weight
    init.zeros_(weight)
    with raises("modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize(
    ("call", "phrase"),
    [
        (lambda: init.calculate_gain("swish"), "Unsupported nonlinearity"),
        (lambda: init.calculate_gain("leaky_relu", True), "not a valid number"),
        (lambda: init.xavier_normal_(torch.empty(3)), "fewer than 2 dimensions"),
        (lambda: init.kaiming_normal_(torch.empty(3, 3), mode="fan"), "Mode fan not supported"),
        (lambda: init.eye_(torch.empty(3)), "2 dimensions"),
        (lambda: init.dirac_(torch.empty(3, 1, 1), 2), "divisible by groups"),
        (lambda: init.trunc_normal_(torch.empty(3), a=1, b=0), "is empty"),
    ],
)
def test_misuse(call, phrase):
    with raises(phrase, ValueError):
        call()
