"""One contender's process: it warms a workload up, then times it whenever it is asked to.

Each line of input is a number of seconds to run for. Each answer is a line of JSON.
"""

import argparse
import importlib
import json
import os
import resource
import sys
import time
from pathlib import Path
from typing import Any

from . import workloads

WARM_UP_STEPS = 6  # enough for every compiler to be replaying what it built
LEAD_IN = 0.4  # of a turn, untimed: the caches refill, and the last contender's threads go to sleep


def peak_megabytes() -> float:
    """This process's largest resident size. On Linux, getrusage would count its parent's too."""
    status = Path("/proc/self/status")
    if status.exists():
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def _build(options: argparse.Namespace) -> workloads.Step:
    if options.library == "jax":
        if hasattr(os, "sched_setaffinity"):  # XLA has no setting for its number of threads
            os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[-options.threads :])
        module = importlib.import_module("profiling.jax_workloads")
        jitted: workloads.Step = module.WORKLOADS[options.workload]()
        return jitted
    torch = workloads.load(options.library)
    sizes = workloads.TOY_SIZES[options.workload] if options.toy else {}
    step = workloads.ALL_WORKLOADS[options.workload](torch, options.device, **sizes)
    if options.compile:  # PyTorch cannot take backward into its graph
        step = torch.compile(step, fullgraph=options.library == "autograd_gpu")
    return step


def _turn(step: workloads.Step, seconds: float) -> dict[str, Any]:
    workloads.seconds_per_step(step, LEAD_IN * seconds)
    wall, busy = time.perf_counter(), time.process_time()
    per_step = workloads.seconds_per_step(step, seconds)
    cores = (time.process_time() - busy) / (time.perf_counter() - wall)
    return {"seconds": per_step, "cores": cores, "peak_mb": peak_megabytes()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library")
    parser.add_argument("workload", choices=workloads.ALL_WORKLOADS)
    parser.add_argument("device")
    parser.add_argument("threads", type=int)
    parser.add_argument("--compile", action="store_true")
    parser.add_argument("--toy", action="store_true")
    options = parser.parse_args()
    # Whatever a library prints must not pass for an answer.
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    step = _build(options)
    start = time.perf_counter()
    losses = [step().item() for _ in range(WARM_UP_STEPS)]
    print(json.dumps({"losses": losses, "seconds": time.perf_counter() - start}), file=answers)
    for line in sys.stdin:
        print(json.dumps(_turn(step, float(line))), file=answers)


if __name__ == "__main__":
    main()
