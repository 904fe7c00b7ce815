"""Gathering and scattering by arrays of indices."""

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from ..._codegen.formula import Formula
from ..cpu.indexing import out_of_bounds
from ..layout import broadcast_shapes, broadcast_strides, element_strides, span
from ..types import BOOL, INT64, Array, Shape
from . import faults
from .arguments import Walk
from .assembly import arange
from .launcher import Kernel, cover
from .memory import empty
from .pointwise import assign, cast, contiguous, copy, evaluate, full, shares_memory
from .reductions import scan
from .transfer import download

_gather = Kernel.from_file("indexing.cu", "gather")
_scatter = Kernel.from_file("indexing.cu", "scatter")
_assert_all = Kernel.from_file("indexing.cu", "assert_all")
_fold_index = Kernel.from_file("indexing.cu", "fold_index")


class _Places(NamedTuple):
    """Elements of an array, arranged in ``shape``: each at ``strides`` plus ``ids * stride``."""

    shape: Shape
    strides: Shape
    ids: Array
    id_strides: Shape
    size: int
    stride: int
    fault: int


def _fault(name: str, dim: int) -> int:
    return faults.register(*out_of_bounds(name, dim))


def _along(name: str, array: Array, dim: int, index: Array) -> _Places:
    strides = list(element_strides(array))
    stride, strides[dim] = strides[dim], 0
    ids = index, element_strides(index)
    return _Places(index.shape, tuple(strides), *ids, array.shape[dim], stride, _fault(name, dim))


def _at(name: str, array: Array, dim: int, indices: Sequence[Array]) -> _Places:
    """The places of ``array[:, ..., :, *indices]`` with ``dim`` leading slices."""
    strides, end = element_strides(array), dim + len(indices)
    shape = broadcast_shapes(name, [index.shape for index in indices])
    offsets = empty(shape, INT64)
    for axis, index in enumerate(indices, dim):
        steps = broadcast_strides(index.shape, element_strides(index), shape)
        walk = Walk.over(shape, [element_strides(offsets), steps])
        fault = _fault(name, axis)
        _fold_index[index.dtype, walk.index_type, walk.rank](
            *cover(offsets.size),
            *(offsets, index, walk.layout, array.shape[axis], strides[axis], axis == dim, fault),
        )
    before, after = (0,) * dim, (0,) * (array.ndim - end)
    return _Places(
        array.shape[:dim] + shape + array.shape[end:],
        strides[:dim] + (0,) * len(shape) + strides[end:],
        offsets,
        before + element_strides(offsets) + after,
        span(array.shape[dim:end], strides[dim:end]),
        1,
        _fault(name, dim),
    )


def _launch(kernel: Kernel, packed: Array, indexed: Array, places: _Places, *flags: str) -> None:
    steps = broadcast_strides(packed.shape, element_strides(packed), places.shape)
    walk = Walk.over(places.shape, [steps, places.id_strides, places.strides])
    kernel[(indexed.dtype, places.ids.dtype, walk.index_type, walk.rank, *flags)](
        *cover(math.prod(places.shape)),
        *(packed, places.ids, indexed, walk.layout, places.size, places.stride, places.fault),
    )


def _read(source: Array, places: _Places) -> Array:
    out = empty(places.shape, source.dtype)
    _launch(_gather, out, source, places)
    return out


def gather(input: Array, dim: int, index: Array) -> Array:
    return _read(input, _along("gather", input, dim, index))


def index_select(input: Array, dim: int, index: Array) -> Array:
    shape = (*input.shape[:dim], len(index), *input.shape[dim + 1 :])
    steps = tuple([element_strides(index)[0] * (axis == dim) for axis in range(input.ndim)])
    places = _along("index_select", input, dim, index)
    return _read(input, places._replace(shape=shape, id_strides=steps))


def index(input: Array, dim: int, indices: Sequence[Array]) -> Array:
    return _read(input, _at("index", input, dim, indices))


def _unshared(target: Array, array: Array) -> Array:
    return copy(array) if shares_memory(target, array) else array


def _write(input: Array, values: Array, combine: str, locate: Callable[[Array], _Places]) -> None:
    """Store, or reduce with, ``values`` at the places that ``locate`` finds in ``input``."""
    target = input
    if combine != "store" and input.itemsize < 4:  # there are no narrower atomics
        wide = np.dtype(np.int32 if input.dtype.kind in "biu" else np.float32)
        target, values = cast(input, wide), cast(values, wide)
    _launch(_scatter, _unshared(target, values), target, locate(target), combine.upper())
    if target is not input:
        assign(input, target)


def scatter_(input: Array, dim: int, index: Array, src: Array, accumulate: bool, name: str) -> None:
    locate = partial(_along, name, dim=dim, index=_unshared(input, index))
    _write(input, src, "sum" if accumulate else "store", locate)


def scatter_reduce(input: Array, dim: int, index: Array, src: Array, reduce: str) -> Array:
    result = copy(input)
    _write(result, src, reduce, partial(_along, "scatter_reduce", dim=dim, index=index))
    return result


def index_put_(
    input: Array, dim: int, indices: Sequence[Array], values: Array, accumulate: bool
) -> None:
    locate = partial(_at, "index_put", dim=dim, indices=indices)
    _write(input, values, "sum" if accumulate else "store", locate)


def assert_all(condition: Array, message: str) -> None:
    fault = faults.register(message, RuntimeError)
    _assert_all(*cover(condition.size), contiguous(condition), condition.size, fault)


_SLOT = Formula("nonzero_slot", lambda mask, rank: np.where(mask, rank, 0))


def flat_nonzero(input: Array) -> Array:
    """Each non-zero element writes its position to slot 1, 2, ...; the others all to slot 0."""
    if not input.size:
        return empty((0,), INT64)
    mask = full(input.shape, input, BOOL).reshape(-1)
    ranks = scan("Sum", mask, 0, INT64)
    out = empty((download(ranks[-1:]).item() + 1,), INT64)
    slots = evaluate(_SLOT, (mask, ranks), INT64, INT64, mask.shape, None)
    scatter_(out, 0, slots, arange(mask.size, 0, 1, INT64), False, "nonzero")
    return copy(out[1:])
