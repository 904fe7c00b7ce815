"""Variances and log-sum-exp. Medians and quantiles are exported from here too."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable

import numpy as np

from ..._backends.cpu.arrays import narrow, widen
from ..._backends.cpu.reductions import total
from ..._backends.cuda import reductions as kernels
from ..._backends.types import Array, Shape
from ..._core import autocast
from ..._core.dtypes import DType, accumulator, get_default_dtype
from ..._core.structured import primitive
from ..._core.tensor import Tensor
from ...autograd._abridging import abridged
from ..checks import Ints, reduced_dims
from ..spellings import accepts_axis
from . import quantiles
from .common import count_of, with_kept_dims
from .quantiles import median, nanmedian, nanquantile, quantile
from .spelling import array_method, as_numpy_float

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


def _wide_variance(input: Array, dims: Shape, keepdim: bool, correction: float) -> Array:
    wide, count = widen(input), count_of(input.shape, dims)
    centered = np.asarray(wide - total(wide, dims, True, wide.dtype) / count)
    # The mean was rounded. Without this, equal elements could have a variance above zero.
    centered -= total(centered, dims, True, wide.dtype) / count
    centered *= centered
    return total(centered, dims, keepdim, wide.dtype) / max(count - correction, 0)


@primitive(cuda=functools.partial(kernels.in_own_type, "Variance"))
def _var(input: Array, dims: Shape, keepdim: bool, correction: float) -> Array:
    return narrow(_wide_variance(input, dims, keepdim, correction), input.dtype)


@primitive(cuda=functools.partial(kernels.in_own_type, "Deviation"))
def _std(input: Array, dims: Shape, keepdim: bool, correction: float) -> Array:
    return narrow(np.sqrt(_wide_variance(input, dims, keepdim, correction)), input.dtype)


@_var.gradient("input")
def _var_gradient(grad: Tensor, input: Tensor, dims: Shape, correction: float) -> Tensor:
    wide, freedom = accumulator(input.dtype), count_of(input.shape, dims) - correction
    scale = with_kept_dims(grad.to(wide), input.shape, dims)
    centered = input.to(wide) - input.mean(dims, True, dtype=wide)
    return scale * (2 / freedom if freedom > 0 else math.inf) * centered


@_std.gradient("input")
def _std_gradient(
    grad: Tensor, input: Tensor, result: Tensor, dims: Shape, correction: float
) -> Tensor:
    # The gradient is zero where all elements are equal.
    divisor = 2 * result.to(accumulator(result.dtype)).masked_fill(result == 0, math.inf)
    return _var_gradient(grad / divisor, input, dims, correction)


def _spread(
    name: str,
    input: Tensor,
    dim: Ints | None,
    unbiased: bool | None,
    keepdim: bool,
    correction: float | None,
) -> tuple[Tensor, Shape]:
    """The variance or the standard deviation, as ``name`` says, and the reduced dimensions."""
    if isinstance(dim, bool) and unbiased is None:  # var(input, unbiased)
        dim, unbiased = None, dim
    dims = reduced_dims(name, input, dim)
    if not input.dtype._differentiable:
        raise RuntimeError(
            f"{name}: std and var only support floating point and complex dtypes, not {input.dtype}"
        )
    if correction is None:
        correction = unbiased is None or unbiased
    elif unbiased is not None:
        raise TypeError(f"{name}() takes either unbiased or correction")
    count, correction = count_of(input._array.shape, dims), float(correction)
    if count <= correction:
        warnings.warn(
            f"{name}(): degrees of freedom is <= 0: the correction is {correction:g} for {count} "
            "element(s).",
            stacklevel=4,
        )
    root = name.startswith("std")
    if not input.is_complex():
        return (_std if root else _var)(input, dims, keepdim, correction), dims
    real, imag = (_var(part, dims, keepdim, correction) for part in (input.real, input.imag))
    variance = real + imag
    if not root:
        return variance, dims
    constant = variance == 0  # keeps the gradient zero there, as for real numbers
    return variance.masked_fill(constant, 1).sqrt().masked_fill(constant, 0), dims


@accepts_axis
def var(
    input: Tensor,
    dim: Ints | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The variance over ``dim``: squared deviations, divided by their count less ``correction``.

    ``correction`` is 1 unless given; ``unbiased=False`` makes it 0.
    """
    return _spread("var", input, dim, unbiased, keepdim, correction)[0]


@accepts_axis
def std(
    input: Tensor,
    dim: Ints | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> Tensor:
    """The square root of ``var``."""
    return _spread("std", input, dim, unbiased, keepdim, correction)[0]


@accepts_axis
def var_mean(
    input: Tensor,
    dim: Ints | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """``var`` and ``mean``."""
    spread, dims = _spread("var_mean", input, dim, unbiased, keepdim, correction)
    return spread, input.mean(dims, keepdim)


@accepts_axis
def std_mean(
    input: Tensor,
    dim: Ints | None = None,
    unbiased: bool | None = None,
    keepdim: bool = False,
    *,
    correction: float | None = None,
) -> tuple[Tensor, Tensor]:
    """``std`` and ``mean``."""
    spread, dims = _spread("std_mean", input, dim, unbiased, keepdim, correction)
    return spread, input.mean(dims, keepdim)


@primitive(cuda=functools.partial(kernels.in_own_type, "LogSumExp"))
def _logsumexp(input: Array, dims: Shape, keepdim: bool) -> Array:
    wide = widen(input)
    largest = wide.max(dims, keepdims=True, initial=-np.inf)
    shift = np.where(np.isfinite(largest), largest, 0)
    result = np.log(total(np.exp(wide - shift), dims, True, wide.dtype)) + shift
    return narrow(result if keepdim else result.squeeze(dims), input.dtype)


@_logsumexp.gradient("input")
def _logsumexp_gradient(grad: Tensor, input: Tensor, result: Tensor, dims: Shape) -> Tensor:
    wide = accumulator(input.dtype)
    if wide is not input.dtype:  # exp would magnify the rounding of a large result
        input = input.to(wide)
        result = _logsumexp(input, dims, True)
    grad, result = (with_kept_dims(each, input.shape, dims) for each in (grad, result))
    return grad * (input - result).exp()


@accepts_axis
@abridged
def logsumexp(input: Tensor, dim: Ints, keepdim: bool = False) -> Tensor:
    """``log(sum(exp(input), dim))``, without overflow."""
    dims = reduced_dims("logsumexp", input, dim)
    if not input.is_complex():
        (input,) = autocast.widened(
            input if input.is_floating_point() else input.to(get_default_dtype())
        )
        return _logsumexp(input, dims, keepdim)
    shift = _logsumexp(input.detach().real, dims, True)
    shift = shift.where(shift.isfinite(), 0)
    return (input - shift).exp().sum(dims, keepdim).log() + (
        shift if keepdim else shift.squeeze(dims)
    )


def _spread_method(spread: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def as_numpy(
        input: Tensor, dim: Ints | None, keepdim: bool, ddof: float = 0, dtype: DType | None = None
    ) -> Tensor:
        if dtype is not None and input.is_complex():
            raise TypeError(f"{spread.__name__}(): dtype= is not supported for a complex Tensor")
        input = as_numpy_float(input) if dtype is None else input.to(dtype)
        return spread(input, dim, keepdim=keepdim, correction=ddof)

    return array_method(spread, as_numpy)


class Methods(quantiles.Methods):
    var, std, logsumexp = _spread_method(var), _spread_method(std), logsumexp
