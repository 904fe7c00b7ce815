"""Functions of one or two elements: exponentials, trigonometry, rounding and special functions."""

import numpy as np
import scipy.special

from .schema import (
    COMPLEX,
    FLOATS,
    NUMBERS,
    REALS,
    WIDE,
    Bad,
    Op,
    Sample,
    T,
    binary_samples,
    unary_samples,
)

POSITIVE = {"low": 0.5, "high": 3}
INSIDE_ONE = {"low": -0.9, "high": 0.9}
PROBABLE = {"low": 0.05, "high": 0.95}
# Between two poles of the gamma function, and where the asymptotic series start at once.
GAMMA_RANGES = [Sample(T(3, 8, low=-3.9, high=-3.1)), Sample(T(3, 8, low=10, high=300))]
NEEDS_FLOATS = Bad(Sample(T(2), T(2)), NotImplementedError, "not implemented", "int64")


def _unary(name, reference, dtypes=FLOATS, **bounds):
    return Op(name, reference, unary_samples(**bounds), dtypes)


def _logit(a, eps=None):
    return scipy.special.logit(a if eps is None else np.clip(a, eps, 1 - eps))


RECORDS = [
    _unary("exp", np.exp, NUMBERS + COMPLEX),
    _unary("exp2", np.exp2),
    _unary("expm1", np.expm1),
    _unary("log", np.log, NUMBERS + COMPLEX, **POSITIVE),
    _unary("log2", np.log2, **POSITIVE),
    _unary("log10", np.log10, **POSITIVE),
    _unary("log1p", np.log1p, low=-0.5),
    Op(
        "logaddexp",
        lambda a, b: np.log(np.exp(a) + np.exp(b)),
        binary_samples(numbers=False),
        errors=[NEEDS_FLOATS],
    ),
    _unary("sigmoid", lambda a: (1 + np.tanh(a / 2)) / 2, NUMBERS + COMPLEX),
    _unary("tanh", np.tanh, NUMBERS + COMPLEX, low=-1.2, high=1.2),
    _unary("abs", np.abs, NUMBERS),
    Op(
        "sign",
        lambda a: np.sign(a * 1),
        unary_samples(),
        REALS,
        [Bad(Sample(T(2)), RuntimeError, "complex", "complex64")],
    ),
    _unary("signbit", np.signbit, REALS),
    Op("copysign", np.copysign, binary_samples()),
    _unary("sin", np.sin, NUMBERS + COMPLEX),
    _unary("cos", np.cos, FLOATS + COMPLEX),
    _unary("tan", np.tan, FLOATS + COMPLEX, low=-1.2, high=1.2),
    _unary("asin", np.arcsin, **INSIDE_ONE),
    _unary("acos", np.arccos, **INSIDE_ONE),
    _unary("atan", np.arctan),
    Op("atan2", np.arctan2, binary_samples(numbers=False), (*FLOATS, "int64")),
    Op(
        "hypot",
        lambda a, b: np.sqrt(a * a + b * b),
        binary_samples(numbers=False),
        errors=[NEEDS_FLOATS],
    ),
    _unary("sinh", np.sinh, FLOATS + COMPLEX),
    _unary("cosh", np.cosh, FLOATS + COMPLEX),
    _unary("asinh", np.arcsinh),
    _unary("acosh", np.arccosh, low=1.1, high=4),
    _unary("atanh", np.arctanh, **INSIDE_ONE),
    _unary("deg2rad", np.deg2rad, (*WIDE, "int64")),
    _unary("rad2deg", np.rad2deg, WIDE),
    _unary("floor", np.floor, NUMBERS),
    _unary("ceil", np.ceil, NUMBERS),
    _unary("trunc", np.trunc, NUMBERS),
    _unary("frac", lambda a: np.modf(a)[0]),
    _unary("round", np.round, NUMBERS),
    Op(
        "round",
        np.round,
        [Sample(T(3, 8), decimals=2), Sample(T(3, 8, low=-900, high=900), decimals=-2)],
        WIDE,
        [Bad(Sample(T(2), decimals=1), NotImplementedError, "not implemented", "int64")],
        variant="decimals",
    ),
    _unary("erf", scipy.special.erf),
    _unary("erfc", scipy.special.erfc),
    _unary("erfinv", lambda a: scipy.special.ndtri((a + 1) / 2) / np.sqrt(2), **INSIDE_ONE),
    Op("lgamma", scipy.special.gammaln, unary_samples(**POSITIVE) + GAMMA_RANGES),
    Op("digamma", scipy.special.digamma, unary_samples(**POSITIVE) + GAMMA_RANGES),
    Op(
        "Tensor.polygamma",
        lambda a, n: scipy.special.polygamma(n, a),
        [
            *(Sample(*each.args, 1) for each in unary_samples(**POSITIVE)),
            *(Sample(*each.args, n) for each in GAMMA_RANGES for n in (0, 2, 3)),
        ],
        WIDE,
        [Bad(Sample(T(2), -1), RuntimeError, "does not support negative n")],
        slack=100,  # PyTorch's trigamma is good to only nine digits
    ),
    Op(
        "polygamma",
        scipy.special.polygamma,
        [Sample(2, T(3, 8, **POSITIVE))],
        WIDE,
        call=lambda lib, n, a: lib.polygamma(n, a),
    ),
    Op(
        "logit",
        _logit,
        [*unary_samples(**PROBABLE), Sample(T(3, 8, low=-0.5, high=1.5), eps=0.125)],
    ),
    Op(
        "xlogy",
        scipy.special.xlogy,
        [*binary_samples(right=POSITIVE), Sample(2, T(5, **POSITIVE)), Sample(0, T(5))],
    ),
]
