"""Gathering and scattering by arrays of indices."""

import math
from collections.abc import Sequence

import numpy as np

from ..layout import contiguous_strides
from ..types import INT64, Array, Shape
from .arrays import narrow, widen

_REDUCERS = {"sum": np.add, "prod": np.multiply, "amax": np.maximum, "amin": np.minimum}


def out_of_bounds(name: str, dim: int) -> tuple[str, type[Exception]]:
    """The message, with ``{index}`` and ``{size}`` left open, and PyTorch's type for the error."""
    message = f"{name}: index {{index}} is out of bounds for dimension {dim} with size {{size}}"
    return message, RuntimeError if name.startswith(("gather", "scatter")) else IndexError


def _check_bounds(name: str, dim: int, index: Array, lowest: int, size: int) -> None:
    distinct = index[tuple([slice(None if stride else 1) for stride in index.strides])]
    if index.size and (distinct.min() < lowest or distinct.max() >= size):
        message, kind = out_of_bounds(name, dim)
        raise kind(message.format(index=index[(index < lowest) | (index >= size)][0], size=size))


def _along(name: str, array: Array, dim: int, index: Array) -> tuple[Array, ...]:
    _check_bounds(name, dim, index, 0, array.shape[dim])
    grid = np.indices(index.shape, sparse=True)
    return (*grid[:dim], index, *grid[dim + 1 :])


def _at(name: str, array: Array, dim: int, indices: Sequence[Array]) -> tuple[Array, ...]:
    for axis, index in enumerate(indices, dim):
        _check_bounds(name, axis, index, -array.shape[axis], array.shape[axis])
    return (*[slice(None)] * dim, *indices, ...)


def gather(input: Array, dim: int, index: Array) -> Array:
    return input[_along("gather", input, dim, index)]


def index_select(input: Array, dim: int, index: Array) -> Array:
    _check_bounds("index_select", dim, index, 0, input.shape[dim])
    return input.take(index, dim)


def index(input: Array, dim: int, indices: Sequence[Array]) -> Array:
    """``input[:, ..., :, *indices]``, with ``dim`` slices."""
    result = input[_at("index", input, dim, indices)]
    return result if any(each.ndim for each in indices) else result.copy()


def _positions(shape: Shape, coordinates: Sequence[Array]) -> Array:
    """Where the coordinates, which broadcast, lie in a contiguous array of ``shape``."""
    terms = zip(coordinates, contiguous_strides(shape), strict=True)
    return sum(np.multiply(each, stride, dtype=INT64) for each, stride in terms)


def _reduce_into(array: Array, positions: Array, values: Array, reduce: str) -> None:
    # `at` is many times faster on vectors than on anything else.
    wide = widen(array)
    packed = wide if wide.flags.c_contiguous else wide.copy()
    operands = np.broadcast_to(widen(values), positions.shape).ravel()
    _REDUCERS[reduce].at(packed.reshape(-1), positions.ravel(), operands)
    if packed is not array:
        array[...] = narrow(packed, array.dtype)


def _unshared(target: Array, values: Array) -> Array:
    return values.copy() if np.may_share_memory(target, values) else values


def scatter_(input: Array, dim: int, index: Array, src: Array, accumulate: bool, name: str) -> None:
    coordinates, src = _along(name, input, dim, _unshared(input, index)), _unshared(input, src)
    if accumulate:
        _reduce_into(input, _positions(input.shape, coordinates), src, "sum")
    else:
        input[coordinates] = src


def scatter_reduce(input: Array, dim: int, index: Array, src: Array, reduce: str) -> Array:
    result, coordinates = input.copy(), _along("scatter_reduce", input, dim, index)
    _reduce_into(result, _positions(input.shape, coordinates), src, reduce)
    return result


def index_put_(
    input: Array, dim: int, indices: Sequence[Array], values: Array, accumulate: bool
) -> None:
    key = _at("index_put", input, dim, [_unshared(input, each) for each in indices])
    values = _unshared(input, values)
    if not accumulate:
        input[key] = values
        return
    end = dim + len(indices)
    before, indexed, after = input.shape[:dim], input.shape[dim:end], input.shape[end:]
    from_start = [
        np.where(each < 0, each + size, each) for each, size in zip(indices, indexed, strict=True)
    ]
    rows, row_length = np.asarray(_positions(indexed, from_start)), math.prod(after)
    starts = np.add.outer(np.arange(math.prod(before)) * math.prod(indexed), rows) * row_length
    positions = np.add.outer(starts, np.arange(row_length))
    _reduce_into(input, positions.reshape(before + rows.shape + after), values, "sum")


def flat_nonzero(input: Array) -> Array:
    return np.flatnonzero(widen(input)).astype(INT64, copy=False)
