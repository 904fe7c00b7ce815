"""Reducing the losses of single elements: on CUDA, in the pass that computes them."""

from __future__ import annotations

import warnings
from typing import Any

from ..._backends.layout import broadcasts_to
from ..._core import autocast
from ..._core.dtypes import DType, promote_types
from ..._core.pointwise import Pointwise
from ..._core.promotion import Operand
from ..._core.sums import Sums, Term
from ..._core.tensor import Tensor
from ...autograd._abridging import abridged
from ..declare import set_aside


def read_reduction(
    name: str, reduction: str, size_average: bool | None = None, reduce: bool | None = None
) -> str:
    """The reduction to use. The two deprecated flags override ``reduction``."""
    if size_average is not None or reduce is not None:
        reduced, averaged = (flag is None or flag for flag in (reduce, size_average))
        reduction = ("mean" if averaged else "sum") if reduced else "none"
        warnings.warn(
            f"{name}: size_average and reduce args will be deprecated; use reduction={reduction!r}",
            stacklevel=3,
        )
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"{name}: {reduction} is not a valid value for reduction")
    return reduction


def reduce_losses(losses: Tensor, reduction: str, weight: Tensor | None = None) -> Tensor:
    losses = losses if weight is None else losses * weight
    return losses if reduction == "none" else losses.mean() if reduction == "mean" else losses.sum()


def loss_dtype(input: Tensor, target: Tensor) -> DType:
    """For two tensors of one shape."""
    return promote_types(*(autocast.widened_dtype(each, on_cpu=True) for each in (input, target)))


def takes_one_pass(
    reduction: str, weight: Tensor | None, input: Tensor, target: Tensor, *constants: Operand
) -> bool:
    """Whether ``Sums`` can reduce these losses, and save nothing that separate ops would not."""
    if reduction == "none" or not (input.is_cuda and target.is_cuda and input.numel()):
        return False
    shape = input._array.shape
    if not (input.is_floating_point() and target.is_floating_point() and target.shape == shape):
        return False

    def fits(other: Any) -> bool:
        if not isinstance(other, Tensor):
            return other is None or isinstance(other, int | float)
        return other.dtype is loss_dtype(input, target) and broadcasts_to(other._array.shape, shape)

    return all(map(fits, (weight, *constants))) and (weight is None or not weight.requires_grad)


def summed(
    sums: Sums, reduction: str, input: Tensor, target: Tensor, *others: Operand
) -> tuple[Tensor, ...]:
    """Half types are widened as they are read."""
    operands, is_mean = (input, target, *others), reduction == "mean"
    return sums.over(operands, input._array.shape, (), loss_dtype(input, target), is_mean)


class ElementwiseLoss:
    """``op(input, target, *constants) * weight``, reduced. It takes part in autocast."""

    def __init__(self, op: Pointwise) -> None:
        self._op, term = op, Term.of(op)
        self._sum, self._weighted_sum = Sums(op.name, term), Sums(op.name, term.times("weight"))
        self._in_one_pass = abridged(self._summed)

    def __call__(
        self,
        input: Tensor,
        target: Tensor,
        *constants: Operand,
        weight: Tensor | None = None,
        reduction: str,
    ) -> Tensor:
        if takes_one_pass(reduction, weight, input, target, *constants):
            return self._in_one_pass(reduction, weight, input, target, *constants)
        losses = self._op.call(*autocast.widened(input, target, on_cpu=True), *constants)
        return reduce_losses(losses, reduction, weight)

    def _summed(self, reduction: str, weight: Tensor | None, *operands: Any) -> Tensor:
        tensors = [each for each in operands if isinstance(each, Tensor)]
        input, target = (
            each if autocast.widened_dtype(each) is each.dtype else set_aside(each, *tensors)
            for each in operands[:2]
        )
        if weight is None:
            return summed(self._sum, reduction, input, target, *operands[2:])[0]
        return summed(self._weighted_sum, reduction, input, target, *operands[2:], weight)[0]
