"""Where in the user's program something happens: the line, the module and the phase of a step."""

from __future__ import annotations

import os
import sys
import threading
import traceback
from pathlib import Path
from types import CodeType, FrameType
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from ..autograd._reporting import ModuleRanges

_PACKAGE = f"{Path(__file__).parents[1]}{os.sep}"
_NOT_THE_USERS = _PACKAGE, "<frozen "
ANOMALY_HINT = "run it under autograd_gpu.autograd.detect_anomaly()"

FORWARD, BACKWARD, RECOMPUTATION = "forward", "backward", "recomputation"
OPTIMIZER, COMMUNICATION, COMPILED = "optimizer", "communication", "compiled"


class Origin(NamedTuple):
    """Only text, so a node that keeps one holds nothing alive and can be copied."""

    modules: tuple[str, ...] = ()  # the paths of those being called, outermost first
    stack: tuple[str, ...] = ()  # "file:line", innermost first; empty unless a callback asks


NOWHERE = Origin()


class Here:
    """Where one thread is, as ``local.here``. Kept up to date only while there are callbacks."""

    __slots__ = ("calls", "module_ranges", "origin", "phase", "thread_id")

    def __init__(self) -> None:
        self.thread_id = threading.get_ident()
        self.origin = NOWHERE
        self.phase = FORWARD
        self.calls: list[tuple[Any, str]] = []  # each running module and its path, outermost first
        self.module_ranges: ModuleRanges | None = None  # while this thread runs backward nodes


# By the id of a code object, which is slow to hash, and an instruction. An entry keeps its code.
_lines: dict[tuple[int, int], tuple[str, CodeType]] = {}


def user_lines() -> tuple[str, ...]:
    """The file and line of each frame of this thread, innermost first, without the library's."""
    lines = []
    frame: FrameType | None = sys._getframe(1)
    while frame is not None:
        code = frame.f_code
        if not code.co_filename.startswith(_NOT_THE_USERS):
            known = _lines.get(key := (id(code), frame.f_lasti))
            if known is None:
                if len(_lines) >= 1 << 14:
                    _lines.clear()
                known = _lines[key] = f"{code.co_filename}:{frame.f_lineno}", code
            lines.append(known[0])
        frame = frame.f_back
    return tuple(lines)


def user_stack() -> list[str]:
    """The formatted frames of this thread, outermost first, without the library's own."""
    frames = traceback.extract_stack(sys._getframe(1))
    return traceback.format_list([f for f in frames if not f.filename.startswith(_PACKAGE)])


def user_frame_depth() -> int:
    """The ``stacklevel``, for the caller, of the nearest frame that is not the library's own."""
    depth, frame = 1, sys._getframe(1)
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        depth, frame = depth + 1, frame.f_back
    return depth


def user_line() -> str:
    """The file and line of that frame."""
    frame = sys._getframe(user_frame_depth() - 1)
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"
