"""Sums, means and counts. The extremes are exported from here too."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from ..._backends.cpu.arrays import narrow, widen
from ..._backends.cpu.reductions import total
from ..._backends.cuda import reductions as kernels
from ..._backends.layout import broadcasts_to, kept_shape, repeated_dims
from ..._backends.types import INT64, Array, ArrayType, Shape, accumulator_type
from ..._core.dtypes import DType, accumulator, as_dtype, bool_, int64, uint8
from ..._core.history import is_differentiated
from ..._core.structured import gpu_primitive, primitive
from ..._core.sums import Sums, Term
from ..._core.tensor import Tensor
from ..._core.views import as_own
from ...autograd._abridging import abridged
from ..checks import Ints, check_tensors, integers, reduced_dims
from ..spellings import accepts_axis
from . import extremes
from .common import accumulation, count_of, with_kept_dims
from .extremes import amax, amin, aminmax, argmax, argmin, max, min
from .spelling import array_method, as_numpy_float

__all__ = [
    "all",
    "amax",
    "amin",
    "aminmax",
    "any",
    "argmax",
    "argmin",
    "count_nonzero",
    "max",
    "mean",
    "min",
    "nanmean",
    "nansum",
    "sum",
]


@primitive(cuda=functools.partial(kernels.reduce, "Sum"))
def _sum(input: Array, dims: Shape, keepdim: bool, dtype: ArrayType) -> Array:
    return narrow(total(widen(input), dims, keepdim, accumulator_type(dtype)), dtype)


@_sum.gradient("input")
def _sum_gradient(grad: Tensor, input_shape: Shape, dims: Shape) -> Tensor:
    return (with_kept_dims(grad, input_shape, dims) if grad.ndim else grad).expand(input_shape)


@accepts_axis
@abridged
def sum(
    input: Tensor, dim: Ints | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The sum over ``dim``, or over all elements."""
    dims = reduced_dims("sum", input, dim)
    input, dtype = accumulation(input, dtype)
    return _sum(input, dims, keepdim, dtype)


def sum_to_size(self: Tensor, *size: Ints) -> Tensor:
    """Undo broadcasting: sum over the dimensions along which ``size`` would be repeated."""
    shape, own = integers("sum_to_size", size), self._array.shape
    if shape == own:
        return self
    if not broadcasts_to(shape, own):
        raise RuntimeError(f"sum_to_size: size {list(shape)} is not expandable to size {list(own)}")
    dims, dtype = repeated_dims(shape, own), self._dtype if self._dtype._differentiable else int64
    summed = _sum(self, dims, len(dims) > len(own) - len(shape), dtype)
    return summed if summed._array.shape == shape else as_own(summed.view(shape))


@primitive(cuda=functools.partial(kernels.reduce, "Mean"))
def _mean(input: Array, dims: Shape, keepdim: bool, dtype: ArrayType) -> Array:
    summed = total(widen(input), dims, keepdim, accumulator_type(dtype))
    return narrow(summed / count_of(input.shape, dims), dtype)


@_mean.gradient("input")
def mean_gradient(grad: Tensor, input_shape: Shape, dims: Shape) -> Tensor:
    return _sum_gradient(grad / count_of(input_shape, dims), input_shape, dims)


@accepts_axis
@abridged
def mean(
    input: Tensor, dim: Ints | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The mean over ``dim``, or over all elements."""
    dims = reduced_dims("mean", input, dim)
    input, dtype = (input, input.dtype) if dtype is None else accumulation(input, dtype)
    if not dtype._differentiable:
        raise RuntimeError(
            "mean(): could not infer output dtype. Input dtype must be either a floating point or "
            f"complex dtype. Got: {dtype}"
        )
    return _mean(input, dims, keepdim, dtype)


@primitive(cuda=functools.partial(kernels.reduce, "Max"))
def _any(input: Array, dims: Shape, keepdim: bool, dtype: ArrayType) -> Array:
    return widen(input).any(dims, keepdims=keepdim)


@primitive(cuda=functools.partial(kernels.reduce, "Min"))
def _all(input: Array, dims: Shape, keepdim: bool, dtype: ArrayType) -> Array:
    return widen(input).all(dims, keepdims=keepdim)


def _logical_dims(name: str, input: Tensor, dim: Ints | None) -> Shape:
    check_tensors(name, input)
    return () if isinstance(dim, Sequence) and not dim else reduced_dims(name, input, dim)


@accepts_axis
def any(input: Tensor, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    """Whether any element along ``dim`` is non-zero."""
    result = _any(input, _logical_dims("any", input, dim), keepdim, bool_)
    return result.to(uint8) if input.dtype is uint8 else result


@accepts_axis
def all(input: Tensor, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    """Whether every element along ``dim`` is non-zero."""
    result = _all(input, _logical_dims("all", input, dim), keepdim, bool_)
    return result.to(uint8) if input.dtype is uint8 else result


@gpu_primitive("count_nonzero")
def _count_nonzero(input: Array, dims: Shape) -> Array:
    return kernels.reduce("NonZeros", input, dims, False, INT64)


@accepts_axis
def count_nonzero(input: Tensor, dim: Ints | None = None) -> Tensor:
    """How many elements along ``dim`` are not zero."""
    dims = reduced_dims("count_nonzero", input, dim)
    if input.is_cuda and input.dtype is not bool_:
        return _count_nonzero(input, dims)
    return _sum(input.to(bool_), dims, False, int64)


@gpu_primitive("nansum")
def _nansum(input: Array, dims: Shape, keepdim: bool, dtype: ArrayType) -> Array:
    return kernels.reduce("NanSum", input, dims, keepdim, dtype)


@gpu_primitive("nanmean")
def _nanmean(input: Array, dims: Shape, keepdim: bool, dtype: ArrayType) -> Array:
    return kernels.reduce("NanMean", input, dims, keepdim, dtype)


def _is_real_on_gpu(input: Tensor, dtype: DType | None) -> bool:
    is_real = input.is_floating_point() and as_dtype(dtype, input.dtype).is_floating_point
    return is_real and input.is_cuda and input.numel() > 0


_NUMBERS = Term.new(
    "nansum",
    lambda input: np.where(np.isnan(input), 0, input),
    input=lambda grad, mask: np.where(mask, 0, grad),
)
_MASK = Term.new("mask", lambda input: np.isnan(input))
_masked_sum = Sums("nansum", _NUMBERS, kept=_MASK)
_masked_sum_and_count = Sums(
    "nanmean", _NUMBERS, Term.new("count", lambda input: ~np.isnan(input)), kept=_MASK
)


def _masked(sums: Sums, input: Tensor, dims: Shape, keepdim: bool, dtype: DType) -> list[Tensor]:
    """Backward keeps a mask, so that the input may be changed in place."""
    shape = input._array.shape
    results = sums.over([input], shape, kept_shape(shape, dims), dtype)
    # With nothing to add up, they are laid out like the input.
    return [(each if keepdim else as_own(each.squeeze(dims))).contiguous() for each in results]


@accepts_axis
def nansum(
    input: Tensor, dim: Ints | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The sum over ``dim``, with NaN counted as zero."""
    dims = reduced_dims("nansum", input, dim)
    if _is_real_on_gpu(input, dtype):
        input, dtype = accumulation(input, dtype)
        if is_differentiated(input):
            return _masked(_masked_sum, input, dims, keepdim, dtype)[0]
        return _nansum(input, dims, keepdim, dtype)
    if input.dtype._differentiable:
        input = input.where(~input.isnan(), 0)
    input, dtype = accumulation(input, dtype)
    return _sum(input, dims, keepdim, dtype)


@accepts_axis
def nanmean(
    input: Tensor, dim: Ints | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The mean over ``dim`` of the elements that are not NaN."""
    dims, dtype = reduced_dims("nanmean", input, dim), as_dtype(dtype, input.dtype)
    if not (input.dtype._differentiable and dtype._differentiable):
        raise RuntimeError(
            "nanmean(): expected input to have floating point or complex dtype, but got "
            f"{input.dtype} and dtype={dtype}"
        )
    if _is_real_on_gpu(input, dtype):
        input = accumulation(input, dtype)[0]
        if not is_differentiated(input):
            return _nanmean(input, dims, keepdim, dtype)
        summed, count = _masked(_masked_sum_and_count, input, dims, keepdim, accumulator(dtype))
    else:
        summed = nansum(input.to(dtype), dims, keepdim, dtype=accumulator(dtype))
        count = _sum(~input.isnan(), dims, keepdim, int64)
    return (summed / count).to(dtype)


def _numpy_mean(
    input: Tensor, dim: Ints | None, keepdim: bool, dtype: DType | None = None
) -> Tensor:
    return mean(as_numpy_float(input), dim, keepdim, dtype=dtype)


class Methods(extremes.Methods):
    sum, sum_to_size, mean = array_method(sum), sum_to_size, array_method(mean, _numpy_mean)
    any = array_method(any, lambda input, dim, keepdim: any(input.to(bool_), dim, keepdim))
    all = array_method(all, lambda input, dim, keepdim: all(input.to(bool_), dim, keepdim))
    count_nonzero, nansum, nanmean = count_nonzero, nansum, nanmean
