"""Finding the places that arrays of indices give, and reading there."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..cpu.indexing import out_of_bounds
from ..layout import broadcast_shapes, broadcast_strides, coalesce, element_strides, span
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


def _fault(name: str, dim: int) -> int:
    return faults.register(*out_of_bounds(name, dim))


def places_along(name: str, array: Array, dim: int, index: Array) -> Places:
    strides = list(element_strides(array))
    stride, strides[dim] = strides[dim], 0
    ids = index, element_strides(index)
    size, fault = array.shape[dim], _fault(name, dim)
    return Places(index.shape, tuple(strides), *ids, size, stride, fault, stride)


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


def launch_over(
    kernel: Kernel,
    packed: Array,
    indexed: Array,
    places: Places,
    *flags: TemplateArgument,
    may_pack: bool = True,
) -> None:
    """A thread takes a pack if the places lie in aligned runs with one index each."""
    steps = broadcast_strides(packed.shape, element_strides(packed), places.shape)
    shape, strides = coalesce(places.shape, [steps, places.id_strides, places.strides])
    width = 1
    if may_pack and not strides[1][-1] and math.prod(shape) >= WORTH_COMPILING:
        sides = zip((packed, indexed), strides[::2], strict=True)
        arrays = [Strided(array.itemsize, own, array.data.ptr) for array, own in sides]
        width = pack_width(arrays, -1, len(arrays), math.gcd(shape[-1], places.unit))
        shape = (*shape[:-1], shape[-1] // width)
        strides = [(*own[:-1], own[-1] * width) for own in strides]
    walk = Walk.over(shape, strides)
    kernel[(indexed.dtype, places.ids.dtype, walk.index_type, walk.rank, width, *flags)](
        *cover(math.prod(shape)),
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
    shape = (*input.shape[:dim], len(index), *input.shape[dim + 1 :])
    steps = tuple([element_strides(index)[0] * (axis == dim) for axis in range(input.ndim)])
    places = places_along("index_select", input, dim, index)
    return _read(input, places._replace(shape=shape, id_strides=steps))


@planned_once
def _index(input: Array, dim: int, *indices: Array) -> Array:
    return _read(input, places_at("index", input, dim, indices))


def index(input: Array, dim: int, indices: Sequence[Array]) -> Array:
    return _index(input, dim, *indices)


def assert_all(condition: Array, message: str) -> None:
    fault = faults.register(message, RuntimeError)
    _assert_all(*cover(condition.size), contiguous(condition), condition.size, fault)
