"""Between images and their columns: a row per channel and tap, a column per image and window."""

import math

from ..rounding import ceil_div
from ..types import Array
from ..windows import Windows
from .arguments import VECTOR_BYTES
from .launcher import THREADS, Kernel
from .memory import empty
from .pointwise import assign, contiguous
from .recipes import planned_once
from .windows import SLACK, describe, launch_tiles, plan_tile, run_of_pixels, size_struct

_im2col = Kernel.from_file("im2col.cu", "im2col")
_col2im = Kernel.from_file("im2col.cu", "col2im")
_LARGEST_STAGED_PATCH = 32  # taps; a block could not hold one of more for each thread


def _are_patches(windows: Windows) -> bool:
    """Whether each pixel is in exactly one window, so that the columns only reorder the pixels."""
    return all(
        size == count * taps and (taps == stride or count == 1) and gap == 1 and not padding
        for size, count, taps, stride, padding, gap in zip(*windows, strict=True)
    )


def _alike(columns: Array, images: Array, windows: Windows) -> tuple[Array, Array]:
    """Views of both contiguous arrays in which each pixel of a patch has the same index."""
    batch, channels = images.shape[:2]
    sizes = [size for pair in zip(windows.output, windows.kernel, strict=True) for size in pair]
    images = images.reshape(batch, channels, *sizes)
    order = 1, *range(3, images.ndim, 2), 0, *range(2, images.ndim, 2)
    images = images.transpose(order)
    return columns.reshape(images.shape), images


def as_columns(images: Array, windows: Windows, reverse_taps: bool = False) -> Array:
    (batch, channels), count = images.shape[:2], math.prod(windows.output)
    out, images = empty((channels * windows.taps, batch * count), images.dtype), contiguous(images)
    is_large = windows.taps > _LARGEST_STAGED_PATCH and not reverse_taps
    if _are_patches(windows) and (windows.taps == 1 or is_large):
        assign(*_alike(out, images, windows))
        return out
    width = math.gcd(count, VECTOR_BYTES // out.itemsize) if count >= 32 else 1
    launch_tiles(_im2col, (width,), out, images, windows, reverse_taps)
    return out


def _tile_of_pixels(
    windows: Windows, batch: int, channels: int, width: int, itemsize: int
) -> tuple[int, int]:
    """The ``length`` and ``capacity`` of ``col2im``, whose threads take ``width`` pixels."""
    pixels, row = (batch * math.prod(each) for each in (windows.input, windows.output))
    length, capacity = plan_tile(
        windows, channels * pixels, 0, windows.taps * itemsize, width, True, True
    )
    length, capacity = min(length, pixels), min(capacity, row)
    # Otherwise threads would idle, or neighbouring tiles stage much the same windows.
    if capacity and 2 * length >= THREADS * width and 2 * capacity * pixels <= 3 * length * row:
        return length, capacity + (row - capacity) % (VECTOR_BYTES // itemsize)
    return THREADS * width, 0


def add_up(images: Array, columns: Array, windows: Windows) -> None:
    """The transpose of ``as_columns``. Both arrays are contiguous."""
    if _are_patches(windows):
        assign(*_alike(columns, images, windows)[::-1])
        return
    if not images.size:
        return
    run, (index, struct) = run_of_pixels(windows, images), describe(windows, (images, columns))
    (batch, channels), itemsize = images.shape[:2], images.itemsize
    length, capacity = _tile_of_pixels(windows, batch, channels, run[0], itemsize)
    parts = channels if capacity else 1
    tiles = ceil_div(images.size // parts, length)
    _col2im[(images.dtype, windows.rank, index, *run)](
        *((parts * tiles,), (THREADS,), images, columns, size_struct(batch, index), channels),
        *(struct, images.size // parts, size_struct(tiles, index), length, capacity),
        shared_bytes=windows.taps * capacity * itemsize + SLACK,
    )


@planned_once
def unfold(input: Array, windows: Windows) -> Array:
    count, channels = input.shape[:2]
    columns = as_columns(contiguous(input).reshape(1, count * channels, *windows.input), windows)
    return columns.reshape(count, channels * windows.taps, columns.shape[1])


@planned_once
def fold(input: Array, windows: Windows) -> Array:
    count, channels = len(input), input.shape[1] // windows.taps
    out = empty((count, channels, *windows.input), input.dtype)
    add_up(out.reshape(1, count * channels, *windows.input), contiguous(input), windows)
    return out
