"""Sums, means, extremes and running sums."""

from __future__ import annotations

import functools
import math
import operator
from typing import NamedTuple, overload

import numpy as np

from ..._backends.cpu.arrays import cast, narrow, widen
from ..._backends.cuda import reductions as kernels
from ..._backends.layout import broadcasts_to
from ..._backends.types import Array, ArrayType, Shape, accumulator_type
from ..._core import autocast
from ..._core.dtypes import DType, as_dtype, bool_, int64, uint8
from ..._core.structured import primitive
from ..._core.tensor import Tensor, wrap_dim
from ..checks import Ints, integers, reduced_dims
from ..declare import inplace
from ..pointwise.selection import maximum, minimum

__all__ = ["all", "amax", "amin", "any", "argmax", "argmin", "cumsum", "max", "mean", "min", "sum"]


class ValuesAndIndices(NamedTuple):
    values: Tensor
    indices: Tensor


def with_kept_dims(reduced: Tensor, input_shape: Shape, dims: Shape) -> Tensor:
    """The result of a reduction, or its gradient, in a shape that broadcasts against the input."""
    shape = tuple([1 if dim in dims else size for dim, size in enumerate(input_shape)])
    return reduced if reduced._array.shape == shape else reduced.reshape(shape)


def accumulation(input: Tensor, dtype: DType | None) -> tuple[Tensor, DType]:
    """The input of a sum or a product, and the dtype of the result: int64 for all integers."""
    if dtype is not None:
        dtype = as_dtype(dtype)
        # Reading in a wider type needs no copy, but each element must be rounded to a narrower one.
        exact = dtype._kind >= input.dtype._kind and dtype.itemsize > input.itemsize
        return input if exact else input.to(dtype), dtype
    (input,) = autocast.widened(input)
    return input, input.dtype if input.dtype._differentiable else int64


@primitive(cuda=functools.partial(kernels.reduce, "Sum"))
def _sum(input: Array, dims: Shape, keepdim: bool, dtype: ArrayType) -> Array:
    return narrow(widen(input).sum(dims, accumulator_type(dtype), keepdims=keepdim), dtype)


@_sum.gradient("input")
def _sum_gradient(grad: Tensor, input_shape: Shape, dims: Shape) -> Tensor:
    return (with_kept_dims(grad, input_shape, dims) if grad.ndim else grad).expand(input_shape)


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
    extra = len(own) - len(shape)
    dims = tuple([d for d in range(len(own)) if d < extra or shape[d - extra] != own[d]])
    total = _sum(self, dims, len(dims) > extra, self.dtype if self.dtype._differentiable else int64)
    return total if total._array.shape == shape else total.view(shape)


def _count(shape: Shape, dims: Shape) -> int:
    return math.prod([shape[dim] for dim in dims])


@primitive(cuda=functools.partial(kernels.reduce, "Mean"))
def _mean(input: Array, dims: Shape, keepdim: bool, dtype: ArrayType) -> Array:
    total = widen(input).sum(dims, accumulator_type(dtype), keepdims=keepdim)
    return narrow(total / _count(input.shape, dims), dtype)


@_mean.gradient("input")
def _mean_gradient(grad: Tensor, input_shape: Shape, dims: Shape) -> Tensor:
    return _sum_gradient(grad / _count(input_shape, dims), input_shape, dims)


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


def _ordered_dims(name: str, input: Tensor, dim: Ints | None) -> Shape:
    dims = reduced_dims(name, input, dim)
    if input.is_complex():
        raise NotImplementedError(f"{name} is not implemented for {input.dtype}")
    for each in dims:
        if not input.shape[each]:
            kind = RuntimeError if dim is None and not name.startswith("arg") else IndexError
            raise kind(f"{name}(): Expected reduction dim {each} to have non-zero size.")
    return dims


@primitive(cuda=functools.partial(kernels.extreme, "Max"))
def _amax(input: Array, dims: Shape, keepdim: bool) -> Array:
    return narrow(widen(input).max(dims, keepdims=keepdim), input.dtype)


@primitive(cuda=functools.partial(kernels.extreme, "Min"))
def _amin(input: Array, dims: Shape, keepdim: bool) -> Array:
    return narrow(widen(input).min(dims, keepdims=keepdim), input.dtype)


@_amax.gradient("input")
@_amin.gradient("input")
def _extreme_gradient(grad: Tensor, input: Tensor, result: Tensor, dims: Shape) -> Tensor:
    grad, result = (with_kept_dims(each, input.shape, dims) for each in (grad, result))
    winners = (input == result) | input.isnan()
    return (grad / _sum(winners, dims, True, int64)).where(winners, 0)


def amax(input: Tensor, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    """The largest value along ``dim``. Ties share the gradient."""
    return _amax(input, _ordered_dims("amax", input, dim), keepdim)


def amin(input: Tensor, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    """The smallest value along ``dim``. Ties share the gradient."""
    return _amin(input, _ordered_dims("amin", input, dim), keepdim)


@primitive(cuda=functools.partial(kernels.position, "ArgMax"))
def _argmax(input: Array, dims: Shape, keepdim: bool) -> Array:
    return np.int64(widen(input).argmax(dims[0] if len(dims) == 1 else None, keepdims=keepdim))


@primitive(cuda=functools.partial(kernels.position, "ArgMin"))
def _argmin(input: Array, dims: Shape, keepdim: bool) -> Array:
    return np.int64(widen(input).argmin(dims[0] if len(dims) == 1 else None, keepdims=keepdim))


def _one_dim(dim: int | None) -> int | None:
    return None if dim is None else operator.index(dim)


def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The first position of the largest value along ``dim``, or in the flattened input."""
    return _argmax(input, _ordered_dims("argmax", input, _one_dim(dim)), keepdim)


def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The first position of the smallest value along ``dim``, or in the flattened input."""
    return _argmin(input, _ordered_dims("argmin", input, _one_dim(dim)), keepdim)


def _values_at(input: Tensor, dim: int, keepdim: bool, indices: Tensor) -> ValuesAndIndices:
    values = input.gather(dim, indices)
    if keepdim:
        return ValuesAndIndices(values, indices)
    # Copies, as the caller may change them in place and backward has saved `indices`.
    return ValuesAndIndices(values.squeeze(dim), indices.squeeze(dim).clone())


@overload
def max(input: Tensor, dim: Tensor | None = None) -> Tensor: ...
@overload
def max(input: Tensor, dim: int, keepdim: bool = False) -> ValuesAndIndices: ...
def max(
    input: Tensor, dim: Tensor | int | None = None, keepdim: bool = False
) -> Tensor | ValuesAndIndices:
    """The largest element; or the largest along ``dim``, with positions; or ``maximum``."""
    if dim is None or isinstance(dim, Tensor):
        return amax(input, None, keepdim) if dim is None else maximum(input, dim)
    return _values_at(input, dim, keepdim, argmax(input, dim, True))


@overload
def min(input: Tensor, dim: Tensor | None = None) -> Tensor: ...
@overload
def min(input: Tensor, dim: int, keepdim: bool = False) -> ValuesAndIndices: ...
def min(
    input: Tensor, dim: Tensor | int | None = None, keepdim: bool = False
) -> Tensor | ValuesAndIndices:
    """The smallest element; or the smallest along ``dim``, with positions; or ``minimum``."""
    if dim is None or isinstance(dim, Tensor):
        return amin(input, None, keepdim) if dim is None else minimum(input, dim)
    return _values_at(input, dim, keepdim, argmin(input, dim, True))


@primitive(cuda=functools.partial(kernels.reduce, "Max"))
def _any(input: Array, dims: Shape, keepdim: bool, dtype: ArrayType) -> Array:
    return widen(input).any(dims, keepdims=keepdim)


@primitive(cuda=functools.partial(kernels.reduce, "Min"))
def _all(input: Array, dims: Shape, keepdim: bool, dtype: ArrayType) -> Array:
    return widen(input).all(dims, keepdims=keepdim)


def _logical_dims(name: str, input: Tensor, dim: Ints | None) -> Shape:
    return () if dim in ((), []) else reduced_dims(name, input, dim)


def any(input: Tensor, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    """Whether any element along ``dim`` is non-zero."""
    result = _any(input, _logical_dims("any", input, dim), keepdim, bool_)
    return result.to(uint8) if input.dtype is uint8 else result


def all(input: Tensor, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    """Whether every element along ``dim`` is non-zero."""
    result = _all(input, _logical_dims("all", input, dim), keepdim, bool_)
    return result.to(uint8) if input.dtype is uint8 else result


@primitive(cuda=functools.partial(kernels.scan, "Sum"))
def _cumsum(input: Array, dim: int, dtype: ArrayType) -> Array:
    return narrow(np.cumsum(widen(cast(input, dtype)), dim, accumulator_type(dtype)), dtype)


@_cumsum.gradient("input")
def _cumsum_gradient(grad: Tensor, dim: int) -> Tensor:
    return _cumsum(grad.flip(dim), dim, grad.dtype).flip(dim)


def cumsum(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """The running sum along ``dim``."""
    dim = wrap_dim("cumsum", dim, input.ndim)
    input, dtype = accumulation(input, dtype)
    return _cumsum(input, dim, dtype) if input.ndim else input.to(dtype, copy=True)


class Methods:
    sum, sum_to_size, mean, any, all = sum, sum_to_size, mean, any, all
    amax, amin, argmax, argmin = amax, amin, argmax, argmin
    max = max
    min = min
    cumsum, cumsum_ = cumsum, inplace(cumsum)
