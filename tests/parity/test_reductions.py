"""Ties, zeros, infinities and NaN, where PyTorch's choices are the specification."""

import numpy as np
import pytest
import torch as pytorch

import autograd_gpu
from records.schema import flatten
from support.compare import assert_results_close, backward_through

TIED = np.array([[2, 0, 2, -1, 0, 2], [1, 1, 1, 1, 1, 1], [3, -2, 0, 5, -2, 4.0]])
SPECIAL = np.array([[2, np.nan, 1, np.nan], [np.inf, 0, -np.inf, 1], [-np.inf] * 4])
CALLS = {
    "amax": lambda x: x.amax(1),
    "max": lambda x: x.max(),
    "min along": lambda x: x.min(1),
    "prod": lambda x: x.prod(1),
    "cumprod": lambda x: x.cumprod(1),
    "cummax": lambda x: x.cummax(1),
    "std": lambda x: x.std(1),
    "logsumexp": lambda x: x.logsumexp(1),
    "nanmean": lambda x: x.nanmean(0),
    "sort": lambda x: x.sort(descending=True, stable=True),
    "median": lambda x: x.median(),
    "median along": lambda x: x.median(1),
    "nanmedian": lambda x: x.nanmedian(1),
    "quantile": lambda x: x.quantile(0.4, 1, interpolation="higher"),
    "unique": lambda x: x.detach().unique(return_counts=True),
}


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_ties_and_zeros(call):
    def observe(lib):
        x = lib.tensor(TIED, requires_grad=True)
        results = call(x)
        return [results, backward_through(lib, results, [x], create_graph=False)]

    assert_results_close(observe(autograd_gpu), observe(pytorch), "float64", 1, "")


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_infinities_and_nan(call):
    ours, theirs = (flatten(call(lib.tensor(SPECIAL))) for lib in (autograd_gpu, pytorch))
    assert_results_close(ours, theirs, "float64", 1, "")
