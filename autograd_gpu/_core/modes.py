"""Context managers that switch the thread's state. Each is also a decorator."""

from __future__ import annotations

import copy
import functools
import inspect
from collections.abc import Callable, Generator
from typing import Any, Self, TypeVar, cast, overload

from .state import ThreadState, local

_Function = TypeVar("_Function", bound=Callable[..., Any])


class Mode:
    """Sets some fields of the thread's state for a block, and then puts those fields back."""

    _undo: tuple[dict[str, Any], ...] = ()

    def _changes(self, state: ThreadState) -> dict[str, Any]:
        raise NotImplementedError

    def __enter__(self) -> Self:
        state = local.state
        changes = self._changes(state)
        self._undo += ({name: getattr(state, name) for name in changes},)
        local.state = state.replace(**changes)
        return self

    def __exit__(self, *exception: object) -> None:
        local.state = local.state.replace(**self._undo[-1])
        self._undo = self._undo[:-1]

    def _fresh(self) -> Mode:
        """Each call of a decorated function has its own copy, as threads may overlap."""
        return copy.copy(self)

    def __call__(self, function: _Function) -> _Function:
        @functools.wraps(function)
        def call(*args: Any, **kwargs: Any) -> Any:
            with self._fresh():
                return function(*args, **kwargs)

        @functools.wraps(function)
        def generate(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
            generator = function(*args, **kwargs)
            resume, message = generator.send, None
            while True:
                try:
                    with self._fresh():
                        item = resume(message)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, message = generator.send, (yield item)
                except GeneratorExit:
                    with self._fresh():
                        generator.close()
                    raise
                except BaseException as error:
                    resume, message = generator.throw, error

        return cast(_Function, generate if inspect.isgeneratorfunction(function) else call)


class switched(Mode):
    """Sets the named fields: ``with switched(grad_enabled=False): ...``."""

    def __init__(self, **changes: Any) -> None:
        self._fields = changes

    def _changes(self, state: ThreadState) -> dict[str, Any]:
        return self._fields


class _BareDecorator(Mode):
    """A mode that also decorates without parentheses."""

    @overload
    def __new__(cls) -> Self: ...
    @overload
    def __new__(cls, mode: bool) -> Self: ...
    @overload
    def __new__(cls, mode: _Function) -> _Function: ...  # type: ignore[misc]
    def __new__(cls, mode: Any = None) -> Any:
        return cls()(mode) if callable(mode) else super().__new__(cls)


class no_grad(_BareDecorator):
    """Record no history: results do not require grad.

    >>> x = torch.ones(2, requires_grad=True)
    >>> with torch.no_grad():
    ...     (x * 2).requires_grad
    False
    """

    def __init__(self) -> None:
        pass

    def _changes(self, state: ThreadState) -> dict[str, Any]:
        return {"grad_enabled": False}


class enable_grad(_BareDecorator):
    """Record history, even inside ``no_grad``."""

    def __init__(self) -> None:
        pass

    def _changes(self, state: ThreadState) -> dict[str, Any]:
        return {"grad_enabled": not state.inference}


class inference_mode(_BareDecorator):
    """Like ``no_grad``, and the tensors made inside can never be saved for backward.

    Forward-mode AD, the engine's worker threads and view replay are off too.
    """

    def __init__(self, mode: bool = True) -> None:
        self._mode = bool(mode)

    def _changes(self, state: ThreadState) -> dict[str, Any]:
        off = dict.fromkeys(("grad_enabled", "forward_ad", "multithreading"), not self._mode)
        return {"inference": self._mode, "view_replay": False, **off}


class Setter(Mode):
    """A mode that takes effect when it is made, so that it also works as a plain function."""

    _field: str

    def __init__(self, mode: bool) -> None:
        if not isinstance(mode, bool):
            raise TypeError(
                f"{type(self).__name__}: mode must be a bool, not {type(mode).__name__}"
            )
        self.mode = mode
        super().__enter__()
        self._entered_early = True

    def _changes(self, state: ThreadState) -> dict[str, Any]:
        return {self._field: self.mode}

    def __enter__(self) -> Self:
        if self._entered_early:
            self._entered_early = False
            local.state = local.state.replace(**self._changes(local.state))
            return self
        return super().__enter__()

    def __call__(self, function: _Function) -> _Function:
        if self._entered_early:
            self._entered_early = False
            self.__exit__()
        return super().__call__(function)


class set_grad_enabled(Setter):
    """Turn the recording of history on or off, from now on or for a block."""

    _field = "grad_enabled"

    def _changes(self, state: ThreadState) -> dict[str, Any]:
        return {"grad_enabled": self.mode and not state.inference}


class set_multithreading_enabled(Setter):
    """Choose whether backward runs CUDA nodes on worker threads, or all on the calling thread."""

    _field = "multithreading"


class set_view_replay_enabled(Setter):
    """Choose how views made from now on get their history back after an in-place change.

    They are rebuilt by the ops that made them if this is on, and by one ``as_strided`` if not.
    """

    _field = "view_replay"


def is_grad_enabled() -> bool:
    """Whether ops on this thread record history."""
    return local.state.grad_enabled


def is_inference_mode_enabled() -> bool:
    """Whether this thread is inside ``inference_mode``."""
    return local.state.inference


def is_multithreading_enabled() -> bool:
    """Whether backward calls from this thread use the worker threads."""
    return local.state.multithreading


def is_view_replay_enabled() -> bool:
    """Whether views made on this thread will be rebuilt by their own ops."""
    return local.state.view_replay
