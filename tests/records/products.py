import numpy as np

from .schema import COMPLEX, FLOATS, NUMBERS, Bad, Op, Sample, T

ALL = NUMBERS + COMPLEX
INEXACT = FLOATS + COMPLEX
DOUBLE = np.ones((3, 2))


def pairs(*shapes):
    return [Sample(T(*left), T(*right)) for left, right in shapes]


def refused(left, right, phrase):
    return Bad(Sample(T(*left), T(*right)), RuntimeError, phrase)


def added_product(input, left, right, beta=1, alpha=1):
    return (beta * input if beta else 0) + alpha * left @ right


def added_product_samples(addend, left, right):
    """A full addend, one that broadcasts, one that is not read, and an empty sum."""
    shallow = (*left[:-1], 0), (*right[:-2], 0, *right[1:][-1:])
    return [
        Sample(T(*addend), T(*left), T(*right), beta=2, alpha=3),
        Sample(T(addend[-1]), T(*left), T(*right)),
        Sample(T(), T(*left), T(*right), beta=0),
        Sample(T(*addend), T(*shallow[0]), T(*shallow[1]), beta=2),
    ]


def linear(input, weight, bias=None):
    return input @ weight.T + (0 if bias is None else bias)


def cross(input, other, dim=None):
    return np.cross(input, other, axis=input.shape.index(3) if dim is None else dim)


def einsum(*args):
    if isinstance(args[1], list) and isinstance(args[0], str):
        return np.einsum(args[0], *args[1])
    return np.einsum(*args)


RECORDS = [
    Op(
        "mm",
        np.matmul,
        pairs(((2, 3), (3, 4)), ((1, 3), (3, 1)), ((2, 0), (0, 3)), ((0, 2), (2, 3))),
        ALL,
        [
            refused((2, 3), (4, 5), "mat1 and mat2 shapes cannot be multiplied (2x3 and 4x5)"),
            refused((3,), (3, 2), "expected two 2D tensors"),
            Bad(Sample(T(2, 3), DOUBLE), RuntimeError, "same dtype"),
            Bad(Sample(T(2, 2), T(2, 2)), NotImplementedError, "bool", "bool"),
        ],
    ),
    Op(
        "bmm",
        np.matmul,
        pairs(((2, 2, 3), (2, 3, 4)), ((0, 2, 3), (0, 3, 1)), ((2, 2, 0), (2, 0, 1))),
        ALL,
        [refused((2, 2, 3), (1, 3, 4), "cannot be multiplied")],
    ),
    Op(
        "mv",
        np.matmul,
        pairs(((2, 3), (3,)), ((2, 0), (0,))),
        INEXACT,
        [refused((2, 3), (2,), "size mismatch")],
    ),
    Op("dot", np.dot, pairs(((4,), (4,)), ((0,), (0,))), ALL, [refused((2,), (3,), "one size")]),
    Op(
        "matmul",
        np.matmul,
        pairs(
            ((2, 1, 2, 3), (3, 3, 2)),
            ((2, 2, 3), (3, 4)),
            ((2, 3), (2, 3, 4)),
            ((3,), (3,)),
            ((3,), (2, 3, 4)),
            ((2, 4, 3), (3,)),
            ((0, 1, 2, 3), (2, 3, 1)),
        ),
        ALL,
        [refused((), (3,), "at least 1D"), refused((2, 2, 3), (3, 3, 2), "must match the size")],
    ),
    Op(
        "addmm",
        added_product,
        added_product_samples((2, 4), (2, 3), (3, 4)),
        ALL,
        [
            Bad(Sample(T(3), T(2, 3), T(3, 4)), RuntimeError, "does not broadcast to [2, 4]"),
            Bad(Sample(T(), T(1, 1), T(1, 1), alpha=1j), RuntimeError, "cannot be converted"),
        ],
    ),
    Op(
        "addmm",
        added_product,
        [Sample(T(2, 4), T(2, 3), T(3, 4), beta=1 - 2j, alpha=0.5j)],
        COMPLEX,
        variant="complex",
    ),
    Op("baddbmm", added_product, added_product_samples((2, 2, 4), (2, 2, 3), (2, 3, 4)), ALL),
    Op(
        "addmv",
        added_product,
        added_product_samples((2,), (2, 3), (3,)),
        INEXACT,
        [Bad(Sample(T(2, 1), T(2, 3), T(3)), RuntimeError, "does not broadcast to [2]")],
    ),
    Op(
        "nn.functional.bilinear",
        lambda a, b, weight, bias=0: np.einsum("...i,oij,...j->...o", a, weight, b) + bias,
        [
            Sample(T(2, 3), T(2, 4), T(2, 3, 4), T(2)),
            Sample(T(2, 2, 3), T(2, 2, 2), T(4, 3, 2), T(4)),
            Sample(T(2), T(3), T(1, 2, 3)),
            Sample(T(0, 2), T(0, 3), T(2, 2, 3)),
        ],
        errors=[
            Bad(Sample(T(2, 3), T(1, 4), T(2, 3, 4)), RuntimeError, "got [2, 3] and [1, 4]"),
            Bad(Sample(T(2, 3), T(2, 4), T(2, 3, 4), T(3)), RuntimeError, "expected a bias [2]"),
        ],
        slack=2,
    ),
    Op(
        "nn.functional.linear",
        linear,
        [
            Sample(T(2, 3), T(4, 3), T(4)),
            Sample(T(2, 2, 3), T(4, 3), T(4)),
            Sample(T(3), T(4, 3), T(4)),
            Sample(T(2, 3), T(4, 3), T(2, 4)),
            Sample(T(2, 2, 3), T(4, 3)),
            Sample(T(2, 3), T(3)),
            Sample(T(2, 0, 3), T(4, 3), T(4)),
            Sample(T(2, 0), T(4, 0), T(4)),
        ],
        INEXACT,
        [
            refused((2, 3), (4, 5), "cannot be multiplied (2x3 and 5x4)"),
            Bad(Sample(T(2, 2), DOUBLE), RuntimeError, "same dtype"),
        ],
    ),
    Op("outer", np.outer, pairs(((2,), (3,)), ((0,), (2,))), ALL, [refused((2, 1), (2,), "1-D")]),
    Op(
        "inner",
        np.inner,
        pairs(((2, 3), (2, 1, 3)), ((3,), (3,)), ((), (2,))),
        INEXACT,
        [refused((2, 3), (1,), "the last dimension must match")],
    ),
    Op("kron", np.kron, pairs(((2, 3), (2, 2)), ((2,), (2, 1, 2)), ((), ()), ((0, 2), (3,))), ALL),
    Op(
        "tensordot",
        lambda a, b, dims=2: np.tensordot(a, b, dims),
        [
            Sample(T(2, 3, 2), T(3, 2, 4)),
            Sample(T(2, 3, 4), T(4, 1, 2), dims=([0, -1], [2, 0])),
            Sample(T(2), T(3), dims=0),
            Sample(T(2, 0), T(0, 3), dims=1),
        ],
        INEXACT,
        [
            refused((2, 3), (3, 2), "contracted dimensions need to match"),
            Bad(Sample(T(2), T(2), dims=-1), RuntimeError, "dims >= 0"),
            Bad(Sample(T(2), T(2), dims=([0], [])), RuntimeError, "same length"),
        ],
    ),
    Op(
        "trace",
        np.trace,
        [Sample(T(3, 3)), Sample(T(2, 4)), Sample(T(0, 2))],
        INEXACT,
        [Bad(Sample(T(3)), RuntimeError, "expected a matrix")],
    ),
    Op(
        "linalg.cross",
        lambda a, b, dim=-1: cross(a, b, dim),
        [Sample(T(2, 3), T(1, 3)), Sample(T(3, 2), T(3, 2), dim=0), Sample(T(0, 3), T(0, 3))],
        INEXACT,
        [refused((2,), (2,), "must have length 3"), refused((3,), (1, 3), "number of dimensions")],
    ),
    Op("cross", cross, [Sample(T(2, 3, 3), T(2, 3, 3)), Sample(T(3, 3), T(3, 3), 1)], INEXACT),
    Op(
        "einsum",
        einsum,
        [
            Sample("bij,bkj->kbi", T(2, 3, 4), T(2, 2, 4)),
            Sample("...i, ...i", T(2, 1, 3), T(4, 3)),
            Sample("iji,jk->k", T(2, 3, 2), T(3, 2)),
            Sample("ij,kl,jk", [T(2, 3), T(4, 2), T(3, 4)]),
            Sample("ij,j->i", T(2, 1), T(3)),
            Sample("bA,->", T(2, 3), T()),
            Sample("i,j", T(2), T(0)),
            Sample(T(2, 3), [..., 1], T(3, 2), [1, 0], [0, ...]),
        ],
        INEXACT,
        [
            Bad(Sample("i,j", T(2)), RuntimeError, "fewer operands"),
            Bad(Sample("i", T(2), T(2)), RuntimeError, "more operands"),
            Bad(Sample("ij", T(2)), RuntimeError, "number of subscripts in the equation (2)"),
            Bad(Sample("1", T(2)), RuntimeError, "invalid subscript"),
            Bad(Sample("...i...", T(2)), RuntimeError, "ellipsis"),
            Bad(Sample("i->j", T(2)), RuntimeError, "output subscript j does not appear"),
            Bad(Sample("i->ii", T(2)), RuntimeError, "appears more than once"),
            Bad(Sample("ii", T(2, 3)), RuntimeError, "subscript i is repeated"),
            Bad(Sample("i,i", T(2), T(3)), RuntimeError, "does not broadcast"),
            Bad(Sample(T(2), [52]), ValueError, "valid range"),
            Bad(Sample("i"), ValueError, "at least one operand"),
        ],
        view=True,
    ),
]
