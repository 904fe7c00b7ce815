import numpy as np
import scipy.spatial

from .schema import COMPLEX, FLOATS, WIDE, Attr, Bad, Op, Sample, T

INF = float("inf")
INEXACT = FLOATS + COMPLEX


def vector_norm(x, ord=2, dim=None, keepdim=False, dtype=None):
    return np.linalg.vector_norm(x, ord=ord, axis=dim, keepdims=keepdim)


def linalg_norm(x, ord=None, dim=None, keepdim=False):
    return np.linalg.norm(x, ord, dim, keepdim)


def matrix_norm(x, ord="fro", dim=(-2, -1), keepdim=False):
    return np.linalg.norm(x, ord, dim, keepdim)


def norm(x, p="fro", dim=None, keepdim=False):
    if p == "nuc":
        return np.linalg.norm(x, p, dim, keepdim)
    return vector_norm(x, 2 if p in ("fro", None) else p, dim, keepdim)


def cdist(x1, x2, p=2, compute_mode=None):
    def between(a, b):
        return scipy.spatial.distance.cdist(a, b, "minkowski", p=p)

    return np.vectorize(between, signature="(p,m),(r,m)->(p,r)")(x1, x2)


RECORDS = [
    Op(
        "linalg.vector_norm",
        vector_norm,
        [
            Sample(T(3, 4)),
            Sample(T(2, 3, 4), dim=(0, 2), keepdim=True),
            *(Sample(T(3, 4), ord, -1) for ord in (0, 1, 3, 0.5, -2, INF, -INF)),
            Sample(T()),
            Sample(T(0, 3), dim=0),
        ],
        INEXACT,
        [
            Bad(Sample(T(2)), RuntimeError, "Expected a floating point or complex", "int64"),
            Bad(Sample(T(0), INF), RuntimeError, "does not have an identity"),
            Bad(Sample(T(2), "fro"), TypeError, "order of norm"),
            Bad(Sample(T(2), dtype=Attr("float16")), RuntimeError, "without narrowing"),
            Bad(Sample(T(2), dtype=Attr("complex64")), RuntimeError, "should be real"),
            Bad(Sample(T(2), dim=1), IndexError, "out of range"),
        ],
    ),
    Op(
        "linalg.vector_norm",
        vector_norm,
        [Sample(T(3, 4), dtype=Attr("float64"))],
        WIDE,
        variant="dtype",
        casts=True,
    ),
    Op(
        "linalg.matrix_norm",
        matrix_norm,
        [
            Sample(T(2, 3, 4)),
            *(Sample(T(3, 2, 4), ord, (2, 0), ord > 0) for ord in (1, -1, INF, -INF)),
            Sample(T(0, 3), 1),
        ],
        INEXACT,
        [
            Bad(Sample(T(3)), RuntimeError, "at least 2 dimensions"),
            Bad(Sample(T(2, 2), 3), RuntimeError, "Order 3 not supported"),
            Bad(Sample(T(2, 2), dim=(0,)), RuntimeError, "dim must be a 2-tuple"),
        ],
    ),
    Op(
        "linalg.matrix_norm",
        matrix_norm,
        [Sample(T(3, 2, 4), "nuc", (2, 0), True), Sample(T(3, 2), 2), Sample(T(2, 2, 3), -2)],
        WIDE + COMPLEX,
        variant="singular-values",
    ),
    Op(
        "linalg.norm",
        linalg_norm,
        [
            Sample(T(2, 3, 2)),
            Sample(T(4), 3),
            Sample(T(3, 4), 1),
            Sample(T(3, 4), 1, 0, True),
            Sample(T(2, 3, 2), "fro", (0, 1)),
        ],
        errors=[
            Bad(Sample(T(2, 2, 2), 2), RuntimeError, "must be 1D or 2D"),
            Bad(Sample(T(2, 2, 2), dim=(0, 1, 2)), RuntimeError, "of length 1 or 2"),
        ],
    ),
    Op(
        "norm",
        norm,
        [
            Sample(T(2, 3, 2)),
            Sample(T(3, 4), 1),
            Sample(T(2, 3, 2), None, (0, 2), True),
            Sample(T(3, 4), "nuc"),
        ],
        WIDE,
        [Bad(Sample(T(2, 2, 2), "nuc"), RuntimeError, "2-tuple")],
    ),
    Op(
        "dist",
        lambda a, b, p=2: vector_norm(a - b, p),
        [Sample(T(2, 3), T(3)), Sample(T(4), T(4), 3)],
    ),
    Op(
        "cdist",
        cdist,
        [
            Sample(T(2, 1, 2, 3), T(2, 4, 3)),
            Sample(T(2, 2, 3), T(4, 3), compute_mode="use_mm_for_euclid_dist"),
            *(Sample(T(2, 3), T(4, 3), p) for p in (1, 3, INF)),
            Sample(T(0, 3), T(2, 3)),
        ],
        errors=[
            Bad(Sample(T(2, 3), T(2, 1)), RuntimeError, "same number of columns"),
            Bad(Sample(T(3), T(2, 3)), RuntimeError, "at least 2D"),
            Bad(Sample(T(2, 3), T(2, 3), -1), RuntimeError, "non-negative p"),
            Bad(Sample(T(2, 3), T(2, 3)), RuntimeError, "floating-point", "int64"),
            Bad(Sample(T(2, 3), T(2, 3), compute_mode="x"), ValueError, "not a valid value"),
        ],
    ),
]
