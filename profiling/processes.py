"""Running Python in another process, for a limited time."""

import contextlib
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).parents[1]
GRACE = 10  # seconds for an interrupted process to write what it has
EXCERPT = 3000  # characters


class Outcome(NamedTuple):
    ok: bool
    timed_out: bool
    seconds: float
    output: str

    def summary(self) -> dict[str, Any]:
        found = self._asdict() | {"output": self.output[-EXCERPT:]}
        # The first error is the cause. After a GPU's fault, hundreds more follow as Python exits.
        if (at := self.output[:-EXCERPT].find("Traceback")) >= 0:
            found["first_error"] = self.output[max(at - 200, 0) : at + EXCERPT]
        return found


def run(
    arguments: list[str], seconds: float, under: Sequence[str] = (), grace: float = GRACE
) -> Outcome:
    """Run Python, perhaps ``under`` a tool; interrupt all of it when its time is up."""
    start = time.monotonic()
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        process = subprocess.Popen(
            [*under, sys.executable, *arguments],
            cwd=ROOT,
            stdout=output,
            stderr=output,
            start_new_session=True,
        )
        timed_out = False
        for wait, stop in ((max(seconds - grace, 1), signal.SIGINT), (grace, signal.SIGKILL)):
            try:
                process.wait(wait)
            except subprocess.TimeoutExpired:
                timed_out = True
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, stop)
        ok = process.wait() == 0 and not timed_out
        output.seek(0)
        return Outcome(ok, timed_out, round(time.monotonic() - start, 1), output.read())
