import numpy as np

from .schema import COMPLEX, EVERY, FLOATS, NUMBERS, REALS, WIDE, Bad, Op, Sample, T, binary_samples

MASK = np.arange(24).reshape(3, 8) % 3 == 1
SPECIAL = np.array([1.5, np.nan, np.inf, -np.inf])
GAPS = Sample(T(4), np.array([np.nan, 0, np.nan, 1], np.float16))
PAIRS = binary_samples(numbers=False)


def _clamp(a, min=None, max=None):
    return np.clip(a, min, max)


def _nan_to_num(a, nan=0.0, posinf=None, neginf=None):
    return np.nan_to_num(a, nan=nan, posinf=posinf, neginf=neginf)


RECORDS = [
    Op(
        "where",
        np.where,
        [
            Sample(MASK, T(3, 8), T(3, 8)),
            Sample(MASK[0], T(2, 1), T()),
            Sample(MASK, T(8), 2),
            Sample(MASK[:0], 2, T(8)),
        ],
        EVERY,
        [Bad(Sample(T(2), T(2), T(2)), RuntimeError, "boolean tensor")],
    ),
    Op(
        "Tensor.where",
        lambda a, mask, b: np.where(mask, a, b),
        [Sample(T(3, 8), MASK, T(3, 8))],
        WIDE,
    ),
    Op(
        "masked_fill",
        lambda a, mask, value: np.where(mask, value, a),
        [Sample(T(3, 8), MASK, 1), Sample(T(3, 8), MASK[0], T()), Sample(T(0, 8), MASK[0], 0)],
        EVERY,
        [
            Bad(Sample(T(8), T(8), 1), RuntimeError, "boolean tensor"),
            Bad(Sample(T(8), MASK[0], T(8)), RuntimeError, "0-dimensional value tensor"),
            Bad(Sample(T(8), MASK[0], 300), RuntimeError, "without overflow", "int8"),
        ],
    ),
    Op("maximum", np.maximum, PAIRS, REALS),
    Op("minimum", np.minimum, PAIRS, REALS),
    Op("fmax", np.fmax, PAIRS, (*FLOATS, "int64")),
    Op("fmin", np.fmin, PAIRS, (*FLOATS, "int64")),
    Op("fmax", np.fmax, [GAPS], WIDE, variant="nan"),
    Op("fmin", np.fmin, [GAPS], WIDE, variant="nan"),
    Op(
        "clamp",
        _clamp,
        [
            Sample(T(3, 8), 0, 1),
            Sample(T(3, 8), T(8), T(3, 1)),
            Sample(T(3, 8), min=1),
            Sample(T(), max=0),
            Sample(T(0, 3), 0, 1),
        ],
        NUMBERS,
        [
            Bad(Sample(T(2)), RuntimeError, "At least one of 'min' or 'max'"),
            Bad(Sample(T(2), max=300), RuntimeError, "without overflow", "int8"),
        ],
    ),
    Op("clamp_min", np.maximum, [Sample(T(3, 8), T(8)), Sample(T(3, 8), 1)], WIDE),
    Op("clamp_max", np.minimum, [Sample(T(3, 8), T(8)), Sample(T(3, 8), 1)], WIDE),
    Op(
        "nan_to_num",
        _nan_to_num,
        [
            Sample(T(3, 8)),
            Sample(SPECIAL),
            Sample(SPECIAL.astype(np.float16)),
            Sample(SPECIAL, nan=1, posinf=2, neginf=-3),
        ],
        (*WIDE, "int64", *COMPLEX),
        casts=True,
    ),
    Op("nan_to_num", _nan_to_num, [Sample(T(3, 8))], variant="finite"),
]
