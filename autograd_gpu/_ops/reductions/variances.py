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
from ..._backends.types import Array, Shape
from ..._core.dtypes import DType, accumulator
from ..._core.node import Grads
from ..._core.structured import Tensors, gpu_primitive, primitive
from ..._core.tensor import Tensor
from ..checks import Ints, reduced_dims
from ..declare import Returns, Value, pointwise
from ..spellings import accepts_axis
from .common import against, count_of, is_differentiated, with_kept_dims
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
_RESULTS = "result", "mean"


def _var_and_mean(input: Array, dims: Shape, keepdim: bool, correction: float) -> tuple[Array, ...]:
    return kernels.with_statistic("VarianceAndMean", input, dims, keepdim, correction)


def _std_and_mean(input: Array, dims: Shape, keepdim: bool, correction: float) -> tuple[Array, ...]:
    return kernels.with_statistic("DeviationAndMean", input, dims, keepdim, correction)


_var_keeping_mean = gpu_primitive("var", results=_RESULTS)(_var_and_mean)
_std_keeping_mean = gpu_primitive("std", results=_RESULTS)(_std_and_mean)
_var_mean = gpu_primitive("var_mean", results=_RESULTS, differentiable=2)(_var_and_mean)
_std_mean = gpu_primitive("std_mean", results=_RESULTS, differentiable=2)(_std_and_mean)
_ON_GPU = {op.name: op for op in (_var_keeping_mean, _std_keeping_mean, _var_mean, _std_mean)}


def _per_freedom(input: Tensor, dims: Shape, correction: float) -> float:
    freedom = count_of(input.shape, dims) - correction
    return 1 / freedom if freedom > 0 else math.inf


@_var.gradient("input")
@_var_keeping_mean.gradient("input")
def _var_gradient(grad: Tensor, input: Tensor, dims: Shape, correction: float) -> Tensor:
    wide = accumulator(input.dtype)
    scale = with_kept_dims(grad.to(wide), input.shape, dims)
    centered = input.to(wide) - input.mean(dims, True, dtype=wide)
    return scale * (2 * _per_freedom(input, dims, correction)) * centered


@_std.gradient("input")
@_std_keeping_mean.gradient("input")
def _std_gradient(
    grad: Tensor, input: Tensor, result: Tensor, dims: Shape, correction: float
) -> Tensor:
    # The gradient is zero where all elements are equal.
    divisor = 2 * result.to(accumulator(result.dtype)).masked_fill(result == 0, math.inf)
    return _var_gradient(grad / divisor, input, dims, correction)


def _with_mean_gradient(
    of_spread: Tensor | None, grad_mean: Tensor | None, input: Tensor, dims: Shape
) -> Tensor | None:
    if grad_mean is None:
        return of_spread
    of_mean = with_kept_dims(grad_mean, input.shape, dims) / count_of(input.shape, dims)
    return of_mean.expand(input.shape) if of_spread is None else of_spread + of_mean


@_var_mean.gradient("input")
def _var_mean_gradient(
    grads: Grads, input: Tensor, dims: Shape, correction: float
) -> Tensor | None:
    grad, grad_mean = grads
    of_spread = None if grad is None else _var_gradient(grad, input, dims, correction)
    return _with_mean_gradient(of_spread, grad_mean, input, dims)


@_std_mean.gradient("input")
def _std_mean_gradient(
    grads: Grads, input: Tensor, result: Tensor, dims: Shape, correction: float
) -> Tensor | None:
    grad, grad_mean = grads
    of_spread = None if grad is None else _std_gradient(grad, input, result, dims, correction)
    return _with_mean_gradient(of_spread, grad_mean, input, dims)


@pointwise(Returns.FIRST)
def _spread_backward(
    input: Value,
    mean: Value,
    grad: Value,
    divisor: Value,
    scale: Value,
    grad_mean: Value,
    count: Value,
) -> Value:
    slope = grad / np.where(divisor == 0, math.inf, divisor) * scale
    return slope * (input - mean) + grad_mean / count


def _fused_std_gradient(
    grads: Tensor | Grads,
    input: Tensor,
    result: Tensor | None,
    mean: Tensor,
    dims: Shape,
    correction: float,
) -> Tensor | None:
    """Without a ``result``, that of the variance."""
    grad, grad_mean = (grads, None) if isinstance(grads, Tensor) else grads
    if grad is None:
        return _with_mean_gradient(None, grad_mean, input, dims)
    return _spread_backward(
        input,
        *against(input, dims, mean, grad),
        0.5 if result is None else with_kept_dims(result, input.shape, dims),
        _per_freedom(input, dims, correction),
        0 if grad_mean is None else with_kept_dims(grad_mean, input.shape, dims),
        count_of(input.shape, dims),
    )


def _fused_var_gradient(
    grads: Tensor | Grads, input: Tensor, mean: Tensor, dims: Shape, correction: float
) -> Tensor | None:
    return _fused_std_gradient(grads, input, None, mean, dims, correction)


for _name, _op in _ON_GPU.items():
    _op.fused_gradient("input", _fused_std_gradient if "std" in _name else _fused_var_gradient)


def _root(variance: Tensor) -> Tensor:
    constant = variance == 0  # keeps the gradient zero there, as for real numbers
    return variance.masked_fill(constant, 1).sqrt().masked_fill(constant, 0)


def _results(name: str, input: Tensor, dims: Shape, keepdim: bool, correction: float) -> Tensors:
    arguments, root, with_mean = (dims, keepdim, correction), "std" in name, "mean" in name
    if input.is_complex():
        spread = _var(input.real, *arguments) + _var(input.imag, *arguments)
        spread = _root(spread) if root else spread
    elif input.is_cuda and (with_mean or is_differentiated(input)):
        spread, mean = _ON_GPU[name](input, *arguments)
        # Backward reads the mean, so the caller gets a copy.
        return (spread, mean.to(input.dtype, copy=mean.requires_grad)) if with_mean else (spread,)
    else:
        spread = (_std if root else _var)(input, *arguments)
    return (spread, input.mean(dims, keepdim)) if with_mean else (spread,)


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
    return _results(name, input, dims, keepdim, correction)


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
