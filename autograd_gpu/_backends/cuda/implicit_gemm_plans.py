"""Whether a convolution is left to ``implicit_gemm``, and in which tiles.

Costs are in the time that memory takes to move one element. The prices are estimates for an H100:
3 TB/s, 380 TFLOP/s from our largest tiles, and 600 from cuBLAS.
"""

import math
from typing import NamedTuple

from ..rounding import ceil_div, round_up
from ..types import HALF_TYPES, Array
from ..windows import Windows
from .chip import chip, has_tensor_cores
from .columns import WIDE
from .windows import describe

DEPTH, CHUNK, _STAGES = 32, 8, 4  # as in kernels/tile_product.cuh
_WORKSPACE = 2**26  # elements in the images of one part and their results: 128 MiB
_LINE = 16  # a row or a column of one step; shared memory sets the pace
_SHARE = 4  # a float32 sum, written and read again
_LAUNCH = 2**22
# cuBLAS's multiplications in that time. Its fastest kernels need aligned rows.
_CUBLAS_RATE, _RAGGED_CUBLAS_RATE = 200, 128


class Tile(NamedTuple):
    rows: int
    columns: int

    @property
    def shared_bytes(self) -> int:
        return _STAGES * sum(self) * DEPTH * 2

    def blocks(self, rows: int, columns: int) -> int:
        return ceil_div(rows, self.rows) * ceil_div(columns, self.columns)


_TILES = Tile(128, 128), Tile(64, 256), Tile(64, 192), Tile(64, 128)


class Plan(NamedTuple):
    tile: Tile
    images: int  # of a part
    blocks: int  # for a part
    cost: int  # of a block
    length: int = 0  # the windows that a block sums, for the weight's gradient


def channels_last(array: Array) -> Array:
    return array.transpose(0, *range(2, array.ndim), 1)


def _images_at_once(images: Array, filters: int, windows: Windows, groups: int) -> int:
    """So many make parts of about equal size. It is 0 if the kernels cannot take them."""
    batch, channels = images.shape[:2]
    if images.dtype not in HALF_TYPES or groups > 1 or channels % CHUNK:
        return 0
    if not (images.size and 0 < filters * channels * windows.taps <= _WORKSPACE):
        return 0
    if describe(windows, ())[0] != "int" or not has_tensor_cores(images.data.device_id):
        return 0
    most = _WORKSPACE // (images.size // batch + filters * math.prod(windows.output))
    return most and ceil_div(batch, ceil_div(batch, most))


def _cost_of_columns(images: Array, filters: int, windows: Windows, rate: int) -> float:
    """They are written, and then read while cuBLAS multiplies them."""
    count: int = math.prod((*images.shape[:2], windows.taps, *windows.output))
    return count * (1 + max(1, filters / rate))


def _best(
    plans: list[Plan], images: Array, filters: int, windows: Windows, rate: int = _CUBLAS_RATE
) -> Plan | None:
    processors = chip(images.data.device_id).processors
    plan = min(plans, key=lambda each: ceil_div(each.blocks, processors) * each.cost)
    copied = filters * images.shape[1] * windows.taps
    copied += 0 if channels_last(images).flags.c_contiguous else images.size
    products = ceil_div(len(images), plan.images) * max(plan.blocks, processors) * plan.cost
    cost = products + 2 * copied + _LAUNCH
    return plan if cost <= _cost_of_columns(images, filters, windows, rate) else None


def plan_forward(images: Array, filters: int, windows: Windows, groups: int) -> Plan | None:
    if not (count := _images_at_once(images, filters, windows, groups)):
        return None
    plane, steps = math.prod(windows.output), ceil_div(images.shape[1], DEPTH) * windows.taps
    plans = [
        Plan(tile, count, tile.blocks(filters, count * plane), steps * sum(tile) * _LINE)
        for tile in _TILES
    ]
    rate = _RAGGED_CUBLAS_RATE if plane >= WIDE and plane % CHUNK else _CUBLAS_RATE
    return _best(plans, images, filters, windows, rate)


def plan_backward_weight(images: Array, filters: int, windows: Windows, groups: int) -> Plan | None:
    """The windows are shared out, so that each processor gets two blocks or four."""
    if not (count := _images_at_once(images, filters, windows, groups)):
        return None
    total, processors = count * math.prod(windows.output), chip(images.data.device_id).processors

    def shared_out(tile: Tile, blocks: int) -> Plan:
        tiles = tile.blocks(filters, images.shape[1] * windows.taps)
        length = round_up(ceil_div(total, max(blocks // tiles, 1)), DEPTH)
        cost = length // DEPTH * sum(tile) * _LINE + math.prod(tile) * _SHARE
        return Plan(tile, count, tiles * ceil_div(total, length), cost, length)

    plans = [shared_out(tile, each * processors) for tile in _TILES for each in (2, 4)]
    return _best(plans, images, filters, windows)
