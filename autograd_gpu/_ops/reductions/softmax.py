"""Softmax and its logarithm."""

from __future__ import annotations

import numpy as np

from ..._backends.cpu.arrays import narrow, widen
from ..._backends.cuda import softmax as kernels
from ..._backends.types import Array
from ..._core import autocast
from ..._core.dtypes import DType
from ..._core.primitive import Primitive
from ..._core.structured import primitive
from ..._core.tensor import Tensor, wrap_dim
from ..checks import check_floating

__all__ = ["log_softmax", "softmax"]


def _shifted(input: Array, dim: int) -> Array:
    # Subtracting the maximum leaves the result unchanged and keeps exp finite.
    wide = widen(input)
    return wide - wide.max(dim, keepdims=True, initial=-np.inf)


@primitive(cuda=kernels.softmax)
def _softmax(input: Array, dim: int) -> Array:
    weights = _shifted(input, dim)
    np.exp(weights, out=weights)
    weights /= weights.sum(dim, keepdims=True)
    return narrow(weights, input.dtype)


@_softmax.gradient("input")
def _softmax_gradient(grad: Tensor, result: Tensor, dim: int) -> Tensor:
    return result * (grad - (grad * result).sum(dim, keepdim=True))


@primitive(cuda=kernels.softmax_backward)
def _softmax_backward(grad: Array, result: Array, dim: int) -> Array:
    g, y = widen(grad), widen(result)
    return narrow((g - (g * y).sum(dim, keepdims=True)) * y, grad.dtype)


_softmax.fused_gradient("input", _softmax_backward)


@primitive(cuda=kernels.log_softmax)
def _log_softmax(input: Array, dim: int) -> Array:
    shifted = _shifted(input, dim)
    shifted -= np.log(np.exp(shifted).sum(dim, keepdims=True))
    return narrow(shifted, input.dtype)


@_log_softmax.gradient("input")
def _log_softmax_gradient(grad: Tensor, result: Tensor, dim: int) -> Tensor:
    return grad - result.exp() * grad.sum(dim, keepdim=True)


@primitive(cuda=kernels.log_softmax_backward)
def _log_softmax_backward(grad: Array, result: Array, dim: int) -> Array:
    g = widen(grad)
    return narrow(g - np.exp(widen(result)) * g.sum(dim, keepdims=True), grad.dtype)


_log_softmax.fused_gradient("input", _log_softmax_backward)


def _along(op: Primitive[Tensor], input: Tensor, dim: int, dtype: DType | None) -> Tensor:
    (input,) = autocast.widened(input) if dtype is None else (input.to(dtype),)
    check_floating(op.name, input)
    dim = wrap_dim(op.name, dim, input.ndim)
    return op(input, dim) if input.ndim else op(input.unsqueeze(0), 0).squeeze(0)


def softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """Rescale ``input`` along ``dim`` to positive values that sum to one.

    >>> torch.softmax(torch.tensor([0.0, 0.0]), dim=0).tolist()
    [0.5, 0.5]
    """
    return _along(_softmax, input, dim, dtype)


def log_softmax(input: Tensor, dim: int, dtype: DType | None = None) -> Tensor:
    """``log(softmax(input, dim))``, without underflow."""
    return _along(_log_softmax, input, dim, dtype)


class Methods:
    softmax, log_softmax = softmax, log_softmax
