"""RecordFunction: callbacks at the start and end of every op, custom Function and backward node.

Callbacks run with grad disabled and unobserved. One that computes on tensors therefore saves
nothing, cannot upset a checkpoint, and does not call itself.
"""

from __future__ import annotations

import enum
import random
import threading
import traceback
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from .state import local, process

_Result = TypeVar("_Result")
_sampler = random.Random()  # not the global one, which the program may have seeded


class RecordScope(enum.Enum):
    """The kind of thing that a record describes."""

    FUNCTION = "op"
    CUSTOM_FUNCTION = "custom Function"
    BACKWARD_FUNCTION = "backward node"
    USER_SCOPE = "user range"


class Record:
    """What a callback is told. Its start and its end get the same object.

    ``sequence_nr`` is shared by an op and its backward node, and is -1 where there can be no pair.
    ``inputs`` and ``outputs`` are None unless the callback asked for them.
    """

    __slots__ = ("inputs", "name", "outputs", "scope", "sequence_nr", "thread_id")

    def __init__(
        self, name: str, scope: RecordScope, sequence_nr: int, inputs: Sequence[Any] | None
    ) -> None:
        self.name = name
        self.scope = scope
        self.sequence_nr = sequence_nr
        self.thread_id = threading.get_ident()
        self.inputs = inputs
        self.outputs: Sequence[Any] | None = None


@dataclass(eq=False)
class Callback:
    start: Callable[[Record], object] | None
    end: Callable[[Record], object] | None
    needs_inputs: bool
    needs_outputs: bool
    scopes: frozenset[RecordScope] | None
    sampling_prob: float
    active: bool = True  # snapshots of a thread's state may hold it after its removal

    def wants(self, scope: RecordScope) -> bool:
        return (
            self.active
            and (self.scopes is None or scope in self.scopes)
            and (self.sampling_prob == 1 or _sampler.random() < self.sampling_prob)
        )


class Range:
    """Calls the start callbacks when made, and the end callbacks of the same ones on ``end``."""

    __slots__ = ("_open", "_state")

    def __init__(
        self, name: str, scope: RecordScope, sequence_nr: int, inputs: Sequence[Any]
    ) -> None:
        state = local.state
        self._open = [
            (each, Record(name, scope, sequence_nr, tuple(inputs) if each.needs_inputs else None))
            for each in (process.callbacks + state.callbacks if state.observed else ())
            if each.wants(scope)
        ]
        if self._open:
            self._state = state.for_callbacks
            self._notify([(each.start, record) for each, record in self._open])

    def end(self, outputs: Any = ()) -> None:
        if not self._open:
            return
        for callback, record in self._open:
            if callback.needs_outputs:
                record.outputs = tuple(outputs) if isinstance(outputs, tuple | list) else (outputs,)
        self._notify([(each.end, record) for each, record in reversed(self._open)])

    def _notify(self, calls: list[tuple[Callable[[Record], object] | None, Record]]) -> None:
        failures = []
        previous, local.state = local.state, self._state
        try:
            for function, record in calls:
                try:
                    if function is not None:
                        function(record)
                except Exception:
                    failures.append(f"on {record.name}:\n{traceback.format_exc()}")
        finally:
            local.state = previous
        for failure in failures:
            _report(f"Exception in RecordFunction callback {failure}")


def _report(message: str) -> None:
    """Warn, but never raise: an observer must not stop the program or leave a range open."""
    try:
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    except RuntimeWarning:
        warnings.showwarning(message, RuntimeWarning, __file__, 0)


def recorded(
    name: str,
    scope: RecordScope,
    sequence_nr: int,
    inputs: Sequence[Any],
    run: Callable[..., _Result],
    *args: Any,
) -> _Result:
    """Call ``run(*args)`` inside a range, which ends even if it raises."""
    if not (process.callbacks or local.state.callbacks):
        return run(*args)
    span = Range(name, scope, sequence_nr, inputs)
    try:
        result = run(*args)
    except BaseException:
        span.end()
        raise
    span.end(result)
    return result
