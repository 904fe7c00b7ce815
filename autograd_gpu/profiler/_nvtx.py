"""NVTX ranges for Nsight Systems."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import nvtx

from .._core.record import Record, RecordScope
from ._callbacks import add_thread_local_callback

_COLORS = {
    RecordScope.FUNCTION: 0x4C78A8,
    RecordScope.CUSTOM_FUNCTION: 0x54A24B,
    RecordScope.BACKWARD_FUNCTION: 0xF58518,
    RecordScope.USER_SCOPE: 0x9D9D9D,
}


@contextlib.contextmanager
def emit_nvtx(enabled: bool = True) -> Iterator[None]:
    """Put an NVTX range, in the domain ``autograd_gpu``, around each op, Function and node.

    An op and its backward node carry the same sequence number as their payload. It is not part of
    the name, because NVTX keeps every name for ever.
    """
    if not enabled:
        yield
        return
    domain = nvtx.get_domain("autograd_gpu")

    def push(record: Record) -> None:
        number = record.sequence_nr if record.sequence_nr >= 0 else None
        color = _COLORS[record.scope]
        domain.push_range(domain.get_event_attributes(record.name, color=color, payload=number))

    with add_thread_local_callback(push, lambda record: domain.pop_range()):
        yield
