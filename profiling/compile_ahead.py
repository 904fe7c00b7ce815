"""Fills the compilers' disk caches on all cores at once, before a GPU's benchmarks take turns."""

import contextlib
import multiprocessing
import os
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from . import kernel_times, steps
from .kernel_budgets import Case, all_cases
from .steps import Method

SHARE = 0.2  # of the time that is left
MOST_SECONDS = 600
MOST_PROCESSES = 12  # each takes some of the GPU's memory


def _run_once(case_name: str, name: str, method: Method) -> None:
    os.environ["TORCHINDUCTOR_COMPILE_THREADS"] = "1"
    (case,) = [each for each in all_cases() if each.name == case_name]
    with contextlib.suppress(Exception):  # the timed run meets it again, and reports it
        kernel_times.work_of(case, name, method).run()
    kernel_times.library_of(name, method).cuda.empty_cache()


def compile_ahead(
    cases: Sequence[Case], workloads: Sequence[str], names: Sequence[str], method: Method
) -> None:
    """What is not done in time is compiled later, so nothing here can change a result."""
    seconds = min(SHARE * method.time_left, MOST_SECONDS)
    brief = replace(method, rounds=1, seconds=0, deadline=time.monotonic() + seconds)
    compilers = [name for name in ("eager", "torch.compile") if name in names]
    tasks = [(case.name, name, method) for name in compilers for case in cases]
    processes = max(min(os.cpu_count() or 1, MOST_PROCESSES, len(cases)), 1)
    with ThreadPoolExecutor(len(workloads) or 1) as threads:
        for workload in workloads if "torch.compile" in names else ():
            threads.submit(steps.compare, workload, 1, ["torch.compile"], brief)
        with multiprocessing.get_context("spawn").Pool(processes) as pool:
            pool.starmap_async(_run_once, tasks, chunksize=4).wait(seconds)
