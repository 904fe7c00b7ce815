"""Sums that keep their precision, a linear recurrence and a stable sort, on NumPy arrays."""

import functools
import math

import numpy as np

from ..layout import repeated_dims
from ..types import Array, ArrayType, Shape
from .arrays import widen

_LONGEST_CHAIN = 256  # of additions, each of which rounds
_FOLD = 32  # rows that are added at a time
_MANY_LINES = 32  # enough that a step through all of them outweighs the cost of a NumPy call
_SINGLE_PRECISION = (np.dtype(np.float32), np.dtype(np.complex64))


def _chain_length(array: Array, dims: Shape) -> int:
    """NumPy adds last dimensions that lie together in memory pairwise, and others one by one."""
    end, stride = array.ndim, array.itemsize
    while end - 1 in dims and (array.shape[end - 1] == 1 or array.strides[end - 1] == stride):
        end -= 1
        stride *= array.shape[end]
    return math.prod([array.shape[dim] for dim in dims if dim < end])


def _sum_in_stages(array: Array, dim: int, dtype: ArrayType) -> Array:
    array = array.swapaxes(0, dim)
    while len(array) > _LONGEST_CHAIN:
        whole = len(array) - len(array) % _LONGEST_CHAIN
        partial = array[:whole].reshape(-1, _LONGEST_CHAIN, *array.shape[1:]).sum(1, dtype)
        partial[0] += array[whole:].sum(0, dtype)
        array = partial
    return array.sum(0, dtype, keepdims=True).swapaxes(0, dim)


@functools.lru_cache(maxsize=256)
def _as_blocks(shape: Shape, dims: Shape) -> tuple[Shape, Shape, Shape] | None:
    """If the kept dimensions are neighbours: the sizes before them, their own, and those after."""
    kept = [dim for dim in range(len(shape)) if dim not in dims]
    if not (kept and dims) or kept[-1] - kept[0] >= len(kept):
        return None
    return shape[: kept[0]], shape[kept[0] : kept[-1] + 1], shape[kept[-1] + 1 :]


def _sum_of_rows(matrix: Array) -> Array:
    """NumPy pays for each row that it adds, so add a few long ones, each made of many."""
    while len(matrix) >= 4 * _FOLD:
        whole = len(matrix) - len(matrix) % _FOLD
        folded = np.add.reduce(matrix[:whole].reshape(_FOLD, -1)).reshape(-1, matrix.shape[1])
        if whole < len(matrix):
            folded[0] += np.add.reduce(matrix[whole:])
        matrix = folded
    return np.add.reduce(matrix)


def _sum_of_blocks(array: Array, before: Shape, kept: Shape, after: Shape) -> Array:
    if after:
        rows = array.reshape(-1, math.prod(after))
        # einsum is vectorised, but not pairwise: each of its four or more lanes is one chain.
        is_short = rows.shape[1] <= 4 * _LONGEST_CHAIN
        array = np.einsum("ij->i", rows) if is_short else np.add.reduce(rows, 1)
    return _sum_of_rows(array.reshape(-1, math.prod(kept))) if before else array


def total(array: Array, dims: Shape, keepdim: bool, dtype: ArrayType) -> Array:
    """The sum in ``dtype``, with an error that grows only as the logarithm of the count."""
    if array.size <= _LONGEST_CHAIN:
        return array.sum(dims, dtype, None, keepdim)
    is_plain = array.dtype is dtype and dtype.kind == "f" and array.flags.c_contiguous
    if is_plain and (blocks := _as_blocks(array.shape, dims)):
        before, kept, after = blocks
        shape = (1,) * len(before) + kept + (1,) * len(after) if keepdim else kept
        return _sum_of_blocks(array, *blocks).reshape(shape)
    if dtype not in _SINGLE_PRECISION or _chain_length(array, dims) <= _LONGEST_CHAIN:
        return array.sum(dims, dtype, None, keepdim)
    for dim in dims:
        array = _sum_in_stages(array, dim, dtype)
    return array if keepdim else array.squeeze(dims)


def total_to_shape(array: Array, shape: Shape) -> Array:
    """Undo the broadcasting of ``shape``."""
    return total(array, repeated_dims(shape, array.shape), False, array.dtype).reshape(shape)


def recurrence(factors: Array, terms: Array, dim: int) -> Array:
    """``result[i] = factors[i] * result[i - 1] + terms[i]`` along ``dim``."""
    factors, result = (each.swapaxes(0, dim).copy() for each in (factors, terms))
    if math.prod(result.shape[1:]) >= _MANY_LINES:
        for step in range(1, len(result)):
            result[step] += factors[step] * result[step - 1]
        return result.swapaxes(0, dim)
    distance = 1
    while distance < len(result):
        earlier = result[:-distance]
        # A product of factors may overflow where the recurrence itself only scales a zero.
        result[distance:] += np.where(earlier == 0, 0, factors[distance:] * earlier)
        factors[distance:] = factors[distance:] * factors[:-distance]
        distance *= 2
    return result.swapaxes(0, dim)


def _keys(array: Array) -> Array:
    """Signed integers that order as the elements do, with NaN last and the two zeros equal."""
    array = widen(array)
    kind = np.int64 if array.itemsize == 8 else np.int32
    if array.dtype.kind != "f":
        return array.astype(kind)
    magnitudes = np.abs(array).view(kind)
    keys = magnitudes * (1 - 2 * np.signbit(array).view(np.int8))
    keys[np.isnan(array)] = np.iinfo(kind).max
    return keys


def _smallest(keys: Array, keep: int) -> Array:
    """The positions of the ``keep`` smallest keys of each row, in order of position."""
    limit = np.partition(keys, keep - 1)[..., keep - 1 : keep]
    chosen = keys <= limit
    surplus = np.count_nonzero(chosen, -1, keepdims=True) - keep
    if surplus.any():  # drop the last of the ties
        tied = keys == limit
        chosen &= ~tied | (tied[..., ::-1].cumsum(-1)[..., ::-1] > surplus)
    return (np.flatnonzero(chosen) % keys.shape[-1]).reshape(*keys.shape[:-1], keep)


def _stable_order(keys: Array) -> Array:
    if keys.itemsize == 8 or keys.shape[-1] > 2**32:
        return keys.argsort(kind="stable")
    # With the position in its low bits each key is unique, so NumPy's vectorised sort will do.
    packed = keys.astype(np.int64, order="C")
    packed <<= 32
    packed |= np.arange(keys.shape[-1])
    packed.sort()
    return packed & 0xFFFFFFFF


def argsort(array: Array, dim: int, descending: bool, keep: int) -> Array:
    """The positions of the first ``keep`` elements in sorted order. Equal ones keep their order."""
    keys = _keys(array.swapaxes(dim, -1))
    keys = ~keys if descending else keys
    if keep == keys.shape[-1]:
        return _stable_order(keys).swapaxes(dim, -1)
    chosen = _smallest(keys, keep) if keep else np.empty((*keys.shape[:-1], 0), np.int64)
    order = _stable_order(np.take_along_axis(keys, chosen, -1))
    return np.take_along_axis(chosen, order, -1).swapaxes(dim, -1)
