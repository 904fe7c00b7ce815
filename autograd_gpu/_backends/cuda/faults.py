"""Bad indices on a GPU, reported without making the host wait.

A kernel that meets one skips the access and writes to a few words of pinned host memory. The
host looks at them whenever it has waited for the device anyway.
"""

import threading

import numpy as np

from ..types import Array
from .runtime import api, cupy

_lock = threading.Lock()
_words: dict[int, Array] = {}  # per device, the fields of `struct Fault`
_messages: list[tuple[type[Exception], str]] = []


def register(message: str, kind: type[Exception] = IndexError) -> int:
    """A code that kernels can report. ``message`` may mention ``{index}`` and ``{size}``."""
    with _lock:
        if (kind, message) not in _messages:
            _messages.append((kind, message))
        return _messages.index((kind, message)) + 1


def address() -> int:
    """Where kernels on the current device report. With unified addressing they can write there."""
    device = api.getDevice()
    with _lock:
        if device not in _words:
            pinned = cupy.cuda.PinnedMemoryPointer(cupy.cuda.PinnedMemory(24), 0)
            _words[device] = np.frombuffer(pinned, np.int64, 3)
            _words[device][:] = 0
        return int(_words[device].ctypes.data)


def check() -> None:
    """Raise what a kernel on any device has reported since the last check."""
    for device, words in list(_words.items()):
        code, index, size = words.tolist()
        if code:
            words[0] = 0
            kind, message = _messages[code - 1]
            raise kind(
                f"{message.format(index=index, size=size)} (found on cuda:{device}, which runs "
                "behind Python: the op is earlier than the line in this traceback)"
            )
