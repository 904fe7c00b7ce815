"""The cross-entropy loss."""

from __future__ import annotations

import numpy as np

from ..._backends.cpu.arrays import narrow, widen
from ..._backends.cuda import softmax as kernels
from ..._backends.types import Array
from ..._core import autocast
from ..._core.dtypes import int64, uint8
from ..._core.structured import primitive
from ..._core.tensor import Tensor
from ..checks import check_alike, check_floating, check_tensors
from ..tensors.creation import arange

__all__ = ["cross_entropy"]


@primitive(cuda=kernels.cross_entropy, results=("losses", "largest", "log_sum"))
def _cross_entropy(input: Array, target: Array, ignore_index: int) -> tuple[Array, ...]:
    """One loss per row, in float32 for half types so that their sum cannot overflow."""
    (rows,) = np.nonzero(target != ignore_index)
    labels, classes = target[rows], input.shape[1]
    if (bad := labels[(labels < 0) | (labels >= classes)]).size:
        raise IndexError(f"cross_entropy: Target {bad[0]} is out of bounds for {classes} classes")
    logits = widen(input)
    largest = logits.max(1, initial=-np.inf)
    shifted = logits - largest[:, None]
    chosen, losses = shifted[rows, labels], np.zeros_like(largest)
    log_sum = np.log(np.exp(shifted, out=shifted).sum(1))
    losses[rows] = log_sum[rows] - chosen
    return losses, largest, log_sum


@_cross_entropy.gradient("input")
def _cross_entropy_gradient(
    grad: Tensor, input: Tensor, target: Tensor, ignore_index: int
) -> Tensor:
    labels = target.unsqueeze(1)
    one_hot = (labels == arange(input.shape[1], device=input.device)).to(grad.dtype)
    slopes = grad.unsqueeze(1) * (input.softmax(1, grad.dtype) - one_hot)
    return slopes.masked_fill(labels == ignore_index, 0)


@primitive(cuda=kernels.cross_entropy_backward)
def _cross_entropy_backward(
    grad: Array, input: Array, target: Array, largest: Array, log_sum: Array, ignore_index: int
) -> Array:
    counted = target != ignore_index
    slopes = widen(input) - largest[:, None]
    slopes -= log_sum[:, None]
    np.exp(slopes, out=slopes)
    slopes[counted, target[counted]] -= 1
    slopes *= grad[:, None]
    slopes[~counted] = 0
    return narrow(slopes, input.dtype)


_cross_entropy.fused_gradient("input", _cross_entropy_backward)


def check_reduction(name: str, reduction: str) -> None:
    if reduction not in ("none", "mean", "sum"):
        raise ValueError(f"{name}: {reduction} is not a valid value for reduction")


def reduce_losses(losses: Tensor, reduction: str) -> Tensor:
    return losses if reduction == "none" else losses.mean() if reduction == "mean" else losses.sum()


def _against_probabilities(
    input: Tensor, target: Tensor, weight: Tensor | None, smoothing: float
) -> Tensor:
    """The losses, with the classes along the last dimension."""
    if smoothing:
        target = target * (1 - smoothing) + smoothing / input.shape[-1]
    terms = input.log_softmax(-1) * target
    return -(terms if weight is None else terms * weight).sum(-1)


def _against_labels(
    input: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, smoothing: float
) -> tuple[Tensor, Tensor]:
    """The loss of each row of a matrix, and how much it counts in the mean."""
    losses = _cross_entropy(input, target, ignore_index)[0]
    shares = counted = target != ignore_index
    if weight is not None:
        shares = weight[target.masked_fill(~counted, 0)] * counted
        losses = losses * shares
    if smoothing:
        terms = input.log_softmax(1) if weight is None else input.log_softmax(1) * weight
        losses = losses * (1 - smoothing) - terms.mean(1).masked_fill(~counted, 0) * smoothing
    return losses, shares


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    *,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The negative log-likelihood of ``target`` under the softmax of the logits ``input``.

    The classes lie along dimension 1, or 0 for a single example. ``target`` holds class indices,
    or probabilities in the shape of ``input``. ``weight`` scales each class.

    >>> F.cross_entropy(torch.zeros(1, 2), torch.tensor([0]))
    tensor(0.6931)
    """
    input, weight = autocast.widened(input, weight, on_cpu=True)
    check_floating("cross_entropy", input)
    check_tensors("cross_entropy", target)
    check_alike("cross_entropy", input, weight)
    check_reduction("cross_entropy", reduction)
    if not 0 <= label_smoothing <= 1:
        raise RuntimeError(
            f"cross_entropy: label_smoothing must be between 0.0 and 1.0. Got: {label_smoothing}"
        )
    class_dim = 1 if input.ndim > 1 else 0
    classes = input.size(class_dim)
    if weight is not None and weight.shape != (classes,):
        raise RuntimeError(
            f"cross_entropy: weight tensor should be defined either for all {classes} classes or "
            f"no classes but got weight tensor of shape: {list(weight.shape)}"
        )
    logits = input if input.ndim <= 2 else input.movedim(1, -1)
    if target.shape == input.shape and target.is_floating_point():
        if ignore_index >= 0:
            raise RuntimeError(
                "cross_entropy: ignore_index is not supported for floating point target"
            )
        losses = _against_probabilities(
            logits, target.movedim(class_dim, -1), weight, label_smoothing
        )
        return reduce_losses(losses, reduction)
    if input.ndim == 1 and target.shape == (1,):
        target = target[0]
    if target.shape != logits.shape[:-1]:
        kind = (
            ValueError if target.shape[:1] != logits.shape[:1] and input.ndim > 1 else RuntimeError
        )
        raise kind(
            "cross_entropy: Expected input batch_size and other sizes to match the target's, but "
            f"got input {list(input.shape)} and target {list(target.shape)}"
        )
    if target.dtype not in (int64, uint8):
        raise RuntimeError(
            f"cross_entropy: expected target dtype to be Long (int64), but found {target.dtype}"
        )
    rows = logits if logits.ndim == 2 else logits.reshape(target.numel(), classes)
    losses, shares = _against_labels(
        rows, target.long().flatten(), weight, ignore_index, label_smoothing
    )
    if reduction == "none":
        return losses.to(input.dtype).view(target.shape)
    return (losses.sum() / shares.sum() if reduction == "mean" else losses.sum()).to(input.dtype)
