"""Tell Nsight when to record, as under ``nsys profile --capture-range=cudaProfilerApi``."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

from .._backends.cuda import runtime

__all__ = ["profile", "start", "stop"]


def start() -> None:
    """Let the attached profiler record from now on. Without one it has no effect."""
    runtime.check_device()
    runtime.api.profilerStart()


def stop() -> None:
    """Let it stop recording."""
    runtime.check_device()
    runtime.api.profilerStop()


@contextlib.contextmanager
def profile() -> Iterator[None]:
    """Let it record a block."""
    start()
    try:
        yield
    finally:
        stop()
