"""Exponentials, logarithms, the two sigmoid curves, and signs."""

from __future__ import annotations

import math

import numpy as np

from ..._codegen import special
from ..._core import autocast
from ..._core.dtypes import Kind
from ..._core.tensor import Tensor
from ..checks import check_tensors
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
from .trigonometry import hypot

__all__ = [
    "abs",
    "absolute",
    "copysign",
    "exp",
    "exp2",
    "expm1",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "sigmoid",
    "sign",
    "signbit",
    "tanh",
]

FLOATING = Returns.FLOATING
_LOG_2, _LOG_10 = math.log(2), math.log(10)


@autocast.widening
@unary(FLOATING, ALL_KINDS, input=lambda grad, result: grad * result)
def exp(input: Value) -> Value:
    """``e ** input``."""
    return np.exp(input)


@unary(FLOATING, input=lambda grad, result: grad * _LOG_2 * result)
def exp2(input: Value) -> Value:
    """``2 ** input``."""
    return np.exp2(input)


@autocast.widening
@unary(FLOATING, input=lambda grad, result: grad * (result + 1))
def expm1(input: Value) -> Value:
    """``exp(input) - 1``, accurate near zero."""
    return np.expm1(input)


@autocast.widening
@unary(FLOATING, ALL_KINDS, input=lambda grad, input: grad / input)
def log(input: Value) -> Value:
    """The natural logarithm of each element."""
    return np.log(input)


@autocast.widening
@unary(FLOATING, input=lambda grad, input: grad / _LOG_2 / input)
def log2(input: Value) -> Value:
    """The logarithm of each element to base 2."""
    return np.log2(input)


@autocast.widening
@unary(FLOATING, input=lambda grad, input: grad / _LOG_10 / input)
def log10(input: Value) -> Value:
    """The logarithm of each element to base 10."""
    return np.log10(input)


@autocast.widening
@unary(FLOATING, node="Log1PBackward0", input=lambda grad, input: grad / (input + 1))
def log1p(input: Value) -> Value:
    """``log(1 + input)``, accurate near zero."""
    return np.log1p(input)


@unary(FLOATING, ALL_KINDS, input=lambda grad, result: grad * (1 - result) * result)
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


@unary(FLOATING, ALL_KINDS, input=lambda grad, result: grad * (1 - result * result))
def tanh(input: Value) -> Value:
    """The hyperbolic tangent of each element."""
    return np.tanh(input)


@pointwise(kinds=REAL - {Kind.BOOL}, input=lambda grad, input: grad * special.sign(input))
def _abs(input: Value) -> Value:
    return np.absolute(input)


def abs(input: Tensor) -> Tensor:
    """The absolute value of each element. Its gradient at zero is zero."""
    if isinstance(input, Tensor) and input._dtype.is_complex:
        return hypot(input.real, input.imag)
    return _abs.call(input)


def abs_(self: Tensor) -> Tensor:
    """The in-place form of ``abs``."""
    return _abs.inplace(self)


@pointwise(input=lambda grad: 0)
def _signum(input: Value) -> Value:
    """NumPy's sign, which keeps NaN. Gradient formulas need it as an op."""
    return np.sign(input)


@pointwise(input=lambda grad: 0)
def _sign(input: Value) -> Value:
    return special.sign(input)


def sign(input: Tensor) -> Tensor:
    """-1, 0 or 1 for each element. NaN gives 0. For complex numbers there is ``sgn``."""
    check_tensors("sign", input)
    return input.clone() if input.dtype._kind is Kind.BOOL else _sign(input)


@unary(Returns.BOOL)
def signbit(input: Value) -> Value:
    """Whether each element has a minus sign, as -0.0 has."""
    return np.signbit(input)


@binary(
    FLOATING,
    input=lambda grad, input, result: grad * (np.sign(input) * np.sign(result)),
    other=lambda grad: 0,
)
def copysign(input: Value, other: Value) -> Value:
    """The size of ``input`` with the sign of ``other``."""
    return np.copysign(input, other)


absolute = abs


class Methods:
    exp, exp_ = exp, inplace(exp)
    exp2, exp2_ = exp2, inplace(exp2)
    expm1, expm1_ = expm1, inplace(expm1)
    log, log_ = log, inplace(log)
    log2, log2_ = log2, inplace(log2)
    log10, log10_ = log10, inplace(log10)
    log1p, log1p_ = log1p, inplace(log1p)
    sigmoid, sigmoid_ = sigmoid, inplace(sigmoid)
    logaddexp = logaddexp
    tanh, tanh_ = tanh, inplace(tanh)
    abs, abs_ = absolute, absolute_ = abs, abs_
    sign, sign_ = sign, inplace(sign)
    signbit = signbit
    copysign, copysign_ = copysign, inplace(copysign)
    __abs__ = abs
