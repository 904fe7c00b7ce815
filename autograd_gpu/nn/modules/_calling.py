"""Calling a module, and the hooks around the call."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..._core.hooks import HookList, RemovableHandle
from ..._core.state import EnoughRecomputed, local, process, refuse_replay
from ._backward_hooks import BackwardHooks
from ._members import Members
from ._paths import call_in_range

_global_forward_pre_hooks = HookList()
_global_forward_hooks = HookList()


@dataclass(frozen=True)
class _ForwardHook:
    function: Callable[..., Any]
    with_kwargs: bool = False
    always_call: bool = False

    def __call__(self, module: Any, args: Any, kwargs: Any, *output: Any) -> Any:
        return self.function(module, args, *[kwargs] * self.with_kwargs, *output)


def _add(hooks: HookList, hook: Callable[..., Any], prepend: bool = False) -> RemovableHandle:
    function = hook.function if isinstance(hook, _ForwardHook) else hook
    if not callable(function):
        raise TypeError(f"a hook must be callable, not {type(function).__name__}")
    handle = hooks.add(hook)
    hooks.move_to_end(handle.id, last=not prepend)
    return handle


def register_module_forward_pre_hook(hook: Callable[..., Any]) -> RemovableHandle:
    """Like ``Module.register_forward_pre_hook``, for every module."""
    return _add(_global_forward_pre_hooks, _ForwardHook(hook))


def register_module_forward_hook(
    hook: Callable[..., Any], *, with_kwargs: bool = False, always_call: bool = False
) -> RemovableHandle:
    """Like ``Module.register_forward_hook``, for every module."""
    return _add(_global_forward_hooks, _ForwardHook(hook, with_kwargs, always_call))


def _replaced_arguments(hook: Any, result: Any, kwargs: dict[str, Any]) -> tuple[Any, Any]:
    if not hook.with_kwargs:
        return result if isinstance(result, tuple) else (result,), kwargs
    if not (isinstance(result, tuple) and len(result) == 2):
        raise RuntimeError(
            "forward pre-hook must return None or a tuple of (new_args, new_kwargs), but got"
            f" {result}."
        )
    return result


def _missing_forward(self: Members, *args: Any, **kwargs: Any) -> Any:
    """Compute the output. Subclasses define it; call the module itself, so that hooks run."""
    raise NotImplementedError(
        f'Module [{self._get_name()}] is missing the required "forward" function'
    )


class Calling(Members):
    """The part of ``Module`` that runs ``forward``."""

    forward: Callable[..., Any] = _missing_forward

    def __init__(self) -> None:
        super().__init__()
        self._forward_pre_hooks = HookList()
        self._forward_hooks = HookList()
        self._backward_pre_hooks = HookList()
        self._backward_hooks = HookList()

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if (
            self._forward_hooks
            or self._forward_pre_hooks
            or self._backward_hooks
            or self._backward_pre_hooks
            or _global_forward_hooks
            or _global_forward_pre_hooks
        ):
            forward = self._call_with_hooks
        else:
            forward = self.forward
        state = local.state
        if state.callbacks or process.callbacks:
            return call_in_range(state, self, forward, args, kwargs)
        return forward(*args, **kwargs)

    def _call_with_hooks(self, /, *args: Any, **kwargs: Any) -> Any:
        refuse_replay(f"it runs a hook of the module {self._get_name()}")
        output, waiting = None, None
        try:
            for hook in _global_forward_pre_hooks.snapshot() + self._forward_pre_hooks.snapshot():
                if (result := hook(self, args, kwargs)) is not None:
                    args, kwargs = _replaced_arguments(hook, result, kwargs)
            backward = BackwardHooks(self, self._backward_pre_hooks, self._backward_hooks)
            args = backward.watch_inputs(args)
            output = self.forward(*args, **kwargs)
            waiting = iter(self._all_forward_hooks())
            for hook in waiting:
                if (result := hook(self, args, kwargs, output)) is not None:
                    output = result
            return backward.watch_outputs(output)
        except (Exception, EnoughRecomputed):
            for hook in self._all_forward_hooks() if waiting is None else waiting:
                try:
                    if hook.always_call:  # type: ignore[attr-defined]
                        hook(self, args, kwargs, output)
                except Exception as error:
                    warnings.warn(
                        "a forward hook with always_call=True raised an exception, which was"
                        f" silenced because another one came first: {error}",
                        stacklevel=3,
                    )
            raise

    def _all_forward_hooks(self) -> list[Callable[..., Any]]:
        return _global_forward_hooks.snapshot() + self._forward_hooks.snapshot()

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Call ``hook(module, args)`` before ``forward``. It may return other arguments.

        With ``with_kwargs`` it gets ``module, args, kwargs``, and may return ``args, kwargs``.
        """
        return _add(self._forward_pre_hooks, _ForwardHook(hook, with_kwargs), prepend)

    def register_forward_hook(
        self,
        hook: Callable[..., Any],
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> RemovableHandle:
        """Call ``hook(module, args, output)`` after ``forward``. It may return another output.

        With ``with_kwargs`` it gets ``kwargs`` before ``output``. With ``always_call`` it also
        runs if ``forward`` raises.
        """
        return _add(self._forward_hooks, _ForwardHook(hook, with_kwargs, always_call), prepend)

    def register_full_backward_pre_hook(
        self, hook: Callable[..., Any], prepend: bool = False
    ) -> RemovableHandle:
        """Call ``hook(module, grad_output)`` when backward arrives. It may return a replacement."""
        return _add(self._backward_pre_hooks, hook, prepend)

    def register_full_backward_hook(
        self, hook: Callable[..., Any], prepend: bool = False
    ) -> RemovableHandle:
        """Call ``hook(module, grad_input, grad_output)`` when backward leaves the module.

        ``grad_input`` has an entry for each positional argument, and the hook may return a
        replacement. The module's inputs and outputs can then not be changed in place.
        """
        return _add(self._backward_hooks, hook, prepend)
