"""Checkpointing by a nested backward: the forward runs without grad, as one Function."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

from ..._core.tensor import Tensor
from ...autograd import Function, backward
from ...autograd._task import running
from ._conditions import Conditions


class CheckpointFunction(Function):
    @staticmethod
    def forward(
        ctx: Any, function: Callable[..., Any], preserve_rng_state: bool, *args: Any
    ) -> Any:
        ctx.function, ctx.conditions = function, Conditions(preserve_rng_state)
        ctx.others = [None if isinstance(each, Tensor) else each for each in args]
        ctx.save_for_backward(*[each if isinstance(each, Tensor) else None for each in args])
        with ctx.conditions.forward():
            return function(*args)

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        if running.task is not None and running.task.is_partial:
            raise RuntimeError(
                "When use_reentrant=True, checkpoint is incompatible with .grad() or passing an"
                " `inputs` parameter to .backward(). Use use_reentrant=False, or a plain"
                " .backward()."
            )
        args = [
            other if saved is None else saved.detach().requires_grad_(saved.requires_grad)
            for saved, other in zip(ctx.saved_tensors, ctx.others, strict=True)
        ]
        returned = ctx.conditions.repeat(lambda: ctx.function(*args))
        outputs = returned if isinstance(returned, tuple) else (returned,)
        pairs = [
            (output, grad)
            for output, grad in zip(outputs, grads, strict=True)
            if isinstance(output, Tensor) and output.requires_grad
        ]
        if not pairs:
            raise RuntimeError(
                "none of output has requires_grad=True, this checkpoint() is not necessary"
            )
        backward([output for output, _ in pairs], [grad for _, grad in pairs])
        return None, None, *[each.grad if isinstance(each, Tensor) else None for each in args]


def run(function: Callable[..., Any], preserve_rng_state: bool, args: tuple[Any, ...]) -> Any:
    if not any(isinstance(each, Tensor) and each.requires_grad for each in args):
        warnings.warn(
            "None of the inputs have requires_grad=True. Gradients will be None", stacklevel=3
        )
    return CheckpointFunction.apply(function, preserve_rng_state, *args)
