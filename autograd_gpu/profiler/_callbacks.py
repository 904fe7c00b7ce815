"""Adding and removing RecordFunction callbacks."""

from __future__ import annotations

import functools
import os
import threading
from collections.abc import Callable, Iterable
from typing import Any, Self, TypeVar, cast

from .._core.record import (
    USER_RANGE,
    USUAL_SCOPES,
    Callback,
    Range,
    Record,
    RecordScope,
    ignore,
    start_range,
)
from .._core.state import local, process

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Observer = Callable[[Record], object] | None
_lock = threading.RLock()  # a finalizer may remove a callback while it is held


def _active(callbacks: tuple[Callback, ...]) -> tuple[Callback, ...]:
    return tuple(each for each in callbacks if each.active)


class CallbackHandle:
    """Removes a callback, on ``remove()`` or at the end of a ``with`` block."""

    def __init__(self, callback: Callback) -> None:
        self._callback = callback

    def remove(self) -> None:
        """No range starts from now on. Those that have started still end."""
        self._callback.retire()
        with _lock:
            process.update(callbacks=_active(process.callbacks))
        local.state = local.state.replace(callbacks=_active(local.state.callbacks))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


def on_all_threads(callback: Callback) -> CallbackHandle:
    with _lock:
        process.update(callbacks=(*process.callbacks, callback))
    return CallbackHandle(callback)


def on_this_thread(callback: Callback) -> CallbackHandle:
    local.state = local.state.replace(callbacks=(*_active(local.state.callbacks), callback))
    return CallbackHandle(callback)


def _leave_profilers_behind() -> None:
    """A data loader's worker would otherwise collect events that nobody reads."""
    global _lock
    _lock = threading.RLock()
    process.update(callbacks=tuple(each for each in process.callbacks if not each.is_passive))


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_leave_profilers_behind)


def _callback(
    start: _Observer,
    end: _Observer,
    needs: tuple[bool, bool, bool],
    scopes: Iterable[RecordScope] | None,
    sampling_prob: float,
) -> Callback:
    if not all(each is None or callable(each) for each in (start, end)):
        raise TypeError(f"start and end must be callable or None, got {start!r} and {end!r}")
    if not 0 <= sampling_prob <= 1:
        raise ValueError(f"sampling_prob must be between 0 and 1, got {sampling_prob}")
    chosen = USUAL_SCOPES if scopes is None else frozenset(map(RecordScope, scopes))
    start, end = ignore if start is None else start, ignore if end is None else end
    return Callback(start, end, *needs, chosen, sampling_prob)


def add_global_callback(
    start: _Observer,
    end: _Observer = None,
    *,
    needs_inputs: bool = False,
    needs_outputs: bool = False,
    needs_source: bool = False,
    scopes: Iterable[RecordScope] | None = None,
    sampling_prob: float = 1.0,
) -> CallbackHandle:
    """Call ``start(record)`` and ``end(record)`` around ops, Functions and nodes on all threads.

    They run with grad disabled, and the ops that they call are not reported. One that raises
    gives a warning. ``scopes`` and ``sampling_prob`` choose what they see; modules have to be
    listed in ``scopes``.

    >>> x, names = torch.ones(2), []
    >>> with torch.profiler.add_global_callback(lambda record: names.append(record.name)):
    ...     y = x.sin() * 2
    >>> names
    ['sin', 'mul']
    """
    needs = needs_inputs, needs_outputs, needs_source
    return on_all_threads(_callback(start, end, needs, scopes, sampling_prob))


def add_thread_local_callback(
    start: _Observer,
    end: _Observer = None,
    *,
    needs_inputs: bool = False,
    needs_outputs: bool = False,
    needs_source: bool = False,
    scopes: Iterable[RecordScope] | None = None,
    sampling_prob: float = 1.0,
) -> CallbackHandle:
    """Like ``add_global_callback``, for this thread and the backward passes that it starts."""
    needs = needs_inputs, needs_outputs, needs_source
    return on_this_thread(_callback(start, end, needs, scopes, sampling_prob))


class record_function:
    """Report a block, or each call of a decorated function, as a range named ``name``.

    Callbacks that ask for inputs get ``args`` as the only one.
    """

    def __init__(self, name: str, args: str | None = None) -> None:
        if callable(name):
            raise TypeError('record_function needs a name: write @record_function("name")')
        self.name, self.args = str(name), args
        self._open: dict[int, list[Range]] = {}  # by thread, since threads may share this object

    def __enter__(self) -> Self:
        self._open.setdefault(threading.get_ident(), []).append(_user_range(self.name, self.args))
        return self

    def __exit__(self, *exception: object) -> None:
        thread = threading.get_ident()
        if thread not in self._open:  # a generator may be finished by another thread
            thread = next(iter(self._open))
        span = self._open[thread].pop()
        if not self._open[thread]:
            del self._open[thread]
        span.end()

    def __call__(self, function: _Function) -> _Function:
        name, given = self.name, self.args

        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            span = _user_range(name, given)
            try:
                return function(*args, **kwargs)
            finally:
                span.end()

        return cast(_Function, call)


def _user_range(name: str, args: str | None) -> Range:
    return start_range(local.state, name, USER_RANGE, -1, () if args is None else (args,))
