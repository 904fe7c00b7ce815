"""How the threads of ``kernels/reduce.cu`` are laid over an array."""

import functools
import math
from typing import Any, NamedTuple

from ..layout import coalesce, contiguous_strides
from ..types import Shape
from .arguments import Struct, index_type, layout_struct, rank_class
from .launcher import THREADS, Extent

BUSY_BLOCKS = 4 * 132  # with fewer, a large GPU idles
_WARP = 32
_LINE_BYTES = 128  # of the cache; neighbouring threads should cover one
_SECTOR_BYTES = 32  # the least that memory moves
_MAX_OUTER_LANES = 64  # CUDA's limit for a block's z
_SHORTEST_SHIFTED = 2 * _WARP  # packs in a row; those at its ends are read one element at a time
_LOADS_PER_THREAD = 8  # with fewer, combining costs more than reading
_WORTH_SPLITTING = 1 << 16  # bytes; below it, blocks that wait for each other are slower than one
_SPLIT_BYTES = 4096  # the least that a block reads when it shares its outputs
_BYTES_PER_PARTIAL = 24  # read for each byte of partial results, to keep those cheap


class Plan(NamedTuple):
    template: tuple[str, int, str, int, int]  # Index, RANK, ACCESS, ALONG, ACROSS
    grid: Extent
    block: Extent
    layouts: tuple[Struct, Struct]  # kept, reduced


def power_of_two(at_least: int, at_most: int) -> int:
    return min(1 << max(at_least - 1, 0).bit_length(), at_most)


def _block(teams: int, loads: int, run: int, along: bool, per_line: int) -> Extent:
    """Inner lanes, teams and outer lanes. ``run`` counts the loads in the innermost dimension."""
    to_fill_gpu = min(BUSY_BLOCKS * THREADS // 4 // teams, loads)
    wanted = power_of_two(max(loads // _LOADS_PER_THREAD, to_fill_gpu), THREADS)
    if along and (run == loads or run >= per_line):
        inner, outer = max(wanted, power_of_two(loads, per_line)), 1
    else:  # after a short run, memory continues with the other kind of dimension
        inner = power_of_two(run, per_line) if along else 1
        beside = power_of_two(teams, per_line // inner) if along else power_of_two(run, per_line)
        least = power_of_two(loads // inner, per_line // (inner * beside))
        outer = min(max(wanted // inner, least), THREADS // (inner * beside), _MAX_OUTER_LANES)
        if beside * inner < per_line and outer > 1:
            return inner, max(beside, _WARP // (inner * outer)), outer
    lanes = inner * outer
    per_block = power_of_two(teams, THREADS // lanes)
    while per_block > max(per_line // inner, 1) and teams < per_block * BUSY_BLOCKS // 4:
        per_block //= 2
    return inner, max(per_block, _WARP // lanes), outer


@functools.lru_cache(maxsize=1024)
def plan(
    shape: Shape,
    strides: Shape,
    itemsize: int,
    dims: Shape,
    ordered: bool,
    width: int,
    aligned: bool,
    state_bytes: int,
) -> Plan:
    """With ``ordered``, the reducer needs each element's position among those of its output."""

    others = [dim for dim in range(len(shape)) if dim not in dims]
    kept = coalesce(tuple([shape[dim] for dim in others]), [tuple([strides[d] for d in others])])
    dims = tuple(sorted(dims))
    places = dict(zip(dims, contiguous_strides(tuple([shape[dim] for dim in dims])), strict=True))
    by_stride = sorted(dims, key=lambda dim: -strides[dim])
    rows: list[Any] = [shape, strides, places if ordered else strides]
    sizes, *both = [tuple([row[dim] for dim in by_stride]) for row in rows]
    reduced = coalesce(sizes, both)
    outputs, count = math.prod(kept[0]), math.prod(reduced[0])
    is_along = outputs == 1 or (count > 1 and reduced[1][0][-1] <= kept[1][0][-1])
    inner, outer = (reduced, kept) if is_along else (kept, reduced)
    run, (*steps, step) = inner[0][-1], inner[1][0]
    starts = (*steps, *(() if outer[0] == (1,) else outer[1][0]))  # the strides between runs
    in_packs = aligned and step == 1 and not any(each % width for each in (run, *starts))
    is_one_run = not in_packs and is_along and reduced[1][0] == (1,)
    is_ragged = is_one_run and count >= _WARP * width
    is_staged = is_one_run and not is_ragged and aligned and kept[1] == [(count,)]
    is_staged = is_staged and width > 1 and itemsize > 1
    is_shifted = not (in_packs or is_along) and step == 1 and 1 < width <= run // _SHORTEST_SHIFTED
    width = width if in_packs or is_ragged or is_shifted else 1
    along, across = (width, 1) if is_along else (1, width)
    teams, loads = outputs // across, count // along
    # A warp that starts in the middle of a sector wastes less if it stays in one row.
    in_sectors = not (is_ragged or any(stride * itemsize % _SECTOR_BYTES for stride in starts))
    per_line = _WARP
    if in_sectors or run * itemsize < _LINE_BYTES:
        per_line = min(_LINE_BYTES // (width * itemsize), _WARP)
    block = _block(teams, loads, run // width, is_along, per_line)
    if is_staged:  # 8 teams or more, whose rows start aligned and fit in MAX_STAGED
        lanes = power_of_two(-(-count // _LOADS_PER_THREAD), _WARP)
        block = lanes, THREADS // lanes, 1
    blocks, splits = -(-teams // block[1]), 1
    if is_shifted:  # a warp of teams, of which the last only loads
        block = 1, _WARP, min(block[2], THREADS // _WARP)
        blocks = outputs // run * -(-run // ((_WARP - 1) * width))
    if not is_staged and outputs * count * itemsize >= _WORTH_SPLITTING:
        partial = max(state_bytes, _SECTOR_BYTES // block[1])
        least = max(_SPLIT_BYTES // (block[1] * across), _BYTES_PER_PARTIAL * partial)
        splits = max(1, min(BUSY_BLOCKS // blocks, count * itemsize // least))
    access = "STAGED" if is_staged else "SHIFTED" if is_shifted else "DIRECT"
    rank = rank_class(kept[0], reduced[0])
    return Plan(
        (index_type(tuple(size or 1 for size in shape), [strides]), rank, access, along, across),
        (blocks, splits),
        block,
        (layout_struct(*kept, rank), layout_struct(*reduced, rank)),
    )
