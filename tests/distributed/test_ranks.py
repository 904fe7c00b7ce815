"""Real MPI ranks run the checks in ``on_each_rank``."""

from pathlib import Path

import pytest

import autograd_gpu.distributed as dist
from support.ranks import run_ranks

CHECKS = Path(__file__).with_name("on_each_rank")


def run_checks(count, device, backend, *modules):
    if backend == "nccl" and not dist.is_nccl_available():
        pytest.skip("needs NCCL")
    done = run_ranks(count, CHECKS / "__main__.py", device, backend, *modules, gpu=device == "cuda")
    expected = sum((CHECKS / f"{each}.py").read_text().count("\ndef check_") for each in modules)
    assert (done.returncode, done.stdout) == (0, f"{expected} checks passed\n"), done.stderr


def test_two_ranks_on_the_cpu():
    run_checks(2, "cpu", "mpi", "collectives", "data_parallel", "compiled")


def test_four_ranks_on_the_cpu():
    run_checks(4, "cpu", "mpi", "collectives", "data_parallel")


@pytest.mark.two_gpus
def test_through_nccl():
    run_checks(2, "cuda", "nccl", "collectives", "data_parallel", "compiled")


@pytest.mark.cuda
def test_nccl_with_one_rank():
    if not dist.is_nccl_available():
        pytest.skip("needs NCCL")
    done = run_ranks(1, CHECKS / "alone.py", gpu=True)
    assert (done.returncode, done.stdout) == (0, "passed\n"), done.stderr


@pytest.mark.simulator
def test_nccl_streams_on_four_gpus():
    run_checks(4, "cuda", "nccl", "streams", "collectives")


@pytest.mark.cuda
def test_cuda_tensors_through_the_host():
    run_checks(2, "cuda", "mpi", "collectives", "data_parallel")
