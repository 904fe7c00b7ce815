"""Times a workload's step: one process for each contender, and they take turns."""

import contextlib
import json
import math
import os
import select
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

from .processes import ROOT
from .report import BASELINE, Row

OUT_OF_TIME = "out of time"
# On a GPU, PyTorch's convolutions use TF32 by default, and gpt2 is in bfloat16.
LOSS_TOLERANCES = {"cpu": 1e-4, "cuda": 5e-3}


class Contender(NamedTuple):
    library: str
    compiled: bool


CONTENDERS = {
    BASELINE: Contender("torch", False),
    "eager": Contender("autograd_gpu", False),
    "compiled": Contender("autograd_gpu", True),
    "torch.compile": Contender("torch", True),
    "jax": Contender("jax", True),
}


@dataclass(frozen=True)
class Method:
    device: str
    rounds: int
    seconds: float  # for each contender and round
    toy: bool = False
    pytorch: str = "torch"  # the library that plays PyTorch's part
    deadline: float = math.inf  # by time.monotonic

    @property
    def time_left(self) -> float:
        return max(self.deadline - time.monotonic(), 0)


class WorkerError(Exception):
    """A contender's process failed, or did not answer in time."""


def with_threads(threads: int) -> dict[str, str]:
    """This process's environment, for one that is to use so many threads."""
    # Each BLAS chooses its kernels by itself.
    env = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    for name in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        env[name] = str(threads)
    return env


def _environment(threads: int, device: str, cache: str) -> dict[str, str]:
    env = with_threads(threads)
    if device == "cpu":  # so that warming up starts from nothing
        env |= {"XDG_CACHE_HOME": cache, "TORCHINDUCTOR_CACHE_DIR": cache, "JAX_PLATFORMS": "cpu"}
    return env


class Worker:
    """A running ``profiling.worker``."""

    def __init__(self, name: str, workload: str, threads: int, method: Method) -> None:
        library, compiled = CONTENDERS[name]
        library = method.pytorch if library == "torch" else library
        command = [library, workload, method.device, str(threads)]
        command += ["--compile"] * compiled + ["--toy"] * method.toy
        self._method, self._folder = method, tempfile.TemporaryDirectory()
        self._library, self._log = library, Path(self._folder.name, "log")
        with self._log.open("w") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-m", "profiling.worker", *command],
                cwd=ROOT,
                env=_environment(threads, method.device, self._folder.name),
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                start_new_session=True,
            )

    def answer(self, seconds: float | None = None) -> Any:
        """The result of a turn of ``seconds``; the first, that of the warm-up, needs no asking."""
        requests, answers = self._process.stdin, self._process.stdout
        assert requests and answers
        if seconds is not None:
            with contextlib.suppress(BrokenPipeError):
                requests.write(f"{seconds}\n".encode())
        left = self._method.time_left
        if not select.select([answers], [], [], left if math.isfinite(left) else None)[0]:
            raise WorkerError(OUT_OF_TIME)
        if line := answers.readline():
            return json.loads(line)
        status, lines = self._process.wait(), self._log.read_text(errors="replace").splitlines()
        raised = [line for line in lines if line.partition(":")[0].endswith(("Error", "Exception"))]
        if self._library == "autograd_gpu":
            print(*lines[-30:], sep="\n", file=sys.stderr)
        raise WorkerError((raised or lines or [f"exit status {status}"])[-1].strip()[:200])

    def close(self) -> None:
        # The whole group, as it may have compilers running.
        with self._process, contextlib.suppress(ProcessLookupError, PermissionError):
            if self._process.returncode is None:
                os.killpg(self._process.pid, signal.SIGKILL)
        self._folder.cleanup()


@dataclass
class _Entry:
    worker: Worker
    warm_up: Any = None
    turns: list[Any] = field(default_factory=list)
    problem: str | None = None

    def ask(self, seconds: float | None = None) -> Any:
        try:
            return None if self.problem else self.worker.answer(seconds)
        except WorkerError as error:
            self.problem = str(error)
            self.worker.close()
            return None


def losses_agree(ours: Sequence[float], theirs: Sequence[float], tolerance: float) -> bool:
    pairs = zip(ours, theirs, strict=True)
    return all(math.isfinite(a) and math.isclose(a, b, rel_tol=tolerance) for a, b in pairs)


def _check_losses(entries: dict[str, _Entry], tolerance: float) -> None:
    """The first contender that ran is the reference. Those that differ are not timed."""
    running = [(name, entry) for name, entry in entries.items() if not entry.problem]
    for _, entry in running:
        reference, expected = running[0][0], running[0][1].warm_up["losses"]
        if not losses_agree(losses := entry.warm_up["losses"], expected, tolerance):
            entry.problem = f"the losses differ: {losses}, but {expected} in {reference}"


def _figures(entry: _Entry, baseline: _Entry | None, threads: int, device: str) -> Row:
    if entry.problem:
        return {"problem": entry.problem}
    seconds = [turn["seconds"] for turn in entry.turns]
    row: Row = {"ms": round(1e3 * statistics.median(seconds), 4)}
    if device == "cpu":
        cores = statistics.median(turn["cores"] for turn in entry.turns)
        if cores > threads + 0.25:
            return {"problem": f"it kept {cores:.1f} cores busy, with {threads} allowed"}
        row["warm_up_seconds"] = round(entry.warm_up["seconds"], 2)
        row["peak_mb"] = round(entry.turns[-1]["peak_mb"], 1)
    if baseline is not None and not baseline.problem and baseline is not entry:
        ratios = [a / b["seconds"] for a, b in zip(seconds, baseline.turns, strict=True)]
        row["ratio"] = round(statistics.median(ratios), 3)
        row["range"] = [round(min(ratios), 3), round(max(ratios), 3)]
    return row


def compare(workload: str, threads: int, names: Sequence[str], method: Method) -> list[Row]:
    """A row for each contender. A ratio is taken within a round, where all meet the same noise."""
    entries: dict[str, _Entry] = {}
    with contextlib.ExitStack() as stack:
        for name in sorted(names, key=list(CONTENDERS).index):
            entry = entries[name] = _Entry(Worker(name, workload, threads, method))
            stack.callback(entry.worker.close)
            if method.device == "cpu":  # there warming up is timed, so it goes one at a time
                entry.warm_up = entry.ask()
        for entry in entries.values():
            entry.warm_up = entry.warm_up or entry.ask()
        _check_losses(entries, LOSS_TOLERANCES[method.device.partition(":")[0]])
        for _ in range(method.rounds):
            for entry in entries.values():
                entry.turns.append(entry.ask(method.seconds))
    return [
        {"workload": workload, "threads": threads, "contender": name}
        | _figures(entry, entries.get(BASELINE), threads, method.device)
        for name, entry in entries.items()
    ]
