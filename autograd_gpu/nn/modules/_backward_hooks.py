"""A module's backward hooks: identity nodes on its inputs and outputs call them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._core.hooks import HookList
from ..._core.modes import is_grad_enabled
from ..._core.tensor import Tensor
from ...autograd.function import Function

_Grads = tuple[Tensor | None, ...]


class BackwardHookFunction(Function):
    """Passes values on unchanged, and their gradients through ``callback``."""

    @staticmethod
    def forward(ctx: Any, callback: Callable[[_Grads], _Grads], *values: Any) -> Any:
        ctx.callback = callback
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(
            *[each for each in values if isinstance(each, Tensor) and not each.requires_grad]
        )
        return values

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        return None, *ctx.callback(grads)

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        return tangents[1:]


def _any_requires_grad(values: tuple[Any, ...]) -> bool:
    return any(isinstance(each, Tensor) and each.requires_grad for each in values)


def _replaced(kind: str, grads: _Grads, result: Any) -> _Grads:
    if result is not None and len(result) != len(grads):
        raise RuntimeError(
            f"Backward hook returned an invalid number of {kind}, got {len(result)}, but expected"
            f" {len(grads)}"
        )
    return grads if result is None else tuple(result)


class BackwardHooks:
    """The hooks of one call of a module."""

    def __init__(self, module: Any, pre_hooks: HookList, hooks: HookList) -> None:
        self._module = module
        self._pre_hooks, self._hooks = pre_hooks.snapshot(), hooks.snapshot()
        self._active = bool(pre_hooks or hooks) and is_grad_enabled()
        self._input_count = 0
        self._inputs_watched = False
        self._grad_output: _Grads | None = None

    def watch_inputs(self, args: tuple[Any, ...]) -> Any:
        self._input_count = len(args)
        self._inputs_watched = self._active and bool(self._hooks) and _any_requires_grad(args)
        return BackwardHookFunction.apply(self._leave, *args) if self._inputs_watched else args

    def watch_outputs(self, output: Any) -> Any:
        if not self._active:
            return output
        if not isinstance(output, Tensor | tuple):
            raise TypeError(
                "backward hooks need a module that returns a Tensor or a tuple, but"
                f" {type(self._module).__name__} returned a {type(output).__name__}"
            )
        values = output if isinstance(output, tuple) else (output,)
        if not _any_requires_grad(values):
            return output
        watched = BackwardHookFunction.apply(self._arrive, *values)
        if isinstance(output, Tensor):
            return watched[0]
        return type(output)(*watched) if hasattr(output, "_fields") else watched

    def _arrive(self, grads: _Grads) -> _Grads:
        for hook in self._pre_hooks:
            grads = _replaced("grad_output", grads, hook(self._module, grads))
        self._grad_output = grads
        # If no input needs a gradient, backward never leaves through them.
        if not self._inputs_watched:
            returned = self._leave((None,) * self._input_count)
            if any(grad is not None for grad in returned):
                raise RuntimeError(
                    "Backward hook for Modules where no input requires gradient should always"
                    " return None or None for all gradients."
                )
        return grads

    def _leave(self, grads: _Grads) -> _Grads:
        grad_output, self._grad_output = self._grad_output, None
        if grad_output is not None:  # a second derivative may reach the inputs alone
            for hook in self._hooks:
                grads = _replaced("grad_input", grads, hook(self._module, grads, grad_output))
        return grads
