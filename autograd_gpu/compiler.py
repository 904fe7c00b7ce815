"""Compiling a function, a module or a whole training step. See docs/compile.md."""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, overload

from ._compiler.cpu.runner import release_arenas
from ._compiler.executor import Options, executors
from ._compiler.interpreter import Interpreter
from ._compiler.notices import CompileError, CompileWarning
from ._compiler.plan import native_runner
from ._compiler.wrappers import Compiled, CompiledFunction, compiled_module
from ._core.state import local
from .nn.modules.module import Module

__all__ = ["CompileError", "CompileWarning", "Compiled", "compile", "is_compiling", "reset"]

_BACKENDS: dict[str, Any] = {
    "inductor": native_runner,
    "native": native_runner,
    "eager": Interpreter,
}
_MODES = (None, "default", "reduce-overhead")


_Model = TypeVar("_Model", bound=Callable[..., Any])


@overload
def compile(model: None = None, **options: Any) -> Callable[[_Model], _Model]: ...
@overload
def compile(model: Callable[..., Any], **options: Any) -> Any: ...
def compile(  # type: ignore[misc]
    model: Callable[..., Any] | None = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    backend: str = "native",
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
    disable: bool = False,
) -> Any:
    """Make a function or module replay its ops as one CUDA graph or one native call.

    The first calls of each kind run eagerly and are recorded. A call that cannot be replayed runs
    eagerly with one warning, or with ``fullgraph`` raises. ``options={"max_plans": 16}`` bounds the
    kinds of call that are compiled. ``backend="eager"`` replays op by op, without fusion, and
    ``"inductor"`` means the default. Plans always have fixed shapes and always reduce overhead,
    so ``dynamic`` and ``mode`` accept only the values that ask for that.

    >>> @torch.compile
    ... def bump(x):
    ...     return (-x * x).exp()
    >>> [bump(torch.zeros(())).item() for _ in range(3)]
    [1.0, 1.0, 1.0]
    """
    if backend not in _BACKENDS:
        raise ValueError(f"compile: backend must be one of {list(_BACKENDS)}, not {backend!r}")
    if mode not in _MODES:
        raise ValueError(f"compile: mode must be one of {_MODES}, not {mode!r}")
    if dynamic:
        raise NotImplementedError("compile: dynamic=True is not supported; each shape gets a plan")
    settings = dict(options or {})
    max_plans = settings.pop("max_plans", 16)
    if settings or type(max_plans) is not int or max_plans < 1:
        raise ValueError(f"compile: the only option is max_plans, a positive int, not {options}")
    chosen = None if disable else Options(bool(fullgraph), max_plans, _BACKENDS[backend])
    return functools.partial(_wrap, chosen) if model is None else _wrap(chosen, model)


def _wrap(options: Options | None, model: Callable[..., Any]) -> Any:
    if not callable(model):
        raise TypeError(f"compile: expected a function or a module, not {type(model).__name__}")
    if options is None:
        return model
    return (
        compiled_module(model, options)
        if isinstance(model, Module)
        else CompiledFunction(model, options)
    )


def is_compiling() -> bool:
    """Whether this code is being recorded. A replay runs no Python, so it takes the same branch."""
    return local.state.tracer is not None


def reset() -> None:
    """Forget all plans and free their memory. Built kernels stay cached."""
    for executor in list(executors):
        executor.reset()
    release_arenas()
