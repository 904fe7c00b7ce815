"""Watching ops as they run: RecordFunction callbacks, and NVTX ranges built on them."""

from .._core.record import Record, RecordScope
from ._callbacks import (
    CallbackHandle,
    add_global_callback,
    add_thread_local_callback,
    record_function,
)
from ._nvtx import emit_nvtx

__all__ = [
    "CallbackHandle",
    "Record",
    "RecordScope",
    "add_global_callback",
    "add_thread_local_callback",
    "emit_nvtx",
    "record_function",
]
