"""Reductions and scans. A reducer is the name of a struct in ``kernels/reducers.cuh``."""

import functools
import math
from typing import NamedTuple

import numpy as np

from ..layout import coalesce, element_strides
from ..types import INT64, Array, ArrayType, Shape, accumulator_type
from .arguments import C_TYPES, VECTOR_BYTES, Struct, index_type, layout_struct, rank_class
from .launcher import THREADS, Extent, Kernel, cover
from .memory import empty
from .pointwise import assign, contiguous

_reduce = Kernel.from_file("reduce.cu", "reduce")
_reduce_partials = Kernel.from_file("reduce.cu", "reduce_partials")
_scan_by_threads = Kernel.from_file("scan.cu", "scan_by_threads")
_scan_by_blocks = Kernel.from_file("scan.cu", "scan_by_blocks")

_BUSY_BLOCKS = 1024  # with fewer, a large GPU idles
_ITEMS_PER_THREAD = 16  # with fewer, combining costs more than reading
_WORTH_VECTORS = 4096  # elements; a smaller input does not repay compiling another kernel
_STATE_BYTES = 32  # the largest State

_Walk = tuple[Shape, list[Shape]]  # sizes, and the strides of one array


class _Plan(NamedTuple):
    template: tuple[str, int, int, int]  # Index, RANK, ALONG, ACROSS
    grid: Extent
    block: Extent
    kept: Struct
    reduced: Struct
    along_x: bool


def power_of_two(at_least: int, at_most: int) -> int:
    return min(1 << max(at_least - 1, 0).bit_length(), at_most)


def _in_packs(inner: _Walk, outer: _Walk, width: int, ragged: bool) -> bool:
    """Whether the last dimension of ``inner`` falls into aligned runs of ``width`` elements."""
    sizes, (strides,) = inner
    others = strides[:-1] + (() if outer[0] == (1,) else outer[1][0])
    whole = sizes[-1] % width == 0 or (ragged and len(sizes) == 1)
    return strides[-1] == 1 and whole and not any(stride % width for stride in others)


@functools.lru_cache(maxsize=1024)
def _plan(shape: Shape, strides: Shape, dims: Shape, ordered: bool, width: int) -> _Plan:
    def part(chosen: list[int]) -> _Walk:
        return coalesce(tuple(shape[d] for d in chosen), [tuple(strides[d] for d in chosen)])

    kept = part([dim for dim in range(len(shape)) if dim not in dims])
    reduced = part(sorted(dims) if ordered else sorted(dims, key=lambda dim: -strides[dim]))
    outputs, count = math.prod(kept[0]), math.prod(reduced[0])
    along_x = outputs == 1 or (count > 1 and reduced[1][0][-1] <= kept[1][0][-1])
    along = width if along_x and _in_packs(reduced, kept, width, ragged=True) else 1
    across = width if not along_x and _in_packs(kept, reduced, width, ragged=False) else 1
    teams, loads = outputs // across, count // along
    if along_x:
        lanes = power_of_two(max(count // _ITEMS_PER_THREAD, min(loads, 32)), THREADS)
    else:
        lanes = power_of_two(count // _ITEMS_PER_THREAD, THREADS // power_of_two(teams, 32))
    per_block = power_of_two(teams, THREADS // lanes)
    blocks = -(-teams // per_block)
    splits = max(1, min(_BUSY_BLOCKS // blocks, count // (lanes * _ITEMS_PER_THREAD)))
    rank = rank_class(kept[0], reduced[0])
    return _Plan(
        (index_type(tuple(size or 1 for size in shape), [strides]), rank, along, across),
        (blocks, splits),
        (lanes, per_block) if along_x else (per_block, lanes),
        layout_struct(*kept, rank),
        layout_struct(*reduced, rank),
        along_x,
    )


def _instance(reducer: str, input: Array, dtype: ArrayType) -> str:
    """A reducer computes in the precision of ``dtype``; the ``Arg`` ones compare in the input's."""
    computed = accumulator_type(input.dtype if reducer.startswith("Arg") else dtype)
    return f"{reducer}<{C_TYPES[computed]}>"


def _states(lines: int, parts: int) -> Array | None:
    return empty((lines, parts, _STATE_BYTES), np.dtype(np.uint8)) if parts > 1 else None


def reduce(
    reducer: str, input: Array, dims: Shape, keepdim: bool, dtype: ArrayType, correction: float = 0
) -> Array:
    sizes = enumerate(input.shape)
    out = empty(tuple(1 if d in dims else n for d, n in sizes if keepdim or d not in dims), dtype)
    if not out.size:
        return out
    vectors = input.size >= _WORTH_VECTORS and input.data.ptr % VECTOR_BYTES == 0
    width = min(VECTOR_BYTES // input.itemsize, 8) if vectors else 1
    plan = _plan(input.shape, element_strides(input), dims, reducer.startswith("Arg"), width)
    reducer, splits = _instance(reducer, input, dtype), plan.grid[1]
    partials, divisor = (
        _states(out.size, splits),
        float(max(input.size // out.size - correction, 0)),
    )
    _reduce[(reducer, input.dtype, dtype, *plan.template)](
        plan.grid, plan.block, out, partials, input, plan.kept, plan.reduced, plan.along_x, divisor
    )
    if splits > 1:
        launch = (out.size,), (power_of_two(splits, THREADS), 1)
        _reduce_partials[reducer, dtype](*launch, out, partials, out.size, splits, divisor)
    return out


def position(reducer: str, input: Array, dims: Shape, keepdim: bool) -> Array:
    return reduce(reducer, input, dims, keepdim, INT64)


def in_own_type(
    reducer: str, input: Array, dims: Shape, keepdim: bool, correction: float = 0
) -> Array:
    return reduce(reducer, input, dims, keepdim, input.dtype, correction)


def _scan_into(out: Array, reducer: str, input: Array, element: str, dim: int) -> Array:
    if not out.size:
        return out
    template = _instance(reducer, input, out.dtype), element, out.dtype
    length, inner = out.shape[dim], math.prod(out.shape[dim + 1 :])
    lines = out.size // length
    if length < 32 or (inner > 1 and lines >= min(length, _BUSY_BLOCKS)):
        _scan_by_threads[template](*cover(lines), out, input, lines, length, inner)
        return out
    segments = max(1, min(_BUSY_BLOCKS // lines, length // (THREADS * _ITEMS_PER_THREAD), THREADS))
    launch, totals = ((lines, segments), (power_of_two(length, THREADS),)), _states(lines, segments)
    for target in (None, out) if segments > 1 else (out,):
        _scan_by_blocks[template](
            *launch, target, totals, input, length, inner, -(-length // segments)
        )
    return out


def scan(reducer: str, input: Array, dim: int, dtype: ArrayType) -> Array:
    out = empty(input.shape, dtype)
    return _scan_into(out, reducer, contiguous(input), C_TYPES[input.dtype], dim)


def scan_positions(reducer: str, input: Array, dim: int) -> Array:
    return scan(reducer, input, dim, INT64)


def recurrence(factors: Array, terms: Array, dim: int) -> Array:
    pairs = empty((*terms.shape, 2), terms.dtype)
    assign(pairs[..., 0], factors)
    assign(pairs[..., 1], terms)
    out = empty(terms.shape, terms.dtype)
    return _scan_into(out, "Recurrence", pairs, f"Pack<{C_TYPES[terms.dtype]}, 2>", dim)
