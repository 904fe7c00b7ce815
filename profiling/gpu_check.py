"""Run the CUDA tests, compute-sanitizer and the benchmarks on a GPU, and write one JSON report.

It needs no network and ends within its time limit. Whatever was cut short or failed is reported
as such, and makes the exit status 1. It imports only the standard library, so that it can first
install missing packages from a folder of wheels.
"""

import argparse
import importlib.util
import json
import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from .changes import describe_changes
from .faults import PATIENCE
from .processes import GRACE, ROOT, run
from .report import stored
from .sanitizers import TOOLS, run_sanitizer

REPORT = ROOT / "profiling/results/gpu.json"
TESTS_SHARE = 0.55  # of the time limit; the sanitizers run beside the tests
DESCRIBE = """
import json, cupy, numpy, autograd_gpu as torch
names = [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())]
print(json.dumps({"gpus": names, "capability": torch.cuda.get_device_capability(),
    "driver": cupy.cuda.runtime.driverGetVersion(),
    "cupy": cupy.__version__, "numpy": numpy.__version__}))
"""


def run_tests(selection: list[str], workers: int, scratch: Path, seconds: float) -> dict[str, Any]:
    results = scratch / "tests.xml"
    pytest = ["-m", "pytest", "-q", "-m", "cuda", f"--junitxml={results}"]
    hangs = ["-o", f"faulthandler_timeout={2 * PATIENCE}", "-o", "faulthandler_exit_on_timeout=1"]
    parallel = ["-n", str(workers), "--dist", "worksteal", "--max-worker-restart=10000"]
    # xdist waits ten seconds for a worker that is stuck, and only then are the results written.
    arguments = [*pytest, *hangs, *(parallel if workers else []), *selection]
    outcome = run(arguments, seconds, grace=3 * GRACE)
    ran, skipped, failed = set(), set(), dict[str, str]()
    for case in ElementTree.parse(results).iter("testcase") if results.exists() else ():
        if case.get("name") is None:  # it was interrupted
            continue
        ran.add(name := f"{case.get('classname')}::{case.get('name')}")
        if case.find("skipped") is not None:
            skipped.add(name)
        for problem in (*case.iter("failure"), *case.iter("error")):
            failed.setdefault(name, (problem.get("message") or "")[:500])  # the first is the cause
    counts = {"passed": len(ran - skipped - failed.keys()), "skipped": len(skipped)}
    return outcome.summary() | counts | {"failed": failed}


def _benchmarks_beside(report: Path) -> Path:
    return report.resolve().with_name(f"{report.stem}_bench.json")


def _read_if_whole(path: Path) -> dict[str, Any]:
    """A run that was killed may have left part of a file."""
    try:
        return stored(path)
    except ValueError:
        return {}


def run_benchmarks(options: argparse.Namespace, seconds: float) -> dict[str, Any]:
    """Its JSON, table and plot go beside the report. It stops by itself, in time to write them."""
    results = _benchmarks_beside(options.report)
    for suffix in (".json", ".md", ".png"):
        results.with_suffix(suffix).unlink(missing_ok=True)
    arguments = ["--device", "cuda", "--rounds", "3", "--json", str(results)]
    arguments += ["--limit", str(seconds - 3 * GRACE), *options.bench.split()]
    arguments += ["--kernels", *options.kernels] if options.kernels else []
    outcome = run(["-m", "profiling.bench", *arguments], seconds)
    return outcome.summary() | _read_if_whole(results)


def check(options: argparse.Namespace, scratch: Path) -> dict[str, Any]:
    deadline = time.monotonic() + options.limit
    report: dict[str, Any] = {}
    if options.wheels:
        wheels = [str(each.resolve()) for each in options.wheels.glob("*.whl")]
        install = ["-m", "pip", "install", "--no-index", "--no-deps", f"--target={scratch}/site"]
        report["wheels"] = run([*install, *wheels], 60).summary()
        os.environ["PYTHONPATH"] = os.pathsep.join(
            filter(None, [str(scratch / "site"), os.environ.get("PYTHONPATH")])
        )
    report["self_check"] = run(["-m", "autograd_gpu"], 90).summary()
    found = report["machine"] = run(["-c", DESCRIBE], 60).summary()
    if found["ok"]:
        found |= json.loads(found.pop("output").splitlines()[-1])
        seconds = (deadline - time.monotonic()) * TESTS_SHARE
        with ThreadPoolExecutor() as pool:
            watching = {
                tool: pool.submit(run_sanitizer, tool, options.kernels, seconds) for tool in TOOLS
            }
            report["tests"] = run_tests(options.tests, options.workers, scratch, seconds)
        report |= {tool: outcome.result() for tool, outcome in watching.items()}
        report["benchmarks"] = run_benchmarks(options, deadline - time.monotonic())
    return {
        "ok": all(stage["ok"] for stage in report.values()),
        "python": sys.version.split()[0],
        **report,
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--report", type=Path, default=REPORT)
    parser.add_argument(
        "--wheels", type=Path, help="a folder of wheels to install for this run only"
    )
    parser.add_argument("--limit", type=float, default=470, help="seconds")
    parser.add_argument("--tests", nargs="*", default=[], help="only these test files")
    workers = min(os.cpu_count() or 1, 12) if importlib.util.find_spec("xdist") else 0
    parser.add_argument("--workers", type=int, default=workers, help="test processes; 0 for none")
    parser.add_argument("--kernels", nargs="+", default=[], help="only the cases with these words")
    parser.add_argument("--bench", default="", help="more options for profiling.bench")
    options = parser.parse_args()
    before = _read_if_whole(_benchmarks_beside(options.report)) or _read_if_whole(
        _benchmarks_beside(REPORT)
    )
    with tempfile.TemporaryDirectory() as scratch:
        report = check(options, Path(scratch))
    options.report.parent.mkdir(parents=True, exist_ok=True)
    options.report.write_text(json.dumps(report, indent=2).replace(f"{ROOT}/", "") + "\n")
    if changes := describe_changes(before, report.get("benchmarks", {})):
        print(changes)
    print(
        report["self_check"]["output"],
        f"{'ok' if report['ok'] else 'FAILED'}: see {options.report}",
        sep="",
    )
    return 0 if report["ok"] else 1


if __name__ == "__main__":
    sys.exit(main())
