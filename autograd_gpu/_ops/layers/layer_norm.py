"""Layer normalization, and RMS normalization, which is the same without centering."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from ..._backends.cpu.arrays import narrow, widen
from ..._backends.cuda import layer_norm as kernels
from ..._backends.types import Array, Shape
from ..._core import autocast
from ..._core.dtypes import accumulator
from ..._core.structured import primitive
from ..._core.tensor import Tensor
from ..checks import check_alike, check_floating, check_tensors, integers

__all__ = ["layer_norm", "rms_norm"]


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
    input: Array, weight: Array | None, bias: Array | None, dims: int, eps: float, centered: bool
) -> tuple[Array, ...]:
    rows = _rows(input, dims)
    mean = _row_means(rows) if centered else np.zeros((len(rows), 1), rows.dtype)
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


def standardize(
    input: Tensor, axes: Shape, eps: float, centered: bool = True
) -> tuple[Tensor, Tensor]:
    """The normalized input and rstd again, this time with a history."""
    input = input.to(accumulator(input.dtype))
    if centered:
        input = input - input.mean(axes, keepdim=True)
    rstd = (input.square().mean(axes, keepdim=True) + eps).rsqrt()
    return input * rstd, rstd


def standardize_gradient(
    grad: Tensor,
    input: Tensor,
    weight: Tensor | None,
    axes: Shape,
    eps: float,
    centered: bool = True,
) -> Tensor:
    """The gradient of ``standardize(input) * weight``."""
    normalized, rstd = standardize(input, axes, eps, centered)
    g = grad.to(rstd.dtype) if weight is None else grad.to(rstd.dtype) * weight
    across = g - normalized * (g * normalized).mean(axes, keepdim=True)
    return rstd * (across - g.mean(axes, keepdim=True) if centered else across)


@_layer_norm.gradient("input")
def _input_gradient(
    grad: Tensor, input: Tensor, weight: Tensor | None, dims: int, eps: float, centered: bool
) -> Tensor:
    return standardize_gradient(grad, input, weight, tuple(range(-dims, 0)), eps, centered)


@_layer_norm.gradient("weight")
def _weight_gradient(grad: Tensor, input: Tensor, dims: int, eps: float, centered: bool) -> Tensor:
    return grad * standardize(input, tuple(range(-dims, 0)), eps, centered)[0]


@_layer_norm.gradient("bias")
def _bias_gradient(grad: Tensor) -> Tensor:
    return grad


def _normalized_rows(input: Array, mean: Array, rstd: Array, dims: int) -> Array:
    rows = _rows(input, dims) - _rows(mean, dims)
    rows *= _rows(rstd, dims)
    return rows


@primitive(cuda=kernels.backward_input)
def _layer_norm_backward_input(
    grad: Array,
    input: Array,
    weight: Array | None,
    mean: Array,
    rstd: Array,
    dims: int,
    centered: bool,
) -> Array:
    g = _rows(grad, dims) if weight is None else _rows(grad, dims) * _rows(weight, dims)
    result = _normalized_rows(input, mean, rstd, dims)
    result *= -_row_means(g, result)
    result += g
    if centered:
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


def _normalize_rows(
    name: str,
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float | None,
    centered: bool,
) -> Tensor:
    input, weight, bias = autocast.widened(input, weight, bias)
    check_floating(name, input)
    shape = integers(name, (normalized_shape,))
    if not shape or input.shape[-len(shape) :] != shape:
        raise RuntimeError(
            f"{name}: Given normalized_shape={list(shape)}, expected an input whose shape ends "
            f"so, but got input of size {list(input.shape)}"
        )
    dtype, wide = input.dtype, accumulator(input.dtype)
    for argument, value in (("weight", weight), ("bias", bias)):
        if value is None:
            continue
        check_tensors(name, value)
        if value.shape != shape:
            raise RuntimeError(
                f"{name}: Expected {argument} to be of same shape as normalized_shape, but got "
                f"{list(value.shape)} and {list(shape)}"
            )
        if value.dtype is wide:  # half inputs may have float32 parameters
            input = input.to(wide)
    check_alike(name, input, weight, bias)
    eps = float(np.finfo(wide._numpy).eps if eps is None else eps)
    return _layer_norm(input, weight, bias, len(shape), eps, centered)[0].to(dtype)


def layer_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    bias: Tensor | None = None,
    eps: float = 1e-5,
) -> Tensor:
    """Give the trailing ``normalized_shape`` mean 0 and variance 1, then scale and shift it.

    >>> F.layer_norm(torch.tensor([1.0, 5.0]), [2], eps=0).tolist()
    [-1.0, 1.0]
    """
    return _normalize_rows("layer_norm", input, normalized_shape, weight, bias, float(eps), True)


def rms_norm(
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None = None,
    eps: float | None = None,
) -> Tensor:
    """Divide the trailing ``normalized_shape`` by its root mean square, then scale it.

    ``eps`` defaults to the machine epsilon of float64 for that dtype, and otherwise of float32.
    """
    return _normalize_rows("rms_norm", input, normalized_shape, weight, None, eps, False)
