"""Finding the places that arrays of indices give, and reading there."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..cpu.indexing import out_of_bounds
from ..layout import (
    broadcast_shapes,
    broadcast_strides,
    coalesce,
    contiguous_strides,
    element_strides,
    span,
)
from ..types import INT64, Array, Shape
from . import faults
from .arguments import Walk
from .launcher import WORTH_COMPILING, Kernel, TemplateArgument, cover
from .memory import empty
from .packs import Strided, pack_width
from .pointwise import contiguous
from .recipes import planned_once

_gather = Kernel.from_file("indexing.cu", "gather")
_assert_all = Kernel.from_file("indexing.cu", "assert_all")
_offsets = Kernel.from_file("indexing.cu", "scatter_offsets")
_fold_index = Kernel.from_file("indexing.cu", "fold_index")


class Places(NamedTuple):
    """Elements of an array, arranged in ``shape``: each at ``strides`` plus ``ids * stride``."""

    shape: Shape
    strides: Shape
    ids: Array
    id_strides: Shape
    size: int
    stride: int
    fault: int
    unit: int  # divides each ``id * stride``

    def dims(self, repeating: bool) -> list[int]:
        """Those along which a place may come again, or else the others."""
        pairs = enumerate(zip(self.id_strides, self.strides, strict=True))
        return [dim for dim, (of_ids, own) in pairs if bool(of_ids or not own) == repeating]

    def part(self, repeating: bool, *strides: Shape) -> list[Shape]:
        """The shape and each of ``strides``, in those dimensions only."""
        dims = self.dims(repeating)
        return [tuple([row[dim] for dim in dims]) for row in (self.shape, *strides)]

    def counts(self) -> tuple[int, int]:
        """The slices, and all elements. A slice has the dimensions that cannot repeat, as a row."""
        return math.prod(self.part(True)[0]), math.prod(self.shape)


def _fault(name: str, dim: int) -> int:
    return faults.register(*out_of_bounds(name, dim))


def places_along(name: str, array: Array, dim: int, index: Array) -> Places:
    strides = list(element_strides(array))
    stride, strides[dim] = strides[dim], 0
    ids = index, element_strides(index)
    size, fault = array.shape[dim], _fault(name, dim)
    return Places(index.shape, tuple(strides), *ids, size, stride, fault, stride)


def places_of_slices(name: str, array: Array, dim: int, index: Array) -> Places:
    shape = (*array.shape[:dim], len(index), *array.shape[dim + 1 :])
    steps = tuple([element_strides(index)[0] * (axis == dim) for axis in range(array.ndim)])
    return places_along(name, array, dim, index)._replace(shape=shape, id_strides=steps)


def places_at(name: str, array: Array, dim: int, indices: Sequence[Array]) -> Places:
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
    return Places(
        array.shape[:dim] + shape + array.shape[end:],
        strides[:dim] + (0,) * len(shape) + strides[end:],
        offsets,
        before + element_strides(offsets) + after,
        span(array.shape[dim:end], strides[dim:end]),
        1,
        _fault(name, dim),
        math.gcd(*strides[dim:end]),
    )


def slice_offsets(places: Places) -> Array:
    """Where each slice starts, or -1 for a bad index."""
    shape, *strides = places.part(True, places.id_strides, places.strides)
    offsets = empty((math.prod(shape),), INT64)
    walk = Walk.over(shape, [contiguous_strides(shape), *strides])
    _offsets[places.ids.dtype, walk.index_type, walk.rank](
        *cover(offsets.size),
        *(offsets, places.ids, walk.layout, places.size, places.stride, places.fault),
    )
    return offsets


def walk_places(
    packed: Array, indexed: Array, places: Places, *more_strides: Shape, may_pack: bool = True
) -> tuple[Walk, int]:
    """Also the width of an item: a pack, if the places lie in aligned runs with one index each."""
    steps = broadcast_strides(packed.shape, element_strides(packed), places.shape)
    rows = [steps, places.id_strides, places.strides, *more_strides]
    (shape, strides), width = coalesce(places.shape, rows), 1
    if may_pack and not strides[1][-1] and math.prod(shape) >= WORTH_COMPILING:
        sides = zip((packed, indexed), strides[:3:2], strict=True)
        arrays = [Strided(array.itemsize, own, array.data.ptr) for array, own in sides]
        width = pack_width(arrays, -1, len(arrays), math.gcd(shape[-1], places.unit))
        shape = (*shape[:-1], shape[-1] // width)
        strides = [(*own[:-1], own[-1] * width) for own in strides]
    return Walk.over(shape, strides), width


def launch_over(
    kernel: Kernel,
    packed: Array,
    indexed: Array,
    places: Places,
    *flags: TemplateArgument,
    may_pack: bool = True,
) -> None:
    walk, width = walk_places(packed, indexed, places, may_pack=may_pack)
    kernel[(indexed.dtype, places.ids.dtype, walk.index_type, walk.rank, width, *flags)](
        *cover(math.prod(places.shape) // width),
        *(packed, places.ids, indexed, walk.layout, places.size, places.stride, places.fault),
    )


def _read(source: Array, places: Places) -> Array:
    out = empty(places.shape, source.dtype)
    launch_over(_gather, out, source, places)
    return out


@planned_once
def gather(input: Array, dim: int, index: Array) -> Array:
    return _read(input, places_along("gather", input, dim, index))


@planned_once
def index_select(input: Array, dim: int, index: Array) -> Array:
    return _read(input, places_of_slices("index_select", input, dim, index))


@planned_once
def _index(input: Array, dim: int, *indices: Array) -> Array:
    return _read(input, places_at("index", input, dim, indices))


def index(input: Array, dim: int, indices: Sequence[Array]) -> Array:
    return _index(input, dim, *indices)


def assert_all(condition: Array, message: str) -> None:
    fault = faults.register(message, RuntimeError)
    _assert_all(*cover(condition.size), contiguous(condition), condition.size, fault)
