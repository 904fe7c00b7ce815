"""Which layer and which line: timings, traces, NVTX ranges and debugging, all on callbacks."""

from .._core.record import Record, RecordScope
from ._averages import FunctionEventAvg
from ._callbacks import (
    CallbackHandle,
    add_global_callback,
    add_thread_local_callback,
    record_function,
)
from ._dot import make_dot, record_origins
from ._events import FunctionEvent
from ._nonfinite import NonFiniteError, detect_nonfinite
from ._nvtx import emit_nvtx
from ._profile import ProfilerActivity, profile, supported_activities, tensorboard_trace_handler
from ._results import EventList
from ._schedule import ProfilerAction, schedule

__all__ = [
    "CallbackHandle",
    "EventList",
    "FunctionEvent",
    "FunctionEventAvg",
    "NonFiniteError",
    "ProfilerAction",
    "ProfilerActivity",
    "Record",
    "RecordScope",
    "add_global_callback",
    "add_thread_local_callback",
    "detect_nonfinite",
    "emit_nvtx",
    "make_dot",
    "profile",
    "record_function",
    "record_origins",
    "schedule",
    "supported_activities",
    "tensorboard_trace_handler",
]
