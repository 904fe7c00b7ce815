"""Sorting, and searching in sorted arrays."""

import numpy as np

from ..rounding import ceil_div
from ..types import INT64, Array, ArrayType
from .indexing import gather
from .launcher import THREADS, Kernel, cover
from .memory import empty
from .pointwise import contiguous
from .recipes import planned_once
from .reduction_plans import power_of_two

_sort_tiles = Kernel.from_file("sort.cu", "sort_tiles")
_merge_runs = Kernel.from_file("sort.cu", "merge_runs")
_search_sorted = Kernel.from_file("sort.cu", "search_sorted")

# As in sort.cu.
_TILE = 1024
_MERGED_PER_THREAD = 8


def _key_type(array: Array) -> ArrayType:
    return np.dtype(np.uint64 if array.itemsize == 8 else np.uint32)


def _runs(input: Array, length: int, piece: int, run: int) -> tuple[Array, Array | None]:
    """Room for the positions and keys of the first ``run`` elements of each piece of each row."""
    shape = (*input.shape[:-1], length // piece * run + min(length % piece, run))
    return empty(shape, INT64), empty(shape, _key_type(input)) if length > piece else None


@planned_once
def argsort(input: Array, dim: int, descending: bool, keep: int) -> Array:
    """The positions of the first ``keep`` elements in sorted order."""
    if not (input.size and keep):
        return empty((*input.shape[:dim], keep, *input.shape[dim + 1 :]), INT64)
    input = contiguous(input.swapaxes(dim, -1))
    length, key_type = input.shape[-1], _key_type(input)
    rows, tile = input.size // length, power_of_two(max(length, 2), _TILE)
    run, lanes, tiles = min(tile, keep), min(tile // 2, THREADS), rows * ceil_div(length, tile)
    per_block = power_of_two(tiles, THREADS // lanes)
    positions, keys = _runs(input, length, tile, run)
    _sort_tiles[input.dtype, key_type](
        *((ceil_div(tiles, per_block),), (lanes, per_block)),
        *(positions, keys, input, rows, length, tile, run, positions.shape[-1], descending),
    )
    while keys is not None:
        length, merged_run = positions.shape[-1], min(2 * run, keep)
        merged = _runs(input, length, 2 * run, merged_run)
        _merge_runs[key_type](
            *cover(rows * ceil_div(length, 2 * run) * ceil_div(merged_run, _MERGED_PER_THREAD)),
            *(*merged, positions, keys, rows, length, run, merged[0].shape[-1], merged_run),
        )
        (positions, keys), run = merged, merged_run
    return contiguous(positions.swapaxes(dim, -1))


@planned_once
def sort(input: Array, dim: int, descending: bool, keep: int) -> tuple[Array, Array]:
    indices = argsort(input, dim, descending, keep)
    return gather(input, dim, indices), indices


def searchsorted(sequence: Array, values: Array, right: bool) -> Array:
    out = empty(values.shape, INT64)
    per_row = values.size if sequence.ndim == 1 else values.shape[-1]
    _search_sorted[values.dtype, _key_type(values)](
        *cover(out.size),
        *(
            out,
            contiguous(sequence),
            contiguous(values),
            out.size,
            per_row,
            sequence.shape[-1],
            right,
        ),
    )
    return out
