"""Softmax and its logarithm."""

from __future__ import annotations

import numpy as np

from ..._backends.cpu.arrays import narrow, widen
from ..._backends.cpu.reductions import total
from ..._backends.cuda import softmax as kernels
from ..._backends.types import Array
from ..._core import autocast
from ..._core.dtypes import DType
from ..._core.primitive import Primitive
from ..._core.structured import primitive
from ..._core.tensor import Tensor, wrap_dim
from ..checks import check_floating, check_tensors
from ..spellings import accepts_axis

__all__ = ["log_softmax", "softmax"]


def _sum_along(array: Array, dim: int) -> Array:
    return total(array, (dim,), True, array.dtype)


def _shifted(input: Array, dim: int) -> Array:
    # Subtracting the maximum leaves the result unchanged and keeps exp finite.
    wide = widen(input)
    return wide - wide.max(dim, keepdims=True, initial=-np.inf)


@primitive(cuda=kernels.softmax)
def _softmax(input: Array, dim: int) -> Array:
    weights = _shifted(input, dim)
    np.exp(weights, out=weights)
    weights /= _sum_along(weights, dim)
    return narrow(weights, input.dtype)


@_softmax.gradient("input")
def _softmax_gradient(grad: Tensor, result: Tensor, dim: int) -> Tensor:
    return result * (grad - (grad * result).sum(dim, keepdim=True))


@primitive(cuda=kernels.softmax_backward)
def _softmax_backward(grad: Array, result: Array, dim: int) -> Array:
    g, y = widen(grad), widen(result)
    return narrow((g - _sum_along(g * y, dim)) * y, grad.dtype)


_softmax.fused_gradient("input", _softmax_backward)


@primitive(cuda=kernels.log_softmax)
def _log_softmax(input: Array, dim: int) -> Array:
    shifted = _shifted(input, dim)
    shifted -= np.log(_sum_along(np.exp(shifted), dim))
    return narrow(shifted, input.dtype)


@_log_softmax.gradient("input")
def _log_softmax_gradient(grad: Tensor, result: Tensor, dim: int) -> Tensor:
    return grad - result.exp() * grad.sum(dim, keepdim=True)


@primitive(cuda=kernels.log_softmax_backward)
def _log_softmax_backward(grad: Array, result: Array, dim: int) -> Array:
    g = widen(grad)
    return narrow(g - np.exp(widen(result)) * _sum_along(g, dim), grad.dtype)


_log_softmax.fused_gradient("input", _log_softmax_backward)


def _along(op: Primitive[Tensor], input: Tensor, dim: int, dtype: DType | None) -> Tensor:
    check_tensors(op.name, input)
    (input,) = autocast.widened(input) if dtype is None else (input.to(dtype),)
    check_floating(op.name, input)
    dim = wrap_dim(op.name, dim, input.ndim)
    return op(input, dim) if input.ndim else op(input.unsqueeze(0), 0).squeeze(0).clone()


@accepts_axis
def softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """Rescale ``input`` along ``dim`` to positive values that sum to one.

    >>> torch.softmax(torch.tensor([0.0, 0.0]), dim=0).tolist()
    [0.5, 0.5]
    """
    return _along(_softmax, input, dim, dtype)


@accepts_axis
def log_softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """``log(softmax(input, dim))``, without underflow."""
    return _along(_log_softmax, input, dim, dtype)


class Methods:
    softmax, log_softmax = softmax, log_softmax
