"""Counts a compiled training step of GPT-2 124M on the simulator, without running its kernels.

python -m profiling.kernel_budgets.whole_step
"""

import os
import sys
from typing import NamedTuple

import autograd_gpu as torch
import cudasim

from ..tables import table
from ..workloads import gpt2
from .budgets import SM_COUNT

_WARM_UP = 5  # calls: the optimizer's first step, two recordings, a capture, and one to spare
_COPIES = "copy_many"
# All lies in one arena, so a launch's arguments do not tell its size. These move under 1 MB.
_SMALL = {_COPIES, "count_steps", "cross_entropy_total", "finish_norm"}


class Figure(NamedTuple):
    what: str
    found: float
    budget: float  # the most


def count_step() -> list[Figure]:
    with cudasim.profile(execute=False):
        step = torch.compile(gpt2(torch, "cuda"), fullgraph=True)
        for _ in range(_WARM_UP):
            step()
    with cudasim.profile(execute=False) as counts:
        step()
    torch.cuda.empty_cache()
    kernels = counts.kernels
    copies = kernels[_COPIES].launches if _COPIES in kernels else 0
    thin = [at for at in counts.trace if at.blocks < SM_COUNT and at.name not in _SMALL]
    return [
        Figure("kernels, GEMMs included", sum(each.launches for each in kernels.values()), 450),
        Figure("graph launches", counts.graph_launches, 1),
        Figure("other launches, apart from copies of results", counts.launches - copies, 0),
        Figure(f"large kernels with fewer than {SM_COUNT} blocks", len(thin), 0),
        Figure("host waits", counts.host_syncs, 0),
        Figure("calls of cudaMalloc", counts.mallocs, 0),
        Figure("spills", sum(each.spills for each in kernels.values()), 0),
        Figure("GB held by the pools", torch.cuda.memory_reserved() / 1e9, 8),
    ]


def main() -> int:
    figures = count_step()
    rows: list[dict[str, object]] = [
        {
            "GPT-2 124M, batch 8, context 1,024, bfloat16, compiled": what,
            "count": f"{count:.3g}",
            "at most": budget,
            "budget": "met" if count <= budget else "BROKEN",
        }
        for what, count, budget in figures
    ]
    print(table(rows))
    return int(any(each.found > each.budget for each in figures))


if __name__ == "__main__":
    os.environ["CUDASIM_MEMORY_MB"] = "16384"  # so that the pool frees nothing for lack of room
    cudasim.install()
    sys.exit(main())
