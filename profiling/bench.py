"""Compare step times with eager PyTorch's. ``docs/performance.md`` gives the method."""

import argparse
import importlib.metadata
import importlib.util
import json
import math
import os
import platform
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

from . import footprint
from .workloads import WORKLOADS

LIBRARIES = ("autograd_gpu", "torch") if importlib.util.find_spec("torch") else ("autograd_gpu",)


def _run(library: str, workload: str, device: str, threads: int, seconds: float) -> Any:
    limits = dict.fromkeys(
        ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), str(threads)
    )
    command = [sys.executable, "-m", "profiling.workloads", library, workload, device, str(seconds)]
    return json.loads(subprocess.check_output(command, env=os.environ | limits))


def compare(workload: str, threads: int, options: argparse.Namespace) -> dict[str, Any]:
    """The libraries take turns, each time in a new process, so that both meet the same noise."""
    libraries, device, seconds = options.libraries, options.device, options.seconds
    runs = [
        [_run(name, workload, device, threads, seconds) for name in libraries]
        for _ in range(options.rounds)
    ]
    ours, theirs = runs[0][0]["losses"], runs[0][-1]["losses"]
    if not all(math.isclose(a, b, rel_tol=1e-4) for a, b in zip(ours, theirs, strict=True)):
        raise RuntimeError(f"{workload}: the losses differ: {ours} here, {theirs} in PyTorch")
    row: dict[str, Any] = {"workload": workload, "device": device, "threads": threads}
    for column, name in enumerate(libraries):
        row[f"{name}_ms"] = round(
            1e3 * statistics.median(run[column]["seconds"] for run in runs), 3
        )
    if len(libraries) == 2:
        ratios = [first["seconds"] / second["seconds"] for first, second in runs]
        row |= {
            "ratio": round(statistics.median(ratios), 2),
            "range": [round(min(ratios), 2), round(max(ratios), 2)],
        }
    return row


def machine() -> dict[str, Any]:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    versions = {name: importlib.metadata.version(name) for name in ("numpy", *LIBRARIES[1:])}
    return {
        "cpu": names[0] if names else platform.machine(),
        "cores": os.cpu_count(),
        "python": platform.python_version(),
        **versions,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--workloads", nargs="+", choices=WORKLOADS, default=list(WORKLOADS))
    parser.add_argument("--libraries", nargs="+", choices=LIBRARIES, default=LIBRARIES)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--threads", nargs="+", type=int, default=[1, 2])
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--seconds", type=float, default=1.0, help="per library and round")
    parser.add_argument("--steps-only", action="store_true", help="skip import time and memory")
    parser.add_argument("--json", type=Path, help="also write the results here")
    options = parser.parse_args()
    report: dict[str, Any] = {"machine": machine(), "steps": []}
    for workload in options.workloads:
        for threads in options.threads:
            row = compare(workload, threads, options)
            report["steps"].append(row)
            print("  ".join(f"{key} {value}" for key, value in row.items()), flush=True)
    if not options.steps_only:
        for name, value in (
            ("import_seconds", footprint.import_seconds(options.rounds)),
            ("checkpoint_saving", footprint.checkpoint_saving()),
            ("long_chain_growth", footprint.long_chain_growth()),
        ):
            report[name] = round(value, 3)
            print(name, report[name])
    if options.json:
        options.json.parent.mkdir(parents=True, exist_ok=True)
        options.json.write_text(json.dumps(report, indent=2) + "\n")


if __name__ == "__main__":
    main()
