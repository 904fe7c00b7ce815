"""Losses that compare each element of a prediction with the same element of a target."""

from __future__ import annotations

import warnings

import numpy as np

from ..._backends.layout import broadcasts_to
from ..._codegen import special
from ..._core import autocast
from ..._core.promotion import common_dtype
from ..._core.tensor import Tensor
from ..checks import check_alike, check_floating, check_tensors
from ..declare import ONLY_FLOATING, Returns, Value, pointwise
from ..indexing.assertions import require

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "huber_loss",
    "kl_div",
    "l1_loss",
    "mse_loss",
    "smooth_l1_loss",
]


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


def reduce_losses(losses: Tensor, reduction: str) -> Tensor:
    return losses if reduction == "none" else losses.mean() if reduction == "mean" else losses.sum()


def _regression_pair(
    name: str, input: Tensor, target: Tensor, weight: Tensor | None = None
) -> tuple[Tensor, ...]:
    check_tensors(name, input, target)
    if input.shape != target.shape:
        warnings.warn(
            f"{name}: Using a target size ({list(target.shape)}) that is different to the input "
            f"size ({list(input.shape)}). They are broadcast, which is seldom what is meant.",
            stacklevel=3,
        )
    if weight is not None and weight.shape != input.shape:
        raise ValueError(
            f"{name}: Weights and input must have the same size, but got {list(weight.shape)} and "
            f"{list(input.shape)}"
        )
    return autocast.widened(input, target, on_cpu=True)


def _weighted(losses: Tensor, weight: Tensor | None, reduction: str) -> Tensor:
    """Like ``reduce_losses``, but a mean divides by the sum of the weights."""
    if weight is None:
        return reduce_losses(losses, reduction)
    losses = losses * weight
    return losses.sum() / weight.sum() if reduction == "mean" else reduce_losses(losses, reduction)


@pointwise(
    kinds=ONLY_FLOATING,
    input=lambda grad, input, target: grad * 2 * (input - target),
    target=lambda grad, input, target: grad * 2 * (target - input),
)
def _mse_loss(input: Value, target: Value) -> Value:
    error = input - target
    return error * error


def mse_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The squared error. With ``weight``, a mean divides by the sum of the weights.

    >>> F.mse_loss(torch.tensor([1.0, 3.0]), torch.zeros(2)).item()
    5.0
    """
    reduction = read_reduction("mse_loss", reduction, size_average, reduce)
    input, target = _regression_pair("mse_loss", input, target, weight)
    return _weighted(_mse_loss.call(input, target), weight, reduction)


def l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    weight: Tensor | None = None,
) -> Tensor:
    """The absolute error. With ``weight``, a mean divides by the sum of the weights."""
    reduction = read_reduction("l1_loss", reduction, size_average, reduce)
    input, target = _regression_pair("l1_loss", input, target, weight)
    return _weighted((input - target).abs(), weight, reduction)


def _huber_slope(error: Value, delta: Value) -> Value:
    return np.where(np.absolute(error) < delta, error, delta * np.sign(error))


@pointwise(
    input=lambda grad, input, target, delta, divisor: (
        grad * (_huber_slope(input - target, delta) / divisor)
    ),
    target=lambda grad, input, target, delta, divisor: (
        grad * (_huber_slope(target - input, delta) / divisor)
    ),
)
def _huber_loss(input: Value, target: Value, delta: Value, divisor: Value) -> Value:
    distance = np.absolute(input - target)
    curved = np.minimum(distance, delta)
    return curved / divisor * (distance - 0.5 * curved)


def _huber(name: str, input: Tensor, target: Tensor, delta: float, divisor: float) -> Tensor:
    if not (dtype := common_dtype((input, target))).is_floating_point:
        raise NotImplementedError(f"{name} is not implemented for {dtype}: it needs floats")
    return _huber_loss(input, target, delta, divisor)


def smooth_l1_loss(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    beta: float = 1.0,
) -> Tensor:
    """``error ** 2 / (2 * beta)`` for errors below ``beta``, else ``|error| - beta / 2``."""
    name = "smooth_l1_loss"
    reduction = read_reduction(name, reduction, size_average, reduce)
    if beta < 0:
        raise RuntimeError(f"{name} does not support negative values for beta, got {beta}")
    input, target = _regression_pair(name, input, target)
    losses = _huber(name, input, target, beta, beta) if beta else (input - target).abs()
    return reduce_losses(losses, reduction)


def huber_loss(
    input: Tensor,
    target: Tensor,
    reduction: str = "mean",
    delta: float = 1.0,
    weight: Tensor | None = None,
) -> Tensor:
    """``error ** 2 / 2`` for errors below ``delta``, else ``delta * (|error| - delta / 2)``."""
    name = "huber_loss"
    reduction = read_reduction(name, reduction)
    if delta <= 0:
        raise RuntimeError(f"{name} does not support non-positive values for delta, got {delta}")
    input, target = _regression_pair(name, input, target, weight)
    losses = _huber(name, input, target, delta, 1)
    return reduce_losses(losses if weight is None else losses * weight, reduction)


def _check_binary(name: str, input: Tensor, target: Tensor, *weights: Tensor | None) -> None:
    check_tensors(name, input, target)
    if target.shape != input.shape:
        raise ValueError(
            f"{name}: Target size ({list(target.shape)}) must be the same as input size "
            f"({list(input.shape)})"
        )
    check_floating(name, target)
    for weight in weights:
        if weight is not None and not broadcasts_to(weight.shape, input.shape):
            raise RuntimeError(
                f"{name}: weights of shape {list(weight.shape)} do not broadcast to the input's "
                f"shape {list(input.shape)}"
            )


@pointwise(Returns.BOOL)
def _is_probability(input: Value) -> Value:
    return (input >= 0) & (input <= 1)


def _floored_logs(probability: Value) -> tuple[Value, Value]:
    """The logarithms of ``probability`` and its complement, kept finite as PyTorch keeps them."""
    return np.maximum(np.log(probability), -100), np.maximum(np.log1p(-probability), -100)


def _binary_target_gradient(grad: Value, input: Value) -> Value:
    of_one, of_zero = _floored_logs(input)
    return grad * (of_zero - of_one)


@pointwise(
    input=lambda grad, input, target: (
        grad * (input - target) / np.maximum(input * (1 - input), 1e-12)
    ),
    target=_binary_target_gradient,
)
def _binary_cross_entropy(input: Value, target: Value) -> Value:
    of_one, of_zero = _floored_logs(input)
    return (target - 1) * of_zero - target * of_one


def binary_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """``-target * log(input) - (1 - target) * log(1 - input)``, for probabilities.

    Each logarithm is at least -100. ``binary_cross_entropy_with_logits`` needs no such limit.
    """
    name = "binary_cross_entropy"
    reduction = read_reduction(name, reduction, size_average, reduce)
    _check_binary(name, input, target, weight)
    if input.is_cuda and autocast.is_autocast_enabled("cuda"):
        raise RuntimeError(
            f"{name} and BCELoss are unsafe to autocast, since their gradient overflows float16. "
            "Give the logits to binary_cross_entropy_with_logits or BCEWithLogitsLoss instead."
        )
    input, target = autocast.widened(input, target, on_cpu=True)
    check_alike(name, input, target)
    for role, values in (("input", input), ("target", target)):
        message = f"{name}: all elements of {role} should be between 0 and 1"
        require(_is_probability(values), message)
    losses = _binary_cross_entropy.call(input, target)
    return reduce_losses(losses if weight is None else losses * weight.to(losses.dtype), reduction)


@pointwise(
    input=lambda grad, input, target, pos_weight: (
        grad
        * ((1 - target) * special.logistic(input) - pos_weight * target * special.logistic(-input))
    ),
    target=lambda grad, input, pos_weight: (
        grad * (pos_weight * np.logaddexp(-input, 0) - np.logaddexp(input, 0))
    ),
    pos_weight=lambda grad, input, target: grad * target * np.logaddexp(-input, 0),
)
def _binary_cross_entropy_with_logits(input: Value, target: Value, pos_weight: Value) -> Value:
    tail = np.log1p(np.exp(-np.absolute(input)))
    if_zero, if_one = tail + np.maximum(input, 0), tail - np.minimum(input, 0)
    return (1 - target) * if_zero + pos_weight * target * if_one


def binary_cross_entropy_with_logits(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    pos_weight: Tensor | None = None,
) -> Tensor:
    """``binary_cross_entropy`` of ``sigmoid(input)``, exact for logits of any size.

    ``pos_weight`` scales the term of the positive class, and ``weight`` the whole loss.
    """
    name = "binary_cross_entropy_with_logits"
    reduction = read_reduction(name, reduction, size_average, reduce)
    _check_binary(name, input, target, weight, pos_weight)
    input, target = autocast.widened(input, target, on_cpu=True)
    check_floating(name, input)
    positive = 1 if pos_weight is None else pos_weight.to(input.dtype)
    losses = _binary_cross_entropy_with_logits(input, target, positive)
    return reduce_losses(losses if weight is None else losses * weight.to(losses.dtype), reduction)


@pointwise(
    kinds=ONLY_FLOATING,
    input=lambda grad, target: -grad * target,
    target=lambda grad, input, target: grad * (np.log(target) + 1 - input),
)
def _kl_div(input: Value, target: Value) -> Value:
    return target * (np.log(np.where(target == 0, 1, target)) - input)


def kl_div(
    input: Tensor,
    target: Tensor,
    size_average: bool | None = None,
    reduce: bool | None = None,
    reduction: str = "mean",
    log_target: bool = False,
) -> Tensor:
    """``target * (log(target) - input)``, where ``input`` holds log-probabilities.

    With ``log_target`` so does ``target``. The reduction ``"batchmean"``, the sum divided by the
    batch size, gives the Kullback-Leibler divergence.
    """
    name, modern = "kl_div", size_average is None and reduce is None
    per_example = modern and reduction == "batchmean"
    reduction = "sum" if per_example else read_reduction(name, reduction, size_average, reduce)
    if modern and reduction == "mean":
        warnings.warn(
            f"{name}: reduction: 'mean' divides the total loss by the number of elements. For the "
            "divergence itself, use 'batchmean'.",
            stacklevel=2,
        )
    input, target = autocast.widened(input, target, on_cpu=True)
    check_floating(name, input)
    check_floating(name, target)
    losses = target.exp() * (target - input) if log_target else _kl_div.call(input, target)
    loss = reduce_losses(losses, reduction)
    return loss / len(input) if per_example and input.ndim else loss
