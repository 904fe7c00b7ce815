"""Reading images and volumes at the points of a grid. No array is empty."""

import math
from typing import NamedTuple

import numpy as np

from ..rounding import ceil_div
from ..types import Array, Shape, accumulator_type
from .arguments import Struct
from .launcher import ENOUGH_BLOCKS, THREADS, Kernel, cover
from .memory import empty, zero
from .pointwise import contiguous
from .recipes import planned_once
from .windows import index_for

_forward = Kernel.from_file("grid_sample.cu", "grid_sample")
_backward_input = Kernel.from_file("grid_sample.cu", "grid_sample_backward_input")
_backward_grid = Kernel.from_file("grid_sample.cu", "grid_sample_backward_grid")
PADDING_MODES = "zeros", "border", "reflection"  # in the kernels' order
_BUSY_THREADS = 4 * ENOUGH_BLOCKS * THREADS
_FEWEST_CHANNELS = 4  # for a thread, to repay working out its taps


class Reading(NamedTuple):
    mode: str
    padding_mode: str
    aligned: bool


def _teams(shape: Shape, grid: Array) -> int:
    """Among how many threads the channels of a point are shared, if points are few."""
    wanted = _BUSY_THREADS // math.prod(grid.shape[:-1])
    return max(min(wanted, ceil_div(shape[1], _FEWEST_CHANNELS), ENOUGH_BLOCKS), 1)


def _launch(
    kernel: Kernel, out: Array, given: tuple[Array, ...], grid: Array, shape: Shape, how: Reading
) -> Array:
    """``shape`` is the input's."""
    samples, channels, *sizes = shape
    points, pixels = math.prod(grid.shape[1:-1]), math.prod(sizes)
    options = PADDING_MODES.index(how.padding_mode), how.aligned
    words = samples, channels, points, pixels, *[*sizes[::-1], 1][:3], *options
    blocks, threads = cover(samples * points)
    kernel[grid.dtype, how.mode.upper(), len(sizes), index_for(pixels)](
        *((*blocks, _teams(shape, grid)), threads, out, *map(contiguous, (*given, grid))),
        Struct("Sampling", np.array(words, np.int64)),
    )
    return out


@planned_once
def forward(input: Array, grid: Array, how: Reading) -> Array:
    out = empty((*input.shape[:2], *grid.shape[1:-1]), input.dtype)
    return _launch(_forward, out, (input,), grid, input.shape, how)


@planned_once
def backward_input(grad: Array, grid: Array, input_shape: Shape, how: Reading) -> Array:
    """In float32 at least. It adds with atomics."""
    sums = empty(input_shape, accumulator_type(grad.dtype))
    zero(sums)
    return _launch(_backward_input, sums, (grad,), grid, input_shape, how)


@planned_once
def backward_grid(grad: Array, input: Array, grid: Array, how: Reading) -> Array:
    """In float32 at least, and in shares that add up along a new dimension 0."""
    shares = empty((_teams(input.shape, grid), *grid.shape), accumulator_type(grad.dtype))
    return _launch(_backward_grid, shares, (grad, input), grid, input.shape, how)
