"""Solvers, decompositions and functions of square matrices.

An op that reads one triangle is called on the Hermitian part of its sample, so that finite
differences agree with its gradient. Vectors that are fixed only up to a phase enter through
products in which it cancels.
"""

import numpy as np
import scipy.linalg

from .schema import COMPLEX, WIDE, Bad, Op, Sample, T

DTYPES = WIDE + COMPLEX
SINGULAR = np.array([[[1.0, 0], [0, 1]], [[1, 2], [2, 4]]])


def adjoint(a):
    return a.conj().mT


def hermitian(a):
    return (a + adjoint(a)) / 2


def dominant(*shape):
    """Well conditioned, and so are its triangles. Its Hermitian part is positive definite."""
    return T(*shape, low=-1, high=1, shaped=lambda a: a + 4 * np.eye(*shape[-2:]))


def invertible(*shape):
    """Well conditioned, with a positive determinant at size 3, and in need of pivoting."""
    shift = 4 * np.roll(np.eye(shape[-1]), 1, 0)
    return T(*shape, low=-1, high=1, shaped=lambda a: a + shift)


def squares(make):
    return [Sample(make(*shape)) for shape in ((2, 3, 3), (2, 2), (1, 1), (0, 2, 2), (2, 0, 0))]


def rectangles(**options):
    shapes = (2, 4, 2), (3, 3), (2, 4), (0, 2, 3), (3, 0)
    return [Sample(T(*shape), **options) for shape in shapes]


def not_square(*rest, **options):
    return [
        Bad(Sample(T(2, 3), *rest, **options), RuntimeError, "must be batches of square matrices"),
        Bad(Sample(T(3), *rest, **options), RuntimeError, "must have at least 2 dimensions"),
    ]


BAD_DTYPES = [
    Bad(Sample(T(2, 2)), RuntimeError, "Expected a floating point or complex tensor", "int64"),
    Bad(Sample(T(2, 2)), RuntimeError, "Low precision dtypes not supported", "float16"),
]
BAD_SQUARES = not_square() + BAD_DTYPES


def solve(a, b, left=True):
    if b.ndim == 1 or b.shape == a.shape[:-1]:
        return np.linalg.solve(a, b[..., None])[..., 0]
    return np.linalg.solve(a, b) if left else b @ np.linalg.inv(a)


def solve_triangular(a, b, upper, left=True, unitriangular=False):
    a = np.triu(a) if upper else np.tril(a)
    inverse = np.linalg.inv(np.where(np.eye(a.shape[-1]) * unitriangular, 1, a))
    return inverse @ b if left else b @ inverse


def triangle(lib, a, upper):
    return lib.triu(a) if upper else lib.tril(a)


def factored(a, upper=False):
    a = triangle(np, a, upper)
    return adjoint(a) @ a if upper else a @ adjoint(a)


def cholesky(a, upper=False):
    return np.linalg.cholesky(hermitian(a), upper=upper)


def eigh(lib, a, **options):
    values, vectors = lib.linalg.eigh(hermitian(a), **options)
    return values, vectors * vectors[..., :1, :].conj()


def svd(lib, a, full_matrices=True):
    U, S, Vh = lib.linalg.svd(a, full_matrices)
    rank = S.shape[-1]
    assert (U.shape[-1], Vh.shape[-2]) == (a.shape[-2:] if full_matrices else (rank, rank))
    return S, U[..., :rank, None] * Vh[..., None, :rank, :]


def legacy_svd(lib, a, **options):
    U, S, V = lib.svd(a, **options)
    return S, U @ adjoint(V)


def polar_factor(a):
    U, S, Vh = np.linalg.svd(a, False)
    return S, U @ Vh


def pinv(a, rcond=None, hermitian=False, atol=None, rtol=None):
    return np.linalg.pinv(a)


def logdet(a):
    return np.log(np.linalg.det(a))


SOLVERS = [
    Op(
        "linalg.solve",
        solve,
        [
            Sample(invertible(2, 1, 3, 3), T(2, 3, 2)),
            Sample(invertible(2, 3, 3), T(2, 3)),
            Sample(invertible(2, 3, 3), T(3)),
            Sample(invertible(3, 3), T(2, 2, 3), left=False),
            Sample(invertible(0, 0), T(0, 2)),
            Sample(invertible(2, 2), T(2, 0)),
        ],
        DTYPES,
        [
            *not_square(T(2, 1)),
            Bad(Sample(T(2, 2), T(3, 1)), RuntimeError, "for the equation AX = B (2x2 and 3x1)"),
            Bad(Sample(T(2, 2), np.ones((2, 1))), RuntimeError, "same dtype"),
            Bad(Sample(SINGULAR, np.ones(2)), RuntimeError, "(Batch element 1): The solver failed"),
        ],
    ),
    Op(
        "linalg.solve_triangular",
        solve_triangular,
        [
            Sample(dominant(2, 1, 3, 3), T(2, 3, 2), upper=True),
            Sample(dominant(3, 3), T(2, 3), upper=False, left=False),
            Sample(dominant(3, 3), T(3, 1), upper=False, unitriangular=True),
            Sample(dominant(2, 2), T(9, 2, 1), upper=True, unitriangular=True),
            Sample(dominant(9, 2, 2), T(2, 2), upper=False),
            Sample(dominant(0, 0), T(0, 2), upper=True),
        ],
        DTYPES,
        [
            *not_square(T(2, 1), upper=True),
            Bad(Sample(T(2, 2), T(2), upper=True), RuntimeError, "B must have at least 2"),
        ],
    ),
    Op(
        "linalg.inv",
        np.linalg.inv,
        squares(invertible),
        DTYPES,
        [*BAD_SQUARES, Bad(Sample(SINGULAR[1]), RuntimeError, "The diagonal element 2 is zero")],
    ),
    Op("inverse", np.linalg.inv, squares(invertible)[:1], WIDE),
    Op(
        "linalg.cholesky",
        cholesky,
        [*squares(dominant), Sample(dominant(3, 3), upper=True)],
        DTYPES,
        [Bad(Sample(SINGULAR), RuntimeError, "the leading minor of order 2 is not positive")],
        call=lambda lib, a, **options: lib.linalg.cholesky(hermitian(a), **options),
    ),
    Op(
        "linalg.cholesky_ex",
        lambda a: (cholesky(a), np.zeros(a.shape[:-2], int)),
        squares(dominant),
        WIDE,
        [Bad(Sample(SINGULAR, check_errors=True), RuntimeError, "(Batch element 1)")],
        call=lambda lib, a, **options: lib.linalg.cholesky_ex(hermitian(a), **options),
    ),
    Op(
        "cholesky",
        cholesky,
        [Sample(dominant(3, 3), True)],
        WIDE,
        call=lambda lib, a, upper: lib.cholesky(hermitian(a), upper),
    ),
    Op(
        "cholesky_solve",
        lambda b, a, upper=False: np.linalg.solve(factored(a, upper), b),
        [
            Sample(T(2, 3, 2), dominant(3, 3)),
            Sample(T(3, 1), dominant(2, 3, 3), True),
            Sample(T(2, 0), dominant(2, 2)),
        ],
        DTYPES,
        [Bad(Sample(T(3, 1), T(2, 2)), RuntimeError, "Incompatible shapes")],
        call=lambda lib, b, a, upper=False: lib.cholesky_solve(b, triangle(lib, a, upper), upper),
    ),
    Op(
        "cholesky_inverse",
        lambda a, upper=False: np.linalg.inv(factored(a, upper)),
        [Sample(dominant(2, 3, 3)), Sample(dominant(2, 2), True)],
        WIDE,
        call=lambda lib, a, upper=False: lib.cholesky_inverse(triangle(lib, a, upper), upper),
    ),
]

DECOMPOSITIONS = [
    Op(
        "linalg.eigh",
        lambda a, **options: eigh(np, a, **options),
        [*squares(T), Sample(T(3, 3), UPLO="U")],
        DTYPES,
        [Bad(Sample(T(2, 2), UPLO="X"), RuntimeError, "Expected UPLO argument to be 'L' or 'U'")],
        call=eigh,
        slack=4,
    ),
    Op(
        "linalg.eigvalsh",
        lambda a: np.linalg.eigvalsh(hermitian(a)),
        squares(T),
        DTYPES,
        call=lambda lib, a: lib.linalg.eigvalsh(hermitian(a)),
    ),
    Op(
        "linalg.svd",
        lambda a, **options: svd(np, a, **options),
        rectangles(full_matrices=False) + rectangles(),
        DTYPES,
        [
            Bad(Sample(T(3)), RuntimeError, "at least 2 dimensions"),
            Bad(Sample(np.full((2, 2), np.nan)), RuntimeError, "failed to converge"),
        ],
        call=svd,
        slack=4,
    ),
    Op("svd", polar_factor, rectangles()[:3], DTYPES, call=legacy_svd, slack=4),
    Op("linalg.svdvals", np.linalg.svdvals, rectangles(), DTYPES, BAD_DTYPES),
    Op(
        "linalg.qr",
        np.linalg.qr,
        [*rectangles()[:4], Sample(T(2, 3), "complete")],
        DTYPES,
        [Bad(Sample(T(2, 2), "raw"), RuntimeError, "unrecognized mode 'raw'")],
        slack=4,
    ),
    Op("linalg.pinv", pinv, [*rectangles(), Sample(T(2, 3), atol=1e-3)], DTYPES, slack=4),
    Op(
        "linalg.pinv",
        lambda a: np.linalg.pinv(hermitian(a)),
        squares(invertible),
        DTYPES,
        variant="hermitian",
        call=lambda lib, a: lib.linalg.pinv(hermitian(a), hermitian=True),
        slack=4,
    ),
    Op(
        "pinverse",
        lambda a, b: np.linalg.pinv(a @ b, 1e-5),
        [Sample(T(4, 2), T(2, 3)), Sample(T(2, 1), T(1, 3))],
        WIDE,
        variant="low-rank",
        call=lambda lib, a, b: lib.pinverse(a @ b, 1e-5),
        slack=4,
    ),
]

FUNCTIONS = [
    Op("linalg.det", np.linalg.det, squares(invertible), DTYPES, BAD_SQUARES),
    Op("det", np.linalg.det, squares(invertible)[:1], WIDE),
    Op("linalg.slogdet", np.linalg.slogdet, squares(invertible), DTYPES, BAD_SQUARES),
    Op("slogdet", np.linalg.slogdet, squares(invertible)[:1], WIDE),
    Op("logdet", logdet, squares(dominant), DTYPES),
    Op(
        "matrix_power",
        np.linalg.matrix_power,
        [Sample(invertible(2, 3, 3), n) for n in (5, -2, 0, 1)],
        DTYPES,
        not_square(2),
    ),
    Op(
        "matrix_exp",
        lambda a: scipy.linalg.expm(a) if a.size else a,
        [*squares(T), Sample(T(2, 2, 2, shaped=lambda a: a * [[[0.1]], [[3]]]))],
        DTYPES,
        not_square() + BAD_DTYPES[:1],
        slack=2,
    ),
]

RECORDS = SOLVERS + DECOMPOSITIONS + FUNCTIONS
