"""The error function, the gamma function, and their relatives in statistics."""

from __future__ import annotations

import math

import numpy as np

from ..._codegen import special
from ..._core import autocast
from ..._core.tensor import Tensor
from ..declare import Returns, Value, binary, inplace, pointwise, unary

__all__ = ["digamma", "erf", "erfc", "erfinv", "lgamma", "logit", "polygamma", "xlogy"]

FLOATING = Returns.FLOATING
_TWO_OVER_ROOT_PI = 2 / math.sqrt(math.pi)


@unary(FLOATING, input=lambda grad, input: grad * _TWO_OVER_ROOT_PI * np.exp(-input * input))
def erf(input: Value) -> Value:
    """The error function of each element."""
    return special.erf(input)


@unary(FLOATING, input=lambda grad, input: grad * -_TWO_OVER_ROOT_PI * np.exp(-input * input))
def erfc(input: Value) -> Value:
    """``1 - erf(input)``, accurate for large inputs."""
    return special.erfc(input)


@autocast.widening
@unary(FLOATING, input=lambda grad, result: grad / _TWO_OVER_ROOT_PI * np.exp(result * result))
def erfinv(input: Value) -> Value:
    """The inverse of ``erf``."""
    return special.erfinv(input)


@unary(FLOATING, input=lambda grad, input: grad * special.digamma(input))
def lgamma(input: Value) -> Value:
    """The logarithm of the absolute value of the gamma function."""
    return special.lgamma(input)


@unary(FLOATING, input=lambda grad, input: grad * special.polygamma(input, 1))
def digamma(input: Value) -> Value:
    """The derivative of ``lgamma``."""
    return special.digamma(input)


@pointwise(FLOATING, input=lambda grad, input, n: grad * special.polygamma(input, n + 1))
def _polygamma(input: Value, n: Value) -> Value:
    return special.polygamma(input, n)


def polygamma(n: int, input: Tensor) -> Tensor:
    """The ``n``-th derivative of ``digamma``."""
    if not isinstance(n, int | np.integer):
        raise TypeError(f"polygamma(): argument 'n' must be int, not {type(n).__name__}")
    if n < 0:
        raise RuntimeError(f"polygamma(n, x) does not support negative n, got {n}")
    return _polygamma.call(input, n) if n else digamma(input)


def _polygamma_method(self: Tensor, n: int) -> Tensor:
    """The ``n``-th derivative of ``digamma``."""
    return polygamma(n, self)


_polygamma_method.__name__ = "polygamma"


def _log_odds(probability: Value) -> Value:
    return np.log(probability / (1 - probability))


def _logit_gradient(grad: Value, input: Value) -> Value:
    return np.where((input < 0) | (input > 1), np.nan, grad / (input * (1 - input)))


@pointwise(FLOATING, input=_logit_gradient)
def _logit(input: Value) -> Value:
    return _log_odds(input)


def _clamped_logit_gradient(grad: Value, input: Value, eps: Value) -> Value:
    clamped = (input < eps) | (input > 1 - eps)
    return grad / np.where(clamped, np.inf, input * (1 - input))


@pointwise(FLOATING, node="LogitBackward0", input=_clamped_logit_gradient)
def _clamped_logit(input: Value, eps: Value) -> Value:
    return _log_odds(np.where(input < eps, eps, np.minimum(input, 1 - eps)))


def logit(input: Tensor, eps: float | None = None) -> Tensor:
    """The inverse of ``sigmoid``. With ``eps``, the input is first clamped to [eps, 1 - eps]."""
    return _logit.call(input) if eps is None or eps < 0 else _clamped_logit.call(input, eps)


@binary(
    FLOATING,
    input=lambda grad, input, other: grad * np.log(np.where((input == 0) & (other <= 0), 1, other)),
    other=lambda grad, input, other: grad * input / np.where((input == 0) & (other == 0), 1, other),
)
def xlogy(input: Value, other: Value) -> Value:
    """``input * log(other)``, but zero where ``input`` is zero, unless ``other`` is NaN."""
    return np.where((input == 0) & ~np.isnan(other), 0, input * np.log(other))


class Methods:
    erf, erf_ = erf, inplace(erf)
    erfc, erfc_ = erfc, inplace(erfc)
    erfinv, erfinv_ = erfinv, inplace(erfinv)
    lgamma, lgamma_ = lgamma, inplace(lgamma)
    digamma, digamma_ = digamma, inplace(digamma)
    polygamma, polygamma_ = _polygamma_method, inplace(_polygamma_method)
    logit, logit_ = logit, inplace(logit)
    xlogy, xlogy_ = xlogy, inplace(xlogy)
