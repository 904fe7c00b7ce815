"""Finding the op that first gives a NaN or an infinity."""

from __future__ import annotations

import contextlib
import math
import threading
import weakref
from collections.abc import Iterator, Sequence
from typing import Any

from .._backends.cuda import capture
from .._core.origin import FORWARD
from .._core.primitive import Primitive, tensors_in
from .._core.record import CUSTOM_FUNCTION, NODE, OP, Callback, Record
from .._core.tensor import Tensor
from ._callbacks import on_this_thread
from ._text import printable

_NAN, _INFINITY = "NaN", "infinity"
_FROM_OUTSIDE = "constant"  # the op behind `tensor(data)`


class NonFiniteError(FloatingPointError):
    """Says where a NaN or an infinity first appeared.

    ``op`` names the op, ``node`` the backward node that it ran in, if any. ``module`` and
    ``source`` are those of the forward. ``value`` is "NaN" or "infinity".
    """

    op: str
    node: str | None
    module: str | None
    source: str | None
    phase: str
    value: str


def _error(record: Record, node: str | None, value: str, was_given: bool) -> NonFiniteError:
    words = [
        f"{record.name} {'was given' if was_given else 'gave'} the first {value}",
        node and node != record.name and f"in {node}",
        not node and record.phase != FORWARD and f"in the {record.phase}",
        record.module and f"in module {record.module}",
        record.source and f"{'whose forward is ' if node else ''}at {record.source}",
    ]
    error = NonFiniteError(printable(", ".join(filter(None, words))))  # type: ignore[arg-type]
    error.op, error.node, error.value = record.name, node, value
    error.module, error.source, error.phase = record.module, record.source, record.phase
    return error


def _kinds(values: Sequence[Any]) -> set[str]:
    """Which of the two occur among these tensors and numbers."""
    numbers = [each for each in values if isinstance(each, float) and not math.isfinite(each)]
    found = {_NAN if math.isnan(each) else _INFINITY for each in numbers}
    for tensor in tensors_in(values):
        if tensor._dtype._differentiable and not tensor.isfinite().all():
            found |= {_NAN} if tensor.isnan().any() else set()
            found |= {_INFINITY} if tensor.isinf().any() else set()
    return found


class _Nodes(threading.local):
    def __init__(self) -> None:
        self.names: list[str] = []


class _Search:
    def __init__(self, allow_inf: bool) -> None:
        self.first: NonFiniteError | None = None
        self._allow_inf = allow_inf
        self._infinity: NonFiniteError | None = None  # the first that was let through
        self._nodes = _Nodes()
        self._given: dict[Record, set[str]] = {}  # to ops that overwrite their inputs
        self._unwritten: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()

    def start(self, record: Record) -> None:
        if record.scope is NODE:
            self._nodes.names.append(record.name)
        elif self._is_searching() and _written(record):
            self._given[record] = _kinds(record.inputs or ())

    def end(self, record: Record) -> None:
        try:
            given = self._given.pop(record, None)
            if self._is_searching():
                self._check(record, given)
        finally:
            if record.scope is NODE:
                self._nodes.names.pop()

    def _is_searching(self) -> bool:
        return self.first is None and capture.current() is None

    def _distrust(self, tensors: list[Tensor]) -> None:
        """Their memory may hold anything where nothing has been written."""
        for tensor in tensors:
            self._unwritten[id(tensor._storage.buffer)] = tensor._storage.buffer

    def _check(self, record: Record, given: set[str] | None) -> None:
        outputs, subject = tensors_in(record.outputs), record._subject
        if isinstance(subject, Primitive) and subject.views:
            return
        if record.scope is OP and record.name == "empty":
            self._distrust(outputs)
            return
        # Further results are an op's own notes, such as a masked row's log-sum-exp.
        found = _kinds(outputs[:1] if record.name == "attention" else outputs + _written(record))
        if not found:
            return
        inputs = record.inputs or ()
        given = _kinds(inputs) if given is None else given
        node = self._nodes.names[-1] if self._nodes.names else None
        if _NAN not in found:
            self._note_infinity(record, node, _INFINITY in given or record.name == _FROM_OUTSIDE)
        elif _NAN in given and any(
            id(t._storage.buffer) in self._unwritten for t in tensors_in(inputs)
        ):
            self._distrust(outputs)
        else:
            self.first = _error(record, node, _NAN, _NAN in given)
            if _INFINITY in given and self._infinity is not None:
                self.first.add_note(f"It was given an infinity. Earlier, {self._infinity}")

    def _note_infinity(self, record: Record, node: str | None, was_given: bool) -> None:
        error = _error(record, node, _INFINITY, was_given)
        # A Function may pass on one that an op inside it was given.
        if self._allow_inf or was_given or (record.scope is not OP and self._infinity is not None):
            self._infinity = self._infinity or error
        else:
            self.first = error


def _written(record: Record) -> list[Tensor]:
    subject = record._subject
    return subject._written(record.inputs or ()) if isinstance(subject, Primitive) else []


@contextlib.contextmanager
def detect_nonfinite(allow_inf: bool = False) -> Iterator[None]:
    """Raise ``NonFiniteError`` at the end of a block in which an op gave a NaN or an infinity.

    It names the first such op, in forward, backward or an optimizer, with its module and line. An
    infinity that was passed in, as a mask's is, does not count; with ``allow_inf`` none does. Every
    op waits for its GPU, and compiled functions run eagerly.

    >>> try:
    ...     with torch.profiler.detect_nonfinite():
    ...         torch.zeros(2, requires_grad=True).sqrt().sum().backward()
    ... except torch.profiler.NonFiniteError as error:
    ...     print(error.value, error.node)
    infinity SqrtBackward0
    """
    search = _Search(allow_inf)
    scopes = OP, CUSTOM_FUNCTION, NODE
    callback = Callback(search.start, search.end, True, True, True, scopes, needs_eager=True)
    try:
        with on_this_thread(callback):
            yield
    except Exception as error:  # which the NaN may well have caused
        if search.first is not None:
            error.add_note(f"Before this, {search.first}")
        raise
    if search.first is not None:
        raise search.first
