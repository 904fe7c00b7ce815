"""Sorting and searching: lengths around each tile and run, ties, and special values."""

import math

import numpy as np
import pytest

import autograd_gpu as torch
import cudasim
from support.checks import raises
from support.exact import same_exactly

NAN, INF = math.nan, math.inf


def with_ties(*shape):
    return np.random.default_rng(0).integers(-40, 40, shape).astype(np.float32)


@pytest.mark.parametrize(
    "shape", [(300, 1), (300, 2), (37, 33), (2, 1024), (2, 1025), (1, 2048), (2, 5001)]
)
def test_sort_is_stable_at_any_length(device, shape):
    array = with_ties(*shape)
    x = torch.tensor(array, device=device)
    same_exactly(x.argsort(), array.argsort(kind="stable"))
    values, indices = x.T.sort(0, descending=True)
    same_exactly(indices.T, (-array).argsort(kind="stable"))
    same_exactly(values.T, np.sort(array)[:, ::-1])


@pytest.mark.parametrize("k", [1, 7, 1000, 1024, 1500, 4200])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_topk_is_the_start_of_a_sort(device, dtype, k):
    array = with_ties(2, 4200)
    indices = torch.tensor(array, device=device, dtype=dtype).topk(k).indices
    same_exactly(indices, (-array).argsort(kind="stable")[:, :k])


@pytest.mark.simulator
def test_topk_merges_only_what_it_keeps():
    x = torch.rand(4096, device="cuda")
    with cudasim.profile() as counts:
        x.topk(4)
    assert counts.kernels["merge_runs"].global_bytes < x.nbytes / 10


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32, torch.float64], ids=str)
def test_nan_is_largest_and_the_zeros_tie(device, dtype):
    x = torch.tensor([NAN, 0.0, INF, -0.0, -NAN, -INF, 0.0], dtype=dtype).to(device)
    same_exactly(x.argsort(), [5, 1, 3, 6, 2, 0, 4])
    same_exactly(x.argsort(descending=True), [0, 4, 2, 1, 3, 6, 5])
    assert math.copysign(1, x.sort().values[2].item()) == -1
    same_exactly(torch.searchsorted(x.sort().values, x, right=True), [7, 4, 5, 4, 7, 1, 4])


@pytest.mark.parametrize("dtype", ["uint8", "int8", "int32", "int64"])
def test_the_extreme_integers_are_not_taken_for_padding(device, dtype):
    limits = np.iinfo(dtype)
    array = np.array([limits.max, limits.min, limits.max - 1, limits.max, 1], dtype)
    x = torch.tensor(array, device=device)
    same_exactly(x.argsort(), [1, 4, 2, 0, 3])
    same_exactly(x.argsort(descending=True), [0, 3, 2, 4, 1])


def test_medians_and_quantiles_with_nan(device):
    x = torch.tensor([[3, NAN, 1, 2], [4, 3, 1, 2], [NAN] * 4], device=device)
    same_exactly(x.median(1).values, [NAN, 2, NAN])
    same_exactly(x.median(1).indices, [1, 3, 0])
    same_exactly(x.nanmedian(1).values, [2, 2, NAN])
    same_exactly(x.median(), NAN)
    same_exactly(x[:0].median(), NAN)
    same_exactly(x.quantile(0.5, 1), [NAN, 2.5, NAN])
    same_exactly(x.nanquantile(0.5, 1), [2, 2.5, NAN])


@pytest.mark.parametrize("q", [1.01, -0.01, NAN])
def test_a_tensor_of_fractions_is_checked(device, q):
    x = torch.rand(4, device=device)
    with raises("q values must be in the range [0, 1]"):
        x.quantile(torch.tensor([0.5, q], device=device), interpolation="nearest").tolist()


def test_each_nan_is_unique(device):
    values, counts = torch.tensor([NAN, 1, NAN, 1], device=device).unique(return_counts=True)
    same_exactly(values, [1, NAN, NAN])
    same_exactly(counts, [2, 1, 1])


def test_unique_orders_wide_rows(device):
    array = (with_ties(60, 11) > 30).astype(np.int64)
    x = torch.tensor(array, device=device)
    values, inverse = x.unique(dim=0, return_inverse=True)
    same_exactly(values, np.unique(array, axis=0))
    same_exactly(values[inverse], array)


def test_searchsorted_compares_in_the_common_dtype(device):
    sequence = torch.tensor([1, 2, 3], device=device)
    same_exactly(torch.searchsorted(sequence, 2.5), 2)
    same_exactly(torch.searchsorted(sequence.to(torch.uint8), 300), 3)
    same_exactly(torch.bucketize(torch.tensor([2.5], device=device), sequence), [2])
