"""Softmax as ``nn.functional`` spells it, and its random relative."""

from __future__ import annotations

import warnings

from ..._core.dtypes import DType, accumulator
from ..._core.tensor import Tensor
from ..checks import check_floating, check_tensors
from ..reductions import softmax as along
from ..spellings import accepts_axis

__all__ = ["gumbel_softmax", "log_softmax", "softmax"]


def _chosen_dim(name: str, input: Tensor, dim: int | None) -> int:
    if dim is not None:
        return dim
    check_tensors(name, input)
    warnings.warn(
        f"Implicit dimension choice for {name} has been deprecated. Pass dim.", stacklevel=4
    )
    return 0 if input.ndim in (0, 1, 3) else 1


@accepts_axis
def softmax(input: Tensor, dim: int | None = None, *, dtype: DType | None = None) -> Tensor:
    """Positive values that sum to one along ``dim``.

    Without ``dim`` this warns, and takes 0 for inputs of 0, 1 or 3 dimensions and 1 for others.
    """
    return along.softmax(input, _chosen_dim("softmax", input, dim), dtype)


@accepts_axis
def log_softmax(input: Tensor, dim: int | None = None, *, dtype: DType | None = None) -> Tensor:
    """``log(softmax(input, dim))``, without underflow."""
    return along.log_softmax(input, _chosen_dim("log_softmax", input, dim), dtype)


def gumbel_softmax(logits: Tensor, tau: float = 1, hard: bool = False, *, dim: int = -1) -> Tensor:
    """A differentiable draw from ``softmax(logits, dim)``, nearer to one-hot for smaller ``tau``.

    With ``hard`` the result is one-hot, and has the gradient of the soft draw.
    """
    check_tensors("gumbel_softmax", logits)
    check_floating("gumbel_softmax", logits)
    noise = logits.new_empty(logits.shape, dtype=accumulator(logits.dtype)).exponential_().log()
    soft = ((logits - noise.to(logits.dtype)) / tau).softmax(dim)
    if not hard:
        return soft
    one_hot = soft.new_zeros(soft.shape).scatter_(dim, soft.argmax(dim, keepdim=True), 1)
    return one_hot + (soft - soft.detach())
