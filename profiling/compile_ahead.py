"""Compiles our kernels into CuPy's disk cache on all cores, before a GPU's benchmarks take turns.

That also shows which cases would cost the benchmarks' own process its GPU.
torch.compile gets no such start: it picks its kernels by timing them, which needs an idle GPU.
"""

import contextlib
import multiprocessing
import os
import time
from collections.abc import Sequence
from dataclasses import replace
from multiprocessing.connection import wait
from typing import Any

import autograd_gpu as torch

from .faults import PATIENCE, exiting_on_failure, has_lost_context
from .kernel_budgets import Case, all_cases
from .kernel_times import work_of
from .steps import Method

SHARE = 0.4  # of the time that is left
MOST_SECONDS = 600
MOST_PROCESSES = 12  # each takes some of the GPU's memory
_NO_CASE = -1


def _run_each(names: Sequence[str], method: Method, running: Any) -> None:
    """``running`` gets the position of each case. The process ends at one that costs it the GPU."""
    cases = {case.name: case for case in all_cases(names)}
    with torch.cuda.device(method.device):
        torch.cuda.synchronize()  # if the GPU does not start, that is no case's fault
        for running.value, name in enumerate(names):
            if not method.time_left:
                break
            with exiting_on_failure():
                try:
                    work_of(cases[name], "eager", method).run()
                    torch.cuda.synchronize()
                except Exception:  # the timed run meets any other again, and reports it
                    if has_lost_context():
                        raise
                torch.cuda.empty_cache()
        running.value = _NO_CASE


def compile_ahead(cases: Sequence[Case], method: Method) -> list[str]:
    """Return the names of the cases that crashed their process or hung, and must not be timed.

    What is not started in time is compiled when it is first used.
    """
    deadline = time.monotonic() + min(SHARE * method.time_left, MOST_SECONDS)
    # A case that has started gets time to show whether it hangs.
    last_call = min(deadline + 2 * PATIENCE, method.deadline)
    spawn, method = multiprocessing.get_context("spawn"), replace(method, deadline=deadline)
    busy: dict[Any, tuple[Sequence[str], Any]] = {}  # by each process's sentinel
    fatal = []
    with contextlib.ExitStack() as stack:

        def start(names: Sequence[str]) -> None:
            running = spawn.RawValue("i", _NO_CASE)
            process = spawn.Process(target=_run_each, args=(names, method, running))
            process.start()
            stack.callback(process.join)
            stack.callback(process.kill)
            busy[process.sentinel] = names, running

        count = min(os.cpu_count() or 1, MOST_PROCESSES, len(cases))
        for first in range(count):
            start([case.name for case in cases[first::count]])
        while busy and (ended := wait(list(busy), max(last_call - time.monotonic(), 0))):
            names, running = busy.pop(ended[0])
            if (at := running.value) != _NO_CASE:
                fatal.append(names[at])
                if names[at + 1 :]:
                    start(names[at + 1 :])
    return fatal
