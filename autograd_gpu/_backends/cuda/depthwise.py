"""Convolution in which each channel has one filter of its own."""

import functools
import math
from typing import NamedTuple

from ..rounding import ceil_div
from ..types import Array, accumulator_type
from ..windows import Windows
from .launcher import ENOUGH_BLOCKS, WORTH_COMPILING, Kernel
from .memory import empty
from .pointwise import contiguous
from .reductions import reduce
from .windows import (
    SHARED_BYTES,
    SLACK,
    channels_of,
    describe,
    describe_strips,
    launch_tiles,
    reach,
    run_of_pixels,
    size_struct,
)

_forward = Kernel.from_file("depthwise.cu", "depthwise_forward")
_backward_input = Kernel.from_file("depthwise.cu", "depthwise_backward_input")
_backward_weight = Kernel.from_file("depthwise.cu", "depthwise_backward_weight")
_FILTER_BYTES = 2048  # as in the kernels
_THREADS = 128
_WEIGHT_BLOCKS = 1024
_STRIPS_PER_THREAD = 4  # with fewer, a block mostly sets out, or adds up its threads
_LENGTHS = (14, 8, 7, 4)  # of a strip; each is another kernel
_MOST_TAPS, _MOST_STRIDE = 32, 4  # of a column whose pixels are shared
_MOST_FOR_STAGING = 1.5  # times the instructions, for shorter strips that fit on chip
_MOST_SUMS, _MOST_COLUMNS = 49, 9  # of the weight's gradient, in a thread's registers


def applies(images: Array, other_channels: int, groups: int) -> bool:
    is_real = accumulator_type(images.dtype).kind == "f"
    return is_real and images.size > 0 and 1 < groups == images.shape[1] == other_channels


class _Strips(NamedTuple):
    """Those of ``kernels/depthwise.cu``."""

    windows: Windows
    length: int
    kernel: int = 1
    stride: int = 1

    @property
    def template(self) -> tuple[int, ...]:
        return *self[1:], self.margin

    @property
    def rows(self) -> int:
        return (self.length - 1) * self.stride + self.kernel

    @property
    def margin(self) -> int:
        size, count, _, stride, padding, _ = (each[0] for each in self.windows)
        overhang = (count - 1) * stride + self.windows.spans[0] - padding - size
        gap = 1 if self.kernel > 1 else stride
        return min(ceil_div(max(padding, overhang, 0), gap), self.rows)

    @property
    def across(self) -> int:
        return math.prod(self.windows.output[1:])

    @property
    def per_plane(self) -> int:
        return ceil_div(self.windows.output[0], self.length) * self.across

    @property
    def cost(self) -> int:
        """About the instructions for a plane."""
        columns = self.per_plane * self.windows.taps // self.kernel
        return columns * (self.length * self.kernel + 3 * self.rows + 25)

    def room(self, count: int, itemsize: int) -> tuple[int, int]:
        """For ``count`` strips: about the pixels that they read, and the bytes with the results."""
        capacity = reach(self.windows, count * self.length, backward=False)
        return capacity, (capacity + count * self.length) * itemsize


def _without_single_rows(windows: Windows) -> Windows:
    """A sequence that is passed as an image gets its strips along the row."""
    rows, made, taps, _, padding, _ = (each[0] for each in windows)
    if windows.rank == 1 or (rows, made, taps, padding) != (1, 1, 1, 0):
        return windows
    return _without_single_rows(Windows(*[each[1:] for each in windows]))


def _ways_to_cut(windows: Windows, size: int) -> list[_Strips]:
    """For arrays of ``size`` elements. The cheapest is first."""
    taps, stride, single = windows.kernel[0], windows.stride[0], _Strips(windows, 1)
    if size < WORTH_COMPILING:
        return [single]
    shares = windows.dilation[0] == 1 and 1 < taps <= _MOST_TAPS and stride <= _MOST_STRIDE
    column = (taps, stride) if shares else ()
    # Strips that follow each other in memory are odd, and so spread over the banks.
    lengths = _LENGTHS if single.across > 1 else (7,)
    ways = [_Strips(windows, min(length, windows.output[0]), *column) for length in lengths]
    return sorted([*ways, single], key=lambda each: each.cost)


@functools.lru_cache(maxsize=1024)
def _tile(windows: Windows, planes: int, itemsize: int) -> tuple[_Strips, int, int]:
    """The strips, how many of them a block takes, and the pixels that it may stage."""
    ways = _ways_to_cut(windows, planes * math.prod(windows.output))
    for strips in ways:
        if strips.cost > _MOST_FOR_STAGING * ways[0].cost:
            break
        unit = strips.across if strips.length > 1 else 1
        share = max(planes * strips.per_plane // ENOUGH_BLOCKS, _THREADS)
        units = max(min(share, _STRIPS_PER_THREAD * _THREADS) // unit, 1)
        while units:
            capacity, needed = strips.room(units * unit, itemsize)
            if needed <= SHARED_BYTES:
                return strips, units * unit, capacity
            units = units * 3 // 4 if units * unit > _THREADS else 0
    return ways[0], _THREADS, 0


def forward(
    input: Array, weight: Array, bias: Array | None, windows: Windows, reverse_taps: bool = False
) -> Array:
    out = empty((*input.shape[:2], *windows.output), input.dtype)
    planes, windows = math.prod(input.shape[:2]), _without_single_rows(windows)
    strips, length, capacity = _tile(windows, planes, input.itemsize)
    index, struct = describe(windows, (out, input))
    staged = capacity and (length * strips.length + capacity) * input.itemsize
    _forward[(input.dtype, windows.rank, index, *strips.template)](
        *((ceil_div(planes * strips.per_plane, length),), (_THREADS,), out, contiguous(input)),
        *(
            planes,
            struct,
            describe_strips(windows, strips.length, index),
            length,
            capacity,
            contiguous(weight),
        ),
        *(None if bias is None else contiguous(bias), channels_of(input, index), reverse_taps),
        shared_bytes=staged + _FILTER_BYTES + 3 * SLACK,
    )
    return out


def backward_input(grad: Array, weight: Array, windows: Windows) -> Array:
    if transposed := windows.transposed():
        return forward(grad, weight, None, transposed, reverse_taps=True)
    out = empty((*grad.shape[:2], *windows.input), grad.dtype)
    run = run_of_pixels(windows, out)
    launch_tiles(
        *(_backward_input, run, out, contiguous(grad), windows, contiguous(weight)),
        backward=True,
        more_bytes=_FILTER_BYTES,
    )
    return out


class _Bands(NamedTuple):
    """How ``depthwise_backward_weight`` goes through a plane."""

    length: int
    team: int
    staged_bytes: int


@functools.lru_cache(maxsize=1024)
def _bands(strips: _Strips, channels: int, itemsize: int) -> _Bands:
    windows, count, most = strips.windows, strips.per_plane, _STRIPS_PER_THREAD * _THREADS
    plane_bytes = (math.prod(windows.input) + math.prod(windows.output)) * itemsize
    # Two strips for each thread halve what staging them costs it.
    team = min(1 << (ceil_div(count, 2) - 1).bit_length(), _THREADS)
    while team < _THREADS and (
        _THREADS // team >= 2 * channels or _THREADS // team * plane_bytes > SHARED_BYTES
    ):
        team *= 2
    if count <= most and _THREADS // team * plane_bytes <= SHARED_BYTES:
        return _Bands(count, team, _THREADS // team * plane_bytes)
    rows = most // strips.across
    while 4 * rows * strips.across >= 3 * _THREADS:
        made = rows * strips.length
        read = (made - 1) * windows.stride[0] + windows.spans[0]
        needed = (made * strips.across + read * math.prod(windows.input[1:])) * itemsize
        if needed <= SHARED_BYTES:
            return _Bands(rows * strips.across, _THREADS, needed)
        rows = rows * 3 // 4
    return _Bands(most, _THREADS, 0)


def backward_weight(grad: Array, input: Array, windows: Windows) -> Array:
    (batch, channels), wide = grad.shape[:2], accumulator_type(grad.dtype)
    kernel, windows = windows.kernel, _without_single_rows(windows)
    strips = _ways_to_cut(windows, grad.size)[0]
    length, team, staged = _bands(strips, channels, grad.itemsize)
    bands, groups = ceil_div(strips.per_plane, length), ceil_div(channels, _THREADS // team)
    fewest = ceil_div(_STRIPS_PER_THREAD, ceil_div(length, team))
    slices = ceil_div(batch * bands, max(fewest, batch * bands * groups // _WEIGHT_BLOCKS))
    columns = min(windows.taps // strips.kernel, _MOST_SUMS // strips.kernel, _MOST_COLUMNS)
    partials = empty((slices, channels, 1, *kernel), wide)
    index, struct = describe(windows, (partials, grad, input))
    _backward_weight[(grad.dtype, windows.rank, index, *strips.template, columns, staged > 0)](
        *((groups, slices), (_THREADS,), partials, contiguous(grad), contiguous(input)),
        *(batch, channels, struct, describe_strips(windows, strips.length, index)),
        *(size_struct(bands, index), length, team),
        shared_bytes=max(
            staged + 2 * SLACK, columns * strips.kernel * (_THREADS + 1) * wide.itemsize
        ),
    )
    return reduce("Sum", partials, (0,), False, grad.dtype)
