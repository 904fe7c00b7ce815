import numpy as np
import scipy.linalg

from .schema import EVERY, Bad, Op, Sample, T

# Views run no kernel of their own, so more dtypes would only test copying.
FEW = ("float64", "float32", "int64")
MATRIX, CUBE, SCALAR, EMPTY = T(3, 4), T(2, 3, 4), T(), T(0, 3)
OUT_OF_RANGE = IndexError, "Dimension out of range"


def bad(phrase, *args, kind=RuntimeError, **kwargs):
    return Bad(Sample(*args, **kwargs), kind, phrase)


def samples(*calls):
    """Each tuple holds arguments; a dict at its end holds keyword arguments."""
    return [Sample(*c[:-1], **c[-1]) if isinstance(c[-1], dict) else Sample(*c) for c in calls]


def view(name, reference, calls, errors=(), **options):
    return Op(name, reference, samples(*calls), FEW, errors, view=True, **options)


def copy(name, reference, calls, errors=(), dtypes=FEW):
    return Op(name, reference, samples(*calls), dtypes, errors)


def attribute(name, reference, calls, errors=()):
    return view(f"Tensor.{name}", reference, calls, errors, call=lambda _, x: getattr(x, name))


def reshape(x, *shape, **named):
    (wanted,) = named.values() or [shape[0] if isinstance(shape[0], tuple) else shape]
    return x.reshape(wanted)


def flatten(x, start_dim=0, end_dim=-1):
    end = end_dim % max(x.ndim, 1)
    return x.reshape(
        *x.shape[:start_dim], np.prod(x.shape[start_dim : end + 1], dtype=int), *x.shape[end + 1 :]
    )


def squeeze(x, dim=None):
    dims = range(x.ndim) if dim is None or not x.ndim else np.atleast_1d(dim)
    return x.squeeze(tuple(d for d in dims if x.shape[d] == 1))


def swap(x, first, second):
    return x.swapaxes(first, second) if x.ndim else x


def expand(x, size):
    old = (0,) * (len(size) - x.ndim) + x.shape
    return np.broadcast_to(x, [o if new == -1 else new for new, o in zip(size, old, strict=True)])


def unfold(x, dim, size, step):
    if not x.ndim:
        return x.reshape(1)[:size]
    windows = np.lib.stride_tricks.sliding_window_view(x, size, dim)
    return windows.take(range(0, windows.shape[dim % x.ndim], step), dim % x.ndim)


def as_strided(x, size, stride, offset=0):
    return x.ravel()[offset + np.tensordot(stride, np.indices(size), 1)]


def split(x, sizes, dim=0):
    cuts = range(sizes, x.shape[dim], sizes) if isinstance(sizes, int) else np.cumsum(sizes)[:-1]
    return np.split(x, list(cuts), dim)


def cat(parts, dim=0, axis=None):
    return np.concatenate([each for each in parts if each.shape != (0,)], axis or dim)


def diag_embed(x, offset=0, dim1=-2, dim2=-1):
    return np.moveaxis(np.apply_along_axis(np.diag, -1, x, offset), (-2, -1), (dim1, dim2))


def fill_diagonal(x, value, wrap=False):
    np.fill_diagonal(x := x.copy(), value, wrap)
    return x


def repeat_interleave(x, repeats, dim=None, output_size=None):
    return np.repeat(x, repeats, dim)


SWAPS = [(CUBE, 0, -1), (CUBE, 1, 1), (SCALAR, 0, -1), (EMPTY, 0, 1)]
MOVES = [(CUBE, 0, -1), (CUBE, (0, 1), (2, 0))]
RANKS = [(SCALAR,), (T(3),), (MATRIX,), (CUBE,), (SCALAR, T(3))]
STACKS = [([T(3), T(3)],), ([SCALAR, SCALAR],), ([MATRIX, MATRIX],), ([CUBE],)]
TRIANGLES = [(MATRIX,), (CUBE, 1), (CUBE, -1), (MATRIX, 9), (EMPTY,)]
COUNTS = np.array([2, 0, 3])

VIEWS = [
    view(
        "reshape",
        reshape,
        [
            (CUBE, (6, -1)),
            (SCALAR, (1, 1)),
            (T(1), ()),
            (EMPTY, (3, -1)),
            (MATRIX, {"shape": (12,)}),
        ],
        [
            bad("is invalid for input of size 12", MATRIX, (5, -1)),
            bad("only one dimension", MATRIX, (-1, -1)),
            bad("ambiguous", EMPTY, (0, -1)),
        ],
    ),
    view(
        "Tensor.view",
        reshape,
        [(T(12), 3, -1), (MATRIX, {"size": (3, 2, 2)}), (SCALAR, -1)],
        [bad("is invalid for input", MATRIX, 5)],
    ),
    view("Tensor.view_as", lambda x, y: x.reshape(y.shape), [(T(12), T(3, 4, grad=False))]),
    view("Tensor.reshape_as", lambda x, y: x.reshape(y.shape), [(T(4, 3), T(3, 4, grad=False))]),
    view(
        "flatten",
        flatten,
        [(CUBE,), (CUBE, 1), (CUBE, 0, 1), (SCALAR,), (EMPTY,)],
        [bad("cannot come after", CUBE, 2, 1)],
    ),
    view("ravel", np.ravel, [(CUBE,), (SCALAR,), (EMPTY,)]),
    view(
        "unflatten",
        lambda x, d, s: x.reshape(*x.shape[:d], *s, *x.shape[d:][1:]),
        [(CUBE, -1, (2, -1)), (MATRIX, 0, (3, 1))],
        [bad("non-empty", CUBE, 0, ())],
    ),
    view(
        "squeeze",
        squeeze,
        [(T(1, 3, 1),), (T(1, 3, 1), -1), (T(1, 3, 1), (0, 1)), (SCALAR, 0)],
        [Bad(Sample(CUBE, 3), *OUT_OF_RANGE)],
    ),
    view(
        "unsqueeze",
        np.expand_dims,
        [(MATRIX, 1), (MATRIX, -1), (SCALAR, 0), (EMPTY, 0)],
        [Bad(Sample(MATRIX, 3), *OUT_OF_RANGE)],
    ),
    view(
        "permute",
        np.transpose,
        [(CUBE, (2, 0, -2)), (SCALAR, ())],
        [bad("number of dimensions", CUBE, (0, 1)), bad("multiple times", MATRIX, (0, 0))],
    ),
    view("transpose", swap, SWAPS, [Bad(Sample(MATRIX, 0, 2), *OUT_OF_RANGE)]),
    view("swapaxes", swap, SWAPS[:1]),
    view("swapdims", swap, SWAPS[:1]),
    view("t", np.transpose, [(MATRIX,), (T(3),), (SCALAR,)], [bad("<= 2 dimensions", CUBE)]),
    view("movedim", np.moveaxis, MOVES, [bad("same number of dims", CUBE, (0, 1), (1,))]),
    view("moveaxis", np.moveaxis, MOVES[:1]),
    attribute("T", np.transpose, [(MATRIX,), (T(3),)]),
    attribute(
        "mT", lambda x: x.swapaxes(-1, -2), [(CUBE,)], [bad("only supported on matrices", T(3))]
    ),
    attribute("mH", lambda x: x.swapaxes(-1, -2).conj(), [(CUBE,)]),
    attribute("H", lambda x: x.T.conj(), [(MATRIX,)], [bad("only supported on matrices", CUBE)]),
    Op(
        "adjoint",
        lambda x: x.swapaxes(-1, -2).conj(),
        [Sample(CUBE)],
        ("float64", "complex128"),
        view=True,
    ),
    view("atleast_1d", np.atleast_1d, RANKS),
    view("atleast_2d", np.atleast_2d, RANKS),
    view("atleast_3d", np.atleast_3d, RANKS),
    view(
        "Tensor.expand",
        expand,
        [(T(3, 1), (2, -1, 4)), (SCALAR, (2,)), (T(1), {"size": (0,)})],
        [bad("must match the existing size", MATRIX, (3, 5)), bad("expand", T(3), (-1, 3))],
    ),
    view("Tensor.expand_as", lambda x, y: expand(x, y.shape), [(T(4), T(3, 4, grad=False))]),
    view("broadcast_to", np.broadcast_to, [(T(3, 1), (2, 3, 4))]),
    view(
        "broadcast_tensors",
        np.broadcast_arrays,
        [(T(3, 1), T(4), SCALAR), (EMPTY, T(3))],
        [bad("must match the size", T(2), T(3))],
    ),
    view(
        "meshgrid",
        np.meshgrid,
        [
            (T(2), T(3), T(4), {"indexing": "xy"}),
            (T(2), SCALAR, {"indexing": "ij"}),
            (T(2), {"indexing": "xy"}),
        ],
        [bad("0D or 1D", MATRIX, indexing="ij"), bad("indexing must be", T(2), indexing="ji")],
    ),
    view(
        "select",
        lambda x, dim, i: x.take(i, dim),
        [(CUBE, 1, -1), (T(3), 0, 1)],
        [bad("out of bounds", CUBE, 0, 2, kind=IndexError)],
    ),
    view(
        "narrow",
        lambda x, dim, at, n: x.take(range(at, at + n), dim),
        [(CUBE, -1, 1, 2), (CUBE, 1, -2, 2), (CUBE, 0, 2, 0)],
        [
            bad("exceeds dimension size", CUBE, 0, 1, 2),
            bad("start out of range", CUBE, 0, 3, 0, kind=IndexError),
        ],
    ),
    view(
        "diagonal",
        np.diagonal,
        [(MATRIX,), (CUBE, 1, 2, 0), (CUBE, -1, -2, -1), (MATRIX, 7), (EMPTY,)],
        [bad("cannot be identical", MATRIX, 0, 1, -1)],
    ),
    view(
        "Tensor.unfold",
        unfold,
        [
            (T(2, 7), 1, 3, 1),
            (T(7, 2), 0, 2, 3),
            (T(2, 8), -1, 5, 2),
            (SCALAR, 0, 1, 1),
            (T(3), 0, 0, 1),
        ],
        [bad("maximum size", T(3), 0, 4, 1), bad("must be > 0", T(3), 0, 1, 0)],
    ),
    view(
        "as_strided",
        as_strided,
        [(T(9), (3, 2), (2, 1), 1), (T(9), (3, 3), (1, 1)), (T(4), (2, 2), (0, 2))],
        [bad("out of bounds", T(4), (5,), (1,)), bad("Negative strides", T(4), (2,), (-1,))],
        call=lambda lib, x, *rest: lib.as_strided(x.clone(), *rest),
    ),
    view(
        "split",
        split,
        [(CUBE, 3, -1), (CUBE, [1, 0, 2], 1), (EMPTY, 2)],
        [
            bad("sum exactly", T(4), [1, 2]),
            bad("split_size", T(4), 0),
            bad("1-dimensional", SCALAR, 1),
        ],
    ),
    view("split_with_sizes", split, [(MATRIX, [1, 3], 1)]),
    view(
        "chunk",
        lambda x, n, dim=0: split(x, -(-x.shape[dim] // n), dim),
        [(T(5, 2), 3), (CUBE, 3, 2)],
        [bad("greater than 0", T(4), 0)],
    ),
    view(
        "tensor_split",
        np.array_split,
        [(T(7), 3), (CUBE, [1, 9], 2), (T(5), [3, 1, -1]), (T(2), 3)],
        [bad("larger than 0", T(4), 0)],
    ),
    view("hsplit", np.hsplit, [(MATRIX, 2), (T(4), [1])], [bad("not divisible", MATRIX, 3)]),
    view("vsplit", np.vsplit, [(MATRIX, [2])]),
    view("dsplit", np.dsplit, [(CUBE, 2)], [bad("at least 3", MATRIX, 2)]),
    view(
        "unbind",
        lambda x, dim=0: list(np.moveaxis(x, dim, 0)),
        [(CUBE,), (CUBE, -1), (T(2),)],
        [bad("no dimensions", SCALAR, kind=IndexError)],
    ),
]

COPIES = [
    copy(
        "cat",
        cat,
        [
            ([MATRIX, T(2, 4)],),
            ([CUBE, T(2, 0, 4), CUBE], -2),
            ([T(0), MATRIX], {"axis": 1}),
            ([MATRIX],),
        ],
        [
            bad("must match except", [MATRIX, T(2, 3)]),
            bad("zero-dimensional", [SCALAR]),
            bad("non-empty", [], kind=ValueError),
        ],
        EVERY,
    ),
    copy("concat", cat, [([MATRIX, MATRIX], 1)]),
    copy(
        "stack",
        np.stack,
        [([MATRIX, MATRIX], -1), ([SCALAR, SCALAR],), ([EMPTY],)],
        [bad("equal size", [T(2), T(3)])],
    ),
    copy("hstack", np.hstack, STACKS, [bad("non-empty", [])]),
    copy("vstack", np.vstack, STACKS),
    copy("dstack", np.dstack, STACKS),
    copy("column_stack", np.column_stack, STACKS),
    copy(
        "flip",
        np.flip,
        [(CUBE, (0, -1)), (MATRIX, ()), (EMPTY, (1,)), (SCALAR, ())],
        [bad("multiple times", MATRIX, (0, 0))],
        EVERY,
    ),
    copy("fliplr", np.fliplr, [(CUBE,)], [bad(">= 2-d", T(3))]),
    copy("flipud", np.flipud, [(CUBE,)]),
    copy(
        "rot90",
        np.rot90,
        [(MATRIX,), (CUBE, 2), (CUBE, -1, (2, 1)), (MATRIX, 4)],
        [bad("rotation dims", T(3))],
    ),
    copy(
        "roll",
        np.roll,
        [
            *((MATRIX, 5), (CUBE, (-1, 6), (1, -1)), (MATRIX, 0, 0), (EMPTY, 1, 0), (SCALAR, 1)),
            *((MATRIX, (3, 0), (0, 1)), (MATRIX, (1, 2), (1, -1)), (EMPTY, (1, 1), (0, 1))),
            (T(2, 2, 2, 3), (1, 1, 1, -1), (0, 1, 2, 3)),
        ],
        [bad("must align", MATRIX, (1, 2), 0)],
    ),
    copy("tril", np.tril, TRIANGLES, [bad("at least 2 dimensions", T(3))], EVERY),
    copy("triu", np.triu, TRIANGLES),
    copy("diag", np.diag, [(T(3),), (T(3), -2), (MATRIX, 1), (T(0),)], [bad("1D or 2D", CUBE)]),
    copy(
        "block_diag",
        scipy.linalg.block_diag,
        [(MATRIX, T(2), SCALAR, T(2, 0)), (MATRIX,)],
        [bad("2 or fewer", CUBE)],
    ),
    copy("diagflat", np.diagflat, [(T(2, 2), 1), (SCALAR,)]),
    copy(
        "diag_embed",
        diag_embed,
        [(MATRIX,), (T(2, 3), -1, 2, 0)],
        [bad("cannot be identical", T(3), 0, 1, 1)],
    ),
    Op(
        "Tensor.fill_diagonal_",
        fill_diagonal,
        samples((MATRIX, 5), (T(7, 2), 5, True), (T(2, 2, 2), 1)),
        FEW,
        [bad("equal length", CUBE, 1)],
        call=lambda _, x, *rest: x.clone().fill_diagonal_(*rest),
    ),
    copy(
        "Tensor.repeat",
        np.tile,
        [(T(2, 3), (2, 1, 2)), (MATRIX, (1, 1)), (SCALAR, (3,)), (MATRIX, (0, 2)), (SCALAR, ())],
        [bad("can not be smaller", MATRIX, (2,)), bad("negative", T(2), (-1,))],
    ),
    copy("tile", np.tile, [(MATRIX, (2,)), (T(2), (2, 3))]),
    copy(
        "repeat_interleave",
        repeat_interleave,
        [
            (MATRIX, 2),
            (MATRIX, 1, 0),
            (MATRIX, COUNTS, 0),
            (T(3), COUNTS, {"output_size": 5}),
            (MATRIX, np.array([2]), -1),
            (T(3), COUNTS * 0),
            (SCALAR, 3),
        ],
        [
            bad("same size as input", MATRIX, COUNTS, 1),
            bad("negative", T(3), -COUNTS),
            bad("output_size", T(3), COUNTS, output_size=4),
        ],
    ),
    Op(
        "repeat_interleave",
        lambda n: np.repeat(np.arange(len(n)), n),
        [Sample(COUNTS)],
        ("int64",),
        variant="positions",
    ),
]

RECORDS = VIEWS + COPIES
