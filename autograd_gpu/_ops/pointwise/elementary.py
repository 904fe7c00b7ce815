"""Exponentials, logarithms, trigonometry, signs and rounding."""

from __future__ import annotations

import math

import numpy as np

from ..._codegen import special
from ..._core.dtypes import Kind
from ..._core.tensor import Tensor
from ..declare import (
    ALL_KINDS,
    ONLY_FLOATING,
    REAL,
    Returns,
    Value,
    binary,
    inplace,
    pointwise,
    unary,
)

__all__ = [
    "abs",
    "cos",
    "erf",
    "erfc",
    "exp",
    "expm1",
    "floor",
    "log",
    "log1p",
    "logaddexp",
    "sigmoid",
    "sign",
    "sin",
    "tanh",
    "trunc",
]

FLOATING = Returns.FLOATING
_TWO_OVER_ROOT_PI = 2 / math.sqrt(math.pi)


@unary(FLOATING, ALL_KINDS, input=lambda grad, result: grad * result)
def exp(input: Value) -> Value:
    """``e ** input``."""
    return np.exp(input)


@unary(FLOATING, input=lambda grad, result: grad * (result + 1))
def expm1(input: Value) -> Value:
    """``exp(input) - 1``, accurate near zero."""
    return np.expm1(input)


@unary(FLOATING, ALL_KINDS, input=lambda grad, input: grad / input)
def log(input: Value) -> Value:
    """The natural logarithm of each element."""
    return np.log(input)


@unary(FLOATING, node="Log1PBackward0", input=lambda grad, input: grad / (input + 1))
def log1p(input: Value) -> Value:
    """``log(1 + input)``, accurate near zero."""
    return np.log1p(input)


@unary(FLOATING, input=lambda grad, result: grad * (1 - result) * result)
def sigmoid(input: Value) -> Value:
    """``1 / (1 + exp(-input))``."""
    return special.logistic(input)


@binary(
    kinds=ONLY_FLOATING,
    input=lambda grad, input, other: grad * special.logistic(input - other),
    other=lambda grad, input, other: grad * special.logistic(other - input),
)
def logaddexp(input: Value, other: Value) -> Value:
    """``log(exp(input) + exp(other))``, without overflow."""
    return np.logaddexp(input, other)


@unary(FLOATING, ALL_KINDS, input=lambda grad, input: grad * np.cos(input))
def sin(input: Value) -> Value:
    """The sine of each element, in radians."""
    return np.sin(input)


@unary(FLOATING, ALL_KINDS, input=lambda grad, input: grad * -np.sin(input))
def cos(input: Value) -> Value:
    """The cosine of each element, in radians."""
    return np.cos(input)


@unary(FLOATING, input=lambda grad, result: grad - grad * result * result)
def tanh(input: Value) -> Value:
    """The hyperbolic tangent of each element."""
    return np.tanh(input)


@unary(FLOATING, input=lambda grad, input: grad * _TWO_OVER_ROOT_PI * np.exp(-input * input))
def erf(input: Value) -> Value:
    """The error function of each element."""
    return special.erf(input)


@unary(FLOATING, input=lambda grad, input: grad * -_TWO_OVER_ROOT_PI * np.exp(-input * input))
def erfc(input: Value) -> Value:
    """``1 - erf(input)``, accurate for large inputs."""
    return special.erfc(input)


@pointwise(kinds=REAL - {Kind.BOOL}, input=lambda grad, input: grad * np.sign(input))
def _abs(input: Value) -> Value:
    return np.absolute(input)


def abs(input: Tensor) -> Tensor:
    """The absolute value of each element. Its gradient at zero is zero."""
    return (
        input._modulus() if isinstance(input, Tensor) and input.is_complex() else _abs.call(input)
    )


@pointwise(input=lambda grad: 0)
def _signum(input: Value) -> Value:
    return np.sign(input)


def sign(input: Tensor) -> Tensor:
    """-1, 0 or 1 for each element. NaN gives 0."""
    if input.dtype._kind is Kind.BOOL:
        return input.clone()
    signs = _signum(input)
    return signs.masked_fill(input.isnan(), 0) if input.is_floating_point() else signs


@unary(kinds=REAL - {Kind.BOOL}, input=lambda grad: 0)
def floor(input: Value) -> Value:
    """Round each element down."""
    return np.floor(input)


@unary(kinds=REAL - {Kind.BOOL}, input=lambda grad: 0)
def trunc(input: Value) -> Value:
    """Round each element towards zero."""
    return np.trunc(input)


class Methods:
    exp, exp_ = exp, inplace(exp)
    expm1, expm1_ = expm1, inplace(expm1)
    log, log_ = log, inplace(log)
    log1p, log1p_ = log1p, inplace(log1p)
    sigmoid, sigmoid_ = sigmoid, inplace(sigmoid)
    logaddexp = logaddexp
    sin, sin_ = sin, inplace(sin)
    cos, cos_ = cos, inplace(cos)
    tanh, tanh_ = tanh, inplace(tanh)
    erf, erf_ = erf, inplace(erf)
    erfc, erfc_ = erfc, inplace(erfc)
    abs, abs_, __abs__ = abs, inplace(abs), abs
    sign, sign_ = sign, inplace(sign)
    floor, floor_ = floor, inplace(floor)
    trunc, trunc_ = trunc, inplace(trunc)
