"""Sums that keep their precision, and a stable sort, on NumPy arrays."""

import math

import numpy as np

from ..types import Array, ArrayType, Shape
from .arrays import widen

_LONGEST_CHAIN = 256  # of additions, each of which rounds
_SINGLE_PRECISION = (np.dtype(np.float32), np.dtype(np.complex64))


def _chain_length(array: Array, dims: Shape) -> int:
    """NumPy adds the last dimensions of a contiguous array pairwise, and others one by one."""
    end = array.ndim
    while array.flags.c_contiguous and end - 1 in dims:
        end -= 1
    return math.prod([array.shape[dim] for dim in dims if dim < end])


def _sum_in_stages(array: Array, dim: int, dtype: ArrayType) -> Array:
    array = array.swapaxes(0, dim)
    while len(array) > _LONGEST_CHAIN:
        whole = len(array) - len(array) % _LONGEST_CHAIN
        partial = array[:whole].reshape(-1, _LONGEST_CHAIN, *array.shape[1:]).sum(1, dtype)
        partial[0] += array[whole:].sum(0, dtype)
        array = partial
    return array.sum(0, dtype, keepdims=True).swapaxes(0, dim)


def total(array: Array, dims: Shape, keepdim: bool, dtype: ArrayType) -> Array:
    """The sum in ``dtype``, with an error that grows only as the logarithm of the count."""
    if (
        array.size <= _LONGEST_CHAIN
        or dtype not in _SINGLE_PRECISION
        or _chain_length(array, dims) <= _LONGEST_CHAIN
    ):
        return array.sum(dims, dtype, None, keepdim)
    for dim in dims:
        array = _sum_in_stages(array, dim, dtype)
    return array if keepdim else array.squeeze(dims)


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


def argsort(array: Array, dim: int, descending: bool, keep: int) -> Array:
    """The positions of the first ``keep`` elements in sorted order. Equal ones keep their order."""
    keys = _keys(array.swapaxes(dim, -1))
    keys, length = ~keys if descending else keys, keys.shape[-1]
    if keys.itemsize == 8 or length > 2**32:
        return keys.argsort(kind="stable")[..., :keep].swapaxes(dim, -1).copy()
    # With the position in its low bits each key is unique, so NumPy's vectorised sort will do.
    packed = keys.astype(np.int64, order="C")
    packed <<= 32
    packed |= np.arange(length)
    if keep < length:
        packed.partition(keep)
    return (np.sort(packed[..., :keep]) & 0xFFFFFFFF).swapaxes(dim, -1)
