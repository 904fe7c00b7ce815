"""Every case in ``profiling/kernel_budgets/families`` keeps its budgets."""

import dataclasses
import re

import pytest

import autograd_gpu as torch
from profiling.kernel_budgets import Case, Work, all_cases
from profiling.kernel_budgets.budgets import broken_budgets, count
from support.machine import run_python

pytestmark = pytest.mark.simulator


@pytest.mark.parametrize("case", all_cases(), ids=lambda case: case.name)
def test_the_budgets_are_kept(case):
    assert broken_budgets(case, count(case)) == []


@pytest.mark.parametrize(
    "case", all_cases([".product_backward", ".product_down"]), ids=lambda case: case.name
)
def test_a_products_backward_keeps_them_in_bfloat16_too(case):
    case = dataclasses.replace(case, dtype="bfloat16")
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


def rotary_embedding(make, rows, is_backward=False):
    def rotate(x, cos, sin):
        heads = x.transpose(1, 2)
        return heads * cos + torch.cat([-heads[..., 64:], heads[..., :64]], -1) * sin

    def gradient(x, cos, sin, grad):
        return torch.autograd.grad(rotate(x, cos, sin), x, grad.transpose(1, 2))[0]

    x = make.normal(rows // 64, 64, 8, 128, requires_grad=is_backward)
    given = x, *make.normal(2, 64, 128), *[make.normal(*x.shape)] * is_backward
    compiled = torch.compile(gradient if is_backward else rotate, fullgraph=True)
    for _ in range(3):
        compiled(*given)
    return Work(lambda: compiled(*given), given[is_backward:])


def rotary_embedding_backward(make, rows):
    return rotary_embedding(make, rows, is_backward=True)


@pytest.mark.parametrize("build", [gate_and_sum, rotary_embedding, rotary_embedding_backward])
def test_generated_kernels_keep_the_budgets(build):
    sizes = {"rows": 128}, {"rows": 8192}
    case = Case("compiled", build, "bfloat16", *sizes, True, None, False, None, False)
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
