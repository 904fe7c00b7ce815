"""The primitives of batch and group normalization, and their gradients.

Statistics, and the gradients of weight and bias, are float32 for half inputs. The ``variance``
result is the unbiased one, for running statistics. No input is empty.
"""

from __future__ import annotations

import numpy as np

from ..._backends.cpu.arrays import narrow, widen
from ..._backends.cpu.rows import center, is_swamped
from ..._backends.cuda import channel_norm as kernels
from ..._backends.types import Array, Shape
from ..._core.dtypes import accumulator
from ..._core.structured import gpu_primitive, primitive
from ..._core.tensor import Tensor
from .layer_norm import standardize, standardize_gradient

_RESULTS = "result", "mean", "rstd", "variance"
_GRADIENTS = "grad_input", "grad_weight", "grad_bias"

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
            np.ones(len(samples[rows]), samples.dtype) @ samples[rows]
            if factor is None
            else np.einsum("ij,ij->j", samples[rows], factor[rows])
        )
        for rows in blocks
    )
    return np.reshape(sums, (channels, -1)).sum(1)


def _scale(rstd: Array, weight: Array | None) -> Array:
    return rstd if weight is None else rstd * widen(weight)


def _finish(deviations: Array, scale: Array | None, bias: Array | None, input: Array) -> Array:
    """Scale and shift each channel of the samples ``deviations``, in place."""
    if scale is not None:
        deviations *= _repeated(scale, deviations)
    if bias is not None:
        deviations += _repeated(bias, deviations)
    return narrow(deviations, input.dtype).reshape(input.shape)


@primitive(cuda=kernels.batch_forward, results=_RESULTS, node="NativeBatchNormBackward0")
def _batch_norm(
    input: Array, weight: Array | None, bias: Array | None, eps: float
) -> tuple[Array, ...]:
    samples, channels = _samples(input), input.shape[1]
    count = input.size // channels
    mean = _channel_sums(channels, samples) / count
    deviations = samples - _repeated(mean, samples)
    squares = _channel_sums(channels, deviations, deviations)
    if (swamped := is_swamped(mean, squares, count)).any():
        mean[swamped] += _channel_sums(channels, deviations)[swamped] / count
        deviations = samples - _repeated(mean, samples)
        squares = _channel_sums(channels, deviations, deviations)
    rstd = 1 / np.sqrt(squares / count + eps)
    return _finish(deviations, _scale(rstd, weight), bias, input), mean, rstd, squares / (count - 1)


@primitive(cuda=kernels.frozen_forward, node="NativeBatchNormBackward0")
def _frozen_batch_norm(
    input: Array, weight: Array | None, bias: Array | None, mean: Array, rstd: Array
) -> Array:
    """With statistics that do not depend on the input."""
    samples = _samples(input)
    return _finish(samples - _repeated(mean, samples), _scale(rstd, weight), bias, input)


@primitive(cuda=kernels.group_forward, results=_RESULTS, node="NativeGroupNormBackward0")
def _group_norm(
    input: Array, weight: Array | None, bias: Array | None, groups: int, eps: float
) -> tuple[Array, ...]:
    rows = widen(input).reshape(len(input) * groups, -1)
    count, mean = rows.shape[1], np.empty((len(input), groups), rows.dtype)
    deviations = np.empty(rows.shape, rows.dtype)
    squares = center(rows, mean.ravel(), deviations).reshape(mean.shape)
    rstd = 1 / np.sqrt(squares / count + eps)
    deviations *= rstd.reshape(-1, 1)
    result = _finish(deviations.reshape(len(input), -1), weight, bias, input)
    return result, mean, rstd, squares / (count - 1)


_widened_group_norm = gpu_primitive(
    "group_norm", results=_RESULTS, node="NativeGroupNormBackward0"
)(kernels.widened_group_forward)


def _other_axes(input: Tensor) -> Shape:
    return (0, *range(2, input.ndim))


def over_channels(vector: Tensor, input: Tensor) -> Tensor:
    return vector.view(len(vector), *[1] * (input.ndim - 2))


@_batch_norm.gradient("input")
def _batch_input_gradient(grad: Tensor, input: Tensor, weight: Tensor | None, eps: float) -> Tensor:
    scale = None if weight is None else over_channels(weight, input)
    return standardize_gradient(grad, input, scale, _other_axes(input), eps)


@_batch_norm.gradient("weight")
def _batch_weight_gradient(grad: Tensor, input: Tensor, eps: float) -> Tensor:
    return (grad * standardize(input, _other_axes(input), eps)[0]).sum(_other_axes(input))


@_frozen_batch_norm.gradient("input")
def _frozen_input_gradient(grad: Tensor, weight: Tensor | None, rstd: Tensor) -> Tensor:
    return grad * over_channels(rstd if weight is None else rstd * weight, grad)


@_frozen_batch_norm.gradient("weight")
def _frozen_weight_gradient(grad: Tensor, input: Tensor, mean: Tensor, rstd: Tensor) -> Tensor:
    return (grad * (input - over_channels(mean, input))).sum(_other_axes(input)) * rstd


@_group_norm.gradient("input")
@_widened_group_norm.gradient("input")
def _group_input_gradient(
    grad: Tensor, input: Tensor, weight: Tensor | None, groups: int, eps: float
) -> Tensor:
    if weight is not None:
        grad = grad.to(accumulator(grad.dtype)) * over_channels(weight, input)
    rows = [each.reshape(len(input), groups, -1) for each in (grad, input)]
    return standardize_gradient(rows[0], rows[1], None, (2,), eps).reshape(input.shape)


@_group_norm.gradient("weight")
@_widened_group_norm.gradient("weight")
def _group_weight_gradient(grad: Tensor, input: Tensor, groups: int, eps: float) -> Tensor:
    normalized = standardize(input.reshape(len(input), groups, -1), (2,), eps)[0]
    return (grad * normalized.reshape(input.shape)).sum(_other_axes(input))


@_batch_norm.gradient("bias")
@_frozen_batch_norm.gradient("bias")
@_group_norm.gradient("bias")
@_widened_group_norm.gradient("bias")
def _bias_gradient(grad: Tensor) -> Tensor:
    return grad.sum(_other_axes(grad), dtype=accumulator(grad.dtype))


@primitive(cuda=kernels.batch_backward, results=_GRADIENTS)
def _batch_norm_backward(
    grad: Array, input: Array, weight: Array | None, mean: Array, rstd: Array
) -> tuple[Array, ...]:
    g, channels, count = _samples(grad), len(mean), input.size // len(mean)
    result = _samples(input) - _repeated(mean, g)
    grad_weight, grad_bias = _channel_sums(channels, g, result) * rstd, _channel_sums(channels, g)
    result *= _repeated(grad_weight * rstd / -count, g)
    result -= _repeated(grad_bias / count, g)
    result += g
    return _finish(result, _scale(rstd, weight), None, input), grad_weight, grad_bias


@primitive(cuda=kernels.frozen_backward, results=_GRADIENTS)
def _frozen_batch_norm_backward(
    grad: Array, input: Array, weight: Array | None, mean: Array, rstd: Array
) -> tuple[Array, ...]:
    g, channels = _samples(grad), len(mean)
    result = _samples(input) - _repeated(mean, g)
    grad_weight, grad_bias = _channel_sums(channels, g, result) * rstd, _channel_sums(channels, g)
    np.multiply(g, _repeated(_scale(rstd, weight), g), out=result)
    return narrow(result, input.dtype).reshape(input.shape), grad_weight, grad_bias


@primitive(cuda=kernels.group_backward, results=_GRADIENTS)
def _group_norm_backward(
    grad: Array, input: Array, weight: Array | None, mean: Array, rstd: Array
) -> tuple[Array, ...]:
    by_group, by_channel = (*mean.shape, -1), (*input.shape[:2], -1)
    g, rstd = widen(grad).reshape(by_channel), rstd[..., None]
    result = widen(input).reshape(by_group) - mean[..., None]
    result *= rstd
    products, sums = np.vecdot(g, result.reshape(by_channel)), g.sum(2)
    scale = 1 if weight is None else widen(weight)
    along, level = (
        (each * scale).reshape(by_group).sum(2, keepdims=True) for each in (products, sums)
    )
    result *= along / -result.shape[2]
    result -= level / result.shape[2]
    result += (g if weight is None else g * widen(weight)[:, None]).reshape(by_group)
    result *= rstd
    return narrow(result, input.dtype).reshape(input.shape), products.sum(0), sums.sum(0)


# The input's gradient is made from the other two, so one primitive gives all three.
_batch_norm.fused_gradient(("input", "weight", "bias"), _batch_norm_backward)
_frozen_batch_norm.fused_gradient(("input", "weight", "bias"), _frozen_batch_norm_backward)
_group_norm.fused_gradient(("input", "weight", "bias"), _group_norm_backward)
_widened_group_norm.fused_gradient(("input", "weight", "bias"), _group_norm_backward)
