"""Circular and hyperbolic functions, their inverses, and angles. ``tanh`` is in ``elementary``."""

from __future__ import annotations

import math

import numpy as np

from ..._core import autocast
from ..declare import ALL_KINDS, ONLY_FLOATING, Returns, Value, binary, inplace, unary

__all__ = [
    "acos",
    "acosh",
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "asin",
    "asinh",
    "atan",
    "atan2",
    "atanh",
    "cos",
    "cosh",
    "deg2rad",
    "hypot",
    "rad2deg",
    "sin",
    "sinh",
    "tan",
]

FLOATING = Returns.FLOATING
_DEGREE = math.pi / 180


@unary(FLOATING, ALL_KINDS, input=lambda grad, input: grad * np.cos(input))
def sin(input: Value) -> Value:
    """The sine of each element, in radians."""
    return np.sin(input)


@unary(FLOATING, ALL_KINDS, input=lambda grad, input: grad * -np.sin(input))
def cos(input: Value) -> Value:
    """The cosine of each element, in radians."""
    return np.cos(input)


@autocast.widening
@unary(FLOATING, ALL_KINDS, input=lambda grad, result: grad * (1 + result * result))
def tan(input: Value) -> Value:
    """The tangent of each element, in radians."""
    return np.tan(input)


def _one_minus_square(input: Value) -> Value:
    return (1 - input) * (1 + input)  # no cancellation near 1 or -1


@autocast.widening
@unary(FLOATING, input=lambda grad, input: grad / np.sqrt(_one_minus_square(input)))
def asin(input: Value) -> Value:
    """The inverse sine of each element."""
    return np.arcsin(input)


@autocast.widening
@unary(FLOATING, input=lambda grad, input: -grad / np.sqrt(_one_minus_square(input)))
def acos(input: Value) -> Value:
    """The inverse cosine of each element."""
    return np.arccos(input)


@unary(FLOATING, input=lambda grad, input: grad / (1 + input * input))
def atan(input: Value) -> Value:
    """The inverse tangent of each element."""
    return np.arctan(input)


def _over_length(value: Value, length: Value) -> Value:
    """``value / length``, or zero at the origin, where its derivatives are zero too."""
    return value / np.where(length == 0, np.inf, length)


@binary(
    kinds=ONLY_FLOATING,
    input=lambda grad, input, result: grad * _over_length(input, result),
    other=lambda grad, other, result: grad * _over_length(other, result),
)
def hypot(input: Value, other: Value) -> Value:
    """``sqrt(input ** 2 + other ** 2)``, without overflow. Its gradient at the origin is zero."""
    return np.hypot(input, other)


def _turn(side: Value, length: Value) -> Value:
    return _over_length(_over_length(side, length), length)


@binary(
    FLOATING,
    input=lambda grad, input, other: grad * _turn(other, np.hypot(input, other)),
    other=lambda grad, input, other: -grad * _turn(input, np.hypot(input, other)),
)
def atan2(input: Value, other: Value) -> Value:
    """The angle of the point with ``x = other`` and ``y = input``, between -pi and pi."""
    return np.arctan2(input, other)


@autocast.widening
@unary(FLOATING, ALL_KINDS, input=lambda grad, input: grad * np.cosh(input))
def sinh(input: Value) -> Value:
    """The hyperbolic sine of each element."""
    return np.sinh(input)


@autocast.widening
@unary(FLOATING, ALL_KINDS, input=lambda grad, input: grad * np.sinh(input))
def cosh(input: Value) -> Value:
    """The hyperbolic cosine of each element."""
    return np.cosh(input)


@unary(FLOATING, input=lambda grad, input: grad / np.hypot(input, 1))
def asinh(input: Value) -> Value:
    """The inverse hyperbolic sine of each element."""
    return np.arcsinh(input)


@unary(FLOATING, input=lambda grad, input: grad / np.sqrt(input - 1) / np.sqrt(input + 1))
def acosh(input: Value) -> Value:
    """The inverse hyperbolic cosine of each element."""
    return np.arccosh(input)


@unary(FLOATING, input=lambda grad, input: grad / _one_minus_square(input))
def atanh(input: Value) -> Value:
    """The inverse hyperbolic tangent of each element."""
    return np.arctanh(input)


@unary(FLOATING, node="Deg2RadBackward0", input=lambda grad: grad * _DEGREE)
def deg2rad(input: Value) -> Value:
    """Convert degrees to radians."""
    return input * _DEGREE


@unary(FLOATING, node="Rad2DegBackward0", input=lambda grad: grad * (1 / _DEGREE))
def rad2deg(input: Value) -> Value:
    """Convert radians to degrees."""
    return input * (1 / _DEGREE)


arcsin, arccos, arctan, arctan2 = asin, acos, atan, atan2
arcsinh, arccosh, arctanh = asinh, acosh, atanh


class Methods:
    sin, sin_ = sin, inplace(sin)
    cos, cos_ = cos, inplace(cos)
    tan, tan_ = tan, inplace(tan)
    asin, asin_ = arcsin, arcsin_ = asin, inplace(asin)
    acos, acos_ = arccos, arccos_ = acos, inplace(acos)
    atan, atan_ = arctan, arctan_ = atan, inplace(atan)
    atan2, atan2_ = arctan2, arctan2_ = atan2, inplace(atan2)
    hypot, hypot_ = hypot, inplace(hypot)
    sinh, sinh_ = sinh, inplace(sinh)
    cosh, cosh_ = cosh, inplace(cosh)
    asinh, asinh_ = arcsinh, arcsinh_ = asinh, inplace(asinh)
    acosh, acosh_ = arccosh, arccosh_ = acosh, inplace(acosh)
    atanh, atanh_ = arctanh, arctanh_ = atanh, inplace(atanh)
    deg2rad, deg2rad_ = deg2rad, inplace(deg2rad)
    rad2deg, rad2deg_ = rad2deg, inplace(rad2deg)
