"""Launching the kernels that are built on ``kernels/windows.cuh``."""

import functools
import math
from typing import Any

import numpy as np

from ..rounding import ceil_div
from ..types import Array, Shape
from ..windows import Windows
from .arguments import VECTOR_BYTES, Struct
from .launcher import THREADS, WORTH_COMPILING, Kernel

# Below this, sums of two sizes fit in 32 bits, where division is several times faster.
_SMALL = 2**30
SHARED_BYTES = 44 * 1024
_LONGEST_UNROLLED = 16  # taps
_LONGEST_TILE = 4096
_ENOUGH_BLOCKS = 256
# What ``Staging`` may add to each run, for alignment.
SLACK = 32


def _size(value: int) -> tuple[int, int, int]:
    """A ``Size``: the multiplier and shift are those of Granlund and Montgomery's division."""
    divisor = max(value, 1)
    shift = (divisor - 1).bit_length()
    return value, (((1 << shift) - divisor) << 32) // divisor + 1, shift


def index_for(*sizes: int) -> str:
    """The ``Index`` for a kernel that counts up to these."""
    return "long long" if max(sizes) >= _SMALL else "int"


@functools.lru_cache(maxsize=1024)
def sizes_struct(c_type: str, index: str, sizes: Shape, numbers: Shape = ()) -> Struct:
    """A struct that has a ``Size<index>`` for each of ``sizes``, and then ``numbers``."""
    dtype = np.int32 if index == "int" else np.int64
    words = np.array([*(word for size in sizes for word in _size(size)), *numbers]).astype(dtype)
    return Struct(c_type, words)


@functools.lru_cache(maxsize=1024)
def _struct(windows: Windows, large_arrays: bool) -> tuple[str, Struct]:
    input, output, kernel, stride, padding, dilation = windows
    sizes = *input, *output, *kernel, *stride, *dilation, *map(math.prod, (input, output, kernel))
    padded = math.prod(size + 2 * abs(pad) for size, pad in zip(input, padding, strict=True))
    index = "long long" if large_arrays else index_for(*sizes, padded)
    return index, sizes_struct(f"Windows<{windows.rank}, {index}>", index, sizes, padding)


def describe(windows: Windows, arrays: tuple[Array, ...]) -> tuple[str, Struct]:
    """The ``Index`` that suits ``arrays``, and the ``Windows`` to pass."""
    return _struct(windows, any(array.size >= _SMALL for array in arrays))


def describe_strips(windows: Windows, length: int, index: str) -> Struct:
    across = math.prod(windows.output[1:])
    count = ceil_div(windows.output[0], length) * across
    return sizes_struct(f"Strips<{index}>", index, (count, across), (length,))


def size_struct(size: int, index: str) -> Struct:
    return sizes_struct(f"Size<{index}>", index, (size,))


def channels_of(images: Array, index: str) -> Struct:
    return size_struct(images.shape[1], index)


def run_of_pixels(windows: Windows, images: Array) -> tuple[int, int, int, int, bool]:
    """The template of ``for_each_window_of_run``, for whole aligned packs of ``images``."""
    length, count, taps, stride, padding, gap = (each[-1] for each in windows)
    width = math.gcd(length, math.gcd(images.data.ptr, VECTOR_BYTES) // images.itemsize)
    is_plain = gap == 1 and 0 <= padding < taps <= _LONGEST_UNROLLED and width % stride == 0
    if is_plain and images.size >= WORTH_COMPILING:
        return width, taps, stride, padding, count * stride >= length
    return 1, 0, 1, 0, False


def reach(windows: Windows, length: int, backward: bool) -> int:
    """About the most elements that ``length`` results read. A block that needs more stages none."""
    made, read = (windows.input, windows.output) if backward else (windows.output, windows.input)
    step, span, row = windows.stride[0], windows.spans[0], math.prod(made[1:])
    rows = ceil_div(length, row) + bool(length % row)
    pace, halo = (1 / step, span // step + 1) if backward else (step, span)
    skipped = max(read[0] - made[0] * pace, 0) * (rows // made[0] + 1)
    return math.ceil(rows * pace + halo + skipped) * math.prod(read[1:])


@functools.lru_cache(maxsize=1024)
def plan_tile(
    windows: Windows, total: int, written: int, read: int, width: int, backward: bool, quick: bool
) -> tuple[int, int]:
    """A tile's length and its capacity, given the bytes staged per result and per element read.

    Results that are ``quick`` to make get longer tiles, or a block would mostly be starting up.
    """
    row = math.prod((windows.input if backward else windows.output)[1:])
    wanted = _LONGEST_TILE * (2 if quick else 1)
    while wanted > THREADS * width and total < wanted * _ENOUGH_BLOCKS:
        wanted //= 2
    while wanted >= THREADS // 2:
        # Whole rows are staged only once, and whole sectors are written only once.
        units = math.lcm(row, 32), math.lcm(row, width), width
        length = next(wanted // unit * unit for unit in units if unit <= wanted)
        capacity = reach(windows, length, backward)
        if length * written + capacity * read <= SHARED_BYTES:
            return length, capacity
        wanted //= 2
    return THREADS * width, 0


def launch_tiles(
    kernel: Kernel,
    template: tuple[int, ...],
    out: Array,
    source: Array,
    windows: Windows,
    *options: Any,
    backward: bool = False,
    more_bytes: int = 0,
) -> None:
    """A block for each tile of windows, or if ``backward`` of pixels. Both arrays are contiguous.

    ``template`` starts with the items that a thread takes. ``more_bytes`` is room for one more run,
    of at most 3 KB.
    """
    planes = math.prod(source.shape[: -windows.rank])
    total = planes * math.prod(windows.input if backward else windows.output)
    if not total:
        return
    length, capacity = plan_tile(windows, total, 0, source.itemsize, template[0], backward, False)
    index, struct = describe(windows, (out, source))
    kernel[source.dtype, windows.rank, index, *template](
        *((ceil_div(total, length),), (THREADS,), out, source),
        *(planes, struct, length, capacity, channels_of(source, index), *options),
        shared_bytes=capacity * source.itemsize + more_bytes + 2 * SLACK,
    )
