"""Losses that compare each element of a prediction with the same element of a target."""

from __future__ import annotations

import math
import warnings
from collections.abc import Callable

import numpy as np

from ..._backends.layout import broadcasts_to
from ..._codegen import special
from ..._core import autocast
from ..._core.history import is_constant
from ..._core.promotion import common_dtype
from ..._core.sums import Sums, Term
from ..._core.tensor import Tensor
from ..checks import check_alike, check_floating, check_tensors
from ..declare import ONLY_FLOATING, Returns, Value, pointwise
from ..indexing.assertions import require
from .elementwise_loss import (
    ElementwiseLoss,
    loss_dtype,
    read_reduction,
    reduce_losses,
    summed,
    takes_one_pass,
)

__all__ = [
    "binary_cross_entropy",
    "binary_cross_entropy_with_logits",
    "huber_loss",
    "kl_div",
    "l1_loss",
    "mse_loss",
    "smooth_l1_loss",
]


def _check_regression(
    name: str, input: Tensor, target: Tensor, weight: Tensor | None = None
) -> None:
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


def _by_weights(
    loss: Callable[..., Tensor],
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    reduction: str,
) -> Tensor:
    """A mean divides by the sum of the weights."""
    if weight is None or reduction != "mean":
        return loss(input, target, weight=weight, reduction=reduction)
    return loss(input, target, weight=weight, reduction="sum") / weight.sum()


@ElementwiseLoss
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
    _check_regression("mse_loss", input, target, weight)
    return _by_weights(_mse_loss, input, target, weight, reduction)


_ABSOLUTE_ERROR = Term.new(
    "l1_loss",
    lambda input, target: np.absolute(input - target),
    input=lambda grad, error: grad * special.sign(error),
    target=lambda grad, error: -(grad * special.sign(error)),
)
_ERROR = Term.new(
    "error",
    lambda input, target: input - target,
    input=lambda grad: grad,
    target=lambda grad: -grad,
)
_l1_sum = Sums("l1_loss", _ABSOLUTE_ERROR, kept=_ERROR)


def _l1_loss(input: Tensor, target: Tensor, weight: Tensor | None, reduction: str) -> Tensor:
    if weight is None and takes_one_pass(reduction, weight, input, target):
        return summed(_l1_sum, reduction, input, target)[0]
    input, target = autocast.widened(input, target, on_cpu=True)
    return reduce_losses((input - target).abs(), reduction, weight)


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
    _check_regression("l1_loss", input, target, weight)
    return _by_weights(_l1_loss, input, target, weight, reduction)


def _huber_slope(error: Value, delta: Value) -> Value:
    return np.where(np.absolute(error) < delta, error, delta * np.sign(error))


@ElementwiseLoss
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


def _check_floats(name: str, input: Tensor, target: Tensor) -> None:
    if not (dtype := common_dtype((input, target))).is_floating_point:
        raise NotImplementedError(f"{name} is not implemented for {dtype}: it needs floats")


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
    _check_regression(name, input, target)
    if not beta:
        return _l1_loss(input, target, None, reduction)
    _check_floats(name, input, target)
    return _huber_loss(input, target, beta, beta, reduction=reduction)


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
    _check_regression(name, input, target, weight)
    _check_floats(name, input, target)
    return _huber_loss(input, target, delta, 1, weight=weight, reduction=reduction)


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


def _outlier(value: Value) -> Value:
    """Infinite unless it is a probability, so that no mean of these rounds to zero."""
    return np.where(_is_probability.formula.function(value), 0, math.inf)


_binary_sums = Sums(
    "binary_cross_entropy",
    Term.of(_binary_cross_entropy).times("weight"),
    Term.new("outliers", lambda input: _outlier(input)),
    Term.new("outliers", lambda target: _outlier(target)),
)


def _require_probabilities(in_input: Tensor, in_target: Tensor) -> None:
    for role, holds in (("input", in_input), ("target", in_target)):
        require(holds, f"binary_cross_entropy: all elements of {role} should be between 0 and 1")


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
    weight = None if weight is None else weight.to(input.dtype)
    if not takes_one_pass(reduction, weight, input, target):
        _require_probabilities(_is_probability(input), _is_probability(target))
        return reduce_losses(_binary_cross_entropy.call(input, target), reduction, weight)
    loss, *outliers = summed(
        _binary_sums, reduction, input, target, 1 if weight is None else weight
    )
    _require_probabilities(*(each == 0 for each in outliers))
    return loss


@ElementwiseLoss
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
    check_floating(name, input)
    dtype = autocast.widened_dtype(input, on_cpu=True)
    positive = 1 if pos_weight is None else pos_weight.to(dtype)
    weight = None if weight is None else weight.to(loss_dtype(input, target))
    return _binary_cross_entropy_with_logits(
        input, target, positive, weight=weight, reduction=reduction
    )


@ElementwiseLoss
@pointwise(
    kinds=ONLY_FLOATING,
    input=lambda grad, target: -grad * target,
    target=lambda grad, input, target: grad * (np.log(target) + 1 - input),
)
def _kl_div(input: Value, target: Value) -> Value:
    return target * (np.log(np.where(target == 0, 1, target)) - input)


_kl_div_of_logs = Sums(
    "kl_div",
    Term.new(
        "kl_div",
        lambda input, target: np.exp(target) * (target - input),
        input=lambda grad, probability: -grad * probability,
    ),
    kept=Term.new("probability", lambda target: np.exp(target)),
)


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
    check_floating(name, input)
    check_floating(name, target)
    if not log_target:
        loss = _kl_div(input, target, reduction=reduction)
    elif takes_one_pass(reduction, None, input, target) and is_constant(target):
        (loss,) = summed(_kl_div_of_logs, reduction, input, target)
    else:
        input, target = autocast.widened(input, target, on_cpu=True)
        loss = reduce_losses(target.exp() * (target - input), reduction)
    return loss / len(input) if per_example and input.ndim else loss
