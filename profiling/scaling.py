"""Compare the throughput of several CPU ranks with one rank's, on the gpt workload.

Every rank has one thread and the workload's whole batch. The same processes take turns: rank 0
trains a plain model while the others sleep, and then all train under DistributedDataParallel.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from .steps import with_threads
from .tables import table
from .workloads import TOY_SIZES, Step, example_gpt, sample_data

TARGET = 0.8  # of perfect scaling
RESULT = Path(__file__).with_name("results") / "scaling.json"
# With these, the ranks of MPICH talk through shared memory only.
LOCAL_MPI = {"UCX_TLS": "self,sm", "MPIR_CVAR_CH4_NETMOD": "ucx"}
_WARM_UP_STEPS = 6


def mpiexec(ranks: int) -> list[str] | None:
    """The start of a command that runs ranks on this machine. This Python's mpiexec comes first."""
    folders = os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")])
    if (found := shutil.which("mpiexec", path=folders)) is None:
        return None
    is_mpich = Path(found).with_name("mpiexec.hydra").exists()
    on_loopback = ["-launcher", "fork", "-iface", "lo", "-hosts", "127.0.0.1"]
    return [found, *on_loopback * (is_mpich and sys.platform == "linux"), "-n", str(ranks)]


def _step(torch: Any, is_parallel: bool, is_compiled: bool, is_toy: bool) -> Step:
    sizes = dict(TOY_SIZES["gpt"] if is_toy else {"batch": 12})
    batch, dist = sizes.pop("batch"), torch.distributed
    model = example_gpt(torch, "cpu", **sizes)
    data = sample_data(dist.get_world_size(), batch, model.config.context + 1, classes=96)
    windows = torch.from_numpy(data[dist.get_rank()])
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)
    if is_parallel:
        model = torch.nn.parallel.DistributedDataParallel(model)

    def step() -> Any:
        optimizer.zero_grad()
        logits = model(windows[:, :-1]).flatten(0, 1)
        torch.nn.functional.cross_entropy(logits, windows[:, 1:].flatten()).backward()
        optimizer.step()

    result: Step = torch.compile(step, fullgraph=True, disable=not is_compiled)
    return result


def _seconds(step: Step, count: int) -> float:
    """For each step, after one that refills the caches and brings the ranks together."""
    step()
    start = time.perf_counter()
    for _ in range(count):
        step()
    return (time.perf_counter() - start) / count


def _measure(torch: Any, is_compiled: bool, options: argparse.Namespace) -> dict[str, Any]:
    dist = torch.distributed
    alone, together = (_step(torch, each, is_compiled, options.toy) for each in (False, True))
    for step in (together, alone):
        _seconds(step, _WARM_UP_STEPS)
    count = [max(1, round(options.seconds / _seconds(together, 1)))]
    dist.broadcast_object_list(count)
    rounds = []
    for _ in range(options.rounds):
        single = _seconds(alone, *count) if dist.get_rank() == 0 else 0.0
        dist.barrier()
        rounds.append((single, _seconds(together, *count)))
    speedups = [dist.get_world_size() * single / parallel for single, parallel in rounds]
    single, parallel = map(statistics.median, zip(*rounds, strict=True))
    return {
        "step": "compiled" if is_compiled else "eager",
        "ranks": dist.get_world_size(),
        "alone_ms": round(1e3 * single, 2),
        "together_ms": round(1e3 * parallel, 2),
        "speedup": round(statistics.median(speedups), 2),
        "range": [round(min(speedups), 2), round(max(speedups), 2)],
    }


def _as_rank(options: argparse.Namespace) -> None:
    import autograd_gpu as torch

    torch.distributed.init_process_group("mpi")
    rows = [_measure(torch, is_compiled, options) for is_compiled in (False, True)]
    if torch.distributed.get_rank() == 0:
        target = TARGET * options.ranks
        for row in rows:
            row["target"] = f"{target:g} {'met' if row['speedup'] >= target else 'MISSED'}"
        print("Throughput of gpt over one rank's, with one thread a rank", table(rows), sep="\n\n")
        if not options.toy:
            RESULT.write_text(json.dumps(rows, indent=2) + "\n")
    torch.distributed.destroy_process_group()


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ranks", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=25)
    parser.add_argument("--seconds", type=float, default=0.4, help="for each turn")
    parser.add_argument("--toy", action="store_true", help="tiny sizes, to test this program")
    parser.add_argument("--as-rank", action="store_true", help=argparse.SUPPRESS)
    arguments = sys.argv[1:] if arguments is None else arguments
    options = parser.parse_args(arguments)
    if options.ranks < 2 or options.rounds < 1:
        parser.error("--ranks must be at least 2, and --rounds at least 1")
    if options.as_rank:
        _as_rank(options)
        return 0
    if (launcher := mpiexec(options.ranks)) is None:
        parser.error('mpiexec was not found; `pip install ".[mpich]"` provides one')
    if (load := os.getloadavg()[0]) > (os.cpu_count() or 1) - options.ranks + 0.5:
        print(
            f"The load average is {load:.1f}: the ranks may not get a core each.", file=sys.stderr
        )
    command = [*launcher, sys.executable, "-m", "profiling.scaling", "--as-rank", *arguments]
    settings = with_threads(1) | LOCAL_MPI | {"MPIEXEC_TIMEOUT": "600"}
    return subprocess.run(command, env=settings, cwd=Path(__file__).parents[1]).returncode


if __name__ == "__main__":
    sys.exit(main())
