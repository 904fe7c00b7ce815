"""How the kernels of ``kernels/row_passes.cuh`` are to read arrays of any layout."""

import enum
import functools
import math
from collections.abc import Sequence
from typing import NamedTuple

from ..layout import coalesce, contiguous_strides, element_strides
from ..rounding import ceil_div, round_up
from ..types import Array, Shape
from .arguments import VECTOR_BYTES, Struct, layout_struct
from .chip import LINE_BYTES, SECTOR_BYTES, WARP, chip
from .launcher import THREADS
from .pointwise import copy

PACKS_PER_THREAD = 4
SPLIT_WIDTH = 8  # as in split.cuh
_STARTS_RANK = 4
_SHORTEST_RAGGED = 128  # columns; in shorter rows the two ends outweigh the whole packs
_TILED_PER_THREAD = 16  # elements; with fewer, setting up costs more than they do
_PLANES_PER_TILE = 3  # the most; a block waits for one after another
_WORTH_PASSING = 1 << 14  # elements between threads; fewer are better spread over more of them


class Fit(enum.IntEnum):  # as in row_passes.cuh
    WHOLE, RAGGED, SHIFTED, SPLIT, PART_SPLIT, TILED, ODD_TILED = range(7)


class Packing(NamedTuple):
    width: int
    fit: Fit
    team: int = 0  # these are for tiled rows only
    tiles: int = 0
    tile_bytes: int = 0


class Inputs(NamedTuple):
    """Arrays of one shape, and how a kernel is to read their rows."""

    arrays: list[Array]
    starts: list[Struct]
    packing: Packing


class _Layout(NamedTuple):
    starts: Struct
    is_transposed: bool
    gap: int  # divides the distance of each row from its place without gaps
    odd_plane: int = 0  # the rows that are neighbours, if transposed and not in aligned packs


@functools.lru_cache(maxsize=1024)
def _layout(shape: Shape, strides: Shape, dims: int, itemsize: int, offset: int) -> _Layout | None:
    """None unless rows are contiguous, or are neighbours. ``offset`` is from an aligned pack."""
    lead = len(shape) - dims
    (columns, *others), ((step, *_),) = coalesce(shape[lead:], [strides[lead:]])
    sizes, (steps,) = coalesce(shape[:lead], [strides[:lead]])
    if 0 in shape:
        sizes, steps, step = (0,), (0,), 1
    elif others or len(sizes) > _STARTS_RANK:
        return None
    starts = Struct.of("Starts", (*layout_struct(sizes, [steps], _STARTS_RANK).words, step))
    if step != 1:
        is_odd = offset or math.gcd(sizes[-1], step, *steps[:-1]) * itemsize % VECTOR_BYTES
        if steps[-1] != 1 or (is_odd and sizes[-1] * itemsize < LINE_BYTES // 2):
            return None
        return _Layout(starts, True, 0, sizes[-1] if is_odd else 0)
    packed = contiguous_strides((*sizes, columns))
    gaps = [step - own for size, step, own in zip(sizes, steps, packed, strict=False) if size > 1]
    return _Layout(starts, False, math.gcd(*gaps))


def _layout_of(array: Array, dims: int) -> _Layout | None:
    offset = array.data.ptr % VECTOR_BYTES
    return _layout(array.shape, element_strides(array), dims, array.itemsize, offset)


@functools.lru_cache(maxsize=1024)
def _tiled(
    columns: int, width: int, sizes: Shape, inputs: int, odd_plane: int, device: int
) -> Packing | None:
    """None if two blocks would not fit on a processor, with two sums for each element."""
    threads = ceil_div(columns, max(width * PACKS_PER_THREAD, _TILED_PER_THREAD))
    # A column of a tile that starts anywhere wastes a sector, so it should have several.
    run_bytes = LINE_BYTES if odd_plane else SECTOR_BYTES
    best = min(1 << (threads - 1).bit_length(), THREADS * min(sizes) // run_bytes, WARP)
    for team in (best, 2 * best) if odd_plane else (best,):
        if odd_plane and THREADS // team > _PLANES_PER_TILE * odd_plane:
            continue
        elements = THREADS // team * columns
        tile_bytes = round_up(elements * max(sizes), VECTOR_BYTES) + VECTOR_BYTES
        if 3 * tile_bytes + elements * 2 * max(*sizes, 4) <= chip(device).shared_bytes // 2:
            fit = Fit.ODD_TILED if odd_plane else Fit.TILED
            return Packing(width, fit, team, inputs + 1, tile_bytes)
    return None


def _packing(
    arrays: list[Array], layouts: list[_Layout], columns: int, result_size: int
) -> Packing | None:
    """None if a transposed array has to be copied."""
    sizes = {array.itemsize for array in arrays} | {result_size or arrays[0].itemsize}
    gap = math.gcd(*[each.gap for each in layouts])
    common = math.gcd(gap, *[array.data.ptr // array.itemsize for array in arrays])
    width, is_transposed = VECTOR_BYTES // max(sizes), any(each.is_transposed for each in layouts)
    is_whole = columns % width == 0 == common % width
    is_narrow = columns < _SHORTEST_RAGGED and columns * min(sizes) % VECTOR_BYTES
    is_large = arrays[0].size >= _WORTH_PASSING
    if (is_transposed or is_narrow) and not gap and is_large:
        plane = min([each.odd_plane for each in layouts if each.odd_plane], default=0)
        device, held = arrays[0].data.device_id, width if is_whole else 1
        if tiled := _tiled(columns, held, (*sizes,), len(arrays), plane, device):
            return tiled
    if is_transposed:
        return None
    if result_size and sizes == {2, 4} and columns % SPLIT_WIDTH == 0 == common % SPLIT_WIDTH:
        if columns % (WARP * SPLIT_WIDTH) == 0:
            return Packing(SPLIT_WIDTH, Fit.SPLIT)
        if is_large:
            return Packing(SPLIT_WIDTH, Fit.PART_SPLIT)
    if columns < _SHORTEST_RAGGED or is_whole:
        return Packing(math.gcd(width, columns, common), Fit.WHOLE)
    return Packing(width, Fit.SHIFTED if common % width else Fit.RAGGED)


def is_tiled_in_packs(array: Array, result_size: int) -> bool:
    """Whether ``as_rows`` would pass the last dimension through tiles, and read no byte twice."""
    layout = _layout_of(array, 1)
    packing = _packing([array], [layout], array.shape[-1], result_size) if layout else None
    return packing is not None and packing.fit == Fit.TILED


def as_rows(given: Sequence[Array], dims: int = 1, result_size: int = 0) -> Inputs:
    """The last ``dims`` dimensions make a row. An array that no kernel can read is copied.

    ``result_size`` is that of an element of the result. With it, the kernel must not depend on
    the order of a pack's lanes.
    """
    arrays, layouts = [], []
    for array in given:
        while not (found := _layout_of(array, dims)):
            array = copy(array)
        arrays.append(array)
        layouts.append(found)
    packing = _packing(arrays, layouts, math.prod(given[0].shape[-dims:]), result_size)
    if packing is None:
        # The odd ones go first, since the others may then fit.
        is_copied = [bool(each.odd_plane) for each in layouts]
        is_copied = is_copied if any(is_copied) else [each.is_transposed for each in layouts]
        arrays = [copy(each) if it else each for each, it in zip(arrays, is_copied, strict=True)]
        return as_rows(arrays, dims, result_size)
    return Inputs(arrays, [each.starts for each in layouts], packing)
