"""Locks that the whole process shares."""

import os
import threading


def process_lock() -> "threading.RLock":
    """A fork waits for it. Otherwise the child could inherit it from a thread that it lacks."""
    lock = threading.RLock()
    if hasattr(os, "register_at_fork"):
        release = lock.release
        os.register_at_fork(before=lock.acquire, after_in_parent=release, after_in_child=release)
    return lock
