import numpy as np
import scipy.special

from .schema import COMPLEX, EVERY, FLOATS, NUMBERS, REALS, Attr, Bad, Op, Sample, T

BAD_DIM = Bad(Sample(T(2, 3), 2), IndexError, "Dimension out of range")
REPEATED = Bad(Sample(T(2, 3), (0, -2)), RuntimeError, "dim 0 appears multiple times")
EMPTY_DIM = Bad(Sample(T(2, 0), 1), IndexError, "Expected reduction dim 1 to have non-zero size")
ONE_DIM = [
    Sample(T(2, 3, 4), 1),
    Sample(T(3, 5), -1, keepdim=True),
    Sample(T(), 0),
    Sample(T(0, 3), 1),
]
ANY_DIMS = [*ONE_DIM, Sample(T(3, 4)), Sample(T(2, 3, 4), axis=(0, 2), keepdims=True)]
OF_NOTHING = Sample(T(0, 3), 0)


def with_nans(values):
    return np.where(np.arange(values.size).reshape(values.shape) % 5 == 1, np.nan, values)


def with_zeros(values):
    """The rows have no zero, one, two and so on."""
    return np.where(np.tri(*values.shape, -1)[:, ::-1], 0, values)


def over(function):
    """The reference for a reduction, from a NumPy function with ``axis`` and ``keepdims``."""

    def reference(a, dim=None, keepdim=False, *, axis=None, keepdims=False):
        dim = axis if dim is None else dim
        return function(a, axis=dim if a.ndim else None, keepdims=keepdim or keepdims)

    return reference


def with_positions(find):
    def reference(a, dim, keepdim=False):
        if not a.ndim:
            return a, 0
        indices = find(a, axis=dim, keepdims=True)
        both = np.take_along_axis(a, indices, dim), indices
        return both if keepdim else [each.squeeze(dim) for each in both]

    return reference


def variance(a, dim=None, unbiased=True, keepdim=False, *, correction=None):
    dim, unbiased = (None, dim) if isinstance(dim, bool) else (dim, unbiased)
    return np.var(
        a, dim, ddof=int(unbiased) if correction is None else correction, keepdims=keepdim
    )


def spread_record(name, power, with_mean):
    def reference(a, dim=None, unbiased=True, keepdim=False, **options):
        spread = variance(a, dim, unbiased, keepdim, **options) ** power
        mean = np.mean(a, None if dim is False else dim, keepdims=keepdim)
        return (spread, mean) if with_mean else spread

    samples = [
        Sample(T(2, 3, 4), 1),
        Sample(T(3, 4)),
        Sample(T(3, 4), False),
        Sample(T(2, 3, 4), (0, 2), False, True),
        Sample(T(3, 5), -1, correction=1.5),
        Sample(T(), correction=0),
        Sample(T(0, 3), 1),
    ]
    errors = [
        BAD_DIM,
        Bad(Sample(T(3)), RuntimeError, "only support floating point and complex", "int64"),
        Bad(Sample(T(3), 0, unbiased=True, correction=1), TypeError, "unbiased or correction"),
    ]
    return Op(name, reference, samples, FLOATS + COMPLEX, errors)


def softmax_record(name):
    def reference(a, dim):
        return getattr(scipy.special, name)(a, dim if a.ndim else None) if a.size else a

    samples = [Sample(T(3, 8), -1), Sample(T(2, 3, 4), 1), Sample(T(), 0), Sample(T(3, 0), 1)]
    errors = [BAD_DIM, Bad(Sample(T(3), 0), NotImplementedError, "not implemented for", "int64")]
    return Op(name, reference, samples, FLOATS, errors)


def extreme_records(name):
    values, positions = getattr(np, name), getattr(np, f"arg{name}")
    of_nothing = Sample(T(0, 3)), "Expected reduction dim to be specified"
    return [
        Op(f"a{name}", over(values), ANY_DIMS, REALS, [BAD_DIM, REPEATED, EMPTY_DIM]),
        Op(name, with_positions(positions), ONE_DIM, REALS, [BAD_DIM, EMPTY_DIM], "dim"),
        Op(
            name,
            values,
            [Sample(T(3, 4)), Sample(T())],
            REALS,
            [Bad(of_nothing[0], RuntimeError, of_nothing[1])],
        ),
        Op(
            name,
            lambda a, other: getattr(np, f"{name}imum")(a, other),
            [Sample(T(3, 4), T(4)), Sample(T(3), other=T())],
            ("float64",),
            [Bad(Sample(T(3), T(3), keepdim=True), TypeError, "either a second tensor")],
            "binary",
        ),
        Op(
            f"arg{name}",
            over(positions),
            [*ONE_DIM, Sample(T(3, 4)), Sample(T(3, 4), keepdim=True)],
            NUMBERS,
            [
                EMPTY_DIM,
                Bad(of_nothing[0], IndexError, of_nothing[1]),
                Bad(Sample(T(3)), RuntimeError, "does not support bool", "bool"),
            ],
        ),
    ]


def logsumexp(a, axis, keepdims):
    return np.log(np.exp(a + 0.0).sum(axis, keepdims=keepdims))


SOME_NANS = [Sample(T(3, 4, shaped=with_nans), 1), Sample(T(3, 4, shaped=with_nans))]
# Long enough that several blocks share the one result, and read in vectors.
LONG = Sample(T(8195, low=0, high=1, grad=False))

RECORDS = [
    Op("sum", over(np.sum), [*ANY_DIMS, OF_NOTHING], EVERY, [BAD_DIM, REPEATED]),
    Op("sum", np.sum, [LONG], ("float32",), variant="long"),
    Op(
        "sum",
        lambda a, dim, dtype: a.astype(dtype).sum(dim),
        [Sample(T(3, 4), 1, dtype=Attr("float64")), Sample(T(3, 4), 0, dtype=Attr("int32"))],
        ("float32", "int8"),
        variant="dtype",
        casts=True,
    ),
    Op(
        "Tensor.sum_to_size",
        lambda a, *size: a.sum((0, 2))[:, None],
        [Sample(T(2, 3, 4), 3, 1)],
        ("float64", "int32"),
        [Bad(Sample(T(2, 3), 2), RuntimeError, "is not expandable to size")],
    ),
    Op(
        "mean",
        over(np.mean),
        ANY_DIMS,
        FLOATS + COMPLEX,
        [BAD_DIM, Bad(Sample(T(3)), RuntimeError, "could not infer output dtype", "int64")],
    ),
    Op("nansum", over(np.nansum), [*SOME_NANS, *ONE_DIM], REALS, [BAD_DIM]),
    Op(
        "nanmean",
        over(np.nanmean),
        [*SOME_NANS, *ONE_DIM],
        FLOATS,
        [Bad(Sample(T(3)), RuntimeError, "expected input to have floating point", "int64")],
    ),
    Op(
        "prod",
        over(np.prod),
        [Sample(T(4, 4, shaped=with_zeros), 1), *ONE_DIM, Sample(T(2, 3)), OF_NOTHING],
        EVERY,
        [BAD_DIM],
    ),
    *[
        Op(
            name,
            over(getattr(np, name)),
            [Sample(T(4, 4, shaped=with_zeros), 1), *ANY_DIMS, OF_NOTHING],
            EVERY,
            [BAD_DIM],
        )
        for name in ("any", "all")
    ],
    Op(
        "count_nonzero",
        over(np.count_nonzero),
        [
            Sample(T(4, 4, shaped=with_zeros, grad=False), 1),
            Sample(T(2, 3, grad=False)),
            Sample(T(0, 3, grad=False), (0,)),
        ],
        EVERY,
        [BAD_DIM],
    ),
    *extreme_records("max"),
    *extreme_records("min"),
    Op(
        "aminmax",
        over(lambda a, **options: (a.min(**options), a.max(**options))),
        [Sample(T(3, 4), dim=1, keepdim=True), Sample(T(3, 4)), Sample(T())],
        REALS,
    ),
    spread_record("var", 1, False),
    spread_record("std", 0.5, False),
    spread_record("var_mean", 1, True),
    spread_record("std_mean", 0.5, True),
    Op(
        "logsumexp",
        over(logsumexp),
        [*ONE_DIM, Sample(T(2, 3, 4), (0, 2)), OF_NOTHING],
        REALS + COMPLEX,
        [BAD_DIM],
    ),
    softmax_record("softmax"),
    softmax_record("log_softmax"),
]
