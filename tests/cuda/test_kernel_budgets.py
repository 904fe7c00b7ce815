"""Every case in ``profiling/kernel_budgets/families`` keeps its budgets."""

import re

import pytest

from profiling.kernel_budgets import Case, Work, all_cases
from profiling.kernel_budgets.budgets import broken_budgets, count
from support.machine import run_python

pytestmark = pytest.mark.simulator


@pytest.mark.parametrize("case", all_cases(), ids=lambda case: case.name)
def test_the_budgets_are_kept(case):
    assert broken_budgets(case, count(case)) == []


def gate_and_sum(make, rows):
    x, grad = make.normal(rows, 3072), make.normal(rows, 3072)

    @make.torch.compile(fullgraph=True)
    def gradients(x, grad):
        slopes = grad * x.sigmoid()
        return slopes, slopes.sum(0)

    for _ in range(4):
        gradients(x, grad)
    return Work(lambda: gradients(x, grad), [x, grad])


def test_a_generated_kernel_that_sums_keeps_the_budgets():
    sizes = {"rows": 128}, {"rows": 8192}
    case = Case("compiled", gate_and_sum, "bfloat16", *sizes, True, None, False, None, False)
    assert broken_budgets(case, count(case)) == []


def test_a_compiled_step_of_gpt2_keeps_its_budgets():
    """In a process of its own, where the pools hold nothing else."""
    done = run_python("-m", "profiling.kernel_budgets.whole_step")
    assert done.returncode == 0, done.stdout + done.stderr
    counts = {
        what: float(count) for what, count in re.findall(r"\| (\w+).*?\| ([\d.]+) ", done.stdout)
    }
    assert 147 < counts["kernels"] <= 450  # that many are GEMMs
    assert (counts["graph"], counts["host"]) == (1, 0)
    assert 2 < counts["GB"] < 8  # weights, gradients and AdamW's state take 2
