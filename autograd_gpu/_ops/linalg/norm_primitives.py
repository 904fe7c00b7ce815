"""The primitives of the vector norms of real numbers, and their gradients."""

from __future__ import annotations

import math

import numpy as np

from ..._backends.cpu.arrays import narrow, widen
from ..._backends.cuda import norms as kernels
from ..._backends.types import FLOAT32, Array, Shape
from ..._codegen import special
from ..._core.dtypes import DType, accumulator, float32
from ..._core.history import is_differentiated
from ..._core.structured import gpu_primitive, primitive
from ..._core.tensor import Tensor
from ..declare import Returns, Value, pointwise, set_aside
from ..reductions.common import (
    against,
    share_of,
    shared_gradient,
    with_kept_dims,
)


@primitive(cuda=kernels.vector_norm)
def _linalg_vector_norm(input: Array, ord: float, dims: Shape, keepdim: bool) -> Array:
    """Only on CUDA, and with no gradient, may ``ord`` be infinite."""
    wide = widen(input)
    if ord == 2:
        return narrow(np.sqrt(np.square(wide).sum(dims, keepdims=keepdim)), input.dtype)
    return narrow((np.abs(wide) ** ord).sum(dims, keepdims=keepdim) ** (1 / ord), input.dtype)


@gpu_primitive("linalg_vector_norm")
def _widened_norm(input: Array, ord: float, dims: Shape, keepdim: bool) -> Array:
    """Of a half type, in float32."""
    return kernels.vector_norm(input, ord, dims, keepdim, FLOAT32)


@_linalg_vector_norm.gradient("input")
@_widened_norm.gradient("input")
def _norm_gradient(grad: Tensor, input: Tensor, result: Tensor, ord: float, dims: Shape) -> Tensor:
    # Where the norm has a kink, its gradient is taken to be zero.
    grad, result = against(input, dims, grad, result)
    divisor = result.masked_fill(result == 0, math.inf)
    if ord == 2:
        return grad * (input / divisor)
    wide = accumulator(input.dtype)  # in float16 the ratio would underflow before its power does
    ratio = input.to(wide) / divisor
    return grad * ratio.sign() * ratio.abs().masked_fill(ratio == 0, 1) ** (ord - 1)


@primitive(cuda=lambda input, dims, keepdim: kernels.vector_norm(input, 1, dims, keepdim))
def _sum_of_magnitudes(input: Array, dims: Shape, keepdim: bool) -> Array:
    """The 1-norm. It does not save its result, which may therefore be changed in place."""
    return narrow(np.abs(widen(input)).sum(dims, keepdims=keepdim), input.dtype)


@_sum_of_magnitudes.gradient("input")
def _sum_of_magnitudes_gradient(grad: Tensor, input: Tensor, dims: Shape) -> Tensor:
    return with_kept_dims(grad, input.shape, dims) * input.sign()


@gpu_primitive("linalg_vector_norm", results=("result", "ties"))
def _extreme_with_ties(input: Array, ord: float, dims: Shape, keepdim: bool) -> tuple[Array, ...]:
    return kernels.extreme_with_ties(input, ord, dims, keepdim)


@_extreme_with_ties.gradient("input")
def _extreme_gradient(grad: Tensor, input: Tensor, result: Tensor, dims: Shape) -> Tensor:
    return shared_gradient(grad, input.abs(), result, dims) * input.sign()


@pointwise(Returns.FIRST)
def _one_norm_backward(input: Value, grad: Value) -> Value:
    return grad * special.sign(input)


@pointwise(Returns.FIRST)
def _two_norm_backward(input: Value, result: Value, grad: Value) -> Value:
    return grad * (input / np.where(result == 0, math.inf, result))


@pointwise(Returns.FIRST)
def _power_norm_backward(input: Value, result: Value, grad: Value, exponent: Value) -> Value:
    ratio = input / np.where(result == 0, math.inf, result)
    return grad * np.sign(ratio) * np.power(np.where(ratio == 0, 1, np.absolute(ratio)), exponent)


@pointwise(Returns.FIRST)
def _extreme_norm_backward(input: Value, result: Value, grad: Value, ties: Value) -> Value:
    return share_of(np.absolute(input), result, grad, ties) * special.sign(input)


def _fused_gradient(grad: Tensor, input: Tensor, result: Tensor, ord: float, dims: Shape) -> Tensor:
    operands = input, *against(input, dims, result, grad)
    return _two_norm_backward(*operands) if ord == 2 else _power_norm_backward(*operands, ord - 1)


_linalg_vector_norm.fused_gradient("input", _fused_gradient)
_widened_norm.fused_gradient("input", _fused_gradient)
_sum_of_magnitudes.fused_gradient(
    "input", lambda grad, input, dims: _one_norm_backward(input, *against(input, dims, grad))
)
_extreme_with_ties.fused_gradient(
    "input",
    lambda grad, input, result, ties, dims: _extreme_norm_backward(
        input, *against(input, dims, result, grad, ties)
    ),
)


def norm_on_gpu(input: Tensor, ord: float, dims: Shape, keepdim: bool, dtype: DType) -> Tensor:
    """One read, with no array of magnitudes. ``ord`` is not zero, and ``dtype`` is no narrower."""
    has_gradient = is_differentiated(input)
    # The kernel's other powers of half types are only as exact as a half result needs.
    can_widen = ord == 2 or (not has_gradient and ord in (1, math.inf, -math.inf))
    if can_widen and dtype is float32 and input.itemsize == 2:
        return _widened_norm(set_aside(input), ord, dims, keepdim)
    input = input.to(dtype)
    if math.isinf(ord) and has_gradient:
        return _extreme_with_ties(input, ord, dims, keepdim)[0]
    if ord == 1:
        return _sum_of_magnitudes(input, dims, keepdim)
    return _linalg_vector_norm(input, ord, dims, keepdim)
