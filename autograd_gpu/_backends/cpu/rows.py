"""Work on the rows of NumPy matrices.

NumPy restarts its inner loop for each row, which for short rows costs more than the arithmetic.
These functions take ways that do not: BLAS, ``argmax``, and operands that are spread out first.
"""

import functools

import numpy as np

from ..types import Array, ArrayType
from .reductions import total

_SHORT = 1024  # columns
_FEW = 2048  # elements; for so few, the way with the fewest calls wins
_PIECE = 2**17  # elements; a few such temporaries stay in the cache
_SWAMPING = 16  # standard deviations, as in ``kernels/cpu/vector.h``


@functools.lru_cache(maxsize=64)
def _ones(count: int, dtype: ArrayType) -> Array:
    return np.ones(count, dtype)


def row_sums(rows: Array) -> Array:
    if rows.shape[1] > _SHORT:
        return total(rows, (1,), False, rows.dtype)
    return rows.dot(_ones(rows.shape[1], rows.dtype))


def column_sums(rows: Array) -> Array:
    if len(rows) > _SHORT:
        return total(rows, (0,), False, rows.dtype)
    return _ones(len(rows), rows.dtype).dot(rows)


def row_maxima(rows: Array) -> Array:
    if not 0 < rows.shape[1] <= _SHORT:
        return rows.max(1, initial=-np.inf)
    return rows[np.arange(len(rows)), rows.argmax(1)]


def each_row(ufunc: np.ufunc, rows: Array, values: Array, out: Array | None = None) -> Array:
    """``ufunc(rows, values[:, None], out)``."""
    if rows.shape[1] > _SHORT or not _FEW < rows.size <= _PIECE:
        return ufunc(rows, values[:, None], out)
    spread = values.repeat(rows.shape[1]).reshape(rows.shape)
    return ufunc(rows, spread, spread if out is None else out)


def is_swamped(means: Array, squares: Array, count: int) -> Array:
    """Where a mean is so far from zero that its rounding error would show in the deviations."""
    return means * means * (count / _SWAMPING**2) > squares


def center(rows: Array, means: Array, out: Array) -> Array:
    """Fill in ``means``, and the deviations from them in ``out``. Return their sums of squares."""
    columns = rows.shape[1]
    each_row(np.subtract, rows, np.divide(row_sums(rows), columns, means), out)
    squares = np.vecdot(out, out)
    (swamped,) = is_swamped(means, squares, columns).nonzero()
    if swamped.size:
        means[swamped] += row_sums(out[swamped]) / columns
        out[swamped] = deviations = rows[swamped] - means[swamped, None]
        squares[swamped] = np.vecdot(deviations, deviations)
    return squares


def outer(column: Array, row: Array, out: Array | None = None) -> Array:
    """BLAS is several times faster at this, if its inner size is more than one."""
    left, right = np.zeros((len(column), 2), row.dtype), np.zeros((2, len(row)), row.dtype)
    left[:, 0], right[0] = column, row
    return np.matmul(left, right, out)


def pieces(rows: Array) -> list[slice]:
    """Runs of rows, each of which is small enough to stay in the cache between steps."""
    step = max(_PIECE // max(rows.shape[1], 1), 1)
    return [slice(start, start + step) for start in range(0, len(rows), step)]
