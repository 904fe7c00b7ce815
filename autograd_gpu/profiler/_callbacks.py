"""Adding and removing RecordFunction callbacks."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable, Iterable, Iterator
from typing import Self

from .._core.record import Callback, Range, Record, RecordScope
from .._core.state import local, process

_Observer = Callable[[Record], object] | None
_lock = threading.Lock()


def _active(callbacks: tuple[Callback, ...]) -> tuple[Callback, ...]:
    return tuple(each for each in callbacks if each.active)


class CallbackHandle:
    """Removes a callback, on ``remove()`` or at the end of a ``with`` block."""

    def __init__(self, callback: Callback) -> None:
        self._callback = callback

    def remove(self) -> None:
        """No range starts from now on. Those that have started still end."""
        self._callback.active = False
        with _lock:
            process.update(callbacks=_active(process.callbacks))
        local.state = local.state.replace(callbacks=_active(local.state.callbacks))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def _callback(
    start: _Observer,
    end: _Observer,
    needs_inputs: bool,
    needs_outputs: bool,
    scopes: Iterable[RecordScope] | None,
    sampling_prob: float,
) -> Callback:
    if not all(each is None or callable(each) for each in (start, end)):
        raise TypeError(f"start and end must be callable or None, got {start!r} and {end!r}")
    if not 0 <= sampling_prob <= 1:
        raise ValueError(f"sampling_prob must be between 0 and 1, got {sampling_prob}")
    chosen = None if scopes is None else frozenset(map(RecordScope, scopes))
    return Callback(start, end, needs_inputs, needs_outputs, chosen, sampling_prob)


def add_global_callback(
    start: _Observer,
    end: _Observer = None,
    *,
    needs_inputs: bool = False,
    needs_outputs: bool = False,
    scopes: Iterable[RecordScope] | None = None,
    sampling_prob: float = 1.0,
) -> CallbackHandle:
    """Call ``start(record)`` and ``end(record)`` around ops, Functions and nodes on all threads.

    They run with grad disabled, and the ops that they call are not reported. One that raises
    gives a warning. ``scopes`` and ``sampling_prob`` narrow down what they see.

    >>> x, names = torch.ones(2), []
    >>> with torch.profiler.add_global_callback(lambda record: names.append(record.name)):
    ...     y = x.sin() * 2
    >>> names
    ['sin', 'mul']
    """
    callback = _callback(start, end, needs_inputs, needs_outputs, scopes, sampling_prob)
    with _lock:
        process.update(callbacks=(*process.callbacks, callback))
    return CallbackHandle(callback)


def add_thread_local_callback(
    start: _Observer,
    end: _Observer = None,
    *,
    needs_inputs: bool = False,
    needs_outputs: bool = False,
    scopes: Iterable[RecordScope] | None = None,
    sampling_prob: float = 1.0,
) -> CallbackHandle:
    """Like ``add_global_callback``, for this thread and the backward passes that it starts."""
    callback = _callback(start, end, needs_inputs, needs_outputs, scopes, sampling_prob)
    local.state = local.state.replace(callbacks=(*_active(local.state.callbacks), callback))
    return CallbackHandle(callback)


@contextlib.contextmanager
def record_function(name: str) -> Iterator[None]:
    """Report a block, or each call of a decorated function, as a range named ``name``."""
    span = Range(name, RecordScope.USER_SCOPE, -1, ())
    try:
        yield
    finally:
        span.end()
