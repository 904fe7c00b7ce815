"""NVTX ranges for Nsight Systems."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import nvtx

from .._core import origin
from .._core.record import (
    MODULE,
    USER_RANGE,
    USUAL_SCOPES,
    Callback,
    Range,
    RecordScope,
    current_callbacks,
)
from .._core.state import local
from ._callbacks import on_this_thread
from ._nvtx_names import MOST_NAMES, Names
from ._text import shapes_of, short_source, show_shapes

COLORS = {  # ARGB
    origin.FORWARD: 0xFF4C78A8,
    origin.BACKWARD: 0xFFF58518,
    origin.RECOMPUTATION: 0xFFB279A2,
    origin.OPTIMIZER: 0xFF54A24B,
    origin.COMMUNICATION: 0xFFE45756,
    origin.COMPILED: 0xFF72B7B2,
}
USER_COLOR = 0xFF9D9D9D

# Each has its own room, so that a flood of shapes or of user ranges leaves ops their names.
_own_names, _user_names, _detailed_names = Names(), Names(), Names()
# Ready to push. Of those whose payload changes, each thread has its own.
_attributes: dict[tuple[Any, ...], Any] = {}


class _Pushed(Range):
    """A range of which only NVTX was told. It has what a node takes from its op's range."""

    __slots__ = ("pop",)
    pop: Callable[[], None]

    def end(self, outputs: Any = ()) -> None:
        pop = self.pop  # Python is slow to call an attribute like a method
        pop()


class _Emitter:
    def __init__(self, domain: Any, record_shapes: bool, with_stack: bool) -> None:
        self._domain, self._record_shapes, self._with_stack = domain, record_shapes, with_stack
        self.has_details = record_shapes or with_stack
        self._push, self._pop = domain.push_range, domain.pop_range
        span: _Pushed = _Pushed()
        span.pop, span.sequence_nr, span._origin = self._pop, -1, origin.NOWHERE
        self._nodeless = span  # serves all ranges that have no sequence number

    def start(self, span: Range) -> None:
        has_number = span.sequence_nr >= 0
        kind = span.thread_id if has_number else span.scope
        key = span.name, span.phase, kind, *(self._details(span) if self.has_details else ())
        attributes = _attributes.get(key)
        if attributes is None:
            if len(_attributes) >= 4 * MOST_NAMES:
                _attributes.clear()
            attributes = _attributes[key] = self._describe(span)
        if has_number:
            attributes.payload = span.sequence_nr
        self._push(attributes)

    def start_alone(self, name: str, scope: RecordScope, sequence_nr: int) -> Range | None:
        """``start``, for a range that it has seen before. See Note [Passive callbacks]."""
        here, push = local.here, self._push
        if sequence_nr < 0:
            attributes, span = _attributes.get((name, here.phase, scope)), self._nodeless
            if attributes is None:
                return None
        else:
            attributes = _attributes.get((name, here.phase, here.thread_id))
            if attributes is None:
                return None
            attributes.payload = sequence_nr
            span = _Pushed()
            span.pop, span.sequence_nr, span._origin = self._pop, sequence_nr, here.origin
        push(attributes)
        return span

    def _details(self, span: Range) -> tuple[tuple[Any, ...], str | None]:
        shapes = shapes_of(span.inputs or ()) if self._record_shapes else ()
        return shapes, span.source if self._with_stack else None

    def end(self, span: Range) -> None:
        self._pop()

    def _describe(self, span: Range) -> Any:
        shapes, source = self._details(span)
        is_users = span.scope is USER_RANGE and span._subject is None
        name, payload = (_user_names if is_users else _own_names).bounded(span.name)
        details = [show_shapes(shapes), source and f"at {short_source(source)}"]
        if any(details):
            name = _detailed_names.admit(" ".join([name, *filter(None, details)])) or name
        color = USER_COLOR if is_users else COLORS[span.phase]
        return self._domain.get_event_attributes(name, color=color, payload=payload)


def nvtx_callback(record_shapes: bool, with_stack: bool) -> Callback | None:
    """None if no tool is listening, or if ranges are being emitted already."""
    domain = nvtx.get_domain("autograd_gpu")
    observers = [
        getattr(each.start, "__self__", None) for each in current_callbacks() if each.active
    ]
    if domain.get_event_attributes() is None or _Emitter in map(type, observers):
        return None
    emitter = _Emitter(domain, record_shapes, with_stack)
    return Callback(
        emitter.start,
        emitter.end,
        needs_inputs=record_shapes,
        needs_source=with_stack,
        scopes=USUAL_SCOPES | {MODULE},
        is_passive=True,
        start_alone=None if emitter.has_details else emitter.start_alone,
    )


@contextlib.contextmanager
def emit_nvtx(
    enabled: bool = True, record_shapes: bool = False, *, with_stack: bool = False
) -> Iterator[None]:
    """Put an NVTX range, in the domain ``autograd_gpu``, around each op, backward node and module.

    A node's range lies inside those of the modules that made it, and has the same sequence number
    as its op for a payload. ``record_shapes`` adds the inputs' shapes to each name, and
    ``with_stack`` the line of your code: for a node, that of its forward.
    """
    callback = nvtx_callback(record_shapes, with_stack) if enabled else None
    with contextlib.nullcontext() if callback is None else on_this_thread(callback):
        yield
