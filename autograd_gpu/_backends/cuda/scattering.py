"""Writing at places that arrays of indices give: with atomics, or in a fixed order."""

import math
from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from ..._codegen.formula import Formula
from .. import determinism
from ..layout import broadcast_strides, coalesce, contiguous_strides, element_strides
from ..types import BOOL, INT64, Array, Shape
from .arguments import Walk, layout_struct, rank_class
from .assembly import arange
from .chip import adds_packs
from .indexing import Places, launch_over, places_along, places_at
from .launcher import Kernel, cover
from .memory import empty
from .pointwise import assign, cast, copy, evaluate, full, shares_memory
from .scans import scan
from .sorting import argsort
from .transfer import download

_scatter = Kernel.from_file("indexing.cu", "scatter")
_offsets = Kernel.from_file("indexing.cu", "scatter_offsets")
_in_order = Kernel.from_file("indexing.cu", "scatter_in_order")


def _unshared(target: Array, array: Array) -> Array:
    return copy(array) if shares_memory(target, array) else array


def _write_in_order(target: Array, values: Array, combine: str, places: Places) -> None:
    """Only the places that can repeat are sorted: for ``index_add``, one for each slice."""
    if 0 in places.shape:
        return
    steps = broadcast_strides(values.shape, element_strides(values), places.shape)
    dims = range(len(places.shape))
    repeating = [dim for dim in dims if places.id_strides[dim] or not places.strides[dim]]
    distinct = [dim for dim in dims if dim not in repeating]

    def part(chosen: list[int], *rows: Shape) -> list[Shape]:
        return [tuple([row[dim] for dim in chosen]) for row in (places.shape, *rows)]

    shape, *strides = part(repeating, places.id_strides, places.strides)
    offsets = empty((math.prod(shape),), INT64)
    walk = Walk.over(shape, [contiguous_strides(shape), *strides])
    _offsets[places.ids.dtype, walk.index_type, walk.rank](
        *cover(offsets.size),
        *(offsets, places.ids, walk.layout, places.size, places.stride, places.fault),
    )
    parts = part(repeating, steps), part(distinct, steps, places.strides)
    walks = [coalesce(sizes, rows) for sizes, *rows in parts]
    rank = rank_class(*[sizes for sizes, _ in walks])
    _in_order[target.dtype, rank, combine.upper()](
        *cover(math.prod(places.shape)),
        *(values, target, offsets, argsort(offsets, 0, False, offsets.size)),
        *[layout_struct(*each, rank) for each in walks],
    )


def _write(input: Array, values: Array, combine: str, locate: Callable[[Array], Places]) -> None:
    """Store, or reduce with, ``values`` at the places that ``locate`` finds in ``input``."""
    target = input
    if combine != "store" and input.itemsize < 4:  # there are no narrower atomics
        wide = np.dtype(np.int32 if input.dtype.kind in "biu" else np.float32)
        target = cast(input, wide)
    values, places = _unshared(target, values), locate(target)
    # Integers combine to the same result in any order.
    if determinism.is_required() and (combine == "store" or target.dtype.kind in "fc"):
        _write_in_order(target, cast(values, target.dtype), combine, places)
    else:
        is_packed_sum = combine == "sum" and adds_packs(target)
        flags, may_pack = (combine.upper(), values.dtype), combine == "store" or is_packed_sum
        launch_over(_scatter, values, target, places, *flags, may_pack=may_pack)
    if target is not input:
        assign(input, target)


def scatter_(input: Array, dim: int, index: Array, src: Array, accumulate: bool, name: str) -> None:
    locate = partial(places_along, name, dim=dim, index=_unshared(input, index))
    _write(input, src, "sum" if accumulate else "store", locate)


def scatter_reduce(input: Array, dim: int, index: Array, src: Array, reduce: str) -> Array:
    result = copy(input)
    _write(result, src, reduce, partial(places_along, "scatter_reduce", dim=dim, index=index))
    return result


def index_put_(
    input: Array, dim: int, indices: Sequence[Array], values: Array, accumulate: bool
) -> None:
    locate = partial(places_at, "index_put", dim=dim, indices=indices)
    _write(input, values, "sum" if accumulate else "store", locate)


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
