import numpy as np

from .schema import (
    COMPLEX,
    EVERY,
    FLOATS,
    NUMBERS,
    Bad,
    Op,
    Sample,
    T,
    binary_samples,
    unary_samples,
)

POSITIVE = {"low": 0.5, "high": 3}
MISMATCH = Bad(
    Sample(T(2, 3), T(4)), RuntimeError, "tensor a (3) must match the size of tensor b (4)"
)

RECORDS = [
    Op("add", np.add, binary_samples(), EVERY[:-3] + COMPLEX, [MISMATCH]),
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
        np.subtract,
        binary_samples(),
        NUMBERS + COMPLEX,
        [Bad(Sample(T(2), T(2)), RuntimeError, "bool", "bool")],
    ),
    Op("mul", np.multiply, binary_samples(), EVERY, [MISMATCH]),
    Op("neg", np.negative, unary_samples(), NUMBERS + COMPLEX),
    Op("div", np.divide, binary_samples(right=POSITIVE), NUMBERS + COMPLEX),
    Op(
        "pow",
        np.power,
        [*binary_samples(POSITIVE, {"low": 0}), Sample(T(5), 3), Sample(2, T(5, low=0))],
        NUMBERS + COMPLEX,
    ),
    Op("sqrt", np.sqrt, unary_samples(**POSITIVE), NUMBERS + COMPLEX),
    Op("reciprocal", lambda a: 1 / a, unary_samples(**POSITIVE), FLOATS + COMPLEX),
]
