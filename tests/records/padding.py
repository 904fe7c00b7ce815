import numpy as np

from .schema import FLOATS, Bad, Op, Sample, T

NUMPY_MODES = {"reflect": "reflect", "replicate": "edge", "circular": "wrap"}


def pad(x, counts, mode="constant", value=0):
    margins = np.zeros((x.ndim, 2), int)
    margins[::-1][: len(counts) // 2] = np.reshape(counts, (-1, 2))
    added = margins.clip(min=0)
    kept = tuple(slice(before, -after or None) for before, after in added - margins)
    if mode == "constant":
        return np.pad(x[kept], added, constant_values=value) if x.ndim else x
    if mode == "circular":
        return np.pad(x[kept], added, "wrap")
    return np.pad(x, added, NUMPY_MODES[mode])[kept]


def by_copying(mode, errors):
    samples = [
        Sample(T(2, 2, 3, 4), (3, 1, 0, 2), mode),
        Sample(T(2, 5), (2, -2), mode),
        Sample(T(1, 3, 2, 4), (-1, 1, 1, 0, 2, 1), mode),
        Sample(T(1, 2, 3), (0, 0), mode),
        Sample(T(1, 4), (-1, -1), mode),
        Sample(T(0, 2, 3), (1, 1), mode),
    ]
    errors = [
        *errors,
        Bad(Sample(T(3), (1, 1), mode), NotImplementedError, "is not supported for 1D"),
        Bad(Sample(T(1, 3), (1, 1), mode, 2.0), RuntimeError, "doesn't take in value"),
    ]
    return Op("nn.functional.pad", pad, samples, errors=errors, variant=mode)


RECORDS = [
    Op(
        "nn.functional.pad",
        pad,
        [
            Sample(T(2, 3, 4), (1, 2, 0, 1)),
            Sample(T(3, 4), (-1, 2, 1, -2), value=1),
            Sample(T(3), (-3, 2), "constant", 1),
            Sample(T(2, 3), (0, 0)),
            Sample(T(0, 3), (1, 0, 1, 1)),
            Sample(T(), ()),
        ],
        (*FLOATS, "int64", "bool", "complex128"),
        [
            Bad(Sample(T(3), (1,)), RuntimeError, "divisible by 2"),
            Bad(Sample(T(3), (1, 1, 1, 1)), RuntimeError, "two times the input dimension"),
            Bad(Sample(T(3), (-4, 2)), RuntimeError, "must be non-negative"),
            Bad(Sample(T(1, 3), (1, 1), "mirror"), NotImplementedError, "Unrecognised padding"),
        ],
        variant="constant",
    ),
    by_copying("reflect", [Bad(Sample(T(1, 3), (3, 0), "reflect"), RuntimeError, "less than")]),
    by_copying("replicate", [Bad(Sample(T(1, 3), (-2, -1), "replicate"), RuntimeError, "small")]),
    by_copying(
        "circular", [Bad(Sample(T(1, 3), (4, 0), "circular"), RuntimeError, "more than once")]
    ),
]
