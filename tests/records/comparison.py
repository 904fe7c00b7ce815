import numpy as np

from .schema import (
    COMPLEX,
    EVERY,
    FLOATS,
    INTEGERS,
    REALS,
    WIDE,
    Bad,
    Op,
    Sample,
    T,
    binary_samples,
    unary_samples,
)

BITS = (*INTEGERS, "bool")
SPECIAL = Sample(np.array([0, -0.0, 1, np.inf, -np.inf, np.nan]))
# Whole numbers, so that some pairs are equal and some elements are zero.
PAIRS = [
    Sample(T(3, 8, shaped=np.round), T(3, 8, shaped=np.round)),
    Sample(T(2, 1, shaped=np.round), T(3, shaped=np.round)),
    Sample(T(0, 3), T()),
]
WITH_NUMBER = [*PAIRS, Sample(T(3, 8, shaped=np.round), 1)]
ON_COMPLEX = Bad(Sample(T(2), T(2)), RuntimeError, "complex", "complex64")
ON_FLOATS = Bad(Sample(T(2), T(2)), NotImplementedError, "not implemented")
SHIFTS = [Sample(T(3, 8, low=-9, high=9), T(8, low=0, high=3)), Sample(T(5), 2), Sample(T(5), 64)]
NEAR = np.array([1, 1 + 1e-6, 1.05, np.inf, np.nan]), np.array([1, 1, 1, np.inf, np.nan])
CLOSE = [
    Sample(T(3, 8), T(8), rtol=0.5, atol=0.25),
    Sample(*NEAR),
    Sample(*NEAR, atol=0.1, equal_nan=True),
]

RECORDS = [
    Op("eq", np.equal, WITH_NUMBER, EVERY),
    Op("ne", np.not_equal, WITH_NUMBER, EVERY),
    Op("lt", np.less, WITH_NUMBER, REALS, [ON_COMPLEX]),
    Op("le", np.less_equal, WITH_NUMBER, REALS),
    Op("gt", np.greater, WITH_NUMBER, REALS),
    Op("ge", np.greater_equal, WITH_NUMBER, REALS),
    *(
        Op(name, getattr(np, name), [*unary_samples(), SPECIAL], EVERY)
        for name in ("isnan", "isinf", "isfinite")
    ),
    *(
        Op(name, getattr(np, name), [Sample(T(3)), SPECIAL], ("float32", "int64"))
        for name in ("isposinf", "isneginf")
    ),
    *(
        Op(name, getattr(np, name), PAIRS, ("float32", "int64", "bool"))
        for name in ("logical_and", "logical_or", "logical_xor")
    ),
    Op("logical_not", np.logical_not, [Sample(T(3, 8, shaped=np.round)), SPECIAL], EVERY),
    *(
        Op(name, getattr(np, name), binary_samples(), BITS, [ON_FLOATS])
        for name in ("bitwise_and", "bitwise_or", "bitwise_xor")
    ),
    Op("bitwise_not", np.invert, unary_samples(), BITS),
    Op("bitwise_left_shift", np.left_shift, SHIFTS, INTEGERS, [ON_FLOATS]),
    Op("bitwise_right_shift", np.right_shift, SHIFTS, INTEGERS, [ON_FLOATS]),
    Op(
        "isclose",
        np.isclose,
        CLOSE,
        (*FLOATS, "int64", *COMPLEX),
        [
            Bad(Sample(T(2), np.zeros(2)), RuntimeError, "did not match"),
            Bad(Sample(T(2), T(2), rtol=-1), RuntimeError, "greater than or equal to zero"),
        ],
    ),
    Op("allclose", np.allclose, CLOSE, WIDE),
    Op(
        "equal",
        np.array_equal,
        [
            Sample(T(3), T(3)),
            Sample(T(3), T(1, 3)),
            Sample(NEAR[0][:4], NEAR[0][:4]),
            Sample(NEAR[0], NEAR[0]),
        ],
        WIDE,
    ),
]
