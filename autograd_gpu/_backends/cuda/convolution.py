"""Convolution as im2col and a cuBLAS product, a few images or a few rows of one at a time."""

import math
from collections.abc import Iterator

from ..._codegen.formula import Formula
from ..types import Array, Shape, accumulator_type
from ..windows import Windows, chunks
from . import depthwise
from .arguments import VECTOR_BYTES
from .blas import gemm, product
from .launcher import Kernel
from .memory import empty
from .pointwise import assign, cast, contiguous, evaluate_into, full
from .recipes import planned_once
from .runtime import cupy
from .windows import launch, launch_tiles

_im2col = Kernel.from_file("im2col.cu", "im2col")
_col2im = Kernel.from_file("im2col.cu", "col2im")
_ADD = Formula("convolution_add", lambda first, second: first + second)
# The most elements in the columns of one part: 128 MiB of float32.
_WORKSPACE = 2**25
# With this many windows, an image fills cuBLAS's tiles as a product of its own.
_WIDE = 128


def _parts(shape: Shape, windows: Windows) -> Iterator[tuple[slice, slice, Windows]]:
    """Images, rows of windows, and those windows, for parts whose columns fit the workspace."""
    per_row = shape[1] * windows.taps * math.prod(windows.output[1:])
    height, band = windows.output[0], max(_WORKSPACE // max(per_row, 1), 1)
    for images in chunks(shape, windows, _WORKSPACE):
        for top in range(0, height, band):
            output = min(band, height - top), *windows.output[1:]
            padding = windows.padding[0] - top * windows.stride[0], *windows.padding[1:]
            yield images, slice(top, top + band), windows._replace(output=output, padding=padding)


def _columns(images: Array, windows: Windows, reverse_taps: bool = False) -> Array:
    """A matrix with a row per channel and tap, and a column per image and window."""
    (batch, channels), count = images.shape[:2], math.prod(windows.output)
    out = empty((channels * windows.taps, batch * count), images.dtype)
    width = VECTOR_BYTES // out.itemsize
    width = width if count % width == 0 and count >= 32 else 1
    arrays = (out,), (contiguous(images),)
    launch_tiles(_im2col, (width,), *arrays, windows, channels, reverse_taps, width=width)
    return out


def _grouped(array: Array, groups: int) -> Array:
    """A matrix with a row per ``array[i]``, or a batch of ``groups`` that share out those rows."""
    rows, columns = len(array) // groups, math.prod(array.shape[1:])
    return contiguous(array).reshape((rows, columns) if groups == 1 else (groups, rows, columns))


@planned_once
def unfold(input: Array, windows: Windows) -> Array:
    count, channels = input.shape[:2]
    columns = _columns(contiguous(input).reshape(1, count * channels, *windows.input), windows)
    return columns.reshape(count, channels * windows.taps, columns.shape[1])


@planned_once
def fold(input: Array, windows: Windows) -> Array:
    count, channels = len(input), input.shape[1] // windows.taps
    out = empty((count, channels, *windows.input), input.dtype)
    launch(_col2im, out, contiguous(input), count * channels, windows, count * channels)
    return out


def _is_pointwise(windows: Windows) -> bool:
    """Whether each window is its own pixel, so that an image is its own columns."""
    is_single = windows.taps == 1 == max(windows.stride)
    return is_single and windows.input == windows.output and not any(windows.padding)


def _multiply_images(
    out: Array, filters: Array, images: Array, windows: Windows, reverse_taps: bool, beta: int
) -> None:
    """One product for each image, straight into ``out``."""
    count, depth = math.prod(windows.output), filters.shape[1]
    if _is_pointwise(windows):
        columns = contiguous(images).reshape(len(images), depth, count)
    else:
        columns = _columns(images, windows, reverse_taps).reshape(depth, -1, count).swapaxes(0, 1)
    shared = cupy.broadcast_to(filters, (len(images), *filters.shape))
    gemm(out.reshape(*out.shape[:2], count), shared, columns, 1, beta)


@planned_once
def forward(
    input: Array,
    weight: Array,
    bias: Array | None,
    windows: Windows,
    groups: int,
    reverse_taps: bool = False,
) -> Array:
    if depthwise.applies(input, len(weight), groups):
        return depthwise.forward(input, weight, bias, windows)
    out = empty((len(input), len(weight), *windows.output), input.dtype)
    filters = _grouped(weight, groups)
    shift = None if bias is None else bias[:, *[None] * windows.rank]
    is_floating = accumulator_type(out.dtype).kind == "f"
    by_image = groups == 1 and is_floating and filters.size and math.prod(windows.output) >= _WIDE
    for images, rows, part in _parts(input.shape, windows):
        target = out[images, :, rows]
        if by_image:
            if shift is not None:
                assign(target, shift)
            _multiply_images(
                target, filters, input[images], part, reverse_taps, int(bias is not None)
            )
            continue
        sums = product(filters, _grouped(_columns(input[images], part, reverse_taps), groups))
        sums = sums.reshape(len(weight), len(target), *part.output).swapaxes(0, 1)
        if shift is None:
            assign(target, sums)
        else:
            evaluate_into(target, _ADD, (sums, shift), accumulator_type(out.dtype))
    return out


@planned_once
def backward_input(grad: Array, weight: Array, windows: Windows, groups: int) -> Array:
    outputs, inputs = len(weight) // groups, weight.shape[1]
    if depthwise.applies(grad, inputs * groups, groups):
        return depthwise.backward_input(grad, weight, windows)
    # Gathering is better coalesced than col2im, and rounds half types once.
    gathers = outputs <= 2 * inputs or _is_pointwise(windows)
    if gathers and (transposed := windows.transposed()):
        swapped = contiguous(weight).reshape(groups, outputs, inputs, windows.taps).swapaxes(1, 2)
        swapped = contiguous(swapped).reshape(groups * inputs, outputs, windows.taps)
        return forward(grad, swapped, None, transposed, groups, True)
    channels = inputs * groups
    out = empty((len(grad), channels, *windows.input), grad.dtype)
    filters = _grouped(weight, groups).swapaxes(-1, -2)
    for images, rows, part in _parts(out.shape, windows):
        columns = product(filters, _grouped(grad[images, :, rows].swapaxes(0, 1), groups))
        target = out[images]
        share = empty(target.shape, out.dtype) if rows.start else target
        launch(_col2im, share, columns, len(share) * channels, part, channels)
        del columns  # so that the next part gets its memory
        if rows.start:
            evaluate_into(target, _ADD, (target, share), accumulator_type(out.dtype))
    return out


@planned_once
def backward_weight(grad: Array, input: Array, windows: Windows, groups: int) -> Array:
    if depthwise.applies(grad, input.shape[1], groups):
        return depthwise.backward_weight(grad, input, windows)
    shape = (grad.shape[1], input.shape[1] // groups, *windows.kernel)

    def share_of(images: slice, rows: slice, part: Windows) -> Array:
        columns = _grouped(_columns(input[images], part), groups).swapaxes(-1, -2)
        by_channel = _grouped(grad[images, :, rows].swapaxes(0, 1), groups)
        return product(by_channel, columns).reshape(shape)

    parts = list(_parts(input.shape, windows))
    if len(parts) == 1:
        return share_of(*parts[0])
    total = full(shape, 0, accumulator_type(grad.dtype))
    for part in parts:
        evaluate_into(total, _ADD, (total, share_of(*part)), total.dtype)
    return cast(total, grad.dtype)
