"""Batch and group normalization of ``(batch, channels, ...)`` arrays.

``groups`` is 0 for batch normalization. ``kernels/channel_norm.cu`` explains sets and passes.
"""

import functools
import math
from typing import Any, NamedTuple

from ..types import Array, Shape, accumulator_type
from .arguments import VECTOR_BYTES, Struct, vector_width
from .channels_last import channels_per_block
from .launcher import THREADS, Extent, Kernel
from .memory import empty
from .pointwise import cast, contiguous
from .reduction_plans import power_of_two
from .reductions import reduce
from .rows import WARP, chip
from .runtime import api

_forward = Kernel.from_file("channel_norm.cu", "channel_norm_forward")
_backward = Kernel.from_file("channel_norm.cu", "channel_norm_backward")
_column_sums = Kernel.from_file("batch_norm_columns.cu", "batch_norm_column_sums")
_channel_sums = Kernel.from_file("batch_norm_columns.cu", "batch_norm_channel_sums")
_by_columns = Kernel.from_file("batch_norm_columns.cu", "batch_norm_columns")
_strips_forward = Kernel.from_file("batch_norm_strips.cu", "batch_norm_strips_forward")
_strips_backward = Kernel.from_file("batch_norm_strips.cu", "batch_norm_strips_backward")
_tiles_forward = Kernel.from_file("batch_norm_tiles.cu", "batch_norm_tiles_forward")
_tiles_backward = Kernel.from_file("batch_norm_tiles.cu", "batch_norm_tiles_backward")

_WHOLE, _MEASURE, _APPLY, _FROZEN = range(4)
_PACKS = 4  # as in the kernels
_BLOCKS_PER_PROCESSOR = 4
# Below this many bytes a second launch costs more than idle processors do.
_SMALL = 2**18
_TILE_BYTES = THREADS * _PACKS * VECTOR_BYTES
_STRIP_STATIC_BYTES = 10 << 10  # the shared memory that those kernels declare


class _Sets(NamedTuple):
    grid: Extent
    block: Extent
    struct: Struct
    cuts: int
    shared_bytes: int  # 0 if a set does not stay on chip


@functools.lru_cache(maxsize=256)
def _sets(
    shape: Shape, groups: int, width: int, staged_bytes: int, device: int, is_last: bool = False
) -> _Sets:
    """``staged_bytes`` is what staying on chip takes for each element, or 0 if it is no gain."""
    (batch, channels), pixels = shape[:2], math.prod(shape[2:])
    count, planes = (batch * groups, channels // groups) if groups else (channels, batch)
    lanes = power_of_two(-(-pixels // (width * 2)), WARP)
    cuts = -(-pixels // (lanes * width * _PACKS))
    pieces, room = planes * cuts, planes * pixels * staged_bytes
    processors, shared_bytes = chip(device)
    on_chip = 0 < room <= shared_bytes and (count >= processors or count * room <= _SMALL)
    most = 2 * THREADS if room > 2**15 and on_chip else THREADS
    threads = max(power_of_two(pieces * lanes, most), WARP)
    slices = 1
    if not on_chip:
        while threads > 2 * WARP and count * pieces * lanes < 2 * processors * threads:
            threads //= 2
        rounds = -(-pieces * lanes // threads)
        slices = -(-rounds // -(-rounds * count // (processors * _BLOCKS_PER_PROCESSOR)))
    struct = Struct.of("Sets", (planes, pixels, cuts, channels, groups, is_last))
    return _Sets((count, slices), (lanes, threads // lanes), struct, cuts, room * on_chip)


def _plan(out: Array, groups: int, input: Array, *grad: Array) -> tuple[Array, int, _Sets]:
    """The input, which is copied unless the kernel can read it in place, the width and the sets."""
    pixels, staged_bytes = math.prod(out.shape[2:]), (1 + len(grad)) * out.itemsize
    is_packed = groups and out.shape[1] // groups * out.itemsize % VECTOR_BYTES == 0
    if is_packed and channels_per_block(input):
        width = vector_width(pixels, out, *grad)
        sets = _sets(out.shape, groups, width, staged_bytes, api.getDevice(), True)
        if sets.shared_bytes:
            return input, width, sets
    input = contiguous(input)
    width = vector_width(pixels, out, input, *grad)
    return input, width, _sets(out.shape, groups, width, staged_bytes, api.getDevice())


class _Tiles(NamedTuple):
    grid: Extent
    block: Extent
    struct: Struct


def _tiles(input: Array) -> _Tiles | None:
    """None unless the input is channels-last, and its planes are long enough to write singly."""
    teams, pixels = channels_per_block(input), math.prod(input.shape[2:])
    if not teams or pixels * input.itemsize < 4 * VECTOR_BYTES or pixels >= 2**31:
        return None
    rows, channels, length = (
        len(input) * pixels,
        input.shape[1],
        _TILE_BYTES // (teams * input.itemsize),
    )
    wanted = _BLOCKS_PER_PROCESSOR * chip(api.getDevice()).processors * teams // channels
    rounds = -(-rows // (length * max(wanted, 1)))
    grid = channels // teams, -(-rows // (length * rounds))
    return _Tiles(
        grid, (THREADS // teams, teams), Struct.of("Tiles", (rows, channels, pixels, length))
    )


def _map_tiles(tiles: _Tiles, steps: tuple[int, ...], out: Array, *arguments: Any) -> None:
    kernel = _tiles_forward[out.dtype, vector_width(math.prod(out.shape[2:]), out)]
    for step in steps:
        kernel(tiles.grid, tiles.block, out, *arguments, step, shared_bytes=_TILE_BYTES)


def _suits_columns(input: Array) -> bool:
    """Whether a batch's planes are so short, or so odd, that reading them singly wastes sectors."""
    pixels = math.prod(input.shape[2:])
    size = pixels * input.itemsize
    if size < 4 * VECTOR_BYTES:
        return True
    return bool(size % VECTOR_BYTES) and len(input) >= 16 and pixels <= 2**12


class _Strips(NamedTuple):
    grid: Extent
    struct: Struct
    shared_bytes: int


def _strips(out: Array, *inputs: Array) -> _Strips | None:
    """None unless the inputs are aligned, and stay on chip in enough strips to fill the GPU."""
    (rows, channels), pixels = out.shape[:2], math.prod(out.shape[2:])
    if not out.size or vector_width(channels * pixels, out, *inputs) == 1:
        return None
    processors, shared_bytes = chip(api.getDevice())
    plane = pixels * out.itemsize
    # A short run must be whole sectors, and is widened to a cache line if strips are plentiful.
    unit = VECTOR_BYTES if plane >= 4 * VECTOR_BYTES else 2 * VECTOR_BYTES
    count = unit // math.gcd(plane, unit)
    most_channels = (shared_bytes // 2 - _STRIP_STATIC_BYTES) // (rows * plane * len(inputs))
    while count * plane <= 4 * VECTOR_BYTES and 2 * count <= min(
        most_channels, channels // processors
    ):
        count *= 2
    blocks = -(-channels // count)
    is_enough = blocks >= processors or out.nbytes * len(inputs) <= _SMALL
    if not is_enough or count > most_channels or count * plane > THREADS * VECTOR_BYTES:
        return None
    struct = Struct.of("Strips", (rows, channels, pixels, count))
    return _Strips((blocks,), struct, rows * count * plane * len(inputs))


class _Columns(NamedTuple):
    grid: Extent
    block: Extent
    struct: Struct


def _columns(shape: Shape, width: int) -> _Columns:
    rows, columns, processors = shape[0], math.prod(shape[1:]), chip(api.getDevice()).processors
    across = power_of_two(-(-columns // width), max(WARP // width, 8))
    down, blocks = THREADS // across, -(-columns // (across * width))
    # Deep slices keep the partial sums small beside the data.
    depth = max(-(-rows * blocks // (processors * _BLOCKS_PER_PROCESSOR)), 2 * down)
    struct = Struct.of("Columns", (rows, columns, math.prod(shape[2:]), depth))
    return _Columns((blocks, -(-rows // depth)), (across, down), struct)


def _sum_columns(
    results: tuple[Array | None, ...],
    grad: Array | None,
    input: Array,
    mean: Array | None,
    rstd: Array | None,
    eps: float,
) -> None:
    columns, wide = input.size // len(input), accumulator_type(input.dtype)
    width = vector_width(columns, grad, input)
    grid, block, matrix = _columns(input.shape, width)
    partials = [empty((grid[1], columns), wide) for _ in range(2)]
    _column_sums[input.dtype, width](grid, block, *partials, grad, input, mean, matrix)
    threads = max(power_of_two(partials[0].size // input.shape[1], THREADS), WARP)
    _channel_sums[wide](
        (input.shape[1],), (threads,), *results, *partials, rstd, matrix, grid[1], eps
    )


def _map_columns(out: Array, grad: Array | None, input: Array | None, *vectors: Any) -> None:
    width = vector_width(out.size // len(out), out, grad, input)
    grid, block, matrix = _columns(out.shape, width)
    _by_columns[out.dtype, width](grid, block, out, grad, input, *vectors, matrix)


def _wide(input: Array, *vectors: Array | None) -> list[Array | None]:
    wide = accumulator_type(input.dtype)
    return [None if each is None else contiguous(cast(each, wide)) for each in vectors]


def _normalize(
    input: Array, weight: Array | None, bias: Array | None, groups: int, eps: float
) -> tuple[Array, ...]:
    weight, bias = _wide(input, weight, bias)
    out, wide = empty(input.shape, input.dtype), accumulator_type(input.dtype)
    shape = (len(input), groups) if groups else input.shape[1:2]
    statistics = mean, rstd, _ = tuple(empty(shape, wide) for _ in range(3))
    if not groups and (tiles := _tiles(input)):
        partials = empty((input.shape[1], tiles.grid[1], 4), wide)
        arguments = *statistics, partials, input, weight, bias, tiles.struct, eps
        _map_tiles(tiles, (_MEASURE, _APPLY), out, *arguments)
        return out, *statistics
    if not groups and _suits_columns(input):
        input = contiguous(input)
        if strips := _strips(out, input):
            _strips_forward[input.dtype](
                strips.grid,
                (THREADS,),
                *(out, *statistics, input, weight, bias),
                *(strips.struct, eps),
                shared_bytes=strips.shared_bytes,
            )
        else:
            _sum_columns(statistics, None, input, None, None, eps)
            _map_columns(out, None, input, mean, rstd, weight, bias, None)
        return out, *statistics
    input, width, sets = _plan(out, groups, input)
    partials = None if sets.shared_bytes else empty((*sets.grid, 4), wide)
    for step in (_WHOLE,) if sets.shared_bytes else (_MEASURE, _APPLY):
        _forward[input.dtype, width](
            sets.grid,
            sets.block,
            *(out, *statistics, partials),
            *(input, weight, bias, sets.struct, eps, step),
            shared_bytes=sets.shared_bytes,
        )
    return out, *statistics


def _gradients_in_tiles(
    tiles: _Tiles, out: Array, grad: Array, input: Array, vectors: list[Array | None], frozen: bool
) -> tuple[Array, ...]:
    is_last, wide = bool(channels_per_block(grad)), accumulator_type(out.dtype)
    grad = grad if is_last else contiguous(grad)
    totals = [empty(out.shape[1:2], wide) for _ in range(2)]
    partials = empty((out.shape[1], tiles.grid[1], 2), wide)
    kernel = _tiles_backward[out.dtype, vector_width(math.prod(out.shape[2:]), out, grad)]
    for step in (_MEASURE, _APPLY):
        kernel(
            *(tiles.grid, tiles.block, out, *totals, partials),
            *(grad, input, *vectors, tiles.struct, is_last, frozen, step),
            shared_bytes=(1 + is_last) * _TILE_BYTES,
        )
    return out, *totals


def _gradients(
    grad: Array,
    input: Array,
    weight: Array | None,
    mean: Array,
    rstd: Array,
    groups: int,
    frozen: bool,
) -> tuple[Array, ...]:
    vectors = _wide(input, weight, mean, rstd)
    out, wide = empty(input.shape, input.dtype), accumulator_type(input.dtype)
    if not groups and (tiles := _tiles(input)):
        return _gradients_in_tiles(tiles, out, grad, input, vectors, frozen)
    grad = contiguous(grad)
    if not groups and _suits_columns(input):
        input, (weight, mean, rstd) = contiguous(input), vectors
        grad_weight, grad_bias = (empty(input.shape[1:2], wide) for _ in range(2))
        if strips := _strips(out, grad, input):
            _strips_backward[input.dtype](
                strips.grid,
                (THREADS,),
                *(out, grad_weight, grad_bias, grad, input, *vectors),
                *(strips.struct, frozen),
                shared_bytes=strips.shared_bytes,
            )
        else:
            _sum_columns((grad_bias, grad_weight, None), grad, input, mean, rstd, 0)
            sums = (None, None) if frozen else (grad_bias, grad_weight)
            _map_columns(out, grad, None if frozen else input, mean, rstd, weight, *sums)
        return out, grad_weight, grad_bias
    input, width, sets = _plan(out, groups, input, grad)
    shape = (*input.shape[:2], sets.cuts) if groups else input.shape[1:2]
    totals = [empty(shape, wide) for _ in range(2)]
    partials = None if sets.shared_bytes else empty((*sets.grid, 2), wide)
    for step in (_WHOLE,) if sets.shared_bytes else (_MEASURE, _APPLY):
        _backward[input.dtype, width](
            sets.grid,
            sets.block,
            *(out, *totals, partials),
            *(grad, input, *vectors, sets.struct, frozen, step),
            shared_bytes=sets.shared_bytes,
        )
    if groups:
        totals = [reduce("Sum", each, (0, 2), False, wide) for each in totals]
    return out, *totals


def batch_forward(
    input: Array, weight: Array | None, bias: Array | None, eps: float
) -> tuple[Array, ...]:
    return _normalize(input, weight, bias, 0, eps)


def group_forward(
    input: Array, weight: Array | None, bias: Array | None, groups: int, eps: float
) -> tuple[Array, ...]:
    return _normalize(input, weight, bias, groups, eps)


def frozen_forward(
    input: Array, weight: Array | None, bias: Array | None, mean: Array, rstd: Array
) -> Array:
    out = empty(input.shape, input.dtype)
    weight, bias, mean, rstd = _wide(input, weight, bias, mean, rstd)
    if tiles := _tiles(input):
        arguments = mean, rstd, None, None, input, weight, bias, tiles.struct, 0
        _map_tiles(tiles, (_FROZEN,), out, *arguments)
        return out
    input = contiguous(input)
    if _suits_columns(input):
        _map_columns(out, None, input, mean, rstd, weight, bias, None)
        return out
    width = vector_width(math.prod(input.shape[2:]), out, input)
    sets = _sets(input.shape, 0, width, 0, api.getDevice())
    _forward[input.dtype, width](
        sets.grid,
        sets.block,
        *(out, mean, rstd, None, None),
        *(input, weight, bias, sets.struct, 0, _FROZEN),
    )
    return out


def batch_backward(
    grad: Array, input: Array, weight: Array | None, mean: Array, rstd: Array
) -> tuple[Array, ...]:
    return _gradients(grad, input, weight, mean, rstd, 0, frozen=False)


def frozen_backward(
    grad: Array, input: Array, weight: Array | None, mean: Array, rstd: Array
) -> tuple[Array, ...]:
    return _gradients(grad, input, weight, mean, rstd, 0, frozen=True)


def group_backward(
    grad: Array, input: Array, weight: Array | None, mean: Array, rstd: Array
) -> tuple[Array, ...]:
    return _gradients(grad, input, weight, mean, rstd, mean.shape[1], frozen=False)
