"""Run the CUDA tests, compute-sanitizer and the benchmarks on a GPU, and write one JSON report.

It needs no network and ends within its time limit. Whatever was cut short or failed is reported
as such, and makes the exit status 1. It imports only the standard library, so that it can first
install missing packages from a folder of wheels.
"""

import argparse
import contextlib
import importlib.util
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

from .changes import describe_changes
from .report import stored

ROOT = Path(__file__).parents[1]
REPORT = ROOT / "profiling/results/gpu.json"
TESTS_SHARE = 0.55  # of the time limit; the sanitizers run beside the tests
SANITIZERS = ("memcheck", "racecheck", "synccheck")
FINDING = re.compile(r"^========= +(?!COMPUTE-SANITIZER|\w+ SUMMARY)(\S.*)", re.MULTILINE)
GRACE = 10  # seconds for an interrupted process to write what it has
DESCRIBE = """
import json, cupy, numpy, autograd_gpu as torch
names = [torch.cuda.get_device_name(i) for i in range(torch.cuda.device_count())]
print(json.dumps({"gpus": names, "capability": torch.cuda.get_device_capability(),
    "driver": cupy.cuda.runtime.driverGetVersion(),
    "cupy": cupy.__version__, "numpy": numpy.__version__}))
"""


def run(arguments: list[str], seconds: float, under: Sequence[str] = ()) -> dict[str, Any]:
    """Run Python, perhaps ``under`` a tool; interrupt all of it when its time is up."""
    start = time.monotonic()
    with tempfile.TemporaryFile("w+") as output:
        process = subprocess.Popen(
            [*under, sys.executable, *arguments],
            cwd=ROOT,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        timed_out = False
        for wait, stop in ((max(seconds - GRACE, 1), signal.SIGINT), (GRACE, signal.SIGKILL)):
            try:
                process.wait(wait)
            except subprocess.TimeoutExpired:
                timed_out = True
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, stop)
        ok = process.wait() == 0 and not timed_out
        output.seek(0)
        text = output.read()
    outcome: dict[str, Any] = {
        "ok": ok,
        "timed_out": timed_out,
        "seconds": round(time.monotonic() - start, 1),
    }
    if under:
        outcome["findings"] = FINDING.findall(text)[:100]
    # The first error is the cause. After a GPU's fault, hundreds more follow as Python exits.
    if (at := text[:-3000].find("Traceback")) >= 0:
        outcome["first_error"] = text[max(at - 200, 0) : at + 3000]
    return outcome | {"output": text[-3000:]}


def run_tests(selection: list[str], workers: int, scratch: Path, seconds: float) -> dict[str, Any]:
    results = scratch / "tests.xml"
    pytest = ["-m", "pytest", "-q", "-m", "cuda"]
    parallel = ["-n", str(workers), "--dist", "worksteal"] if workers else []
    outcome = run(
        [*pytest, f"--junitxml={results}", *parallel, *selection],
        seconds,
    )
    cases = list(ElementTree.parse(results).iter("testcase")) if results.exists() else []
    problems = {
        f"{case.get('classname')}::{case.get('name')}": (problem.get("message") or "")[:500]
        for case in cases
        for problem in (*case.iter("failure"), *case.iter("error"))
    }
    skipped = sum(case.find("skipped") is not None for case in cases)
    return outcome | {
        "passed": len(cases) - skipped - len(problems),
        "skipped": skipped,
        "failed": problems,
    }


def judged(outcome: dict[str, Any]) -> dict[str, Any]:
    """racecheck reports a hazard in one of cuBLAS's Hopper kernels. That alone is no failure."""
    found = outcome.get("findings", [])
    is_foreign = bool(found) and all("access at nvjet_" in line for line in found)
    return outcome | {"ok": outcome["ok"] or (is_foreign and not outcome["timed_out"])}


def run_sanitizer(tool: str, words: list[str], seconds: float) -> dict[str, Any]:
    toolkit = Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda", "bin")
    program = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)
    if program is None:
        return {"ok": True, "skipped": "compute-sanitizer was not found"}
    under = [program, "--tool", tool, "--error-exitcode", "1"]
    return judged(run(["-m", "profiling.sanitize", *words], seconds, under))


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
    return outcome | _read_if_whole(results)


def check(options: argparse.Namespace, scratch: Path) -> dict[str, Any]:
    deadline = time.monotonic() + options.limit
    report: dict[str, Any] = {}
    if options.wheels:
        wheels = [str(each.resolve()) for each in options.wheels.glob("*.whl")]
        report["wheels"] = run(
            [
                "-m",
                "pip",
                "install",
                "--no-index",
                "--no-deps",
                "--target",
                str(scratch / "site"),
                *wheels,
            ],
            60,
        )
        os.environ["PYTHONPATH"] = os.pathsep.join(
            filter(None, [str(scratch / "site"), os.environ.get("PYTHONPATH")])
        )
    report["self_check"] = run(["-m", "autograd_gpu"], 90)
    found = report["machine"] = run(["-c", DESCRIBE], 60)
    if found["ok"]:
        found |= json.loads(found.pop("output").splitlines()[-1])
        seconds = (deadline - time.monotonic()) * TESTS_SHARE
        with ThreadPoolExecutor() as pool:
            watching = {
                tool: pool.submit(run_sanitizer, tool, options.kernels, seconds)
                for tool in SANITIZERS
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
