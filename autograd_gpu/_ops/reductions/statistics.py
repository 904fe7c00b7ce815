"""Log-sum-exp. Variances, medians and quantiles are exported from here too."""

from __future__ import annotations

import functools

import numpy as np

from ..._backends.cpu.arrays import narrow, widen
from ..._backends.cpu.reductions import total
from ..._backends.cuda import reductions as kernels
from ..._backends.types import FLOAT32, Array, Shape
from ..._core import autocast
from ..._core.dtypes import accumulator, get_default_dtype
from ..._core.history import is_differentiated
from ..._core.structured import gpu_primitive, primitive
from ..._core.tensor import Tensor
from ...autograd._abridging import abridged
from ..checks import Ints, reduced_dims
from ..declare import Returns, Value, pointwise, set_aside
from ..spellings import accepts_axis
from . import quantiles, variances
from .common import against
from .quantiles import median, nanmedian, nanquantile, quantile
from .variances import std, std_mean, var, var_mean

__all__ = [
    "logsumexp",
    "median",
    "nanmedian",
    "nanquantile",
    "quantile",
    "std",
    "std_mean",
    "var",
    "var_mean",
]


@primitive(cuda=functools.partial(kernels.in_own_type, "LogSumExp"))
def _logsumexp(input: Array, dims: Shape, keepdim: bool) -> Array:
    wide = widen(input)
    largest = wide.max(dims, keepdims=True, initial=-np.inf)
    shift = np.where(np.isfinite(largest), largest, 0)
    result = np.log(total(np.exp(wide - shift), dims, True, wide.dtype)) + shift
    return narrow(result if keepdim else result.squeeze(dims), input.dtype)


@gpu_primitive("logsumexp", results=("result", "unrounded"))
def _logsumexp_of_halves(input: Array, dims: Shape, keepdim: bool) -> tuple[Array, ...]:
    return kernels.with_statistic("LogSumExp", input, dims, keepdim)


@gpu_primitive("logsumexp")
def _widened_logsumexp(input: Array, dims: Shape, keepdim: bool) -> Array:
    return kernels.reduce("LogSumExp", input, dims, keepdim, FLOAT32)


@_logsumexp.gradient("input")
@_widened_logsumexp.gradient("input")
@_logsumexp_of_halves.gradient("input")
def _logsumexp_gradient(grad: Tensor, input: Tensor, result: Tensor, dims: Shape) -> Tensor:
    input = input.to(accumulator(input.dtype))
    if result.dtype is not input.dtype:  # exp would magnify the rounding of a large result
        result = _logsumexp(input, dims, True)
    grad, result = against(input, dims, grad, result)
    return grad * (input - result).exp()


@pointwise(Returns.FIRST)
def _logsumexp_backward(input: Value, result: Value, grad: Value) -> Value:
    return grad * np.exp(input - result)


def _from_unrounded(grad: Tensor, input: Tensor, unrounded: Tensor, dims: Shape) -> Tensor:
    return _logsumexp_backward(input, *against(input, dims, unrounded, grad))


def _from_result(grad: Tensor, input: Tensor, result: Tensor, dims: Shape) -> Tensor:
    is_rounded = accumulator(result.dtype) is not result.dtype
    return (_logsumexp_gradient if is_rounded else _from_unrounded)(grad, input, result, dims)


_logsumexp.fused_gradient("input", _from_result)
_widened_logsumexp.fused_gradient("input", _from_result)
_logsumexp_of_halves.fused_gradient("input", _from_unrounded)


def _logsumexp_of_reals(input: Tensor, dims: Shape, keepdim: bool) -> Tensor:
    if autocast.widened_dtype(input) is not input.dtype:
        return _widened_logsumexp(set_aside(input), dims, keepdim)
    if input.is_cuda and input.itemsize == 2 and is_differentiated(input):
        return _logsumexp_of_halves(input, dims, keepdim)[0]
    return _logsumexp(input, dims, keepdim)


@accepts_axis
@abridged
def logsumexp(input: Tensor, dim: Ints, keepdim: bool = False) -> Tensor:
    """``log(sum(exp(input), dim))``, without overflow."""
    dims = reduced_dims("logsumexp", input, dim)
    if not input.is_complex():
        real = input if input.is_floating_point() else input.to(get_default_dtype())
        return _logsumexp_of_reals(real, dims, keepdim)
    shift = _logsumexp(input.detach().real, dims, True)
    shift = shift.where(shift.isfinite(), 0)
    return (input - shift).exp().sum(dims, keepdim).log() + (
        shift if keepdim else shift.squeeze(dims)
    )


class Methods(quantiles.Methods, variances.Methods):
    logsumexp = logsumexp
