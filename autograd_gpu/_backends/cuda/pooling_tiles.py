"""How the blocks and threads of ``kernels/pooling.cu`` share out the results."""

import bisect
import functools
import math
from typing import NamedTuple

from ..rounding import ceil_div, round_up
from ..types import Shape
from ..windows import Windows
from .arguments import VECTOR_BYTES
from .launcher import ENOUGH_BLOCKS, THREADS
from .windows import SHARED_BYTES, SLACK, plan_tile, reach

_MOST_UNROLLED_TAPS = 64
_LONGEST_UNROLLED_ROW = 8  # taps
_STRIP_START = 2  # starting a strip costs as much as so many windows
_FEWEST_STRIPS = 16  # in a plane, since the same column of many planes may lie in one bank
_MOST_BANDS = 65535  # a grid's height
_LONGEST_WALKED_TILE = 8192
_MOST_REREAD = 0.15  # of the least traffic, by tiles of whole slices
_SHORTEST_WALK = 4  # tiles, if neighbouring ones share slices
_ITEMS_FOR_A_LAUNCH = 4 * THREADS  # a block makes about so many in the time of one


class Job(NamedTuple):
    windows: Windows
    backward: bool
    read: tuple[int, ...]  # the bytes of an element of each source
    written: int  # and of each result together
    may_unroll: bool

    @property
    def made(self) -> Shape:
        return self.windows.input if self.backward else self.windows.output


class Items(NamedTuple):
    """What one thread takes: a strip of windows, or in backward a run of pixels."""

    c_type: str  # a ``Known`` or a ``Runs``
    is_unrolled: bool
    width: int = 1  # of a run
    is_whole: bool = False


class SliceRing(NamedTuple):
    slices: int
    staged: int  # the elements of one plane's ring
    blocks: int  # for each band of a sample
    fields: Shape  # those of the kernel's ``SliceRing``, from ``steps`` to ``extent``


class Plan(NamedTuple):
    items: Items
    strip: int  # its length
    tiles: int  # in a sample, or with bands in a plane
    length: int  # this and the rest are those of ``Tiling``
    capacity: int
    room: int
    walk: SliceRing | None = None


def _strip_items(job: Job) -> Items:
    windows, side = job.windows, job.windows.kernel[-1]
    is_plain = set(windows.kernel[1:]) <= {side} and set(windows.dilation) == {1}
    if not (job.may_unroll and is_plain and windows.taps <= _MOST_UNROLLED_TAPS):
        return Items("Known<>", False)
    overhangs = [
        (count - 1) * stride + taps - padding - size
        for size, count, taps, stride, padding, _ in zip(*windows, strict=True)
    ]
    known = windows.kernel[0], windows.stride[0], side, max(windows.padding), max(0, *overhangs)
    return Items(f"Known<{', '.join(map(str, known))}>", True)


def _run_items(job: Job) -> Items:
    columns, count, taps, stride, padding, dilation = (each[-1] for each in job.windows)
    if not job.may_unroll or dilation > 1 or max(taps, stride) > _LONGEST_UNROLLED_ROW:
        return Items("Runs<1, false, 0, 0, 0, false>", False)
    width = VECTOR_BYTES // job.written
    is_whole = columns % width == 0 and width % stride == 0
    if not is_whole:  # a power of two would put the runs of a warp in a few banks
        width = round_up(width + 2, stride)
    run = width, is_whole, taps, stride, padding, count * stride >= round_up(columns, width)
    return Items(f"Runs<{', '.join(map(str, run)).lower()}>", True, width, is_whole)


def _items(job: Job) -> tuple[Items, int]:
    """The items, and the bytes that are staged for each result."""
    items = _run_items(job) if job.backward else _strip_items(job)
    return items, 0 if items.is_whole else job.written


def _runs(job: Job, items: Items, results: int) -> int:
    """How many runs make at most so many ``results``. Forward's are all one wide."""
    rows, rest = divmod(results, job.made[-1])
    return results // items.width if rest else rows * ceil_div(job.made[-1], items.width)


def _room(needed: int) -> int:
    """The bytes for a block's arrays, but for the elements of its first source."""
    return round_up(needed, VECTOR_BYTES) + 3 * SLACK


def _strips(output: Shape, rows: int, threads: int) -> tuple[int, int]:
    """A strip's length, and how many lie one below the other in a tile of at most ``rows``."""
    height, across = output[0], math.prod(output[1:])
    stacked = max(threads // across, 1)  # so many give each thread one
    longest = min(max(rows // stacked, 1), height, ceil_div(height * across, _FEWEST_STRIPS))
    # Odd lengths spread the strips of a warp over the banks.
    lengths = range(1, longest + 1, 2 if stacked > 1 else 1)
    length = min(lengths, key=lambda each: ceil_div(height, each) * (each + _STRIP_START))
    return length, rows // length // stacked * stacked or rows // length


@functools.lru_cache(maxsize=1024)
def plan_tiles(job: Job, samples: int, planes: int) -> Plan:
    """For samples of contiguous ``planes``. A tile may go on into the next of those."""
    (items, written), height, across = _items(job), job.made[0], math.prod(job.made[1:])
    results, capacity = plan_tile(
        *(job.windows, samples * planes * height * across, written, sum(job.read)),
        *(items.width, job.backward, items.is_unrolled),
    )
    strip = 1
    if items.is_unrolled and not job.backward and capacity and results % across == 0:
        strip, count = _strips(job.made, results // across, THREADS)
        results = count * strip * across
        capacity = reach(job.windows, results, False)
    length = _runs(job, items, results // strip)
    total = planes * _runs(job, items, ceil_div(height, strip) * across)
    room = _room(results * written + capacity * sum(job.read[1:]))
    return Plan(items, strip, ceil_div(total, length), length, capacity, room)


@functools.lru_cache(maxsize=1024)
def plan_bands(job: Job, teams: int) -> Plan | None:
    """For channels-last images: the same whole rows of ``teams`` planes, if enough of them fit."""
    (items, written), height, across = _items(job), job.made[0], math.prod(job.made[1:])
    step, span = job.windows.stride[0], job.windows.spans[0]
    source = job.windows.output if job.backward else job.windows.input

    def capacity(rows: int) -> int:
        read = (rows + span - 2) // step + 1 if job.backward else (rows - 1) * step + span
        # With planes so far apart, the two packs of a pixel go to different banks.
        return round_up(min(read, source[0]) * math.prod(source[1:]), 8) + 4

    def room(rows: int) -> int:
        return _room(rows * across * written + capacity(rows) * sum(job.read[1:]))

    def team_bytes(rows: int) -> int:
        return capacity(rows) * job.read[0] + room(rows)

    rows = bisect.bisect(range(1, height + 1), SHARED_BYTES // teams, key=team_bytes)
    # With less, threads would idle, or the rows between bands be read more than a copy reads.
    if rows * across * teams < THREADS or rows * (1 if job.backward else step) < span - step:
        return None
    strip = 1
    if items.is_unrolled and not job.backward:
        strip, count = _strips(job.made, rows, THREADS // teams)
        rows = height if rows == height else strip * count
    if strip == 1:
        rows = ceil_div(height, ceil_div(height, rows))  # so that the last band is no sliver
    length = _runs(job, items, ceil_div(rows, strip) * across)
    bands = length and ceil_div(_runs(job, items, ceil_div(height, strip) * across), length)
    plan = Plan(items, strip, bands, length, capacity(rows), room(rows))
    return plan if 0 < bands <= _MOST_BANDS else None


def _rereads(job: Job, plan: Plan) -> bool:
    """Whether these tiles would stage the same slices over and over."""
    windows, step, span = job.windows, job.windows.stride[0], job.windows.spans[0]
    # The items of one slice of windows, and how many more such slices a tile stages than it meets.
    unit = _runs(job, plan.items, math.prod(job.made[1:])) * (step if job.backward else 1)
    halo = (span - 1) // step if job.backward else (span - step) / step
    surplus = (unit - math.gcd(plan.length, unit) + halo * unit) / plan.length
    read = math.prod(windows.output if job.backward else windows.input) * sum(job.read)
    return surplus * read > _MOST_REREAD * (read + math.prod(job.made) * job.written)


@functools.lru_cache(maxsize=1024)
def plan_walk(job: Job, samples: int, planes: int, teams: int = 1) -> Plan | None:
    """For volumes: the same rows of one slice after another, if tiles of whole slices do badly.

    In channels-last ones, a block has those of ``teams`` planes.
    """
    tiles = plan_tiles(job, samples, planes)
    has_tiles = teams == 1 and tiles.capacity > 0
    # Strips save more arithmetic than their rereads cost.
    if job.windows.rank < 3 or (has_tiles and (tiles.strip > 1 or not _rereads(job, tiles))):
        return None
    (items, written), windows, (depth, height, width) = _items(job), job.windows, job.made
    (stride, step, _), (deep, span, _) = windows.stride, windows.spans
    _, source_height, source_width = windows.output if job.backward else windows.input
    # In either direction, a band has `unit` rows of results for every `pace` rows of the sources.
    if job.backward:
        slices, shared, unit, pace = (deep - 1) // stride + 1, deep - 1, step, 1
        lead = (span - 1 - windows.padding[1]) // step
        halo = lead + ceil_div(windows.padding[1], step)
    else:
        slices, shared, unit, pace = deep, max(deep - stride, 0), 1, step
        lead, halo = windows.padding[1], span - step

    def capacity(units: int) -> int:
        return round_up(min(units * pace + halo, source_height) * source_width + 15, 16)

    def room(units: int) -> int:
        return _room(units * unit * width * written + slices * capacity(units) * sum(job.read[1:]))

    def staged(units: int) -> int:
        return slices * capacity(units) + 4 * (teams > 1)

    def block_bytes(units: int) -> int:
        return teams * (staged(units) * job.read[0] + room(units))

    total = ceil_div(height, unit)
    longest = min(total, ceil_div(_LONGEST_WALKED_TILE, unit * width))
    per_row, groups = _runs(job, items, width), samples * planes // teams
    if teams > 1:  # so many planes to a block leave few blocks
        walks = groups * ceil_div(depth, _SHORTEST_WALK if shared else 1)
        fewest = max(_ITEMS_FOR_A_LAUNCH // (teams * per_row), ceil_div(4 * halo, pace), 1)
        longest = min(longest, max(total * walks // ENOUGH_BLOCKS, fewest))
    units = bisect.bisect(range(1, longest + 1), SHARED_BYTES, key=block_bytes)
    items_in_block = teams * units * unit * per_row
    if items_in_block < THREADS // 2 or units * pace < halo or total > units * _MOST_BANDS:
        return None
    bands = ceil_div(total, units)
    units = ceil_div(total, bands)  # so that the last band is no sliver
    # A longer walk rereads fewer slices at its start, but leaves fewer blocks.
    affordable = max(groups * depth * bands // (8 * ENOUGH_BLOCKS), _SHORTEST_WALK)
    steps = min(8 * shared, affordable) or 1
    source_rows = source_height, units * pace, lead, units * pace + halo
    fields = steps, depth, height * per_row, *(rows * source_width for rows in source_rows)
    # Only a walk through contiguous planes goes on into the next.
    joined = 1 if teams > 1 else planes
    blocks = planes // teams // joined * ceil_div(joined * depth, steps)
    if has_tiles and samples * blocks * bands < ENOUGH_BLOCKS:
        return None  # so small a volume is reread from the cache
    is_slow = steps * items_in_block > _ITEMS_FOR_A_LAUNCH
    if teams > 1 and is_slow and samples * blocks * bands < ENOUGH_BLOCKS // 2:
        return None  # a copy would keep more of the GPU busy
    walk = SliceRing(slices, staged(units), blocks, fields)
    return Plan(items, 1, bands, units * unit * per_row, capacity(units), room(units), walk)
