import itertools

import numpy as np

from .reductions import BAD_DIM, EMPTY_DIM, ONE_DIM, with_nans, with_positions
from .schema import FLOATS, INTEGERS, NUMBERS, REALS, WIDE, Bad, Op, Sample, T


def argsort(a, dim=-1, descending=False, stable=False):
    return (
        np.argsort(-(a + 0.0) if descending else a, dim, kind="stable") if a.ndim else np.array(0)
    )


def sort(a, dim=-1, descending=False, stable=False):
    indices = argsort(a, dim, descending)
    return np.take_along_axis(a, indices, dim) if a.ndim else a, indices


def topk(a, k, dim=-1, largest=True):
    return [each.take(range(k), dim) if a.ndim else each for each in sort(a, dim, largest)]


def kthvalue(a, k, dim=-1, keepdim=False):
    return with_positions(lambda a, axis, keepdims: argsort(a, axis).take([k - 1], axis))(
        a, dim, keepdim
    )


def median(a, dim=None, keepdim=False):
    if dim is None:
        numbers = np.sort(a[a == a])
        return numbers[(len(numbers) - 1) // 2]
    return kthvalue(a, (a.shape[dim] + 1) // 2 if a.ndim else 1, dim, keepdim)


def quantile_record(name, *samples):
    def reference(a, q, dim=None, keepdim=False, interpolation="linear"):
        return getattr(np, name)(a, q, dim, keepdims=keepdim, method=interpolation)

    errors = [
        Bad(Sample(T(3), 1.5), RuntimeError, "must be in the range [0, 1]"),
        Bad(Sample(T(3), T(1, 1)), RuntimeError, "q must be a scalar or 1D tensor"),
        Bad(Sample(T(0), 0.5), RuntimeError, "must be non-empty"),
        Bad(Sample(T(3), 0.5), RuntimeError, "either float or double", "int64"),
        Bad(Sample(T(3), 0.5, interpolation="cubic"), RuntimeError, "interpolation must be one of"),
    ]
    return Op(name, reference, samples, WIDE, errors)


def searchsorted(sequence, values, out_int32=False, right=False, side=None):
    side = side or ("right" if right else "left")
    if sequence.ndim == 1:
        return np.searchsorted(sequence, values, side)
    return np.stack([np.searchsorted(*pair, side) for pair in zip(sequence, values, strict=True)])


def search_by_sorting(lib, sequence, values, **options):
    return lib.searchsorted(sequence, values, sorter=sequence.argsort(), **options)


def chosen(results, return_inverse, return_counts):
    return list(itertools.compress(results, (True, return_inverse, return_counts)))


def unique(a, return_inverse=False, return_counts=False, dim=None):
    values, inverse, counts = np.unique(a, return_inverse=True, return_counts=True, axis=dim)
    inverse = inverse.reshape(a.shape if dim is None else -1)
    return chosen((values, inverse, counts), return_inverse, return_counts)


def unique_consecutive(a, return_inverse=False, return_counts=False, dim=None):
    items = a.ravel() if dim is None else np.moveaxis(a, dim, 0)
    runs = [list(run) for _, run in itertools.groupby(items.tolist())]
    counts = [len(run) for run in runs]
    inverse = np.repeat(np.arange(len(runs)), counts).reshape(a.shape if dim is None else -1)
    values = np.moveaxis(np.array([run[0] for run in runs]), 0, dim or 0)
    return chosen((values, inverse, np.array(counts)), return_inverse, return_counts)


def few_values(*shape):
    return T(*shape, low=0, high=1.4, shaped=np.round, grad=False)


def fixed(*shape):
    return T(*shape, grad=False)


SORTS = [
    Sample(T(3, 5), stable=True),
    Sample(T(2, 5, 3), dim=1, descending=True, stable=True),
    Sample(T()),
    Sample(T(0, 3), 0),
    Sample(T(0, 3)),
]
ALL_RESULTS = {"return_inverse": True, "return_counts": True}
DISTINCT = [
    Sample(few_values(3, 4), **ALL_RESULTS),
    Sample(few_values(9, 3), dim=0, **ALL_RESULTS),
    Sample(few_values(2, 9, 1), dim=1, return_counts=True),
    Sample(T(5)),
    Sample(fixed(), return_inverse=True),
    Sample(fixed(0), **ALL_RESULTS),
]
BINS = np.array([3, 0, 3, 1])
SORTED = np.float32([-1, 0, 0, 1])

RECORDS = [
    Op("sort", sort, SORTS, REALS, [BAD_DIM]),
    Op("argsort", argsort, SORTS, REALS, [BAD_DIM]),
    Op("argsort", argsort, [Sample(fixed(1100), stable=True)], ("float32",), variant="long"),
    Op(
        "topk",
        topk,
        [Sample(T(3, 5), 2), Sample(T(4, 3), 4, 0, False), Sample(T(3, 5), 0), Sample(T(), 1)],
        (*WIDE, "float16"),
        [Bad(Sample(T(3), 4), RuntimeError, "selected index k out of range")],
    ),
    Op(
        "kthvalue",
        kthvalue,
        [Sample(T(3, 5), 2), Sample(T(4, 3), 4, 0, True), Sample(T(), 1), Sample(T(0, 3), 1)],
        WIDE,
        [Bad(Sample(T(3), 0), RuntimeError, "selected number k out of range")],
    ),
    Op("median", median, [*ONE_DIM, Sample(T(3, 4)), Sample(T())], NUMBERS, [BAD_DIM, EMPTY_DIM]),
    Op("nanmedian", median, [Sample(T(3, 4, shaped=with_nans)), *ONE_DIM], FLOATS, [EMPTY_DIM]),
    quantile_record(
        "quantile",
        Sample(T(2, 5, 3), T(4, low=0, high=1), 1),
        Sample(T(3, 4), 0.3, keepdim=True),
        Sample(T(), 0.5),
        *[
            Sample(T(3, 6), 0.5, -1, True, interpolation=each)
            for each in ("lower", "higher", "midpoint", "nearest")
        ],
    ),
    quantile_record("nanquantile", Sample(T(3, 4, shaped=with_nans), T(2, low=0, high=1), 1)),
    Op(
        "searchsorted",
        searchsorted,
        [
            Sample(SORTED, fixed(2, 3)),
            Sample(np.stack([SORTED, SORTED + 1]), few_values(2, 3), right=True, out_int32=True),
            Sample(SORTED, 0, side="right"),
            Sample(SORTED[:0], fixed(2)),
            Sample(SORTED, fixed(0)),
        ],
        ("float64", "float32", "int64"),
        [
            Bad(Sample(T(2, 3), T(3, 3)), RuntimeError, "first N-1 dimensions"),
            Bad(Sample(T(), T(3)), RuntimeError, "should have positive dimension"),
            Bad(Sample(T(3), T(3), side="up"), RuntimeError, "side can only be 'left' or 'right'"),
            Bad(Sample(T(3), T(3), side="left", right=True), RuntimeError, "opposites"),
            Bad(Sample(T(3), T(3), sorter=BINS), RuntimeError, "sorter must be a tensor of long"),
        ],
    ),
    Op(
        "searchsorted",
        lambda sequence, values: searchsorted(np.sort(sequence), values),
        [Sample(fixed(2, 6), fixed(2, 3))],
        NUMBERS,
        variant="sorter",
        call=search_by_sorting,
    ),
    Op(
        "bucketize",
        lambda values, boundaries, **options: searchsorted(boundaries, values, **options),
        [Sample(fixed(2, 3), SORTED), Sample(0, SORTED, right=True)],
        ("float32", "int64"),
        [Bad(Sample(T(2), T(2, 2)), RuntimeError, "boundaries tensor must be 1 dimension")],
    ),
    Op(
        "bincount",
        np.bincount,
        [Sample(T(9, low=0, high=5)), Sample(T(3, low=0), minlength=7), Sample(T(0), minlength=2)],
        INTEGERS,
        [
            Bad(Sample(-BINS), RuntimeError, "only supports 1-d non-negative integral inputs"),
            Bad(Sample(BINS[None]), RuntimeError, "only supports 1-d non-negative integral inputs"),
            Bad(Sample(T(3)), NotImplementedError, "not implemented for"),
            Bad(Sample(BINS, minlength=-1), RuntimeError, "minlength should be >= 0"),
            Bad(Sample(BINS, T(3)), RuntimeError, "have the same length as input"),
        ],
    ),
    Op("bincount", np.bincount, [Sample(BINS, T(4))], WIDE, variant="weights"),
    *[
        Op(
            reference.__name__,
            reference,
            DISTINCT,
            ("float64", "bfloat16", "int64", "bool"),
            [Bad(Sample(T(2, 0), dim=0), RuntimeError, "There are 0 sized dimensions")],
        )
        for reference in (unique, unique_consecutive)
    ],
]
