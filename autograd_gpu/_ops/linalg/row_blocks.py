"""A function of all pairs of rows, on a few rows at a time, so that its temporaries stay small."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from ..._core.dtypes import accumulator
from ..._core.tensor import Tensor
from ...autograd import Function
from ..recomputing import gradients_through, recording
from ..shapes.joining import cat

OfPairs = Callable[[Tensor, Tensor], Tensor]


class RowBlocks(Function):
    """``function(x1, x2)``, whose rows are those of ``x1``. Backward runs each block again."""

    @staticmethod
    def forward(x1: Tensor, x2: Tensor, function: OfPairs, rows: int) -> Tensor:
        return cat([function(block, x2) for block in x1.split(rows, -2)], -2)

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
        x1, x2, ctx.function, ctx.rows = inputs
        ctx.save_for_backward(x1, x2)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        (x1, x2), needs = ctx.saved_tensors, ctx.needs_input_grad[:2]
        with recording():
            blocks = x1.split(ctx.rows, -2)
        of_blocks, total = [], None
        for block, share in zip(blocks, grad.split(ctx.rows, -2), strict=True):
            own, other = gradients_through(ctx.function, (block, x2), needs, share)
            if own is not None:
                of_blocks.append(own)
            if other is not None:
                total = other.to(accumulator(other.dtype)) if total is None else total + other
        return cat(of_blocks, -2) if of_blocks else None, total, None, None
