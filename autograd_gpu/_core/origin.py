"""Where in the user's code something happened. Anomaly mode records it."""

import sys
import traceback
from pathlib import Path

_PACKAGE = str(Path(__file__).parents[1])
ANOMALY_HINT = "run it under autograd_gpu.autograd.detect_anomaly()"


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
