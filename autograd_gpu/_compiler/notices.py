"""How the compiler tells the user that something runs eagerly, or slowly."""

from __future__ import annotations

import warnings

from .._core.origin import user_frame_depth


class CompileError(RuntimeError):
    """A function that was compiled with ``fullgraph=True`` cannot be replayed."""


class CompileWarning(UserWarning):
    """A compiled function runs eagerly or more slowly than it could, or a hook misses something."""


_given: set[str] = set()


def warn(message: str) -> None:
    warnings.warn(message, CompileWarning, stacklevel=user_frame_depth())


def warn_once(message: str) -> None:
    """In the life of the process."""
    if message not in _given:
        _given.add(message)
        warn(message)
