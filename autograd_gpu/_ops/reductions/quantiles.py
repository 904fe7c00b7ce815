"""Medians and quantiles. NaN in gives NaN out, except where the name starts with ``nan``."""

from __future__ import annotations

import math
from typing import overload

from ..._backends.cuda.pointwise import copy
from ..._backends.types import Array
from ..._core import autocast
from ..._core.dtypes import float32, float64, int64
from ..._core.structured import primitive
from ..._core.tensor import Tensor
from ..checks import check_alike, check_tensors, reduced_dims
from ..indexing.assertions import require
from ..spellings import accepts_axis
from .common import ValuesAndIndices, check_ordered, nonempty_dim, only_element, shared_gradient
from .sorting import argsort, elements_at, sort

_INTERPOLATIONS = ("linear", "lower", "higher", "midpoint", "nearest")


@primitive(cuda=lambda input, value: copy(value))
def _median(input: Array, value: Array) -> Array:
    """Gives ``value``, the median of all of ``input``, its gradient."""
    return value.copy()


@_median.gradient("input")
def _median_gradient(grad: Tensor, input: Tensor, result: Tensor) -> Tensor:
    return shared_gradient(grad, input, result, tuple(range(input.ndim)))


def _middle(name: str, input: Tensor, dim: int | None, keepdim: bool) -> Tensor | ValuesAndIndices:
    check_ordered(name, input)
    if dim is None:
        if keepdim:
            raise TypeError(f"{name}(): keepdim needs a dim")
        if input.numel():
            return _median(input, _middle(name, input.detach().flatten(), 0, False)[0])
        return _median(input, input.new_full((), math.nan if input.is_floating_point() else 0))
    dim = nonempty_dim(name, input, dim)
    if not input.ndim:
        return only_element(input)
    size, numbers = input.shape[dim], (input == input).sum(dim, True)
    rank = (numbers - 1).clamp_min(0) // 2
    if name == "median":
        rank = rank.where(numbers == size, numbers)  # NaN is sorted last, so this is the first one
    indices = argsort(input, dim).gather(dim, rank) if rank.numel() else rank
    return elements_at(input, dim, keepdim, indices)


@overload
def median(input: Tensor) -> Tensor: ...
@overload
def median(input: Tensor, dim: int, keepdim: bool = False) -> ValuesAndIndices: ...
@accepts_axis
def median(
    input: Tensor, dim: int | None = None, keepdim: bool = False
) -> Tensor | ValuesAndIndices:
    """The middle element, or the lower of two; along ``dim``, with its position."""
    return _middle("median", input, dim, keepdim)


@overload
def nanmedian(input: Tensor) -> Tensor: ...
@overload
def nanmedian(input: Tensor, dim: int, keepdim: bool = False) -> ValuesAndIndices: ...
@accepts_axis
def nanmedian(
    input: Tensor, dim: int | None = None, keepdim: bool = False
) -> Tensor | ValuesAndIndices:
    """``median`` of the elements that are not NaN."""
    return _middle("nanmedian", input, dim, keepdim)


def _fractions(name: str, input: Tensor, q: float | Tensor) -> Tensor:
    in_range = f"{name}() q values must be in the range [0, 1]"
    if not isinstance(q, Tensor):
        if not 0 <= q <= 1:
            raise RuntimeError(f"{in_range}, but got {q}")
        return input.new_full((), q)
    if q.ndim > 1:
        raise RuntimeError(f"{name}() q must be a scalar or 1D tensor, not {list(q.shape)}")
    check_alike(name, input, q)
    require((q >= 0) & (q <= 1), in_range)
    return q


def _interpolated(ordered: Tensor, ranks: Tensor, interpolation: str) -> Tensor:
    def at(whole: Tensor) -> Tensor:
        return ordered.gather(-1, whole.to(int64))

    if interpolation == "nearest":
        return at(ranks.round())
    if interpolation in ("lower", "higher"):
        return at(ranks.floor() if interpolation == "lower" else ranks.ceil())
    below = ranks.detach().floor()
    weight = (ranks - below).to(ordered.dtype) if interpolation == "linear" else 0.5
    return at(below).lerp(at(ranks.ceil()), weight)


def _quantile(
    name: str, input: Tensor, q: float | Tensor, dim: int | None, keepdim: bool, interpolation: str
) -> Tensor:
    check_tensors(name, input)
    if input.is_cpu:
        input, q = autocast.widened(input, q, on_cpu=True)
    if interpolation not in _INTERPOLATIONS:
        raise RuntimeError(
            f"{name}() interpolation must be one of {', '.join(_INTERPOLATIONS)}, but got "
            f"{interpolation!r}"
        )
    if not input.numel():
        raise RuntimeError(f"{name}() input tensor must be non-empty")
    if input.dtype not in (float32, float64):
        raise RuntimeError(
            f"{name}() input tensor must be either float or double dtype, not {input.dtype}"
        )
    q, dims = _fractions(name, input, q), reduced_dims(name, input, dim)
    ordered = sort(input.movedim(dims[0], -1) if len(dims) == 1 else input.flatten()).values
    size, numbers = ordered.shape[-1], (ordered == ordered).sum(-1, True)
    # float32 cannot count beyond 2 ** 24.
    ranks = (q.to(float64) if size > 2**24 else q).reshape(-1) * (numbers - 1).clamp_min(0)
    if name == "quantile":
        ranks = ranks.masked_fill(numbers < size, size - 1)  # NaN is sorted last
    shape = [1 if d in dims else n for d, n in enumerate(input.shape) if keepdim or d not in dims]
    result = _interpolated(ordered, ranks, interpolation).movedim(-1, 0).reshape((*q.shape, *shape))
    return result.clone()


@accepts_axis
def quantile(
    input: Tensor,
    q: float | Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """The value below which lies the fraction ``q`` of the elements. Several ``q`` come first.

    Between two elements ``interpolation`` decides: linear, lower, higher, midpoint or nearest.
    """
    return _quantile("quantile", input, q, dim, keepdim, interpolation)


@accepts_axis
def nanquantile(
    input: Tensor,
    q: float | Tensor,
    dim: int | None = None,
    keepdim: bool = False,
    *,
    interpolation: str = "linear",
) -> Tensor:
    """``quantile`` of the elements that are not NaN."""
    return _quantile("nanquantile", input, q, dim, keepdim, interpolation)


class Methods:
    median = median
    nanmedian = nanmedian
    quantile, nanquantile = quantile, nanquantile
