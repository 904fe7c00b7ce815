"""Running sums, products and extremes, the product of all, and differences and integrals."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable

import numpy as np

from ..._backends.cpu.arrays import narrow, widen
from ..._backends.cpu.reductions import recurrence
from ..._backends.cuda import prod as prod_kernels
from ..._backends.cuda import reductions as kernels
from ..._backends.cuda import scans
from ..._backends.types import Array, ArrayType, Shape, accumulator_type
from ..._core import autocast
from ..._core.dtypes import DType, accumulator, bool_, get_default_dtype, promote_types
from ..._core.primitive import Primitive
from ..._core.structured import gpu_primitive, primitive
from ..._core.tensor import Tensor, wrap_dim
from ..checks import check_tensors, reduced_dims
from ..declare import inplace
from ..shapes.joining import cat
from ..spellings import accepts_axis
from .common import ValuesAndIndices, accumulation, check_ordered, only_element, with_kept_dims
from .spelling import array_method

__all__ = [
    "cummax",
    "cummin",
    "cumprod",
    "cumsum",
    "cumulative_trapezoid",
    "diff",
    "prod",
    "trapezoid",
]


def _running(function: np.ufunc, input: Array, dim: int, dtype: ArrayType) -> Array:
    # Each step rounds, and unlike a sum the steps cannot be taken pairwise.
    wide = accumulator_type(dtype)
    wide = np.promote_types(wide, np.float64) if wide.kind in "fc" else wide
    return narrow(function.accumulate(widen(input), dim, wide), dtype)


@primitive(cuda=functools.partial(scans.scan, "Sum"))
def _cumsum(input: Array, dim: int, dtype: ArrayType) -> Array:
    return _running(np.add, input, dim, dtype)


@primitive(cuda=lambda input, dim: scans.scan("Sum", input, dim, input.dtype, True))
def _cumsum_from_the_end(input: Array, dim: int) -> Array:
    return np.flip(_running(np.add, np.flip(input, dim), dim, input.dtype), dim).copy()


@_cumsum.gradient("input")
def _cumsum_gradient(grad: Tensor, dim: int) -> Tensor:
    return _cumsum_from_the_end(grad, dim)


@_cumsum_from_the_end.gradient("input")
def _cumsum_from_the_end_gradient(grad: Tensor, dim: int) -> Tensor:
    return _cumsum(grad, dim, grad.dtype)


def _shifted(input: Tensor, dim: int, first: int) -> Tensor:
    """``input`` moved one place on along ``dim``, with ``first`` in the gap."""
    if not input.shape[dim]:
        return input
    filler = input.new_full(input.narrow(dim, 0, 1).shape, first)
    return cat([filler, input.narrow(dim, 0, input.shape[dim] - 1)], dim)


@primitive(cuda=scans.recurrence)
def _recurrence(factors: Array, terms: Array, dim: int) -> Array:
    return recurrence(factors, terms, dim)


def _backwards(grad: Tensor, factors: Tensor, dim: int) -> Tensor:
    """``result[i] = grad[i] + conj(factors[i + 1]) * result[i + 1]``."""
    return _recurrence(_shifted(factors.conj().flip(dim), dim, 0), grad.flip(dim), dim).flip(dim)


@_recurrence.gradient("factors", "terms")
def _recurrence_gradients(
    grad: Tensor, factors: Tensor, result: Tensor, dim: int
) -> tuple[Tensor, Tensor]:
    of_terms = _backwards(grad, factors, dim)
    return of_terms * _shifted(result, dim, 0).conj(), of_terms


@primitive(cuda=functools.partial(scans.scan, "Product"))
def _cumprod(input: Array, dim: int, dtype: ArrayType) -> Array:
    return _running(np.multiply, input, dim, dtype)


@_cumprod.gradient("input")
def _cumprod_gradient(grad: Tensor, input: Tensor, result: Tensor, dim: int) -> Tensor:
    # Nothing is divided by the input, so zeros need no special case at any order.
    wide = accumulator(grad.dtype)
    return _backwards(grad.to(wide), input.to(wide), dim) * _shifted(result, dim, 1).conj()


_cumprod_backward = gpu_primitive("cumprod_backward")(scans.cumprod_backward)


def _fused_cumprod_gradient(grad: Tensor, input: Tensor, result: Tensor, dim: int) -> Tensor:
    return (_cumprod_backward if grad.is_cuda else _cumprod_gradient)(grad, input, result, dim)


_cumprod.fused_gradient("input", _fused_cumprod_gradient)


def _scan(op: Primitive[Tensor], input: Tensor, dim: int, dtype: DType | None) -> Tensor:
    check_tensors(op.name, input)
    dim = wrap_dim(op.name, dim, input.ndim)
    input, dtype = accumulation(input, dtype)
    return op(input, dim, dtype) if input.ndim else input.to(dtype, copy=True)


@accepts_axis
def cumsum(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """The running sum along ``dim``."""
    return _scan(_cumsum, input, dim, dtype)


@accepts_axis
def cumprod(input: Tensor, dim: int, *, dtype: DType | None = None) -> Tensor:
    """The running product along ``dim``."""
    if dtype is None:
        (input,) = autocast.widened(input)  # backward reads this copy, so the input may change
    return _scan(_cumprod, input, dim, dtype)


@primitive(cuda=functools.partial(kernels.reduce, "Product"))
def _prod(input: Array, dims: Shape, keepdim: bool, dtype: ArrayType) -> Array:
    return narrow(widen(input).prod(dims, accumulator_type(dtype), keepdims=keepdim), dtype)


@_prod.gradient("input")
def _prod_gradient(grad: Tensor, input: Tensor, dims: Shape) -> Tensor:
    """The product of the other elements is that of the earlier ones times that of the later."""
    if not dims:
        return grad
    wide, last = accumulator(grad.dtype), tuple(range(-len(dims), 0))
    moved = input.movedim(dims, last)
    lines = moved.flatten(last[0])
    earlier, later = (
        _cumprod(_shifted(each, -1, 1), lines.ndim - 1, wide) for each in (lines, lines.flip(-1))
    )
    others = (earlier * later.flip(-1)).view(moved.shape).movedim(last, dims)
    return with_kept_dims(grad, input.shape, dims) * others.conj()


_prod_backward = gpu_primitive("prod_backward")(prod_kernels.backward)


def _fused_prod_gradient(grad: Tensor, input: Tensor, dims: Shape) -> Tensor:
    is_one_run = bool(dims) and dims[-1] - dims[0] < len(dims)
    if grad.is_cuda and is_one_run and not grad.is_complex():
        return _prod_backward(grad, input.to(grad.dtype), dims)
    return _prod_gradient(grad, input, dims)


_prod.fused_gradient("input", _fused_prod_gradient)


@accepts_axis
def prod(
    input: Tensor, dim: int | None = None, keepdim: bool = False, *, dtype: DType | None = None
) -> Tensor:
    """The product along ``dim``, or of all elements."""
    dims = reduced_dims("prod", input, dim)
    if dtype is None:
        (input,) = autocast.widened(input, on_cpu=True)
    input, dtype = accumulation(input, dtype)
    return _prod(input, dims, keepdim, dtype)


def _latest_extreme(function: np.ufunc, input: Array, dim: int) -> Array:
    input = widen(input).swapaxes(dim, -1)
    leads = (input == function.accumulate(input, -1)) | np.isnan(input)
    positions = leads * np.arange(input.shape[-1], dtype=np.int64)
    return np.maximum.accumulate(positions, -1).swapaxes(dim, -1)


@primitive(cuda=functools.partial(scans.scan_positions, "ArgLastMax"))
def _cummax(input: Array, dim: int) -> Array:
    return _latest_extreme(np.maximum, input, dim)


@primitive(cuda=functools.partial(scans.scan_positions, "ArgLastMin"))
def _cummin(input: Array, dim: int) -> Array:
    return _latest_extreme(np.minimum, input, dim)


def _running_extreme(op: Primitive[Tensor], input: Tensor, dim: int) -> ValuesAndIndices:
    check_ordered(op.name, input)
    dim = wrap_dim(op.name, dim, input.ndim)
    if not input.ndim:
        return only_element(input)
    indices = op(input, dim)
    return ValuesAndIndices(input.gather(dim, indices) if input.numel() else input.clone(), indices)


@accepts_axis
def cummax(input: Tensor, dim: int) -> ValuesAndIndices:
    """The running maximum along ``dim``, and the latest position at which it was met."""
    return _running_extreme(_cummax, input, dim)


@accepts_axis
def cummin(input: Tensor, dim: int) -> ValuesAndIndices:
    """The running minimum along ``dim``, and the latest position at which it was met."""
    return _running_extreme(_cummin, input, dim)


def _neighbours(input: Tensor, dim: int) -> tuple[Tensor, Tensor]:
    """All but the last element along ``dim``, and all but the first."""
    pairs = max(input.shape[dim] - 1, 0)
    return input.narrow(dim, 0, pairs), input.narrow(dim, input.shape[dim] - pairs, pairs)


@accepts_axis
def diff(
    input: Tensor,
    n: int = 1,
    dim: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Tensor:
    """The differences of neighbours along ``dim``, taken ``n`` times, after joining the ends.

    >>> torch.diff(torch.tensor([1, 3, 2])).tolist()
    [2, -1]
    """
    check_tensors("diff", input)
    if not input.ndim:
        raise RuntimeError("diff expects input to be at least one-dimensional")
    if operator.index(n) < 0:
        raise RuntimeError(f"diff: order must be non-negative but got {n}")
    dim = wrap_dim("diff", dim, input.ndim)
    parts = [part for part in (prepend, input, append) if part is not None]
    if not n:
        return input.clone()
    result = cat(parts, dim) if len(parts) > 1 else input
    for _ in range(min(n, result.shape[dim] + 1)):
        left, right = _neighbours(result, dim)
        result = right ^ left if result.dtype is bool_ else right - left
    return result


def _trapezoids(name: str, y: Tensor, x: Tensor | None, dx: float | None, dim: int) -> Tensor:
    """The area over each interval along ``dim``. ``x`` may add dimensions in front."""
    for each in (y,) if x is None else (y, x):
        check_tensors(name, each)
        if each.dtype is bool_:
            raise RuntimeError(f"{name}: received a bool input, but bool is not supported")
    if not y.ndim:
        raise IndexError(f"{name}: Dimension specified as {dim} but tensor has no dimensions")
    dim = wrap_dim(name, dim, y.ndim) - y.ndim
    dtype = y.dtype if x is None else promote_types(y.dtype, x.dtype)
    left, right = _neighbours(y.to(dtype if dtype._differentiable else get_default_dtype()), dim)
    sides = left + right
    if x is None:
        return sides * (0.5 if dx is None else dx / 2)
    if dx is not None:
        raise TypeError(f"{name}() takes either x or dx")
    if x.ndim == 1:
        if len(x) != y.shape[dim]:
            raise RuntimeError(
                f"{name}: There must be one `x` value for each sample point, but got {len(x)} "
                f"for {y.shape[dim]}"
            )
        x = x.view(len(x), *[1] * (-1 - dim))
    left, right = _neighbours(x.view(*[1] * (y.ndim - x.ndim), *x.shape), dim)
    return sides * (right - left) / 2


@accepts_axis
def trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1
) -> Tensor:
    """The integral of ``y`` along ``dim``, sampled at ``x``, or ``dx`` apart, or else one apart."""
    return _trapezoids("trapezoid", y, x, dx, dim).sum(dim % y.ndim - y.ndim)


@accepts_axis
def cumulative_trapezoid(
    y: Tensor, x: Tensor | None = None, *, dx: float | None = None, dim: int = -1
) -> Tensor:
    """``trapezoid`` up to each sample but the first."""
    return cumsum(_trapezoids("cumulative_trapezoid", y, x, dx, dim), dim % y.ndim - y.ndim)


def _scan_method(scan: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def as_numpy(input: Tensor, dim: int | None, _: bool, dtype: DType | None = None) -> Tensor:
        return scan(input.flatten() if dim is None else input, dim or 0, dtype=dtype)

    return array_method(scan, as_numpy)


class Methods:
    cumsum, cumsum_ = _scan_method(cumsum), inplace(cumsum)
    cumprod, cumprod_ = _scan_method(cumprod), inplace(cumprod)
    prod = array_method(prod)
    cummax, cummin, diff = cummax, cummin, diff
