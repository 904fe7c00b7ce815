"""Measurements of this library alone: import time, checkpoint memory, and very long graphs."""

import importlib
import os
import statistics
import subprocess
import sys
import tempfile
import time
import tracemalloc

from .workloads import example_gpt


def import_seconds(rounds: int) -> float:
    """The shortest of several imports, NumPy's included, with bytecode cached as pip leaves it."""
    code = (
        "import time; t = time.perf_counter(); import autograd_gpu; print(time.perf_counter() - t)"
    )
    with tempfile.TemporaryDirectory() as cache:
        env = os.environ | {"PYTHONPYCACHEPREFIX": cache, "PYTHONDONTWRITEBYTECODE": ""}
        runs = [
            subprocess.check_output([sys.executable, "-c", code], env=env)
            for _ in range(rounds + 1)
        ]
    return min(map(float, runs))


def checkpoint_saving() -> float:
    """Peak bytes of forward and backward through 12 blocks, over that with each checkpointed."""
    torch = importlib.import_module("autograd_gpu")
    blocks = example_gpt(torch, "cpu", layers=12).blocks
    start = torch.randn(12, 64, 128, requires_grad=True)

    def peak(checkpointed: bool) -> int:
        tracemalloc.start()
        x = start
        for block in blocks:
            x = (
                torch.utils.checkpoint.checkpoint(block, x, use_reentrant=False)
                if checkpointed
                else block(x)
            )
        x.sum().backward()
        _, most = tracemalloc.get_traced_memory()
        tracemalloc.stop()
        return most

    peak(True)  # allocates each .grad
    return peak(False) / peak(True)


def long_chain_growth(nodes: int = 1_000_000) -> float:
    """Time per node to build, differentiate and free a chain, over that of one a tenth as long."""
    torch = importlib.import_module("autograd_gpu")

    def seconds_per_node(count: int) -> float:
        start, x = time.perf_counter(), torch.ones(1, requires_grad=True)
        for _ in range(count):
            x = x.sin()
        x.backward()
        del x
        return (time.perf_counter() - start) / count

    # The first long chain also pays the system for new memory, which the short ones then reuse.
    rounds = [(seconds_per_node(nodes), seconds_per_node(nodes // 10)) for _ in range(3)]
    long, short = map(statistics.median, zip(*rounds, strict=True))
    return float(long / short)
