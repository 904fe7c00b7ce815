"""Normalization of ``(N, C, ...)`` inputs by batch, by instance and by groups of channels."""

from __future__ import annotations

import math

import numpy as np

from ..._core import autocast, devices
from ..._core.dtypes import accumulator
from ..._core.modes import is_grad_enabled
from ..._core.promotion import Operand
from ..._core.tensor import Tensor
from ...autograd._abridging import abridged
from ..checks import check_floating, check_tensors
from ..declare import Value, pointwise, set_aside
from .normalization_primitives import (
    _batch_norm,
    _frozen_batch_norm,
    _group_norm,
    _widened_group_norm,
    over_channels,
)

__all__ = ["batch_norm", "group_norm", "instance_norm"]


def _check_channels(name: str, input: Tensor, **vectors: Tensor | None) -> None:
    """Each vector has an element per channel. Half inputs may have float32 ones."""
    check_floating(name, input)
    if input.ndim < 2:
        raise RuntimeError(
            f"{name}: Expected at least 2 dimensions for input tensor but got {list(input.shape)}"
        )
    for argument, vector in vectors.items():
        if vector is None:
            continue
        check_tensors(name, vector)
        if vector._device is not input._device:
            raise devices.mismatch(name, input._device, vector._device)
        if vector._array.shape != input._array.shape[1:2]:
            raise RuntimeError(
                f"{name}: {argument} should contain {input.shape[1]} elements, one for each "
                f"channel, but has the shape {list(vector.shape)}"
            )
        if vector._dtype not in (input._dtype, accumulator(input._dtype)):
            raise RuntimeError(
                f"{name}: expected {argument} to have the same dtype as the input, {input.dtype}, "
                f"but got {vector.dtype}"
            )


def _running_statistics(
    name: str, input: Tensor, mean: Tensor | None, variance: Tensor | None, required: bool
) -> tuple[Tensor, Tensor] | None:
    _check_channels(name, input, running_mean=mean, running_var=variance)
    if mean is None or variance is None:
        if required:
            raise RuntimeError(
                f"{name}: running_mean and running_var must be defined in evaluation mode"
            )
        if mean is not variance:
            raise ValueError(
                f"{name}: running_mean and running_var must either both be None or neither be None"
            )
        return None
    if is_grad_enabled() and (mean.requires_grad or variance.requires_grad):
        raise RuntimeError(
            f"{name} is not differentiable with respect to running_mean and running_var, so they "
            "cannot have requires_grad=True"
        )
    return mean, variance


@pointwise()
def _moving_average(old: Value, new: Value, momentum: Value) -> Value:
    return (1 - momentum) * old + momentum * new


@pointwise()
def _inverse_deviation(variance: Value, eps: Value) -> Value:
    return 1 / np.sqrt(variance + eps)


def _blend(
    running: tuple[Tensor, Tensor], mean: Tensor, variance: Tensor, momentum: Operand
) -> None:
    """Move the running statistics towards the batch's."""
    for old, new in zip(running, (mean, variance), strict=True):
        _moving_average.inplace(old, new, momentum)


def _empty_result(input: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    """There are no statistics, but the result depends on each argument."""
    scaled = input.clone() if weight is None else input * over_channels(weight, input)
    return (scaled if bias is None else scaled + over_channels(bias, input)).to(input.dtype)


@abridged
def batch_norm(
    input: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    training: bool = False,
    momentum: float | Tensor = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Give each channel of ``(N, C, ...)`` mean 0 and variance 1, then scale and shift it.

    In ``training`` the statistics are the batch's, and the running ones, if given, move towards
    them in place by the fraction ``momentum``. Otherwise the running ones are used.
    """
    check_tensors("batch_norm", input)
    if input.shape == (0,):  # an empty batch need not say how many channels it has
        return input.clone()
    _check_channels("batch_norm", input, weight=weight, bias=bias)
    running = _running_statistics("batch_norm", input, running_mean, running_var, not training)
    count = len(input) * math.prod(input.shape[2:])
    if training and count == 1:
        raise ValueError(
            "batch_norm: Expected more than 1 value per channel when training, got input size "
            f"{list(input.shape)}"
        )
    if eps < 0 or (training and eps == 0):
        bound = "positive" if training else "non-negative"
        raise ValueError(f"batch_norm eps must be {bound}, but got {eps}")
    if not input.numel():
        return _empty_result(input, weight, bias)
    if running and not training:
        wide = accumulator(input.dtype)
        mean, variance = (each.to(wide) for each in running)
        if mean is running[0]:  # a training step may change it before this one's backward
            mean = set_aside(mean, input, weight, bias)
        return _frozen_batch_norm(
            input, weight, bias, mean, _inverse_deviation(variance, float(eps))
        )
    result, mean, _, variance = _batch_norm(input, weight, bias, float(eps))
    if running:
        _blend(running, mean, variance, momentum)
    return result


@abridged
def instance_norm(
    input: Tensor,
    running_mean: Tensor | None = None,
    running_var: Tensor | None = None,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    use_input_stats: bool = True,
    momentum: float = 0.1,
    eps: float = 1e-5,
) -> Tensor:
    """Like ``batch_norm``, with statistics for each channel of each sample.

    The running statistics follow their mean over the batch.
    """
    _check_channels("instance_norm", input, weight=weight, bias=bias)
    running = _running_statistics(
        "instance_norm", input, running_mean, running_var, not use_input_stats
    )
    if not use_input_stats:
        return batch_norm(input, running_mean, running_var, weight, bias, False, momentum, eps)
    count = math.prod(input.shape[2:])
    if count == 1:
        raise ValueError(
            "instance_norm: Expected more than 1 spatial element when training, got input size "
            f"{list(input.shape)}"
        )
    if not input.numel():
        return _empty_result(input, weight, bias)
    result, mean, _, variance = _group_norm(input, weight, bias, input.shape[1], float(eps))
    if running:
        _blend(running, mean.mean(0), variance.mean(0), momentum)
    return result


@abridged
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Standardise each sample in ``num_groups`` runs of channels, then scale and shift those."""
    weight, bias = autocast.widened(weight, bias)
    _check_channels("group_norm", input, weight=weight, bias=bias)
    if num_groups < 1 or input.shape[1] % num_groups:
        raise RuntimeError(
            "group_norm: Expected number of channels in input to be divisible by a positive "
            f"num_groups, but got input of shape {list(input.shape)} and num_groups={num_groups}"
        )
    if autocast.widened_dtype(input) is not input.dtype:
        if input.numel() and input.is_contiguous():
            input = set_aside(input, weight, bias)
            return _widened_group_norm(input, weight, bias, num_groups, float(eps))[0]
        (input,) = autocast.widened(input)
    if not input.numel():
        return _empty_result(input, weight, bias)
    return _group_norm(input, weight, bias, num_groups, float(eps))[0]
