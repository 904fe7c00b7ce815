"""Device time, from a CUDA event before and after each op. Nothing waits until they are read."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._backends.cuda import capture, streams
from .._backends.cuda.runtime import api, cupy, run_on
from .._core.devices import CPU, Device
from .._core.primitive import Primitive
from .._core.record import MODULE, NODE, Range
from .._core.tensor import Tensor
from ..autograd.function import FunctionCtx


class DeviceSpan(NamedTuple):
    device: int
    stream: int
    start: float  # nanoseconds on the host's clock
    end: float


@dataclass(slots=True)
class _Bracket:
    device: int
    stream: streams.CupyStream
    before: streams.CupyEvent
    after: streams.CupyEvent
    is_closed: bool = False


def _gpu_among(values: Sequence[Any]) -> Device | None:
    for value in values:
        if isinstance(value, Tensor):
            value = value._device
        elif type(value) is list:
            value = _gpu_among(value)
        if type(value) is Device and value is not CPU:
            return value
    return None


def _may_launch(span: Range) -> bool:
    """Whether it may queue work other than through the ranges inside it."""
    subject = span._subject
    if isinstance(subject, Primitive):
        return not subject.views and span.name not in ("empty", "share")
    return isinstance(subject, FunctionCtx) if span.scope is NODE else span.scope is not MODULE


def _open_bracket(device: int, stream: streams.CupyStream) -> _Bracket:
    """Both events are made first: on an idle GPU, making one in between would count as the op."""
    bracket = _Bracket(device, stream, cupy.cuda.Event(), cupy.cuda.Event())
    stream.record(bracket.before)
    return bracket


def _anchor() -> tuple[streams.CupyEvent, int]:
    """An event on the current device, after all its work, and the host's time when it happened."""
    api.deviceSynchronize()
    event = cupy.cuda.get_current_stream().record(cupy.cuda.Event())
    event.synchronize()
    return event, time.perf_counter_ns()


class DeviceTimer:
    def __init__(self) -> None:
        self._brackets: dict[Range, _Bracket] = {}

    def start(self, span: Range) -> None:
        device = _gpu_among(span.inputs or ())
        if device is not None and _may_launch(span):
            index = device._index
            stream = streams.current(index)
            if not streams.is_capturing(stream):  # captured work does not run
                self._brackets[span] = run_on(index, _open_bracket, index, stream)

    def end(self, span: Range) -> None:
        bracket = self._brackets.get(span)
        if bracket is not None and not streams.is_capturing(bracket.stream):
            run_on(bracket.device, bracket.stream.record, bracket.after)
            bracket.is_closed = True

    def read(self) -> dict[Range, DeviceSpan]:
        """Wait for the GPUs, once, and turn all events into times."""
        brackets = [pair for pair in self._brackets.copy().items() if pair[1].is_closed]
        self._brackets.clear()
        if brackets:
            capture.refuse_wait()
        anchors = {index: run_on(index, _anchor) for index in {each.device for _, each in brackets}}
        spans = {}
        for span, bracket in brackets:
            anchor, now = anchors[bracket.device]
            # Times are float32 milliseconds, so a duration is not the difference of two long ones.
            start = now - cupy.cuda.get_elapsed_time(bracket.before, anchor) * 1e6
            duration = cupy.cuda.get_elapsed_time(bracket.before, bracket.after) * 1e6
            spans[span] = DeviceSpan(bracket.device, bracket.stream.ptr, start, start + duration)
        return spans
