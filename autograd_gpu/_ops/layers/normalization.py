"""Normalization of ``(N, C, ...)`` inputs by batch, by instance and by groups of channels."""

from __future__ import annotations

import math

import numpy as np

from ..._backends.cpu.arrays import narrow, widen
from ..._backends.cuda import batch_norm as kernels
from ..._backends.types import Array, Shape
from ..._core import autocast, devices
from ..._core.dtypes import DType, accumulator
from ..._core.modes import is_grad_enabled
from ..._core.promotion import Operand
from ..._core.structured import primitive
from ..._core.tensor import Tensor
from ..checks import check_floating, check_tensors
from ..declare import returns_own
from .layer_norm import layer_norm, standardize, standardize_gradient

__all__ = ["batch_norm", "group_norm", "instance_norm"]

# NumPy is fast along long rows, and images can be tiny. So a sample is one row, and a vector over
# the channels is repeated to match it.


def _samples(array: Array) -> Array:
    return widen(array).reshape(len(array), -1)


def _repeated(vector: Array, samples: Array) -> Array:
    return np.repeat(widen(vector), samples.shape[1] // len(vector))


def _channel_sums(channels: int, samples: Array, factor: Array | None = None) -> Array:
    # Blocks keep the rounding error of a long batch small.
    blocks = [slice(start, start + 1024) for start in range(0, len(samples), 1024)]
    sums = sum(
        (
            samples[rows].sum(0)
            if factor is None
            else np.einsum("ij,ij->j", samples[rows], factor[rows])
        )
        for rows in blocks
    )
    return np.reshape(sums, (channels, -1)).sum(1)


@primitive(cuda=kernels.moments, results=("mean", "squares"), differentiable=0)
def _batch_moments(input: Array) -> tuple[Array, Array]:
    """Each channel's mean, and the sum of its squared deviations from that."""
    samples, channels = _samples(input), input.shape[1]
    mean = _channel_sums(channels, samples) / (input.size // channels)
    deviations = samples - _repeated(mean, samples)
    return mean, _channel_sums(channels, deviations, deviations)


@primitive(cuda=kernels.forward, node="NativeBatchNormBackward0")
def _batch_norm(
    input: Array,
    weight: Array | None,
    bias: Array | None,
    mean: Array,
    rstd: Array,
    eps: float,
    training: bool,
) -> Array:
    """In ``training``, ``mean`` and ``rstd`` are the input's own, and its gradient says so."""
    samples = _samples(input)
    result = samples - _repeated(mean, samples)
    result *= _repeated(rstd if weight is None else rstd * widen(weight), samples)
    if bias is not None:
        result += _repeated(bias, samples)
    return narrow(result, input.dtype).reshape(input.shape)


def _other_axes(input: Tensor) -> Shape:
    return (0, *range(2, input.ndim))


def _over_channels(vector: Tensor, input: Tensor) -> Tensor:
    return vector.view(len(vector), *[1] * (input.ndim - 2))


@_batch_norm.gradient("input")
def _input_gradient(
    grad: Tensor, input: Tensor, weight: Tensor | None, rstd: Tensor, eps: float, training: bool
) -> Tensor:
    if not training:
        return grad * _over_channels(rstd if weight is None else rstd * weight, input)
    scale = None if weight is None else _over_channels(weight, input)
    return standardize_gradient(grad, input, scale, _other_axes(input), eps)


@_batch_norm.gradient("weight")
def _weight_gradient(
    grad: Tensor, input: Tensor, mean: Tensor, rstd: Tensor, eps: float, training: bool
) -> Tensor:
    if training:
        normalized = standardize(input, _other_axes(input), eps)[0]
    else:
        normalized = (input - _over_channels(mean, input)) * _over_channels(rstd, input)
    return (grad * normalized).sum(_other_axes(input))


@_batch_norm.gradient("bias")
def _bias_gradient(grad: Tensor, rstd_dtype: DType) -> Tensor:
    return grad.sum(_other_axes(grad), dtype=rstd_dtype)


@primitive(cuda=kernels.backward, results=("grad_input", "grad_weight", "grad_bias"))
def _batch_norm_backward(
    grad: Array, input: Array, weight: Array | None, mean: Array, rstd: Array, training: bool
) -> tuple[Array, ...]:
    g, channels = _samples(grad), len(mean)
    result = _samples(input) - _repeated(mean, g)
    grad_weight, grad_bias = _channel_sums(channels, g, result) * rstd, _channel_sums(channels, g)
    if training:
        count = input.size // channels
        result *= _repeated(grad_weight * rstd / -count, g)
        result -= _repeated(grad_bias / count, g)
        result += g
    scale = _repeated(rstd if weight is None else rstd * widen(weight), g)
    np.multiply(result if training else g, scale, out=result)
    return narrow(result, input.dtype).reshape(input.shape), grad_weight, grad_bias


# The input's gradient is made from the other two, so one primitive gives all three.
_batch_norm.fused_gradient(("input", "weight", "bias"), _batch_norm_backward)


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


def _blend(
    running: tuple[Tensor, Tensor], mean: Tensor, squares: Tensor, count: int, momentum: Operand
) -> None:
    """Move the running statistics towards those of ``count`` values. The variance is unbiased."""
    for old, new in zip(running, (mean, squares / (count - 1)), strict=True):
        old.add_((new - old) * momentum)


def _affine(input: Tensor, weight: Tensor | None, bias: Tensor | None) -> Tensor:
    scaled = input if weight is None else input * _over_channels(weight, input)
    return scaled if bias is None else scaled + _over_channels(bias, input)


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
        return _affine(input.clone(), weight, bias).to(input.dtype)
    if running and not training:
        wide = accumulator(input.dtype)
        # A copy, since a training step may change the running mean before this one's backward.
        mean, variance = running[0].to(wide, copy=True), running[1].to(wide)
    else:
        mean, squares = _batch_moments(input)
        variance = squares / count
        if running:
            _blend(running, mean, squares, count, momentum)
    rstd = (variance + eps).rsqrt()
    return _batch_norm(input, weight, bias, mean, rstd, float(eps), bool(training))


def _normalize_groups(
    input: Tensor, groups: int, weight: Tensor | None, bias: Tensor | None, eps: float
) -> Tensor:
    length = math.prod(input.shape[1:]) // max(groups, 1)
    rows = input.to(accumulator(input.dtype)).reshape(len(input), groups, length)
    normalized = layer_norm(rows, (length,), eps=eps).view(input.shape)
    return _affine(normalized, weight, bias).to(input.dtype)


@returns_own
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
    samples, channels, count = len(input), input.shape[1], math.prod(input.shape[2:])
    if count == 1:
        raise ValueError(
            "instance_norm: Expected more than 1 spatial element when training, got input size "
            f"{list(input.shape)}"
        )
    if running and input.numel():
        moments = _batch_moments(input.reshape(1, samples * channels, count))
        mean, squares = (each.view(samples, channels).mean(0) for each in moments)
        _blend(running, mean, squares, count, momentum)
    return _normalize_groups(input, channels, weight, bias, eps)


@returns_own
def group_norm(
    input: Tensor,
    num_groups: int,
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Standardise each sample in ``num_groups`` runs of channels, then scale and shift those."""
    input, weight, bias = autocast.widened(input, weight, bias)
    _check_channels("group_norm", input, weight=weight, bias=bias)
    if num_groups < 1 or input.shape[1] % num_groups:
        raise RuntimeError(
            "group_norm: Expected number of channels in input to be divisible by a positive "
            f"num_groups, but got input of shape {list(input.shape)} and num_groups={num_groups}"
        )
    return _normalize_groups(input, num_groups, weight, bias, eps)
