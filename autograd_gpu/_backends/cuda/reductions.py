"""Reductions and scans. A reducer is the name of a struct in ``kernels/reducers.cuh``."""

import functools
import math
from typing import NamedTuple

import numpy as np

from ..layout import coalesce, element_strides
from ..types import INT64, Array, ArrayType, Shape, accumulator_type
from .arguments import C_TYPES, Struct, index_type, layout_struct, rank_class
from .launcher import THREADS, Extent, Kernel, cover
from .memory import empty
from .pointwise import cast, contiguous

_reduce = Kernel.from_file("reduce.cu", "reduce")
_reduce_partials = Kernel.from_file("reduce.cu", "reduce_partials")
_scan_columns = Kernel.from_file("scan.cu", "scan_columns")
_scan_rows = Kernel.from_file("scan.cu", "scan_rows")

_BUSY_BLOCKS = 1024  # with fewer, a large GPU idles
_ITEMS_PER_THREAD = 16  # with fewer, combining costs more than reading
_STATE_BYTES = 16  # the largest State


class _Plan(NamedTuple):
    index_type: str
    rank: int
    grid: Extent
    block: Extent
    kept: Struct
    reduced: Struct
    along_x: bool


def _power_of_two(at_least: int, at_most: int) -> int:
    return min(1 << max(at_least - 1, 0).bit_length(), at_most)


@functools.lru_cache(maxsize=1024)
def _plan(shape: Shape, strides: Shape, dims: Shape, ordered: bool) -> _Plan:
    def part(chosen: list[int]) -> tuple[Shape, list[Shape]]:
        return coalesce(tuple(shape[d] for d in chosen), [tuple(strides[d] for d in chosen)])

    kept = part([dim for dim in range(len(shape)) if dim not in dims])
    reduced = part(sorted(dims) if ordered else sorted(dims, key=lambda dim: -strides[dim]))
    outputs, count = math.prod(kept[0]), math.prod(reduced[0])
    along_x = outputs == 1 or (count > 1 and reduced[1][0][-1] <= kept[1][0][-1])
    if along_x:
        lanes = _power_of_two(max(count // _ITEMS_PER_THREAD, min(count, 32)), THREADS)
        per_block = _power_of_two(outputs, THREADS // lanes)
    else:
        lanes = _power_of_two(count // _ITEMS_PER_THREAD, THREADS // _power_of_two(outputs, 32))
        per_block = _power_of_two(outputs, THREADS // lanes)
    blocks = -(-outputs // per_block)
    splits = max(1, min(_BUSY_BLOCKS // blocks, count // (lanes * _ITEMS_PER_THREAD)))
    rank = rank_class(kept[0], reduced[0])
    return _Plan(
        index_type(tuple(size or 1 for size in shape), [strides]),
        rank,
        (blocks, splits),
        (lanes, per_block) if along_x else (per_block, lanes),
        layout_struct(*kept, rank),
        layout_struct(*reduced, rank),
        along_x,
    )


def reduce(reducer: str, input: Array, dims: Shape, keepdim: bool, dtype: ArrayType) -> Array:
    """Reduce in the precision of ``dtype``; the ``Arg`` reducers compare in the input's."""
    sizes = enumerate(input.shape)
    out = empty(tuple(1 if d in dims else n for d, n in sizes if keepdim or d not in dims), dtype)
    if not out.size:
        return out
    finds_position = reducer.startswith("Arg")
    reducer += f"<{C_TYPES[accumulator_type(input.dtype if finds_position else dtype)]}>"
    plan = _plan(input.shape, element_strides(input), dims, finds_position)
    splits = plan.grid[1]
    partials = empty((out.size, splits, _STATE_BYTES), np.dtype(np.uint8)) if splits > 1 else None
    kernel = _reduce[reducer, input.dtype, dtype, plan.index_type, plan.rank]
    kernel(plan.grid, plan.block, out, partials, input, plan.kept, plan.reduced, plan.along_x)
    if splits > 1:
        launch = (out.size,), (_power_of_two(splits, THREADS), 1)
        count = input.size // out.size
        _reduce_partials[reducer, dtype](*launch, out, partials, out.size, splits, count)
    return out


def position(reducer: str, input: Array, dims: Shape, keepdim: bool) -> Array:
    return reduce(reducer, input, dims, keepdim, INT64)


def extreme(reducer: str, input: Array, dims: Shape, keepdim: bool) -> Array:
    return reduce(reducer, input, dims, keepdim, input.dtype)


def scan(reducer: str, input: Array, dim: int, dtype: ArrayType) -> Array:
    input, out = contiguous(cast(input, dtype)), empty(input.shape, dtype)
    if not out.size:
        return out
    reducer += f"<{C_TYPES[accumulator_type(dtype)]}>"
    length, inner = input.shape[dim], math.prod(input.shape[dim + 1 :])
    lines = out.size // length
    if inner == 1 and length >= 32:
        _scan_rows[reducer, dtype]((lines,), (_power_of_two(length, THREADS),), out, input, length)
    else:
        _scan_columns[reducer, dtype](*cover(lines), out, input, lines, length, inner)
    return out
