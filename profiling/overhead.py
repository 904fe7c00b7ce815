"""What watching costs: no callback, NVTX ranges, and ``profile`` beside PyTorch's profiler.

    python -m profiling.overhead

Each figure is the CPU time that a watched step takes beyond the unwatched ones around it: the
median over the fastest fifth of the turns. Tensors are tiny, so that the difference stands out.
NVTX calls go to a tool that does nothing.
Both libraries' overheads are divided by our number of ranges. The share with no callback is the
median, over many short turns, of a step's time with the checks for one over its time without them.
"""

import argparse
import collections
import contextlib
import gc
import importlib
import importlib.util
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import autograd_gpu

from .tables import table
from .unchecked import Unchecked

IDLE_BUDGET, NVTX_BUDGET = 0.02, 3.0  # a share of the step; microseconds for each range
_TOOL = Path(__file__).parents[1] / "tests/profiler/nvtx_recorder.c"
_LINKS = 100
Step = Callable[[], object]
Watcher = Callable[[], contextlib.AbstractContextManager[Any]]


def steps_of(torch: Any, device: str) -> dict[str, Step]:
    x = torch.ones(16, device=device, requires_grad=True)
    scale = torch.full((16,), 0.5, device=device)
    blocks = [
        torch.nn.Sequential(torch.nn.LayerNorm(16), torch.nn.Linear(16, 16), torch.nn.ReLU())
        for _ in range(8)
    ]
    model, batch = torch.nn.Sequential(*blocks).to(device), torch.ones(4, 16, device=device)

    def chain() -> Any:
        y = x
        for _ in range(_LINKS):
            y = (y * scale + 1.0).tanh()
        return y

    return {
        "chain, forward": chain,
        "chain, with backward": lambda: torch.autograd.grad(chain(), x, scale),
        "layers, forward": lambda: model(batch),
        "layers, with backward": lambda: model(batch).sum().backward(),
    }


def _microseconds(step: Step, watcher: Watcher, repeats: int) -> float:
    """Of one step, with its share of what the watcher does as it starts and stops."""
    start = time.process_time()
    with watcher():
        for _ in range(repeats):
            step()
    return (time.process_time() - start) / repeats * 1e6


def _count_ranges(step: Step) -> int:
    """The ops, backward nodes and modules of a step."""
    with autograd_gpu.profiler.profile() as profile:
        step()
    return len(profile.events())


def _idle_share(step: Step, unchecked: Unchecked, turns: int) -> float:
    """What the checks for a callback add to a step. Each side is timed first as often as last."""

    def timed(is_unchecked: bool) -> float:
        with unchecked.switched(is_unchecked):
            return min(_microseconds(step, contextlib.nullcontext, 1) for _ in range(3))

    ratios = []
    for turn in range(turns):
        order = (True, False) if turn % 2 else (False, True)
        times = {is_unchecked: timed(is_unchecked) for is_unchecked in order}
        ratios.append(times[False] / times[True])
    return statistics.median(ratios) - 1


@contextlib.contextmanager
def _and_read(profile: Any) -> Any:
    with profile:
        yield
    profile.key_averages()


def _watchers(torch: Any, device: str) -> dict[str, Watcher]:
    kinds = torch.profiler.ProfilerActivity
    activities = [kinds.CPU, *[kinds.CUDA] * (device != "cpu")]
    return {
        "profile": lambda: torch.profiler.profile(activities=activities),
        "table": lambda: _and_read(torch.profiler.profile(activities=activities)),
    }


def _extra(step: Step, watcher: Watcher, repeats: int) -> tuple[float, float]:
    """The time of a turn, and what watching adds to a step beyond the cost of watching nothing."""
    before = _microseconds(step, contextlib.nullcontext, repeats)
    watched = _microseconds(step, watcher, repeats)
    after = _microseconds(step, contextlib.nullcontext, repeats)
    fixed = _microseconds(lambda: None, watcher, repeats)
    return before + watched + after, watched - (before + after) / 2 - fixed


def _undisturbed(turns: list[tuple[float, float]]) -> float:
    return statistics.median([extra for _, extra in sorted(turns)[: 1 + len(turns) // 5]])


def measure(device: str, rounds: int, repeats: int, pytorch: Any) -> list[dict[str, Any]]:
    ours = _watchers(autograd_gpu, device) | {"nvtx": autograd_gpu.profiler.emit_nvtx}
    libraries = {"ours": (steps_of(autograd_gpu, device), ours)}
    if pytorch is not None:
        libraries["torch"] = steps_of(pytorch, device), _watchers(pytorch, device)
    for step in libraries["ours"][0].values():
        step()
    unchecked = Unchecked()
    rows = []
    for name, own_step in libraries["ours"][0].items():
        turns = collections.defaultdict(list)
        for turn in range(rounds + 1):
            for library, (steps, watchers) in libraries.items():
                for kind, watcher in watchers.items():
                    if kind != "table" or turn < 2:  # PyTorch takes seconds to make one
                        turns[library, kind].append(_extra(steps[name], watcher, repeats))
            gc.collect()
            gc.freeze()  # or each collection walks through all of PyTorch
        ranges = _count_ranges(own_step)
        extra = {key: _undisturbed(each[1:]) / ranges for key, each in turns.items()}
        idle = _idle_share(own_step, unchecked, rounds * repeats)
        rows.append({"step": name, "ranges": ranges, "idle": idle, "extra": extra})
    gc.unfreeze()
    return rows


def _shown(row: dict[str, Any]) -> dict[str, object]:
    titles = {
        ("ours", "nvtx"): f"NVTX (budget {NVTX_BUDGET:g})",
        ("ours", "profile"): "profile",
        ("torch", "profile"): "PyTorch's",
        ("ours", "table"): "with key_averages",
        ("torch", "table"): "PyTorch's with it",
    }
    return {
        "step": row["step"],
        "ranges": row["ranges"],
        f"no callback (budget {IDLE_BUDGET:.0%})": f"{row['idle']:.1%}",
        **{
            title: f"{row['extra'][key]:.1f}"
            for key, title in titles.items()
            if key in row["extra"]
        },
    }


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--rounds", type=int, default=20)
    parser.add_argument("--repeats", type=int, default=20, help="steps in a turn")
    parser.add_argument("--without-pytorch", action="store_true")
    options = parser.parse_args(arguments)
    pytorch = None
    with tempfile.TemporaryDirectory() as folder:
        tool = os.environ["NVTX_INJECTION64_PATH"] = f"{folder}/tool.so"
        subprocess.run(["cc", "-O2", "-shared", "-fPIC", _TOOL, "-o", tool], check=True)
        if (
            importlib.import_module("nvtx").get_domain("autograd_gpu").get_event_attributes()
            is None
        ):
            sys.exit("NVTX did not load the tool, so its ranges cannot be timed")
        if not options.without_pytorch and importlib.util.find_spec("torch"):
            os.environ.setdefault("KINETO_LOG_LEVEL", "6")
            pytorch = importlib.import_module("torch")
            pytorch.set_num_threads(1)
        rows = measure(options.device, options.rounds, options.repeats, pytorch)
    print(
        "Overhead in microseconds for each op, backward node or module:",
        table([*map(_shown, rows)]),
        sep="\n",
    )
    return 0


if __name__ == "__main__":
    sys.exit(main())
