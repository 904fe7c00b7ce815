"""Layer normalization, and RMS normalization, which is the same without centering."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence

import numpy as np

from ..._backends.cpu.arrays import narrow, widen
from ..._backends.cpu.rows import center, column_sums, each_row, outer, pieces, row_sums
from ..._backends.cuda import layer_norm as kernels
from ..._backends.types import Array, ArrayType, Shape
from ..._core import autocast
from ..._core.dtypes import accumulator
from ..._core.structured import primitive
from ..._core.tensor import Tensor
from ...autograd._abridging import abridged
from ..checks import check_alike, check_floating, check_tensors, integers

__all__ = ["layer_norm", "rms_norm"]


def _rows(array: Array, dims: int) -> Array:
    return widen(array).reshape(math.prod(array.shape[:-dims]), math.prod(array.shape[-dims:]))


def _flat(parameter: Array | None) -> Array | None:
    return None if parameter is None else widen(parameter).reshape(-1)


def _scale(rows: Array, rstd: Array, weight: Array | None, out: Array) -> None:
    if weight is None:
        each_row(np.multiply, rows, rstd, out)
    else:
        np.multiply(rows, outer(rstd, weight, None if rows is out else out), out)


@primitive(
    cuda=kernels.forward, results=("result", "mean", "rstd"), node="NativeLayerNormBackward0"
)
def _layer_norm(
    input: Array,
    weight: Array | None,
    bias: Array | None,
    dims: int,
    eps: float,
    centered: bool,
    dtype: ArrayType,
) -> tuple[Array, ...]:
    """The input, the parameters and the result may each be a half type where others are float32."""
    rows, weight, bias = _rows(input, dims), _flat(weight), _flat(bias)
    result, columns = np.empty(input.shape, rows.dtype), rows.shape[1]
    per_row = input.shape[:-dims] + (1,) * dims
    means, rstds = np.zeros(per_row, rows.dtype), np.empty(per_row, rows.dtype)
    for piece in pieces(rows):
        x, out = rows[piece], result.reshape(rows.shape)[piece]
        if centered:
            x, squares = out, center(x, means.ravel()[piece], out)
        else:
            squares = np.vecdot(x, x)
        rstd = np.divide(1, np.sqrt(squares / columns + eps), rstds.ravel()[piece])
        _scale(x, rstd, weight, out)
        if bias is not None:
            out += bias
    return narrow(result, dtype), means, rstds


def standardize(
    input: Tensor, axes: Shape, eps: float, centered: bool = True
) -> tuple[Tensor, Tensor]:
    """The normalized input and rstd again, this time with a history."""
    input = input.to(accumulator(input.dtype))
    if centered:
        input = input - input.mean(axes, keepdim=True)
        input = input - input.detach().mean(axes, keepdim=True)  # what rounding has left of it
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
    return grad.to(accumulator(grad.dtype))


@primitive(cuda=kernels.backward, results=("grad_input", "grad_weight", "grad_bias"))
def _layer_norm_backward(
    grad: Array,
    input: Array,
    weight: Array | None,
    mean: Array,
    rstd: Array,
    bias_dtype: ArrayType | None,
    dims: int,
    centered: bool,
    needs: tuple[bool, ...],
) -> tuple[Array, ...]:
    """Those of the three gradients that are needed."""
    dtype = (bias_dtype or input.dtype) if weight is None else weight.dtype
    grads, rows, weight = _rows(grad, dims), _rows(input, dims), _flat(weight)
    grad_input = np.empty(input.shape if needs[0] else 0, rows.dtype)
    grad_weight, grad_bias = (
        np.zeros(input.shape[-dims:] if needed else 0, rows.dtype) for needed in needs[1:]
    )
    for piece in pieces(rows):
        g, x, scale = grads[piece], rows[piece], rstd.ravel()[piece]
        if needs[2]:
            grad_bias += column_sums(g).reshape(grad_bias.shape)
        x = each_row(np.subtract, x, mean.ravel()[piece]) if centered else x
        out = grad_input.reshape(rows.shape)[piece] if needs[0] else None
        products = np.multiply(g, x, out)
        if needs[1]:
            grad_weight += scale.dot(products).reshape(grad_weight.shape)
        if out is not None:
            # rstd * (g - mean(g) - n * mean(g * n)), where g is weighted and n is x * rstd.
            share = scale / rows.shape[1]
            slope = _weighted_sums(products, weight) * share * scale * scale
            _scale(g, scale, weight, out)
            out -= each_row(np.multiply, x, slope)
            if centered:
                each_row(np.subtract, out, _weighted_sums(g, weight) * share, out)
    results = narrow(grad_input, input.dtype), narrow(grad_weight, dtype), narrow(grad_bias, dtype)
    return tuple(itertools.compress(results, needs))


def _weighted_sums(rows: Array, weight: Array | None) -> Array:
    return row_sums(rows) if weight is None else rows.dot(weight)


_layer_norm.fused_gradient(("input", "weight", "bias"), _layer_norm_backward)


def _normalize_rows(
    name: str,
    input: Tensor,
    normalized_shape: Sequence[int],
    weight: Tensor | None,
    bias: Tensor | None,
    eps: float | None,
    centered: bool,
) -> Tensor:
    check_floating(name, input)
    shape = integers(name, (normalized_shape,))
    if not shape or input._array.shape[-len(shape) :] != shape:
        raise RuntimeError(
            f"{name}: Given normalized_shape={list(shape)}, expected an input whose shape ends "
            f"so, but got input of size {list(input.shape)}"
        )
    weight, bias = autocast.widened(weight, bias)
    model, wide = None, accumulator(input._dtype)
    for argument, value in (("weight", weight), ("bias", bias)):
        if value is None:
            continue
        check_tensors(name, value)
        if value._array.shape != shape:
            raise RuntimeError(
                f"{name}: Expected {argument} to be of same shape as normalized_shape, but got "
                f"{list(value.shape)} and {list(shape)}"
            )
        if model is None:  # half inputs may have float32 parameters
            model = value if value._dtype is wide else input
        check_alike(name, model, value)
    eps = float(np.finfo(wide._numpy).eps if eps is None else eps)
    dtype = autocast.widened_dtype(input)
    return _layer_norm(input, weight, bias, len(shape), eps, centered, dtype)[0]


@abridged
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


@abridged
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
