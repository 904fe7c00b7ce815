"""``normalize``, at each length that takes another way."""

import numpy as np
import pytest

import autograd_gpu as torch
from autograd_gpu.nn import functional as F
from support.rows import CASES, assert_close, drawn


def check_normalize(x, values, dim):
    grad, g = drawn("cuda", *x.shape, dtype=x.dtype)
    result, norm = F.normalize(x, dim=dim), np.linalg.norm(values, axis=dim, keepdims=True)
    unit = values / norm
    slopes = (g - unit * (g * unit).sum(dim, keepdims=True)) / norm
    assert_close([result, *torch.autograd.grad(result, x, grad)], [unit, slopes], x.dtype)
    assert result.stride() == (x * 1).stride()


@pytest.mark.cuda
@pytest.mark.parametrize(("shape", "dtype"), CASES, ids=str)
def test_normalizing_rows(small_chip, shape, dtype):
    check_normalize(*drawn("cuda", *shape, dtype=dtype), 1)


@pytest.mark.cuda
def test_normalizing_rows_that_a_cluster_shares(small_clusters):
    check_normalize(*drawn("cuda", 2, 50_257), 1)


@pytest.mark.cuda
def test_normalizing_any_dimension_of_a_permuted_tensor():
    x, values = drawn("cuda", 3, 5, 9)
    for dim in range(3):
        check_normalize(x.permute(2, 0, 1)[1:], values.transpose(2, 0, 1)[1:], dim)


@pytest.mark.cuda
@pytest.mark.parametrize(
    ("shape", "dtype"),
    [
        ((3, 37, 4, 6), torch.bfloat16),
        ((2, 5, 7), torch.float64),
        ((1, 3, 131, 131), torch.float32),  # odd planes in packs
        ((2, 5000, 8), torch.float32),  # only a forward would stay on chip
        ((1, 9000, 8), torch.float32),
    ],
    ids=str,
)
def test_normalizing_channels(shape, dtype):
    x, values = drawn("cuda", *shape, dtype=dtype)
    check_normalize(x, values, 1)
    misaligned = torch.cat([x.new_zeros(1), x.flatten()])[1:].view(shape)
    check_normalize(misaligned, values, 1)


@pytest.mark.cuda
def test_normalize_takes_a_saved_input_back_in_another_layout():
    x, values = drawn("cuda", 3, 5, 9)
    with torch.autograd.graph.saved_tensors_hooks(lambda t: t, lambda t: t.mT.contiguous().mT):
        for dim in (1, 2):
            check_normalize(x, values, dim)
