"""Layer normalization."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ..._backends.cpu.arrays import narrow, widen
from ..._backends.cuda import layer_norm as kernels
from ..._backends.types import Array
from ..._core import autocast
from ..._core.dtypes import accumulator
from ..._core.structured import primitive
from ..._core.tensor import Tensor
from ..checks import check_alike, check_floating, integers

__all__ = ["layer_norm"]


def _rows(array: Array, dims: int) -> Array:
    return widen(array).reshape(math.prod(array.shape[:-dims]), math.prod(array.shape[-dims:]))


def _row_means(rows: Array, factor: Array | None = None) -> Array:
    """The mean of each row, or of its product with ``factor``, as a column."""
    total = np.einsum("ij->i", rows) if factor is None else np.vecdot(rows, factor)
    return total[:, None] / rows.shape[1]


@primitive(
    cuda=kernels.forward, results=("result", "mean", "rstd"), node="NativeLayerNormBackward0"
)
def _layer_norm(
    input: Array, weight: Array | None, bias: Array | None, dims: int, eps: float
) -> tuple[Array, ...]:
    rows = _rows(input, dims)
    mean = _row_means(rows)
    result = rows - mean
    rstd = 1 / np.sqrt(_row_means(result, result) + eps)
    result *= rstd
    if weight is not None:
        result *= _rows(weight, dims)
    if bias is not None:
        result += _rows(bias, dims)
    per_row = input.shape[:-dims] + (1,) * dims
    return (
        narrow(result, input.dtype).reshape(input.shape),
        mean.reshape(per_row),
        rstd.reshape(per_row),
    )


def _normalize(input: Tensor, axes: Sequence[int], eps: float) -> tuple[Tensor, Tensor]:
    """The normalized input and rstd again, this time with a history."""
    input = input.to(accumulator(input.dtype))
    centered = input - input.mean(axes, keepdim=True)
    rstd = (centered.square().mean(axes, keepdim=True) + eps).rsqrt()
    return centered * rstd, rstd


@_layer_norm.gradient("input")
def _input_gradient(
    grad: Tensor, input: Tensor, weight: Tensor | None, dims: int, eps: float
) -> Tensor:
    axes = tuple(range(-dims, 0))
    normalized, rstd = _normalize(input, axes, eps)
    g = grad if weight is None else grad * weight
    return rstd * (
        g - g.mean(axes, keepdim=True) - normalized * (g * normalized).mean(axes, keepdim=True)
    )


@_layer_norm.gradient("weight")
def _weight_gradient(grad: Tensor, input: Tensor, dims: int, eps: float) -> Tensor:
    return grad * _normalize(input, tuple(range(-dims, 0)), eps)[0]


@_layer_norm.gradient("bias")
def _bias_gradient(grad: Tensor) -> Tensor:
    return grad


def _normalized_rows(input: Array, mean: Array, rstd: Array, dims: int) -> Array:
    rows = _rows(input, dims) - _rows(mean, dims)
    rows *= _rows(rstd, dims)
    return rows


@primitive(cuda=kernels.backward_input)
def _layer_norm_backward_input(
    grad: Array, input: Array, weight: Array | None, mean: Array, rstd: Array, dims: int
) -> Array:
    g = _rows(grad, dims) if weight is None else _rows(grad, dims) * _rows(weight, dims)
    result = _normalized_rows(input, mean, rstd, dims)
    result *= -_row_means(g, result)
    result += g
    result -= _row_means(g)
    result *= _rows(rstd, dims)
    return narrow(result, input.dtype).reshape(input.shape)


@primitive(cuda=kernels.backward_weight)
def _layer_norm_backward_weight(
    grad: Array, input: Array, mean: Array, rstd: Array, dims: int
) -> Array:
    total = np.einsum("ij,ij->j", _rows(grad, dims), _normalized_rows(input, mean, rstd, dims))
    return narrow(total, input.dtype).reshape(input.shape[-dims:])


_layer_norm.fused_gradient("input", _layer_norm_backward_input)
_layer_norm.fused_gradient("weight", _layer_norm_backward_weight)


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Give the trailing ``normalized_shape`` mean 0 and variance 1, then scale and shift it."""
    input, weight, bias = autocast.widened(input, weight, bias)
    check_floating("layer_norm", input)
    shape = integers("layer_norm", (normalized_shape,))
    if not shape or input.shape[-len(shape) :] != shape:
        raise RuntimeError(
            f"layer_norm: Given normalized_shape={list(shape)}, expected an input whose shape ends "
            f"so, but got input of size {list(input.shape)}"
        )
    for name, value in (("weight", weight), ("bias", bias)):
        if value is not None and value.shape != shape:
            raise RuntimeError(
                f"layer_norm: Expected {name} to be of same shape as normalized_shape, but got "
                f"{list(value.shape)} and {list(shape)}"
            )
    wide = accumulator(input.dtype)
    if wide is not input.dtype and any(
        each is not None and each.dtype is wide for each in (weight, bias)
    ):
        return layer_norm(input.to(wide), shape, weight, bias, eps).to(input.dtype)
    check_alike("layer_norm", input, weight, bias)
    return _layer_norm(input, weight, bias, len(shape), float(eps))[0]
