"""Launch shapes for batch and group normalization. ``kernels/channel_norm.cu`` explains passes."""

import functools
import itertools
import math
from typing import NamedTuple

from ..rounding import ceil_div, round_up
from ..types import Array, ArrayType, Shape, accumulator_type
from .arguments import VECTOR_BYTES, Struct
from .chip import BLOCKS_PER_PROCESSOR, SECTOR_BYTES, WARP, Chip
from .launcher import THREADS, Extent
from .memory import empty
from .reduction_plans import power_of_two
from .rows import most_threads

WHOLE, MEASURE, APPLY, FROZEN = range(4)
_PACKS = 4  # as in the kernels
_MOST_TILE_THREADS = 1024
_SUMMARY_BYTES = 32  # as in batch_norm_tiles.cu
# The sectors that odd channels move, over their bytes: little enough, and too much to beat a copy.
_LITTLE_WASTE, _MOST_WASTE = 1.17, 1.5
_FEW_BYTES = 1 << 19  # of images; filling the GPU would save less than another launch costs
_SHARE_ON_CHIP = 1 / 4  # of the processors; so few with one launch are as good as all with two
_STRIP_STATIC_BYTES = 10 << 10  # the shared memory that those kernels declare


class Plan(NamedTuple):
    grid: Extent
    block: Extent
    struct: Struct
    shared_bytes: int = 0
    cluster: int = 0  # the blocks that keep a set on chip; 0 if it is read twice
    cuts: int = 1  # the pieces of a plane
    repeated: int = 0  # the sets that two blocks along x have

    @property
    def passes(self) -> tuple[int, ...]:
        return (WHOLE,) if self.cluster else (MEASURE, APPLY)

    def partials(self, sets: int, dtype: ArrayType) -> Array | None:
        """Room for what the blocks of a set pass on to each other."""
        shape = sets + self.repeated, self.grid[1], 4
        return None if self.cluster == 1 else empty(shape, accumulator_type(dtype))


@functools.lru_cache(maxsize=256)
def sets(shape: Shape, groups: int, width: int, staged_bytes: int, gap: int, gpu: Chip) -> Plan:
    """``staged_bytes`` is what staying on chip takes for each element, or 0 if it is no gain."""
    (batch, channels), pixels = shape[:2], math.prod(shape[2:])
    count, planes = (batch * groups, channels // groups) if groups else (channels, batch)
    pitch = round_up(pixels + width - math.gcd(pixels, width), width)
    lanes = power_of_two(ceil_div(pitch, width * 2), WARP)
    length = lanes * width * _PACKS
    cuts = ceil_div(pitch, length)
    pieces = planes * cuts

    def room(blocks: int) -> int:
        share = ceil_div(pieces, blocks)
        ends = [divmod(min(block * share, pieces), cuts) for block in range(blocks + 1)]
        places = [plane * pitch + cut * length for plane, cut in ends]
        return max(end - start for start, end in itertools.pairwise(places))

    cluster = 0
    if staged_bytes and pieces:
        cluster = gpu.blocks_to_hold(count, lambda blocks: room(blocks) * staged_bytes)
    if cluster:
        slices, share, staged = cluster, ceil_div(pieces, cluster), room(cluster)
        threads = max(power_of_two(share * lanes, most_threads(staged * staged_bytes)), WARP)
    else:
        threads = max(power_of_two(pieces * lanes, THREADS), WARP)
        while threads > 2 * WARP and count * pieces * lanes < 2 * gpu.processors * threads:
            threads //= 2
        rounds = ceil_div(pieces * lanes, threads)
        each = max(ceil_div(rounds * count, gpu.processors * BLOCKS_PER_PROCESSOR), 1)
        slices, share, staged = ceil_div(rounds, each), each * threads // lanes, 0
    words = planes, pixels, pitch, cuts, share, staged, math.prod(shape), channels, groups, gap
    launch = (count, slices), (lanes, threads // lanes)
    return Plan(*launch, Struct.of("Sets", words), staged * staged_bytes, cluster, cuts)


def _teams(channels: int, group: int, itemsize: int) -> int:
    """The fewest channels that are whole groups and packs, and waste little of their sectors."""
    teams = math.lcm(group, VECTOR_BYTES // itemsize)
    size = teams * itemsize
    is_wasteful = size < 2 * SECTOR_BYTES and size % SECTOR_BYTES
    return 2 * teams if is_wasteful and channels % (2 * teams) == 0 else teams


def _fewest_lanes(teams: int, width: int) -> int:
    """Whole warps in all, and a team writes a warp's worth of elements, ``width`` to a lane."""
    return WARP // math.gcd(teams, width)


def _odd_teams(channels: int, group: int, itemsize: int, width: int) -> int:
    """The same for channels that are not aligned packs; 0 if any count would waste too much."""

    def waste(teams: int) -> float:
        unused = SECTOR_BYTES / itemsize if teams < channels else 0  # of each row that is read
        return max(ceil_div(channels, teams) * (teams + unused / 2) / channels, _LITTLE_WASTE)

    counts = range(group, min(channels, _MOST_TILE_THREADS) + 1, group)
    fitting = [each for each in counts if each * _fewest_lanes(each, width) <= _MOST_TILE_THREADS]
    return min([each for each in fitting if waste(each) <= _MOST_WASTE], key=waste, default=0)


@functools.lru_cache(maxsize=256)
def tiles(
    shape: Shape, groups: int, itemsize: int, kept: int, staged: int, is_packed: bool, gpu: Chip
) -> Plan | None:
    """For channels-last images. On chip ``kept`` arrays are staged, and otherwise ``staged``.

    None if a group has too many channels for a block, or a copy is the better way.
    """
    (batch, channels), pixels = shape[:2], math.prod(shape[2:])
    group, width = channels // groups if groups else 0, VECTOR_BYTES // itemsize
    # Odd planes are written an element at a time, which beats a copy only for small groups.
    is_odd = groups and pixels % width
    written = 1 if is_odd else width
    if is_packed:
        teams = _teams(channels, group or 1, itemsize)
    else:
        teams = _odd_teams(channels, group or 1, itemsize, written)
    fewest_lanes = _fewest_lanes(teams, written)
    if not 0 < teams * fewest_lanes <= _MOST_TILE_THREADS:
        return None
    rows, strips = (pixels, batch) if groups else (batch * pixels, 1)
    strips *= ceil_div(channels, teams)
    # Odd channels make few strips, which may be too few to fill the GPU.
    must_fill = kept and not is_packed and math.prod(shape) * itemsize > _FEW_BYTES

    def depth(blocks: int) -> int:
        return ceil_div(rows, blocks * width) * width

    def room(arrays: int, length: int) -> int:
        return teams * (_SUMMARY_BYTES + arrays * (length + 1) * itemsize)

    def lanes(threads: int) -> int:
        return max(1 << (threads // teams).bit_length() >> 1, fewest_lanes)

    cluster = kept and gpu.blocks_to_hold(strips, lambda blocks: room(kept, depth(blocks)))
    if must_fill and strips * cluster < gpu.processors * _SHARE_ON_CHIP:
        cluster = 0
    if cluster:
        slices, length, staged = cluster, depth(cluster), kept
    else:
        length = lanes(THREADS) * _PACKS * width
        wanted = max(BLOCKS_PER_PROCESSOR * gpu.processors // strips, 1)
        if kept and not is_packed:  # each block reads all summaries: at most a quarter of its rows
            wanted = min(wanted, max(math.isqrt(rows * itemsize // (4 * VECTOR_BYTES)), 1))
        slices = ceil_div(rows, length * ceil_div(rows, length * wanted))
        if must_fill and strips * slices < gpu.processors:
            return None
    if room(staged, length) > gpu.shared_bytes or (is_odd and cluster != 1):
        return None
    launch = (strips, slices), (lanes(most_threads(staged * length * teams * itemsize)), teams)
    struct = Struct.of("Tiling", (rows, channels, pixels, length, math.prod(shape), group))
    repeated = -channels % teams // group * batch if groups else -channels % teams
    return Plan(*launch, struct, room(staged, length), cluster, slices, repeated)


@functools.lru_cache(maxsize=256)
def strips(shape: Shape, itemsize: int, kept: int, gpu: Chip) -> Plan | None:
    """None unless ``kept`` arrays stay on chip."""
    (rows, channels), pixels = shape[:2], math.prod(shape[2:])
    if channels >= 2**31:  # a strip counts them in an int
        return None
    plane = pixels * itemsize
    gpu = gpu._replace(shared_bytes=gpu.shared_bytes // 2 - _STRIP_STATIC_BYTES)
    # A short run must be whole sectors, and is widened to a cache line if strips are plentiful.
    unit = VECTOR_BYTES if plane >= 4 * VECTOR_BYTES else 2 * VECTOR_BYTES
    count = unit // math.gcd(plane, unit)

    def room(blocks: int) -> int:
        return ceil_div(rows, blocks) * count * plane * kept

    blocks = 1 if gpu.blocks_to_hold(ceil_div(channels, count), room) == 1 else gpu.cluster_blocks
    while (
        count * plane <= 4 * VECTOR_BYTES
        and 2 * room(blocks) <= gpu.shared_bytes
        and 2 * count * gpu.processors <= channels * blocks
    ):
        count *= 2
    cluster = gpu.blocks_to_hold(ceil_div(channels, count), room)
    if not cluster or count * plane > THREADS * VECTOR_BYTES:
        return None
    struct = Struct.of("Strips", (rows, channels, pixels, count, ceil_div(rows, cluster)))
    return Plan((ceil_div(channels, count), cluster), (THREADS,), struct, room(cluster), cluster)


@functools.lru_cache(maxsize=256)
def columns(shape: Shape, width: int, gpu: Chip) -> Plan:
    rows, count = shape[0], math.prod(shape[1:])
    across = power_of_two(ceil_div(count, width), max(WARP // width, 8))
    down, blocks = THREADS // across, ceil_div(count, across * width)
    # Deep slices keep the partial sums small beside the data.
    depth = max(ceil_div(rows * blocks, gpu.processors * BLOCKS_PER_PROCESSOR), 2 * down)
    struct = Struct.of("Columns", (rows, count, math.prod(shape[2:]), depth))
    return Plan((blocks, ceil_div(rows, depth)), (across, down), struct)
