"""Time steps and kernels beside PyTorch and JAX. ``docs/performance.md`` gives the method."""

import argparse
import importlib
import importlib.metadata
import importlib.util
import math
import os
import platform
import sys
import time
from dataclasses import replace
from pathlib import Path

import autograd_gpu as torch

from . import footprint, kernel_times, steps
from .changes import describe_changes
from .compile_ahead import compile_ahead
from .faults import has_lost_context
from .kernel_budgets import all_cases
from .report import BASELINE, OURS, SIMULATED, Report, Row, describe_problem, render
from .steps import CONTENDERS, Method
from .workloads import ALL_WORKLOADS, WORKLOADS

RESULTS = Path(__file__).with_name("results")
LIBRARIES = ("autograd_gpu", "torch", "jax")
GPU_WORKLOADS = ("gpt2", "mlp", "gpt", "cnn", "pinn")
FATAL = "not timed, since running it once crashed or hung a process"


def machine(device: str) -> Row:
    info = Path("/proc/cpuinfo")
    lines = info.read_text().splitlines() if info.exists() else []
    names = [line.partition(": ")[2] for line in lines if line.startswith("model name")]
    found: Row = {
        "cpu": names[0] if names else platform.machine(),
        "cores": os.cpu_count(),
        "python": platform.python_version(),
    }
    for name in filter(importlib.util.find_spec, ("numpy", *LIBRARIES[1:])):
        found[name] = importlib.metadata.version(name)
    if device != "cpu":
        found["gpu"] = torch.cuda.get_device_name(device)
        found["cupy"] = importlib.import_module("cupy").__version__
    return found


def _contenders(options: argparse.Namespace, device: str) -> list[str]:
    """Those that are chosen, installed and able to run on the device."""
    libraries = {"autograd_gpu"}
    if importlib.util.find_spec(options.pytorch) and (
        device == "cpu" or importlib.import_module(options.pytorch).cuda.is_available()
    ):
        libraries.add("torch")
    if device == "cpu" and not options.toy and importlib.util.find_spec("jax"):
        libraries.add("jax")
    libraries &= set(options.libraries)
    chosen = dict.fromkeys([BASELINE, *options.contenders])
    return [name for name in chosen if CONTENDERS[name].library in libraries]


def _add(report: Report, section: str, rows: list[Row]) -> None:
    report.add(section, rows)
    print(f"{rows[0].get('workload') or rows[0]['case']}:", end="", file=sys.stderr)
    for row in rows:
        figure = "" if report.is_simulated else row.get("ratio", "")
        print(f"  {row['contender']} {row.get('problem', figure)}", end="", file=sys.stderr)
    print(file=sys.stderr)


def run_on_cpu(options: argparse.Namespace, method: Method, report: Report) -> None:
    names = _contenders(options, "cpu")
    if (load := os.getloadavg()[0]) > (os.cpu_count() or 1) - 1:
        # Threads that spin while they wait, as PyTorch's do, then lose far more than their share.
        print(f"The load average is {load:.1f}: other work distorts the ratios.", file=sys.stderr)
    for workload in WORKLOADS if options.workloads is None else options.workloads:
        able = [name for name in names if name != "jax" or workload in WORKLOADS]
        for threads in options.threads if able else ():
            _add(report, "steps", steps.compare(workload, threads, able, method))
    if not options.steps_only and not options.toy:
        report.set("import_seconds", round(footprint.import_seconds(7), 3))
        report.set("checkpoint_saving", round(footprint.checkpoint_saving(), 3))
        report.set("long_chain_growth", round(footprint.long_chain_growth(), 3))


def run_on_gpu(options: argparse.Namespace, method: Method, report: Report) -> None:
    """torch.compile takes minutes in all, so it goes last, where a time limit costs least."""
    names = _contenders(options, method.device)
    workloads = GPU_WORKLOADS if options.workloads is None else options.workloads
    cases = [] if options.steps_only else all_cases(options.kernels)
    if not torch.cuda.is_bf16_supported():
        workloads = [name for name in workloads if name != "gpt2"]
        cases = [case for case in cases if case.dtype != "bfloat16"]
    fatal = compile_ahead(cases, method) if "eager" in names else []
    for name in fatal:
        _add(report, "kernels", [{"case": name, "contender": "eager", "problem": FATAL}])
    cases = [case for case in cases if case.name not in fatal]
    if not options.steps_only:
        report.set("ceilings", kernel_times.ceilings(method))
    early = [name for name in names if name != "torch.compile"]
    late = [BASELINE, "torch.compile"] if "torch.compile" in names else []
    for group in filter(None, (early, late)):
        # A lone kernel has nothing to fuse with, so ours is timed eagerly.
        for_kernels = [name for name in group if name != "compiled"]
        # The baseline runs again for the ratios. Its own row stays as it was.
        first = int(group is late)
        if not has_lost_context():  # the steps have processes of their own, and can go on
            torch.cuda.empty_cache()
        # The kernels have a share of the time that is left, whatever the steps take.
        for_steps = replace(method, deadline=time.monotonic() + 0.65 * method.time_left)
        for workload in workloads:
            rows = steps.compare(workload, 1, group, for_steps if cases else method)
            _add(report, "steps", rows[first:])
        for case in cases if for_kernels else ():
            _add(report, "kernels", kernel_times.compare(case, for_kernels, method)[first:])


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--device", help="cpu or cuda; by default the CPU, and then the GPU if there is one")
    add("--workloads", nargs="*", choices=ALL_WORKLOADS, help="only these steps")
    add("--kernels", nargs="+", default=[], help="only the GPU cases with one of these words")
    add(
        "--contenders", nargs="+", choices=CONTENDERS, default=list(CONTENDERS), help="beside torch"
    )
    add("--libraries", nargs="+", choices=LIBRARIES, default=LIBRARIES)
    add("--threads", nargs="+", type=int, default=[1, 2], help="for the CPU")
    add("--rounds", type=int, default=9)
    add("--seconds", type=float, default=0.25, help="for each contender and round")
    add("--steps-only", action="store_true", help="skip the kernels, and the CPU's other figures")
    add("--limit", type=float, default=math.inf, help="seconds, after which the rest is skipped")
    add("--json", type=Path, help="the report to update; by default one in profiling/results")
    add("--toy", action="store_true", help="tiny sizes, to test this program")
    add("--pytorch", default="torch", help="a module to play PyTorch's part, to test this program")
    return parser


def _show(report: Report, beside: Path | None) -> None:
    """Print its tables. Write them and a plot ``beside`` a file, if one is given."""
    text = render(report.data)
    print(text)
    if beside:
        beside.with_suffix(".md").write_text(text + "\n")
        if importlib.util.find_spec("matplotlib"):
            plot = importlib.import_module("profiling.plot")
            plot.write(report.data, beside.with_suffix(".png"))


def _run(options: argparse.Namespace, device: str, deadline: float) -> bool:
    """Whether all our contenders ran, and agreed with PyTorch."""
    described = machine(device) | ({"sizes": "toy"} if options.toy else {})
    is_trial = options.toy or options.pytorch != "torch" or described.get("gpu") == SIMULATED
    default = RESULTS / ("cpu.json" if device == "cpu" else "gpu_bench.json")
    path = options.json or (None if is_trial else default)
    report = Report(described, path)
    method = Method(device, options.rounds, options.seconds, options.toy, options.pytorch, deadline)
    try:
        if device == "cpu":
            run_on_cpu(options, method, report)
        else:
            with torch.cuda.device(device):
                run_on_gpu(options, method, report)
    finally:  # after an interrupt or a fault too
        _show(report, None if device == "cpu" else path)
    if changes := describe_changes(report.earlier, report.data):
        print(f"\n{changes}")
    failures = [row for row in report.problems if row["contender"] in (*OURS, BASELINE)]
    for row in failures:
        print("FAILED:", describe_problem(row), file=sys.stderr)
    return not failures


def main(arguments: list[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    if options.rounds < 1 or min(options.threads) < 1:
        parser.error("--rounds and --threads must be at least 1")
    if options.kernels and not all_cases(options.kernels):
        parser.error(f"no case has any of {options.kernels} in its name")
    # One file holds one device's results.
    has_gpu = not (options.device or options.json) and torch.cuda.is_available()
    devices = [options.device or "cpu", *["cuda"] * has_gpu]
    deadline = time.monotonic() + options.limit
    outcomes = [_run(options, device, deadline) for device in devices]
    return 0 if all(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())
