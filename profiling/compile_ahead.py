"""Compiles our kernels into CuPy's disk cache on all cores, before a GPU's benchmarks take turns.

torch.compile gets no such start: it picks its kernels by timing them, which needs an idle GPU.
"""

import contextlib
import multiprocessing
import os
import time
from collections.abc import Sequence

import autograd_gpu as torch

from .kernel_budgets import Case, all_cases
from .kernel_times import work_of
from .steps import Method

SHARE = 0.2  # of the time that is left
MOST_SECONDS = 600
MOST_PROCESSES = 12  # each takes some of the GPU's memory


def _run_each(names: Sequence[str], method: Method) -> None:
    with torch.cuda.device(method.device):
        for case in all_cases(names):
            with contextlib.suppress(Exception):  # the timed run meets it again, and reports it
                work_of(case, "eager", method).run()
            torch.cuda.empty_cache()


def compile_ahead(cases: Sequence[Case], method: Method) -> None:
    """What is not done in time is compiled when it is first used."""
    deadline = time.monotonic() + min(SHARE * method.time_left, MOST_SECONDS)
    names = [case.name for case in cases]
    count = min(os.cpu_count() or 1, MOST_PROCESSES, len(names))
    spawned = multiprocessing.get_context("spawn").Process
    processes = [spawned(target=_run_each, args=(names[n::count], method)) for n in range(count)]
    with contextlib.ExitStack() as stack:
        for process in processes:
            process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
        for process in processes:
            process.join(max(deadline - time.monotonic(), 0))
