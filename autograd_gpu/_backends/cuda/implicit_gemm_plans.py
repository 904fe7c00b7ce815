"""Whether a convolution is left to ``implicit_gemm``, and in which tiles.

Costs are in the time that memory takes to move one element. The prices are estimates for an H100:
3 TB/s, 380 TFLOP/s from our largest tiles, and 600 from cuBLAS.
"""

import math
from typing import NamedTuple

from ..rounding import ceil_div, round_up
from ..types import HALF_TYPES, Array
from ..windows import Windows
from .channels_last import with_channels_last
from .chip import Chip, chip, has_tensor_cores
from .windows import describe

DEPTH, CHUNK = 32, 8  # as in kernels/tile_product.cuh
WIDE = 128  # with this many windows, an image fills cuBLAS's tiles as a product of its own
_WORKSPACE = 2**26  # elements that one part may copy: 128 MiB
_SHAPES = (128, 128), (64, 256), (64, 192), (64, 128)
_FEWEST_STAGES, _MOST_STAGES = 3, 4

_LINE_COST = 16  # of a tile's row or column in one step; shared memory sets the pace
_SHARE_COST = 4  # of a float32 sum, written and read again
_LAUNCH_COST = 2**22
# cuBLAS's multiplications in a unit of time. Its fastest kernels need aligned rows.
_CUBLAS_RATE, _RAGGED_CUBLAS_RATE = 200, 160


class Tile(NamedTuple):
    rows: int
    columns: int
    stages: int

    @property
    def shared_bytes(self) -> int:
        return self.stages * (self.rows + self.columns) * DEPTH * 2

    def blocks(self, rows: int, columns: int) -> int:
        return ceil_div(rows, self.rows) * ceil_div(columns, self.columns)

    def cost(self, steps: int) -> int:
        return steps * (self.rows + self.columns) * _LINE_COST


class Plan(NamedTuple):
    tile: Tile
    images: int  # of a part
    blocks: int  # for a part
    cost: int  # of a block
    shares: int = 1  # of each sum, in the weight's gradient


def _tiles(gpu: Chip) -> list[Tile]:
    """Two blocks must fit on a processor, so that one multiplies while the other waits."""
    found = []
    for shape in _SHAPES:
        stages = gpu.shared_bytes // (2 * Tile(*shape, 1).shared_bytes)
        if stages >= _FEWEST_STAGES:
            found.append(Tile(*shape, min(stages, _MOST_STAGES)))
    return found


def _can_take(images: Array, filters: int, windows: Windows, groups: int) -> bool:
    channels = images.shape[1]
    if images.dtype not in HALF_TYPES or groups > 1 or channels % CHUNK:
        return False
    if not (images.size and 0 < filters * channels * windows.taps <= _WORKSPACE):
        return False
    return describe(windows, ())[0] == "int" and has_tensor_cores(images.data.device_id)


def _images_at_once(images: Array, each: int) -> int:
    """For parts of about equal size, given the elements of ``each`` image; 0 if one is too many."""
    most = _WORKSPACE // each
    return most and ceil_div(len(images), ceil_div(len(images), most))


def _cost_of_columns(images: Array, filters: int, windows: Windows, rate: int) -> float:
    """They are written, and then read while cuBLAS multiplies them."""
    count: int = math.prod((*images.shape[:2], windows.taps, *windows.output))
    return count * (1 + max(1, filters / rate))


def _best(
    plans: list[Plan], images: Array, filters: int, windows: Windows, rate: int
) -> Plan | None:
    processors = chip(images.data.device_id).processors
    copied: int = filters * images.shape[1] * windows.taps
    copied += 0 if with_channels_last(images).flags.c_contiguous else images.size

    def cost(plan: Plan) -> int:
        blocks = ceil_div(len(images), plan.images) * round_up(plan.blocks, processors)
        return blocks * plan.cost + 2 * copied + _LAUNCH_COST

    best = min(plans, key=cost)
    return best if cost(best) <= _cost_of_columns(images, filters, windows, rate) else None


def plan_forward(images: Array, filters: int, windows: Windows, groups: int) -> Plan | None:
    if not _can_take(images, filters, windows, groups):
        return None
    plane, steps = math.prod(windows.output), ceil_div(images.shape[1], DEPTH) * windows.taps
    if not (count := _images_at_once(images, max(math.prod(images.shape[1:]), plane))):
        return None
    plans = [
        Plan(tile, count, tile.blocks(filters, count * plane), tile.cost(steps))
        for tile in _tiles(chip(images.data.device_id))
    ]
    rate = _RAGGED_CUBLAS_RATE if plane >= WIDE and plane % CHUNK else _CUBLAS_RATE
    return _best(plans, images, filters, windows, rate)


def plan_backward_weight(images: Array, filters: int, windows: Windows, groups: int) -> Plan | None:
    """The windows are shared out, so that each processor gets two blocks or four."""
    if not _can_take(images, filters, windows, groups):
        return None
    plane, gpu = math.prod(windows.output), chip(images.data.device_id)
    if not (count := _images_at_once(images, math.prod(images.shape[1:]) + filters * plane)):
        return None

    def shared_out(tile: Tile, blocks: int) -> Plan:
        tiles, total = tile.blocks(filters, images.shape[1] * windows.taps), count * plane
        steps = ceil_div(total, max(blocks // tiles, 1) * DEPTH)
        shares = ceil_div(total, steps * DEPTH)
        cost = tile.cost(steps) + tile.rows * tile.columns * _SHARE_COST
        return Plan(tile, count, tiles * shares, cost, shares)

    plans = [shared_out(tile, each * gpu.processors) for tile in _tiles(gpu) for each in (2, 4)]
    return _best(plans, images, filters, windows, _CUBLAS_RATE)
