"""Triangular solves and the LU and Cholesky factorizations of batches of NumPy matrices.

NumPy's own solvers fail as a whole if one matrix is bad and do not say which, so these call LAPACK
through SciPy.
"""

import contextlib
import importlib
import math
from typing import Any

import numpy as np

from ..types import Array


def _routine(library: str, name: str, array: Array) -> Any:
    module = importlib.import_module(f"scipy.linalg.{library}")  # slow to import, so on first use
    return getattr(module, {"f": "s", "d": "d", "F": "c", "D": "z"}[array.dtype.char] + name)


def _as_batch(array: Array) -> Array:
    return array.reshape(math.prod(array.shape[:-2]), *array.shape[-2:])


def solve_triangular(triangles: Array, values: Array, upper: bool, unit_diagonal: bool) -> Array:
    """``inverse(triangles) @ values``, for batches of one shape."""
    out, size = values.copy(), triangles.shape[-1]
    if math.prod(out.shape[:-2]) > 4 * size:  # a loop over the rows is the shorter one
        for row in reversed(range(size)) if upper else range(size):
            known = slice(row + 1, None) if upper else slice(row)
            out[..., row, None, :] -= triangles[..., row, None, known] @ out[..., known, :]
            if not unit_diagonal:
                out[..., row, :] /= triangles[..., row, row, None]
    elif out.size:
        trsm = _routine("blas", "trsm", out)
        for index in np.ndindex(out.shape[:-2]):
            # The transposed problem is column-major, as BLAS wants it.
            a, b = triangles[index].T, out[index].T
            out[index] = trsm(1, a, b, side=1, lower=upper, diag=unit_diagonal).T
    return out


def lu(matrices: Array) -> tuple[Array, Array, Array]:
    """L and U packed together, the order of the rows that they factor, and that order's sign."""
    factors, size = matrices.copy(), matrices.shape[-1]
    batch = _as_batch(factors)
    swaps = np.zeros(batch.shape[:2], np.int64)
    if factors.size:
        getrf = _routine("lapack", "getrf", factors)
        for index, matrix in enumerate(batch):
            batch[index], swaps[index], _ = getrf(matrix)
    rows, every = np.arange(size), np.arange(len(batch))
    order = np.tile(rows, (len(batch), 1))
    for row, other in enumerate(swaps.T):
        order[every, row], order[every, other] = order[every, other], order[every, row]
    sign = 1 - (swaps != rows).sum(-1) % 2 * 2
    return (
        factors,
        order.reshape(factors.shape[:-1]),
        sign.reshape(factors.shape[:-2]).astype(factors.dtype),
    )


def cholesky(matrices: Array) -> tuple[Array, Array]:
    """The lower factors, and the order of each first leading minor that is not positive, or 0."""
    info = np.zeros(matrices.shape[:-2], np.int32)
    if matrices.ndim > 2 or not matrices.size:  # NumPy's loop over a batch is the faster
        with contextlib.suppress(np.linalg.LinAlgError):
            factors = np.linalg.cholesky(matrices)
            if not np.isnan(factors).any():
                return factors, info
    factors, potrf = np.empty(matrices.shape, matrices.dtype), _routine("lapack", "potrf", matrices)
    for index in np.ndindex(info.shape):
        factors[index], info[index] = potrf(matrices[index], lower=True)
        undefined = np.isnan(factors[index].diagonal())  # OpenBLAS lets NaN pass
        if undefined.any():
            info[index] = undefined.argmax() + 1
    return factors, info
