"""The cases that a GPU times beside PyTorch run on PyTorch, and give our results."""

import pytest
import torch

import autograd_gpu
from profiling.kernel_budgets import all_cases
from profiling.kernel_times import difference, sample_of


@pytest.mark.parametrize("case", all_cases(), ids=lambda case: case.name)
def test_results_agree(case):
    works = [case.work(each, case.small, "cpu") for each in (autograd_gpu, torch)]
    for work in works:
        work.run()  # a benchmark runs it many times
    ours, theirs = (work.results() for work in works)
    assert [tuple(each.shape) for each in ours] == [tuple(each.shape) for each in theirs]
    assert case.random or difference(sample_of(ours), sample_of(theirs), case.dtype) is None
