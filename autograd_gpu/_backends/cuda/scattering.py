"""Writing at places that arrays of indices give: with atomics, or in a fixed order."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from .. import determinism
from ..layout import broadcast_strides, coalesce, element_strides
from ..types import FLOAT32, Array
from . import half_sums
from .arguments import layout_struct, rank_class
from .chip import adds_packs
from .indexing import Places, launch_over, places_along, places_at, slice_offsets
from .launcher import Kernel, cover
from .pointwise import assign, cast, copy, shares_memory
from .recipes import planned_once
from .sorting import argsort

_scatter = Kernel.from_file("indexing.cu", "scatter")
_in_order = Kernel.from_file("indexing.cu", "scatter_in_order")


def _unshared(target: Array, array: Array) -> Array:
    return copy(array) if shares_memory(target, array) else array


def _write_in_order(target: Array, values: Array, combine: str, places: Places) -> None:
    """Only the places that can repeat are sorted: for ``index_add``, one for each slice."""
    if 0 in places.shape:
        return
    steps = broadcast_strides(values.shape, element_strides(values), places.shape)
    offsets = slice_offsets(places)
    parts = places.part(True, steps), places.part(False, steps, places.strides)
    walks = [coalesce(sizes, rows) for sizes, *rows in parts]
    rank = rank_class(*[sizes for sizes, _ in walks])
    _in_order[target.dtype, rank, combine.upper()](
        *cover(math.prod(places.shape)),
        *(values, target, offsets, argsort(offsets, 0, False, offsets.size)),
        *[layout_struct(*each, rank) for each in walks],
    )


def _write_atomically(target: Array, values: Array, combine: str, places: Places) -> None:
    may_pack = combine == "store" or (combine == "sum" and adds_packs(target))
    launch_over(_scatter, values, target, places, combine.upper(), values.dtype, may_pack=may_pack)


def _write(target: Array, values: Array, combine: str, locate: Callable[[Array], Places]) -> Array:
    """Store, or reduce with, ``values`` at the places that ``locate`` finds in ``target``."""
    places, is_integral = locate(target), target.dtype.kind in "biu"
    # Integers combine to the same result in any order.
    if determinism.is_required() and (combine == "store" or not is_integral):
        _write_in_order(target, values, combine, places)
    elif combine == "store" or target.itemsize >= 4:
        _write_atomically(target, values, combine, places)
    elif combine == "sum" and not is_integral and half_sums.pays(target.size, *places.counts()):
        half_sums.add(target, values, places)
    else:  # there are no narrower atomics
        wide = cast(target, np.dtype(np.int32) if is_integral else FLOAT32)
        _write_atomically(
            wide, values, combine, places if target.flags.c_contiguous else locate(wide)
        )
        assign(target, wide)
    return target


@planned_once
def _write_along(
    name: str, target: Array, dim: int, index: Array, src: Array, combine: str
) -> Array:
    return _write(target, src, combine, partial(places_along, name, dim=dim, index=index))


@planned_once
def _write_at(target: Array, dim: int, values: Array, combine: str, *indices: Array) -> Array:
    return _write(
        target, values, combine, partial(places_at, "index_put", dim=dim, indices=indices)
    )


def scatter_(input: Array, dim: int, index: Array, src: Array, accumulate: bool, name: str) -> None:
    index, src = _unshared(input, index), _unshared(input, src)
    _write_along(name, input, dim, index, src, "sum" if accumulate else "store")


def scatter_reduce(input: Array, dim: int, index: Array, src: Array, reduce: str) -> Array:
    return _write_along("scatter_reduce", copy(input), dim, index, src, reduce)


def index_put_(
    input: Array, dim: int, indices: Sequence[Array], values: Array, accumulate: bool
) -> None:
    _write_at(input, dim, _unshared(input, values), "sum" if accumulate else "store", *indices)
