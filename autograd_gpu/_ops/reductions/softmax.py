"""Softmax and its logarithm."""

from __future__ import annotations

import functools
import math

import numpy as np

from ..._backends.cpu.arrays import narrow, widen
from ..._backends.cpu.reductions import total
from ..._backends.cpu.rows import each_row, row_maxima, row_sums
from ..._backends.cuda import softmax as kernels
from ..._backends.types import Array, ArrayType
from ..._core import autocast
from ..._core.dtypes import DType, accumulator
from ..._core.primitive import Primitive
from ..._core.structured import primitive
from ..._core.tensor import Tensor, wrap_dim
from ...autograd._abridging import abridged
from ..checks import check_floating, check_tensors
from ..spellings import accepts_axis

__all__ = ["log_softmax", "softmax"]


def _lines(array: Array, dim: int) -> Array:
    """``array`` with ``dim`` as its dimension 1: a matrix, if that was the last."""
    before, after = math.prod(array.shape[:dim]), math.prod(array.shape[dim + 1 :])
    return widen(array).reshape(before, array.shape[dim], *[after] * (after != 1))


def _sums(lines: Array) -> Array:
    return row_sums(lines) if lines.ndim == 2 else total(lines, (1,), False, lines.dtype)


def _each_line(ufunc: np.ufunc, lines: Array, values: Array, out: Array | None = None) -> Array:
    if lines.ndim == 2:
        return each_row(ufunc, lines, values, out)
    return ufunc(lines, values[:, None], out)


def _shifted(input: Array, dim: int) -> Array:
    # Subtracting the maximum leaves the result unchanged and keeps exp finite.
    lines = _lines(input, dim)
    largest = row_maxima(lines) if lines.ndim == 2 else lines.max(1, initial=-np.inf)
    return _each_line(np.subtract, lines, largest)


@primitive(cuda=functools.partial(kernels.forward, False))
def _softmax(input: Array, dim: int, dtype: ArrayType) -> Array:
    """``dtype`` is that of ``input``, or the one in which that is computed."""
    weights = _shifted(input, dim)
    np.exp(weights, out=weights)
    _each_line(np.divide, weights, _sums(weights), weights)
    return narrow(weights, dtype).reshape(input.shape)


@_softmax.gradient("input")
def _softmax_gradient(grad: Tensor, result: Tensor, dim: int) -> Tensor:
    return result * (grad - (grad * result).sum(dim, keepdim=True, dtype=accumulator(grad.dtype)))


@primitive(cuda=functools.partial(kernels.backward, False))
def _softmax_backward(grad: Array, result: Array, dim: int, input_dtype: ArrayType) -> Array:
    g, y = _lines(grad, dim), _lines(result, dim)
    slopes = g * y
    _each_line(np.subtract, g, _sums(slopes), slopes)
    slopes *= y
    return narrow(slopes, input_dtype).reshape(result.shape)


_softmax.fused_gradient("input", _softmax_backward)


@primitive(cuda=functools.partial(kernels.forward, True))
def _log_softmax(input: Array, dim: int, dtype: ArrayType) -> Array:
    shifted = _shifted(input, dim)
    _each_line(np.subtract, shifted, np.log(_sums(np.exp(shifted))), shifted)
    return narrow(shifted, dtype).reshape(input.shape)


@_log_softmax.gradient("input")
def _log_softmax_gradient(grad: Tensor, result: Tensor, dim: int) -> Tensor:
    return grad - result.exp() * grad.sum(dim, keepdim=True, dtype=accumulator(grad.dtype))


@primitive(cuda=functools.partial(kernels.backward, True))
def _log_softmax_backward(grad: Array, result: Array, dim: int, input_dtype: ArrayType) -> Array:
    g, slopes = _lines(grad, dim), np.exp(_lines(result, dim))
    _each_line(np.multiply, slopes, _sums(g), slopes)
    return narrow(np.subtract(g, slopes, slopes), input_dtype).reshape(result.shape)


_log_softmax.fused_gradient("input", _log_softmax_backward)


def _along(op: Primitive[Tensor], input: Tensor, dim: int, dtype: DType | None) -> Tensor:
    check_tensors(op.name, input)
    dtype = autocast.widened_dtype(input) if dtype is None else dtype
    if dtype is not accumulator(input.dtype):
        input = input.to(dtype)
    check_floating(op.name, input)
    dim = wrap_dim(op.name, dim, input.ndim)
    if input.ndim:
        return op(input, dim, dtype)
    return op(input.unsqueeze(0), 0, dtype).squeeze(0).clone()


@accepts_axis
@abridged
def softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """Rescale ``input`` along ``dim`` to positive values that sum to one.

    >>> torch.softmax(torch.tensor([0.0, 0.0]), dim=0).tolist()
    [0.5, 0.5]
    """
    return _along(_softmax, input, dim, dtype)


@accepts_axis
@abridged
def log_softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """``log(softmax(input, dim))``, without underflow."""
    return _along(_log_softmax, input, dim, dtype)


class Methods:
    softmax, log_softmax = softmax, log_softmax
