import numpy as np

from .schema import EVERY, NUMBERS, REALS, Op, T
from .shapes import CUBE, EMPTY, FEW, MATRIX, SCALAR, bad, copy, samples

ROWS = np.array([2, 0, 2, 1])
DISTINCT = np.array([[3, 0], [1, 2], [0, 1]])
REPEATED = np.array([[3, 3, 0], [1, 1, 1]])
MASK = np.array([[1, 0, 0, 1], [0, 0, 0, 0], [1, 1, 0, 1]], bool)
ZERO, NOTHING = np.array(0), np.array([], np.int64)
REDUCERS = {"sum": np.add, "prod": np.multiply, "amax": np.maximum, "amin": np.minimum}


def places(index, dim):
    """Each position in ``index``, and the place that it names."""
    for position in np.ndindex(index.shape):
        place = list(position)
        if place:
            place[dim] = index[position]
        yield position, tuple(place)


def gather(x, dim, index):
    return np.array([x[place] for _, place in places(index, dim)], x.dtype).reshape(index.shape)


def scatter_reduce(x, dim, index, src, reduce, include_self=True):
    result, sent = x.copy(), {}
    for position, place in places(index, dim):
        sent.setdefault(place, [x[place]] * include_self).append(
            src[position] if np.ndim(src) else src
        )
    for place, values in sent.items():
        if reduce == "mean":
            result[place] = np.floor(np.mean(values)) if x.dtype.kind == "i" else np.mean(values)
        else:
            result[place] = REDUCERS[reduce].reduce(values)
    return result


def scatter(x, dim, index, src=None, value=None, reduce=None):
    how = "prod" if reduce == "multiply" else "sum"
    return scatter_reduce(x, dim, index, value if src is None else src, how, reduce is not None)


def put(x, key, values, accumulate=False):
    x = x.copy()
    np.add.at(x, key, values) if accumulate else x.__setitem__(key, values)
    return x


def along(dim, index):
    return (*[slice(None)] * dim, index)


def index_add(x, dim, index, source, alpha=1):
    return (
        put(x, along(dim, index), source if alpha == 1 else alpha * source, True)
        if x.ndim
        else x + source
    )


def masked_scatter(x, mask, source):
    x, mask = np.broadcast_arrays(x, mask)
    return put(x, mask, source.ravel()[: mask.sum()])


def assigned(lib, x, key, values):
    x = x.clone()
    x[key] = values
    return x


def with_zeros(values):
    return np.where(np.arange(values.size).reshape(values.shape) % 2, values, 0)


def reduction(reduce, dtypes=FEW, extra=()):
    calls = [
        (MATRIX, 1, REPEATED, T(2, 3), reduce),
        (MATRIX, -1, REPEATED, T(2, 3), reduce, {"include_self": False}),
        (SCALAR, 0, ZERO, SCALAR, reduce),
        *extra,
    ]
    errors = [
        bad("out of bounds", MATRIX, 0, REPEATED, T(2, 3), reduce),
        bad("must be either", MATRIX, 1, REPEATED, T(2, 3), "median"),
    ]
    return Op("scatter_reduce", scatter_reduce, samples(*calls), dtypes, errors, variant=reduce)


def out_of_bounds(*args):
    return bad("out of bounds", *args, kind=IndexError)


RECORDS = [
    copy(
        "gather",
        gather,
        [
            (MATRIX, 1, REPEATED),
            (MATRIX, 0, ROWS[None].astype(np.int32)),
            (SCALAR, 0, ZERO),
            (T(3), 0, NOTHING),
        ],
        [
            bad("out of bounds", MATRIX, 0, REPEATED),
            bad("out of bounds", T(3), 0, -ROWS),
            bad("as many dimensions", MATRIX, 0, ROWS),
            bad("dtype", T(3), 0, T(2)),
        ],
        EVERY,
    ),
    copy(
        "scatter",
        scatter,
        [
            (MATRIX, 1, DISTINCT, T(3, 2)),
            (MATRIX, 1, DISTINCT, 2),
            (MATRIX, -1, DISTINCT, {"value": 1}),
            (SCALAR, 0, ZERO, SCALAR),
            (MATRIX, 1, DISTINCT, T(4, 4, grad=False)),
        ],
        [
            bad("out of bounds", MATRIX, 0, DISTINCT, MATRIX),
            bad("no larger than src", MATRIX, 1, DISTINCT, T(2, 2)),
            bad("add or multiply", MATRIX, 1, DISTINCT, 1, reduce="max"),
        ],
        EVERY,
    ),
    Op(
        "scatter",
        scatter,
        samples(
            (T(3, 4, grad=False), 1, REPEATED, 2, {"reduce": "add"}),
            (T(3, 4, grad=False), 1, REPEATED, T(2, 3, grad=False), {"reduce": "multiply"}),
        ),
        FEW,
        variant="reduce",
    ),
    copy(
        "scatter_add",
        lambda *args: scatter(*args, reduce="add"),
        [(MATRIX, 1, REPEATED, T(2, 3)), (T(3), 0, ROWS, T(4)), (T(3), 0, NOTHING, T(0))],
        [bad("same dtype", T(3), 0, ROWS, ROWS)],
        EVERY,
    ),
    reduction("sum"),
    reduction("mean", NUMBERS),
    reduction("amax", REALS),
    reduction("amin"),
    reduction("prod", REALS, [(MATRIX, 1, REPEATED, T(2, 3, shaped=with_zeros), "prod")]),
    copy(
        "index_select",
        lambda x, dim, i: x.take(i.ravel(), dim) if x.ndim else x,
        [
            (CUBE, 1, ROWS),
            (CUBE, -1, ROWS.astype(np.int32)),
            (MATRIX, 0, ZERO),
            (MATRIX, 0, NOTHING),
            (SCALAR, 0, ZERO),
        ],
        [
            out_of_bounds(T(2, 2), 0, ROWS),
            out_of_bounds(MATRIX, 0, -ROWS),
            bad("vector", MATRIX, 0, DISTINCT, kind=IndexError),
        ],
        EVERY,
    ),
    copy(
        "index_add",
        index_add,
        [
            (MATRIX, 0, ROWS, T(4, 4)),
            (CUBE, 2, ROWS, CUBE, {"alpha": 2}),
            (SCALAR, 0, ZERO, SCALAR),
            (MATRIX, 0, NOTHING, T(0, 4)),
        ],
        [
            out_of_bounds(T(2), 0, ROWS, T(4)),
            bad("source must have the shape", MATRIX, 0, ROWS, T(4, 3)),
        ],
    ),
    copy(
        "index_copy",
        lambda x, dim, i, source: put(x, along(dim, i), source),
        [(CUBE, 1, ROWS[:2], T(2, 2, 4))],
        [out_of_bounds(T(2), 0, ROWS, T(4))],
    ),
    copy(
        "index_fill",
        lambda x, dim, i, value: put(x, along(dim, i), value),
        [(CUBE, 1, ROWS[:3], 2), (MATRIX, 1, -ROWS, SCALAR)],
        [out_of_bounds(T(2), 0, ROWS, 1)],
    ),
    copy(
        "take",
        np.take,
        [(MATRIX, REPEATED - 2), (MATRIX, ZERO), (SCALAR, ZERO)],
        [out_of_bounds(T(2), ROWS), bad("long tensor", T(2), T(2))],
    ),
    copy(
        "take_along_dim",
        lambda x, i, dim=None: np.take_along_axis(x, i.ravel() if dim is None else i, dim),
        [
            (MATRIX, DISTINCT, 1),
            (MATRIX, ROWS[:, None], 0),
            (T(1, 4), REPEATED - 2, -1),
            (MATRIX, REPEATED),
        ],
        [bad("same number of dimensions", MATRIX, ROWS, 0)],
    ),
    copy(
        "masked_select",
        lambda x, mask: np.extract(*np.broadcast_arrays(mask, x)),
        [(MATRIX, MASK), (T(4), MASK), (MATRIX, MASK[1]), (SCALAR, np.array(True))],
        [bad("BoolTensor", T(4), ROWS)],
    ),
    copy(
        "masked_scatter",
        masked_scatter,
        [
            (MATRIX, MASK, T(2, 3)),
            (MATRIX, MASK[0], T(6)),
            (T(4), MASK, T(5)),
            (MATRIX, MASK[1], T(0)),
        ],
        [bad("number of ones in mask", MATRIX, MASK, T(4))],
    ),
    copy(
        "index_put",
        put,
        [
            (MATRIX, (ROWS, ROWS), T(4), True),
            (MATRIX, (ROWS[:2],), T(4)),
            (MATRIX, (MASK,), SCALAR),
            (CUBE, (ROWS - 2,), T(3, 1), True),
        ],
        [out_of_bounds(T(2), (ROWS,), SCALAR), bad("cannot be broadcast", MATRIX, (ROWS,), T(3))],
        EVERY,
    ),
    Op(
        "Tensor.__getitem__",
        lambda x, key: x[key],
        samples(
            (CUBE, (..., ROWS)),
            (CUBE, (ROWS - 2, slice(1, None), -ROWS)),
            (CUBE, (None, 1, slice(None, None, 2))),
            (CUBE, (slice(None), MASK)),
            (MATRIX, ([0, 0], None)),
            (SCALAR, True),
            (EMPTY, (slice(None), ROWS)),
        ),
        FEW,
        [
            out_of_bounds(MATRIX, 3),
            out_of_bounds(MATRIX, (ROWS, ROWS + 2)),
            bad("too many indices", T(3), (0, 0), kind=IndexError),
            bad("shape of the mask", CUBE, MASK, kind=IndexError),
            bad("could not be broadcast", MATRIX, (ROWS, ROWS[:3]), kind=IndexError),
            bad("greater than zero", MATRIX, slice(None, None, -1), kind=ValueError),
            bad("must be long", MATRIX, T(2), kind=IndexError),
        ],
        view=True,
    ),
    Op(
        "Tensor.__setitem__",
        put,
        samples(
            (CUBE, (1, slice(1, None)), T(4)),
            (MATRIX, MASK, T(5)),
            (MATRIX, MASK, 2),
            (CUBE, (..., ROWS[:2]), T(1, 1, 2)),
            (SCALAR, (), SCALAR),
        ),
        FEW,
        [out_of_bounds(T(2), ROWS, 1), bad("shape mismatch", MATRIX, MASK, T(4))],
        call=assigned,
    ),
    copy(
        "nonzero",
        lambda x, as_tuple=False: np.nonzero(x) if as_tuple else np.argwhere(x),
        [
            (T(2, 3, 2, shaped=with_zeros, grad=False),),
            (MASK, {"as_tuple": True}),
            (np.array(1),),
            (NOTHING,),
        ],
        dtypes=EVERY,
    ),
    copy("argwhere", np.argwhere, [(MASK,)], dtypes=("bool",)),
]
