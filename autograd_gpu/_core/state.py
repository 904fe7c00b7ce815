"""The switches that decide how ops and autograd behave.

Note [Thread state]
Each thread points at one immutable ThreadState, and changing a switch points it at another. So a
snapshot is just a reference: the engine hands one to its workers, and nothing is left behind.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from .origin import Here

if TYPE_CHECKING:
    from .dtypes import DType
    from .primitive import Interceptor, Primitive
    from .record import Callback
    from .tensor import Tensor

_Result = TypeVar("_Result")
SavedTensorHooks = tuple[Callable[["Tensor"], Any], Callable[[Any], "Tensor"]]


class DualLevel(Protocol):
    """What ops need from forward-mode AD, which is built on the engine above them."""

    def propagate(
        self, primitive: Primitive[Any], args: tuple[Any, ...], run: Callable[[], _Result]
    ) -> _Result:
        """Call ``run``, which applies the primitive, and give its results their tangents."""

    def tangent(self, tensor: Tensor) -> Tensor | None:
        """The tangent of ``tensor`` at this level, if it has one."""

    def share(self, tensor: Tensor, alias: Tensor) -> None:
        """Let ``alias`` have whatever tangent ``tensor`` has or gets."""


class DrawHook(Protocol):
    """Sees each random draw, even inside a custom operator, where interceptors do not."""

    repeats: bool  # whether it supplies the states, so that generators are to be left alone

    def __call__(self, generator: Any, state: Tensor, draws: bool) -> Tensor:
        """Given a generator's state, return the one to draw from, or else only to read."""


class EnoughRecomputed(BaseException):
    """Ends a checkpoint's recomputation. The region's ``except Exception`` must not catch it."""


class Tracer(Protocol):
    """What the layers below the compiler tell it while it records a call."""

    def refuse(self, reason: str) -> None:
        """The call does something that a replay would not. ``reason`` starts with "it"."""

    def has_made(self, tensor: Any) -> bool:
        """Whether the call computed this tensor's memory, so that a replay lays it out alike."""

    def note_wrapped(self, tensor: Any) -> None:
        """The call has made this tensor around a NumPy array."""

    def check_backward(self, task: Any) -> None:
        """The call is about to run this graph task."""


class Opaque:
    """A base class for objects of which the compiler's guards see only ``__wrapped__``."""

    __wrapped__: Any


class _Switch:
    __slots__ = ("on",)

    def __init__(self, on: bool) -> None:
        self.on = on


# A state points at one of these, so that an op learns from one test whether anything is watching.
_ALWAYS, _NEVER, _IF_PROCESS_IS_WATCHED = _Switch(True), _Switch(False), _Switch(False)


@dataclass(frozen=True)
class ThreadState:
    grad_enabled: bool = True
    inference: bool = False
    multithreading: bool = True
    view_replay: bool = False
    forward_ad: bool = True
    autocast_cpu: DType | None = None
    autocast_cuda: DType | None = None
    autocast_cpu_dtype: DType | None = None  # of the innermost autocast, even if it is disabled
    autocast_cuda_dtype: DType | None = None
    saved_tensor_hooks: SavedTensorHooks | None = None
    saved_tensor_hooks_ban: str | None = None  # the error for whoever installs some
    interceptors: tuple[Interceptor, ...] = ()  # outermost first
    draw_hooks: tuple[DrawHook, ...] = ()  # outermost first
    callbacks: tuple[Callback, ...] = ()
    observed: bool = True  # off inside a callback
    exec_group: object | None = None
    tracer: Tracer | None = None
    recomputation: object | None = None  # stands for one rerun of a checkpointed region
    watching: _Switch = _IF_PROCESS_IS_WATCHED  # derived: whether ops must take the general path

    @property
    def duals(self) -> DualLevel | None:
        """The level whose tangents ops follow."""
        return process.dual_level if self.forward_ad else None

    def replace(self, **changes: Any) -> ThreadState:
        new = object.__new__(ThreadState)  # dataclasses.replace takes five times as long
        fields = self.__dict__ | changes
        object.__setattr__(new, "__dict__", fields)
        fields.pop("for_callbacks", None)
        fields.pop("for_shortcut", None)
        is_watched = new.saved_tensor_hooks or new.interceptors or new.callbacks
        fields["watching"] = _ALWAYS if is_watched else _IF_PROCESS_IS_WATCHED
        return new

    def unobserved(self, grad_enabled: bool) -> ThreadState:
        """For bookkeeping that no hook, callback or interceptor should notice."""
        return self.replace(
            grad_enabled=grad_enabled,
            forward_ad=False,
            saved_tensor_hooks=None,
            interceptors=(),
            draw_hooks=(),
            tracer=None,
            observed=False,
        )

    @functools.cached_property
    def for_callbacks(self) -> ThreadState:
        return self.unobserved(grad_enabled=False)

    @functools.cached_property
    def for_shortcut(self) -> ThreadState | None:
        """For a shortcut to run in, once callbacks have been told; None if more is watching."""
        if self.saved_tensor_hooks or self.interceptors:
            return None
        hidden = self.replace(callbacks=(), observed=False)
        vars(hidden)["watching"] = _NEVER
        return hidden

    def run(self, function: Callable[..., _Result], *args: Any) -> _Result:
        """Call ``function`` in this state."""
        previous, local.state = local.state, self
        try:
            return function(*args)
        finally:
            local.state = previous


class _Local(threading.local):
    def __init__(self) -> None:
        self.state = ThreadState().replace()
        self.here = Here()


class _Process:
    """The switches that hold for all threads."""

    def __init__(self) -> None:
        self.callbacks: tuple[Callback, ...] = ()
        self.dual_level: DualLevel | None = None
        self.anomaly = False
        self.check_nan = True

    def update(self, **changes: Any) -> None:
        for name, value in changes.items():
            setattr(self, name, value)
        _IF_PROCESS_IS_WATCHED.on = bool(self.callbacks or self.dual_level or self.anomaly)


local = _Local()
process = _Process()


def refuse_replay(reason: str) -> None:
    """See ``Tracer.refuse``. It does nothing unless a call is being recorded."""
    if local.state.tracer is not None:
        local.state.tracer.refuse(reason)
