"""Variances and standard deviations."""

from __future__ import annotations

import functools
import math
import warnings
from collections.abc import Callable

import numpy as np

from ..._backends.cpu.arrays import narrow, widen
from ..._backends.cpu.reductions import total
from ..._backends.cuda import reductions as kernels
from ..._backends.cuda.pointwise import converted
from ..._backends.types import Array, Shape
from ..._core.dtypes import DType, accumulator
from ..._core.history import is_differentiated
from ..._core.structured import Tensors, gpu_primitive, primitive
from ..._core.tensor import Tensor
from ...autograd._abridging import abridged
from ..checks import Ints, reduced_dims
from ..declare import Returns, Value, pointwise
from ..spellings import accepts_axis
from .basic import mean_gradient
from .common import against, count_of, with_kept_dims
from .spelling import array_method, as_numpy_float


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


# On a GPU the same pass gives the mean, so backward is one pointwise kernel.


@gpu_primitive("var", results=("result", "mean"))
def _var_and_mean(input: Array, dims: Shape, keepdim: bool, correction: float) -> tuple[Array, ...]:
    return kernels.with_statistic("VarianceAndMean", input, dims, keepdim, correction)


@gpu_primitive("std", results=("result", "mean"))
def _std_and_mean(input: Array, dims: Shape, keepdim: bool, correction: float) -> tuple[Array, ...]:
    return kernels.with_statistic("DeviationAndMean", input, dims, keepdim, correction)


@gpu_primitive("known_mean", node="MeanBackward0")
def _known_mean(input: Array, mean: Array, dims: Shape) -> Array:
    """A copy of ``mean``, with the history that computing it would give."""
    return converted(mean, input.dtype)


_known_mean.gradient("input")(mean_gradient)


def _per_freedom(input: Tensor, dims: Shape, correction: float) -> float:
    freedom = count_of(input.shape, dims) - correction
    return 1 / freedom if freedom > 0 else math.inf


@_var.gradient("input")
@_var_and_mean.gradient("input")
def _var_gradient(grad: Tensor, input: Tensor, dims: Shape, correction: float) -> Tensor:
    wide = accumulator(input.dtype)
    scale = with_kept_dims(grad.to(wide), input.shape, dims)
    centered = input.to(wide) - input.mean(dims, True, dtype=wide)
    return scale * (2 * _per_freedom(input, dims, correction)) * centered


@_std.gradient("input")
@_std_and_mean.gradient("input")
def _std_gradient(
    grad: Tensor, input: Tensor, result: Tensor, dims: Shape, correction: float
) -> Tensor:
    # The gradient is zero where all elements are equal.
    divisor = 2 * result.to(accumulator(result.dtype)).masked_fill(result == 0, math.inf)
    return _var_gradient(grad / divisor, input, dims, correction)


@pointwise(Returns.FIRST)
def _var_backward(input: Value, mean: Value, grad: Value, scale: Value) -> Value:
    return grad * (2 * scale) * (input - mean)


@pointwise(Returns.FIRST)
def _std_backward(input: Value, mean: Value, grad: Value, result: Value, scale: Value) -> Value:
    return grad / np.where(result == 0, math.inf, result) * scale * (input - mean)


def _fused_var_gradient(
    grad: Tensor, input: Tensor, mean: Tensor, dims: Shape, correction: float
) -> Tensor:
    scale = _per_freedom(input, dims, correction)
    return _var_backward(input, *against(input, dims, mean, grad), scale)


def _fused_std_gradient(
    grad: Tensor, input: Tensor, result: Tensor, mean: Tensor, dims: Shape, correction: float
) -> Tensor:
    scale = _per_freedom(input, dims, correction)
    return _std_backward(input, *against(input, dims, mean, grad, result), scale)


_var_and_mean.fused_gradient("input", _fused_var_gradient)
_std_and_mean.fused_gradient("input", _fused_std_gradient)


def _root(variance: Tensor) -> Tensor:
    constant = variance == 0  # keeps the gradient zero there, as for real numbers
    return variance.masked_fill(constant, 1).sqrt().masked_fill(constant, 0)


def _results(
    input: Tensor, dims: Shape, keepdim: bool, correction: float, *, root: bool, with_mean: bool
) -> Tensors:
    arguments, has_gradient = (dims, keepdim, correction), is_differentiated(input)
    if input.is_complex():
        spread = _var(input.real, *arguments) + _var(input.imag, *arguments)
        spread = _root(spread) if root else spread
    elif input.is_cuda and (with_mean or has_gradient):
        spread, mean = (_std_and_mean if root else _var_and_mean)(input, *arguments)
        if with_mean:
            return spread, _known_mean(input, mean, dims) if has_gradient else mean.to(input.dtype)
    else:
        spread = (_std if root else _var)(input, *arguments)
    return (spread, input.mean(dims, keepdim)) if with_mean else (spread,)


@abridged
def _only_spread(
    input: Tensor, dims: Shape, keepdim: bool, correction: float, root: bool
) -> Tensor:
    return _results(input, dims, keepdim, correction, root=root, with_mean=False)[0]


def _spread(
    name: str,
    input: Tensor,
    dim: Ints | None,
    unbiased: bool | None,
    keepdim: bool,
    correction: float | None,
) -> Tensors:
    """The variance or the standard deviation, and perhaps the mean, as ``name`` says."""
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
    kind, _, mean = name.partition("_")
    if mean:
        return _results(input, dims, keepdim, correction, root=kind == "std", with_mean=True)
    return (_only_spread(input, dims, keepdim, correction, kind == "std"),)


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
    spread, mean = _spread("var_mean", input, dim, unbiased, keepdim, correction)
    return spread, mean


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
    spread, mean = _spread("std_mean", input, dim, unbiased, keepdim, correction)
    return spread, mean


def _spread_method(spread: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def as_numpy(
        input: Tensor, dim: Ints | None, keepdim: bool, ddof: float = 0, dtype: DType | None = None
    ) -> Tensor:
        if dtype is not None and input.is_complex():
            raise TypeError(f"{spread.__name__}(): dtype= is not supported for a complex Tensor")
        input = as_numpy_float(input) if dtype is None else input.to(dtype)
        return spread(input, dim, keepdim=keepdim, correction=ddof)

    return array_method(spread, as_numpy)


class Methods:
    var, std = _spread_method(var), _spread_method(std)
