"""Convolution as im2col and a cuBLAS product, a few images at a time."""

import math

from ..._codegen.formula import Formula
from ..types import Array, accumulator_type
from ..windows import Windows, chunks, grouped
from .blas import product
from .launcher import Kernel
from .memory import empty
from .pointwise import assign, cast, contiguous, evaluate_into, full
from .windows import launch

_im2col = Kernel.from_file("im2col.cu", "im2col")
_col2im = Kernel.from_file("im2col.cu", "col2im")
_ADD = Formula("convolution_add", lambda first, second: first + second)
# The most elements in the columns of one chunk: 128 MiB of float32.
_WORKSPACE = 2**25


def _columns(images: Array, windows: Windows) -> Array:
    count, channels = images.shape[:2]
    width = count * math.prod(windows.output)
    out = empty((channels * windows.taps, width), images.dtype)
    launch(_im2col, channels * width, (out, contiguous(images)), (count, channels), windows)
    return out


def _by_channel(images: Array, groups: int) -> Array:
    return grouped(contiguous(images.swapaxes(0, 1)), groups)


def unfold(input: Array, windows: Windows) -> Array:
    count, channels = input.shape[:2]
    columns = _columns(contiguous(input).reshape(1, count * channels, *windows.input), windows)
    return columns.reshape(count, channels * windows.taps, columns.shape[1])


def fold(input: Array, windows: Windows) -> Array:
    count, channels = len(input), input.shape[1] // windows.taps
    out = empty((count, channels, *windows.input), input.dtype)
    launch(_col2im, out.size, (out, contiguous(input)), (1, count * channels), windows)
    return out


def forward(
    input: Array, weight: Array, bias: Array | None, windows: Windows, groups: int
) -> Array:
    out = empty((len(input), len(weight), *windows.output), input.dtype)
    filters = grouped(contiguous(weight), groups)
    for part in chunks(input.shape, windows, _WORKSPACE):
        target = out[part].swapaxes(0, 1)
        sums = product(filters, grouped(_columns(input[part], windows), groups))
        sums = sums.reshape(target.shape)
        if bias is None:
            assign(target, sums)
        else:
            shift = bias[:, *[None] * (out.ndim - 1)]
            evaluate_into(target, _ADD, (sums, shift), accumulator_type(out.dtype))
    return out


def backward_input(grad: Array, weight: Array, windows: Windows, groups: int) -> Array:
    out = empty((len(grad), weight.shape[1] * groups, *windows.input), grad.dtype)
    filters = grouped(contiguous(weight), groups).swapaxes(-1, -2)
    for part in chunks(out.shape, windows, _WORKSPACE):
        target, columns = out[part], product(filters, _by_channel(grad[part], groups))
        launch(_col2im, target.size, (target, columns), target.shape[:2], windows)
        del columns  # so that the next chunk gets its memory
    return out


def backward_weight(grad: Array, input: Array, windows: Windows, groups: int) -> Array:
    shape = (grad.shape[1], input.shape[1] // groups, *windows.kernel)

    def share_of(part: slice) -> Array:
        columns = grouped(_columns(input[part], windows), groups).swapaxes(-1, -2)
        return product(_by_channel(grad[part], groups), columns).reshape(shape)

    parts = chunks(input.shape, windows, _WORKSPACE)
    if len(parts) == 1:
        return share_of(parts[0])
    total = full(shape, 0, accumulator_type(grad.dtype))
    for part in parts:
        evaluate_into(total, _ADD, (total, share_of(part)), total.dtype)
    return cast(total, grad.dtype)
