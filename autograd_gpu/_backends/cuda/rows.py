"""Launch shapes for kernels that give each row to a team of threads (``kernels/rows.cuh``)."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from ..rounding import ceil_div, round_up
from ..types import Array
from .arguments import Struct
from .chip import BLOCKS_PER_PROCESSOR, CACHED_BYTES, WARP, Chip, chip
from .launcher import THREADS, Extent, Kernel, TemplateArgument
from .memory import empty
from .row_inputs import PACKS_PER_THREAD, Fit, Packing, as_rows

_BOTH, SUMMARIZE, MAP = range(3)  # as in row_passes.cuh
_SUMMARY_BYTES = 32  # the largest Summary
_RESIDENT_BLOCKS = 2  # on a processor, of those that take rows in turn; registers allow no more
_LONGEST_STREAM = 2**17  # columns that one block adds up; each addition rounds
_SEGMENT_COLUMNS = 4096  # to a block that maps, or keeps parameters
_WORTH_ALL_PROCESSORS = 1 << 20  # bytes
_FEWEST_ROWS = 4  # to a block that leaves sums; with fewer, those would outweigh the rows
_MOST_SEGMENTS = 65535  # the limit of a grid along y


def most_threads(kept_bytes: int) -> int:
    """Few blocks that keep much fit on a processor, so each needs more loads in flight."""
    return 2 * THREADS if kept_bytes > 2**15 else THREADS


def _team(packs: int, held: int, most: int) -> int:
    if packs <= WARP:
        return 1 << max(packs - 1, 0).bit_length()
    return min(ceil_div(packs, held * WARP) * WARP, most)


def _block(rows: int, team: int, threads: int) -> Extent:
    """As many teams as ``threads`` allows and ``rows`` needs, in whole warps."""
    unit = max(WARP // team, 1)
    return team, max(min(threads // team, round_up(rows, unit)), unit)


def over_rows(rows: int, columns: int, width: int) -> tuple[Extent, Extent]:
    """The grid and block for a kernel in which each team loops over one row."""
    block = _block(rows, _team(ceil_div(columns, width), PACKS_PER_THREAD, THREADS), THREADS)
    return (ceil_div(rows, block[1]),), block


class Work(NamedTuple):
    """What a kernel of ``kernels/row_passes.cuh`` has to do."""

    rows: int
    columns: int
    packing: Packing
    kept_bytes: int  # for each column, between summarizing and mapping; zero if it does not map
    most_threads: int  # its launch bound
    # A kernel with one of these lets a block take rows in turn, and keeps them in shared memory.
    sum_bytes: int = 0  # for each column, of sums down the rows
    parameter_size: int = 0  # of an element
    parameters: tuple[int, int] = (0, 0)  # how many it reads to summarize, and to map
    rows_per_block: int = 1  # the fewest that such a block should take
    is_clustered: bool = False  # whether the kernel is declared CLUSTERED

    @property
    def width(self) -> int:
        return self.packing.width

    @property
    def has_ends(self) -> bool:
        """Whether a row may start within a pack."""
        return self.packing.fit in (Fit.RAGGED, Fit.SHIFTED)


class Pass(NamedTuple):
    grid: Extent
    block: Extent
    rows: Struct
    shared_bytes: int
    slots: int  # packs to a thread


class Plan(NamedTuple):
    template: tuple[int, int, int]  # WIDTH, HELD, FIT
    passes: tuple[Pass, ...]
    summary_bytes: int
    cluster: int = 1

    def summaries(self) -> Array | None:
        """Room for what the blocks of a row pass on to each other."""
        return empty((self.summary_bytes,), np.dtype(np.uint8)) if self.summary_bytes else None


def _packs(work: Work, columns: int) -> int:
    before_the_row = 2 * work.width - 1 if work.has_ends else 0
    return ceil_div(before_the_row + columns, work.width)


def _template(work: Work) -> tuple[int, int, int]:
    fit, packs = work.packing.fit, _packs(work, work.columns)
    is_large = fit in (Fit.SHIFTED, Fit.SPLIT, Fit.PART_SPLIT)  # twice the registers
    held = PACKS_PER_THREAD // (2 if is_large else 1)
    if packs <= WARP and not work.packing.tiles:
        held = 1
    elif fit == Fit.SPLIT and work.kept_bytes <= 4 and packs % (3 * WARP) == 0:
        held = 3  # as for 768 columns, where two would leave a quarter of the threads idle
    return work.width, held, int(fit)


def _stash_bytes(work: Work, gpu: Chip, kind: int, team: int, slots: int) -> int:
    """For all but the last batch of a whole row, or for the parameters of a segment."""
    if kind == _BOTH:
        held = _template(work)[1]
        return max(slots - 1, 0) // held * held * team * work.width * work.kept_bytes
    if work.has_ends:  # a thread has other columns in each row
        return 0
    wanted = slots * team * work.width * work.parameter_size * work.parameters[kind == MAP]
    return wanted if wanted <= gpu.shared_bytes // _RESIDENT_BLOCKS else 0


def _blocks_for_whole_rows(work: Work, gpu: Chip) -> int:
    """Each takes ``rows_per_block`` or more, unless that would leave processors idle for long."""
    is_large = work.rows * work.columns * work.kept_bytes > _WORTH_ALL_PROCESSORS
    filling = min(gpu.processors, work.rows // _FEWEST_ROWS) if is_large else 0
    return max(ceil_div(work.rows, work.rows_per_block), filling)


def _pass(work: Work, gpu: Chip, kind: int, team: int, segment: int, parts: int = 0) -> Pass:
    slots = ceil_div(_packs(work, segment), team)
    sum_bytes = 0 if kind == SUMMARIZE else slots * team * work.width * work.sum_bytes
    stash_bytes = _stash_bytes(work, gpu, kind, team, slots)
    threads = team if stash_bytes else THREADS
    if sum_bytes:
        threads = min(threads, gpu.shared_bytes // _RESIDENT_BLOCKS // sum_bytes * team)
    else:  # with few rows, fewer to a block, so that each processor gets some
        threads = min(threads, max(work.rows // gpu.processors * team, 2 * WARP))
    block = _block(work.rows, team, threads - threads % WARP)
    blocks, segments = ceil_div(work.rows, block[1]), max(ceil_div(work.columns, segment or 1), 1)
    if sum_bytes or (stash_bytes and kind != _BOTH):
        # Summarizing moves no sums, so it can afford more blocks.
        fewest = work.rows_per_block // (4 if kind == SUMMARIZE else 1)
        resident = _RESIDENT_BLOCKS if kind == _BOTH else BLOCKS_PER_PROCESSOR
        enough = ceil_div(resident * gpu.processors, segments)
        most = _blocks_for_whole_rows(work, gpu) if kind == _BOTH else ceil_div(work.rows, fewest)
        blocks = min(blocks, most, enough)
    stash = sum_bytes if stash_bytes else -1
    rows = Struct.of("Rows", (work.rows, work.columns, kind, segment, parts, stash, 0, 0))
    return Pass((blocks, segments), block, rows, sum_bytes * block[1] + stash_bytes, slots)


def _tiled(work: Work, gpu: Chip, kind: int) -> Plan:
    _, _, team, tiles, tile_bytes = work.packing
    slots, blocks = ceil_div(_packs(work, work.columns), team), ceil_div(work.rows, THREADS // team)
    sum_bytes = slots * THREADS * work.width * work.sum_bytes
    if sum_bytes:
        most = BLOCKS_PER_PROCESSOR * gpu.processors
        blocks = min(blocks, _blocks_for_whole_rows(work, gpu), most)
    words = work.rows, work.columns, kind, work.columns, 0, -1, sum_bytes, tile_bytes
    launch = (blocks, 1), (team, THREADS // team)
    only = Pass(*launch, Struct.of("Rows", words), sum_bytes + tiles * tile_bytes, slots)
    return Plan(_template(work), (only,), 0)


def _segment(work: Work, parts: int) -> int:
    return ceil_div(work.columns, parts * WARP * work.width) * WARP * work.width


def _in_cluster(work: Work, gpu: Chip) -> Plan | None:
    parts = gpu.blocks_to_hold(work.rows, lambda parts: _segment(work, parts) * work.kept_bytes)
    if parts < 2:
        return None
    segment = _segment(work, parts)
    team = most_threads(segment * work.kept_bytes)
    only = _pass(work, gpu, _BOTH, team, segment, parts)
    if only.grid[1] != parts or only.shared_bytes > gpu.shared_bytes:
        return None
    return Plan(_template(work), (only,), work.rows * parts * _SUMMARY_BYTES, parts)


def _parts(work: Work, gpu: Chip) -> int:
    """Into how many segments to cut a long row, so that even a few rows keep the GPU busy."""
    wanted = ceil_div(BLOCKS_PER_PROCESSOR * gpu.processors, max(work.rows, 1))
    worthwhile = min(wanted, work.columns // (THREADS * PACKS_PER_THREAD * work.width))
    longest = _SEGMENT_COLUMNS if work.parameters[0] else _LONGEST_STREAM
    return min(max(worthwhile, ceil_div(work.columns, longest)), THREADS)


def _mapped_columns(work: Work, gpu: Chip) -> int:
    if not (work.sum_bytes or work.parameters[1]):
        columns = max(THREADS * PACKS_PER_THREAD * work.width, _SEGMENT_COLUMNS)
    elif work.rows * work.columns > gpu.processors * work.rows_per_block * _SEGMENT_COLUMNS:
        columns = _SEGMENT_COLUMNS
    else:  # rows taken in turn make few blocks
        columns = THREADS * max(work.width, PACKS_PER_THREAD)
    if (columns + THREADS * work.width) * work.sum_bytes > gpu.shared_bytes:  # float64, on sm_75
        columns //= 2
    return columns * ceil_div(work.columns, columns * _MOST_SEGMENTS)


@functools.lru_cache(maxsize=1024)
def summarize_and_map(work: Work, device: int) -> Plan:
    """One pass if a row and its parameters fit on the chip, and otherwise two."""
    gpu, template = chip(device), _template(work)
    if work.packing.tiles:
        return _tiled(work, gpu, _BOTH)
    team = _team(_packs(work, work.columns), template[1], work.most_threads)
    whole, parts = _pass(work, gpu, _BOTH, team, work.columns), _parts(work, gpu)
    if work.kept_bytes:
        is_cached = work.columns * work.parameter_size <= CACHED_BYTES
        is_enough = is_cached and whole.shared_bytes <= gpu.shared_bytes
    else:
        is_enough = parts <= 1
    if is_enough:
        return Plan(template, (whole,), 0)
    if work.is_clustered and (plan := _in_cluster(work, gpu)):
        return plan
    segment = _segment(work, parts)
    parts = ceil_div(work.columns, segment)
    first = _pass(work, gpu, SUMMARIZE, THREADS, segment, parts)
    segment = _mapped_columns(work, gpu) if work.kept_bytes else work.columns
    second = _pass(work, gpu, MAP, THREADS, segment, parts)
    return Plan(template, (first, second), work.rows * parts * _SUMMARY_BYTES)


@functools.lru_cache(maxsize=1024)
def only_map(work: Work, device: int) -> Plan:
    """For a kernel that is given what it needs to know of each row."""
    gpu, template = chip(device), _template(work)
    if work.packing.tiles:
        return _tiled(work, gpu, MAP)
    segment = min(work.columns, _mapped_columns(work, gpu))
    team = _team(_packs(work, segment), template[1], THREADS)
    return Plan(template, (_pass(work, gpu, MAP, team, segment),), 0)


def along_rows(
    kernel: Kernel,
    template: tuple[TemplateArgument, ...],
    most_threads: int,
    out: Array,
    given: Sequence[Array],
    dims: int,
    *options: Any,
) -> None:
    """Launch a ``CLUSTERED`` kernel that keeps all it is ``given`` between its two steps."""
    arrays, starts, packing = as_rows(given, dims, out.itemsize)
    columns, kept_bytes = math.prod(out.shape[-dims:]), len(arrays) * arrays[0].itemsize
    work = Work(out.size // columns, columns, packing, kept_bytes, most_threads, is_clustered=True)
    plan = summarize_and_map(work, out.data.device_id)
    kernel = kernel[template + plan.template].in_clusters(plan.cluster)
    arguments = out, *arrays, *starts, *options, plan.summaries()
    for grid, block, rows, shared_bytes, _ in plan.passes:
        kernel(grid, block, *arguments, rows, shared_bytes=shared_bytes)
