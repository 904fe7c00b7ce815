"""A kernel's fault costs a process its GPU for good, so the work must go on in another."""

import contextlib
import faulthandler
import importlib
import os
import traceback
from collections.abc import Iterator

PATIENCE = 60  # seconds for one case, compiling included, after which it is taken to hang


def has_lost_context() -> bool:
    """Whether this process can no longer use its current GPU."""
    runtime = importlib.import_module("cupy.cuda.runtime")
    for _ in range(2):  # any other error is reported only once
        with contextlib.suppress(runtime.CUDARuntimeError):
            runtime.deviceSynchronize()
            return False
    return True


@contextlib.contextmanager
def exiting_on_failure() -> Iterator[None]:
    """End the process with a traceback and the status 1, if the block raises or hangs."""
    faulthandler.dump_traceback_later(PATIENCE, exit=True)
    try:
        yield
    except Exception:
        traceback.print_exc()
        os._exit(1)  # or the release of each array and kernel would print the error again
    finally:
        faulthandler.cancel_dump_traceback_later()
