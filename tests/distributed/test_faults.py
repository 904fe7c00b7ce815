"""Whatever goes wrong on one rank, the job ends, says why, and has a status that is not zero."""

import re
import textwrap

import pytest

from support.ranks import run_ranks

PROGRAM = """
import datetime, os, signal, sys, time
import autograd_gpu as torch
import autograd_gpu.distributed as dist
def stage(name):
    if name == "{stage}" and os.environ["PMI_RANK"] == "1":
        {fault}
stage("before")
dist.init_process_group(timeout=datetime.timedelta(seconds={init_timeout}))
group = dist.new_group(timeout=datetime.timedelta(seconds={timeout}))
tensor = torch.ones(1, device={device})
dist.barrier()
dist.all_reduce(tensor, group=group)
stage("after")
{call}
print("went on")
"""
ALL_REDUCE = "dist.all_reduce(tensor, group=group); tensor.item()"
SLEEP = "time.sleep(1000)"


def failure(folder, stage, fault, call=ALL_REDUCE, timeout=1000, init_timeout=1000, gpu=False):
    """What the job printed. Unless ``timeout`` is given, running into it would fail the test."""
    values = {"init_timeout": init_timeout, "timeout": timeout}
    device = "dist.get_rank()" if gpu else "'cpu'"
    script = folder / "program.py"
    script.write_text(PROGRAM.format(stage=stage, fault=fault, call=call, device=device, **values))
    done = run_ranks(2, script, gpu=gpu, timeout=100)
    assert done.returncode != 0
    assert "went on" not in done.stdout
    return done.stdout + done.stderr


@pytest.mark.parametrize("stage", ["before", "after"])
def test_a_rank_that_raises(tmp_path, stage):
    printed = failure(tmp_path, stage, "raise KeyError('the cause')")
    assert re.search(r"KeyError: 'the cause'\n.*\[rank 1\] ends the job", printed, re.DOTALL)


def test_cleaning_up_does_not_hold_up_an_error(tmp_path):
    call = (
        "try: dist.all_reduce(tensor, async_op=True); 1 / 0\nfinally: dist.destroy_process_group()"
    )
    assert "ZeroDivisionError" in failure(tmp_path, "after", SLEEP, call)


def test_a_rank_that_dies(tmp_path):
    assert "signal 9" in failure(tmp_path, "after", "os.kill(os.getpid(), signal.SIGKILL)")


@pytest.mark.parametrize("call", [ALL_REDUCE, "dist.recv(tensor, 1)"], ids=["all_reduce", "recv"])
def test_a_rank_that_exits(tmp_path, call):
    assert "rank 1 has exited without joining" in failure(tmp_path, "after", "sys.exit()", call)


def test_a_rank_that_never_starts(tmp_path):
    printed = failure(tmp_path, "before", SLEEP, init_timeout=0.3)
    assert "init_process_group timed out after 0.3 s" in printed


def test_a_timeout_ends_the_job_even_if_it_is_caught(tmp_path):
    call = f"try: {ALL_REDUCE}\nexcept dist.DistBackendError as error: print(error); sys.exit()"
    assert "all_reduce timed out after 1 s" in failure(tmp_path, "after", SLEEP, call, timeout=1)


@pytest.mark.simulator
def test_a_gpu_that_waits_for_a_rank_that_never_comes(tmp_path):
    printed = failure(tmp_path, "after", SLEEP, timeout=3, gpu=True)
    assert "[rank 0] ends the job: all_reduce timed out after 3 s" in printed


@pytest.mark.simulator
def test_freeing_nccl_does_not_hold_up_an_error(tmp_path):
    forget = "tensor.item(); time.sleep(0.2); del group"  # and the monitor forgets the all-reduce
    call = f"{forget}\ntry: 1 / 0\nfinally: dist.destroy_process_group()"
    assert "ZeroDivisionError" in failure(tmp_path, "after", SLEEP, call, gpu=True)


@pytest.mark.simulator
def test_nccl_that_never_connects(tmp_path):
    fault = f"import cupy; cupy.cuda.nccl.NcclCommunicator = lambda *args: {SLEEP}"
    printed = failure(tmp_path, "before", fault, timeout=1, gpu=True)
    assert "connecting through NCCL timed out after 1 s" in printed


def test_ranks_end_cleanly_at_their_own_pace_and_share_the_cores(tmp_path):
    source = """
        import os, threadpoolctl, time
        import autograd_gpu as torch
        import autograd_gpu.distributed as dist
        def place():
            names = "RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE"
            return [dist.get_node_local_rank(9), *(int(os.environ[name]) for name in names)]
        before = place()
        dist.init_process_group()
        assert before == place() == [dist.get_rank(), *[dist.get_rank(), 2] * 2]
        share = max(1, len(os.sched_getaffinity(0)) // 2)
        assert os.environ["OMP_NUM_THREADS"] == str(share)
        assert all(pool["num_threads"] <= share for pool in threadpoolctl.threadpool_info())
        dataset = torch.utils.data.TensorDataset(torch.arange(4))
        sampler = torch.utils.data.DistributedSampler(dataset)
        loader = torch.utils.data.DataLoader(dataset, sampler=sampler, num_workers=1)
        total = sum(batch for (batch,) in loader)
        if dist.get_rank() == 1:
            dist.irecv(torch.empty(1), 0)  # which nobody sends
            dist.reduce(total, 0, async_op=True)  # and never waits
        else:
            time.sleep(0.3)
            dist.reduce(total, 0)
            print(total.item())
    """
    (tmp_path / "program.py").write_text(textwrap.dedent(source))
    unset = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"))
    done = run_ranks(2, tmp_path / "program.py", env=unset, timeout=100)
    assert (done.returncode, done.stdout, done.stderr) == (0, "6\n", "")
