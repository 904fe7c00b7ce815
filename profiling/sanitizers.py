"""Running ``sanitize`` under compute-sanitizer, and again from the case after each that fails."""

import os
import re
import shutil
import time
from pathlib import Path
from typing import Any

from .processes import EXCERPT, Outcome, run

TOOLS = ("memcheck", "racecheck", "synccheck")
STARTING, ALL_RAN = "Starting the case", "All cases ran"  # what ``sanitize`` prints
_FINDING = re.compile(r"^========= +(?!COMPUTE-SANITIZER|\w+ SUMMARY)(\S.*)", re.MULTILINE)
_MOST_FINDINGS = 100  # lines from each process


def is_clean(outcome: Outcome) -> bool:
    """racecheck reports a hazard in one of cuBLAS's Hopper kernels. That alone is no failure."""
    found = _FINDING.findall(outcome.output)
    is_excused = all("access at nvjet_" in line for line in found) if found else outcome.ok
    return is_excused and ALL_RAN in outcome.output and not outcome.timed_out


def run_sanitizer(tool: str, words: list[str], seconds: float) -> dict[str, Any]:
    toolkit = Path(os.environ.get("CUDA_HOME") or "/usr/local/cuda", "bin")
    program = shutil.which("compute-sanitizer") or shutil.which("compute-sanitizer", path=toolkit)
    if program is None:
        return {"ok": True, "skipped": "compute-sanitizer was not found"}
    under, start = [program, "--tool", tool, "--error-exitcode", "1"], time.monotonic()
    failed: dict[str, str] = {}
    findings: list[str] = []
    resume: list[str] = []
    started = 0
    while True:
        left = seconds - (time.monotonic() - start)
        outcome = run(["-m", "profiling.sanitize", *words, *resume], left, under)
        findings += _FINDING.findall(outcome.output)[:_MOST_FINDINGS]
        _, *cases = outcome.output.split(STARTING)
        started += len(cases)
        if outcome.timed_out or ALL_RAN in outcome.output or not cases:
            break
        name, _, printed = cases[-1].strip().partition("\n")
        failed[name], resume = printed[-EXCERPT:], ["--after", name]
    return outcome.summary() | {
        "ok": is_clean(outcome) and not failed,
        "seconds": round(time.monotonic() - start, 1),
        "cases": started,
        "failed": failed,
        "findings": findings,
    }
