"""Functions for scalar formulas that NumPy lacks, or computes otherwise than PyTorch.

Each that is ``traceable`` has a twin in ``kernels/scalar.cuh``.
"""

import functools
import importlib
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from .formula import Symbol, Value

_Function = TypeVar("_Function", bound=Callable[..., Value])


def traceable(function: _Function) -> _Function:
    """Make ``function`` one step of a formula, under its own name."""

    @functools.wraps(function)
    def call(*operands: Value) -> Value:
        for operand in operands:
            if isinstance(operand, Symbol):
                return operand.apply(function.__name__, *operands)
        return function(*operands)

    return cast(_Function, call)


def scipy_special() -> Any:
    return importlib.import_module("scipy.special")  # slow to import, so on first use


# erf(x) ~ x P(x^2) / Q(x^2) on [-4, 4], fitted by least squares; highest power first.
_ERF_NUMERATOR = (
    1.98678182e-06,
    0.000284566372,
    0.00388335694,
    0.0531017853,
    0.193545356,
    1.12837925,
)
_ERF_DENOMINATOR = (3.7420192e-05, 0.00118557459, 0.0152072742, 0.115350112, 0.504857644, 1.0)


def _polynomial(coefficients: tuple[float, ...], x: Value) -> Value:
    total = x * coefficients[0]
    for coefficient in coefficients[1:-1]:
        total += coefficient
        total *= x
    total += coefficients[-1]
    return total


@traceable
def erf(x: Value) -> Value:
    if getattr(x, "dtype", None) != np.float32 or x.size < 1024:
        return scipy_special().erf(x)
    # GELU spends its time here, and on large arrays this is several times faster than SciPy.
    x = x.clip(-4, 4)
    square = x * x
    x *= _polynomial(_ERF_NUMERATOR, square)
    x /= _polynomial(_ERF_DENOMINATOR, square)
    return x.clip(-1, 1, out=x)


@traceable
def erfc(x: Value) -> Value:
    return scipy_special().erfc(x)


@traceable
def logistic(x: Value) -> Value:
    """The sigmoid. As a single step it is differentiated by its own rule, which cannot overflow."""
    if x.dtype.kind == "c":  # a complex infinity would give NaN, not zero
        decay = np.exp(np.where(x.real < 0, x, -x))
        return np.where(x.real < 0, decay, 1) / (1 + decay)
    return 1 / (1 + np.exp(-x))


@traceable
def erfinv(x: Value) -> Value:
    return scipy_special().erfinv(x)


@traceable
def lgamma(x: Value) -> Value:
    return np.where(np.isinf(x), np.inf, scipy_special().gammaln(x))


@traceable
def digamma(x: Value) -> Value:
    return scipy_special().psi(x)


@traceable
def polygamma(x: Value, n: Value) -> Value:
    """For ``n >= 1``: n! times the sum of ``(x + k) ** -(n + 1)``, negated if ``n`` is even."""
    zeta, wide, order = scipy_special().zeta, np.asarray(x, np.float64), float(n)
    sign, whole = (-1) ** (order + 1), np.minimum(np.floor(wide), 0)
    total = zeta(order + 1, wide - whole)
    if whole.any():  # zeta would add up the terms below zero one by one, however many
        below = zeta(order + 1, whole + 1 - np.minimum(wide, 0)) - zeta(order + 1, 1 + abs(wide))
        total = np.where(wide < 0, total + sign * below, total)
    return np.asarray(sign * scipy_special().gamma(order + 1) * total, x.dtype)


@traceable
def power(base: Value, exponent: Value) -> Value:
    if base.dtype.kind != "i":
        return np.power(base, exponent)
    # NumPy refuses negative powers of integers. They are zero, except those of 1 and -1.
    powers = np.power(base, np.where(exponent < 0, exponent & 1, exponent))
    return np.where((exponent < 0) & (abs(base) != 1), 0, powers)


def _refusing_zero(divide: np.ufunc) -> Callable[[Value, Value], Value]:
    """NumPy's integer division by zero gives zero."""

    def checked(dividend: Value, divisor: Value) -> Value:
        result = divide(dividend, divisor)
        if result.dtype.kind in "iu" and result.size and not np.all(divisor):
            raise RuntimeError(f"{divide.__name__}: ZeroDivisionError: an integer divisor is zero")
        return result

    checked.__name__ = divide.__name__
    return traceable(checked)


floor_divide, remainder, fmod = map(_refusing_zero, (np.floor_divide, np.remainder, np.fmod))


def zero_where(condition: Value, value: Value) -> Value:
    """``np.where(condition, 0, value)``, which is ten times slower on an irregular large mask."""
    if not isinstance(value, np.ndarray) or value.size < 1024 or value.dtype.kind != "f":
        return np.where(condition, 0, value)
    bits = value.view(f"i{value.itemsize}")
    return (bits * np.logical_not(condition)).view(value.dtype)


def positive_part(x: Value) -> Value:
    """``np.maximum(x, 0)``, which NumPy does not vectorise."""
    if not isinstance(x, np.ndarray) or x.size < 4096 or x.dtype.kind != "f":
        return np.maximum(x, 0)
    return x.clip(0, np.inf)


def sign(x: Value) -> Value:
    """Zero for NaN too. As the slope of ``abs``, it lets a loss mask out missing values."""
    if not isinstance(x, np.ndarray) or x.size < 1024:
        return np.where(np.isnan(x), 0, np.sign(x))
    return ((x > 0).view(np.int8) - (x < 0).view(np.int8)).astype(x.dtype)
