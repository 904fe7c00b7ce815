import operator

import numpy as np

from .schema import (
    COMPLEX,
    EVERY,
    FLOATS,
    NUMBERS,
    WIDE,
    Bad,
    Op,
    Sample,
    T,
    binary_samples,
    unary_samples,
)

POSITIVE = {"low": 0.5, "high": 3}
NEGATIVE = {"low": -3, "high": -1}
SIGNED = (*FLOATS, "int64", "int8")
MISMATCH = Bad(
    Sample(T(2, 3), T(4)), RuntimeError, "tensor a (3) must match the size of tensor b (4)"
)
ON_BOOLEANS = Bad(Sample(T(2), T(2)), RuntimeError, "bool", "bool")
# Divisors of both signs.
DIVISIONS = [
    Sample(T(3, 8, low=-9, high=9), T(8, **POSITIVE)),
    Sample(T(3, 8, low=-9, high=9), T(8, **NEGATIVE)),
    Sample(T(), 2),
    Sample(T(0, 3), T(3, **POSITIVE)),
]
TRIPLES = [
    Sample(T(3, 8), T(3, 8), T(3, 8, **POSITIVE), value=2),
    Sample(T(2, 1), T(3), T(**POSITIVE)),
    Sample(T(0, 3), T(3), T(3, **POSITIVE)),
]


def _rounded(mode, rounding):
    samples = [Sample(*each.args, rounding_mode=mode) for each in DIVISIONS]
    return Op(
        "div", lambda a, b, rounding_mode: rounding(a / b), samples, (*WIDE, "int64"), variant=mode
    )


def _reflected(name):
    function = getattr(operator, name)
    return Op(
        f"Tensor.__r{name}__",
        lambda a, b: function(b, a),
        [Sample(T(5, **POSITIVE), 2)],
        ("float64", "int64"),
        call=lambda lib, a, b: function(b, a),
    )


RECORDS = [
    Op("add", np.add, binary_samples(), EVERY, [MISMATCH]),
    Op(
        "add",
        lambda a, b, alpha: a + alpha * b,
        [Sample(T(2, 3), T(3), alpha=2)],
        NUMBERS,
        [Bad(Sample(T(2), T(2), alpha=0.5), RuntimeError, "alpha must not be a floating", "int64")],
        variant="alpha",
    ),
    Op(
        "sub",
        lambda a, b, alpha=1: a - alpha * b,
        [*binary_samples(), Sample(T(2, 3), T(3), alpha=2)],
        NUMBERS + COMPLEX,
        [ON_BOOLEANS],
    ),
    Op("rsub", lambda a, b, alpha: b - alpha * a, [Sample(T(2, 3), T(3), alpha=2)], WIDE),
    Op("mul", np.multiply, binary_samples(), EVERY, [MISMATCH]),
    Op(
        "neg",
        np.negative,
        unary_samples(),
        NUMBERS + COMPLEX,
        [Bad(Sample(T(2)), RuntimeError, "bool", "bool")],
    ),
    Op(
        "positive",
        np.positive,
        [Sample(T(3))],
        WIDE,
        [Bad(Sample(T(2)), RuntimeError, "bool", "bool")],
        view=True,
    ),
    Op(
        "div",
        np.divide,
        binary_samples(right=POSITIVE),
        NUMBERS + COMPLEX,
        [Bad(Sample(T(2), 2, rounding_mode="up"), RuntimeError, "expected rounding_mode to be")],
    ),
    _rounded("floor", np.floor),
    _rounded("trunc", np.trunc),
    Op("true_divide", np.divide, [Sample(T(3, 8), T(3, 8, **POSITIVE))], WIDE),
    Op("floor_divide", lambda a, b: np.floor(a / b), DIVISIONS, (*WIDE, "int64", "int8")),
    Op("remainder", lambda a, b: a - b * np.floor(a / b), DIVISIONS, SIGNED),
    Op("fmod", lambda a, b: a - b * np.trunc(a / b), DIVISIONS, SIGNED),
    Op(
        "pow",
        np.power,
        [
            *binary_samples(POSITIVE, {"low": 0}),
            *(Sample(T(5), exponent) for exponent in (0, 1, 3)),
            Sample(2, T(5, low=0)),
        ],
        NUMBERS + COMPLEX,
        [Bad(Sample(T(2), -1), RuntimeError, "Integers to negative integer powers", "int64")],
    ),
    Op(
        "pow",
        np.power,
        [Sample(T(5, **POSITIVE), exponent) for exponent in (0.5, -1.5)],
        WIDE,
        variant="fraction",
    ),
    Op(
        "pow",
        lambda a, b: np.trunc(a.astype(float) ** b),
        [Sample(np.array([-2, -1, -1, 1, 2, 3]), np.array([-1, -3, -2, -5, -2, 2]))],
        ("int64",),
        variant="negative",
    ),
    Op("square", np.square, unary_samples(), NUMBERS + COMPLEX),
    Op("sqrt", np.sqrt, unary_samples(**POSITIVE), NUMBERS + COMPLEX),
    Op("rsqrt", lambda a: a**-0.5, unary_samples(**POSITIVE), FLOATS + COMPLEX),
    Op("reciprocal", lambda a: 1 / a, unary_samples(**POSITIVE), FLOATS + COMPLEX),
    *map(_reflected, ("add", "sub", "mul", "truediv", "pow")),
    Op(
        "lerp",
        lambda a, b, weight: (1 - weight) * a + weight * b,
        [
            Sample(T(3, 8), T(3, 8), T(3, 8)),
            Sample(T(2, 1), T(3), 0.25),
            Sample(T(), T(), 0.75),
            Sample(T(0, 3), T(3), 0.5),
        ],
        FLOATS + COMPLEX,
        [
            Bad(Sample(T(2), np.zeros(2), 0.5), RuntimeError, "for `end` but got dtype"),
            Bad(Sample(T(2), T(2), np.zeros(2)), RuntimeError, "for `weight` but got dtype"),
            Bad(Sample(T(2), T(2), 0.5), NotImplementedError, "not implemented", "int64"),
        ],
    ),
    Op("addcmul", lambda a, b, c, value=1: a + value * b * c, TRIPLES, SIGNED + COMPLEX),
    Op(
        "addcdiv",
        lambda a, b, c, value=1: a + value * b / c,
        TRIPLES,
        FLOATS + COMPLEX,
        [Bad(Sample(T(2), T(2), T(2)), RuntimeError, "Integer division with addcdiv", "int64")],
    ),
]
