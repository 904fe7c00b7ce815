"""Functions for scalar formulas that NumPy lacks. Each has a twin in ``kernels/scalar.cuh``."""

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
    return 1 / (1 + np.exp(-x))
