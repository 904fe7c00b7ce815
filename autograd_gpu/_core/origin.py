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
