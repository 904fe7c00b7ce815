"""Softmax and its logarithm, along any dimension."""

import math
from typing import NamedTuple

from ..rounding import ceil_div
from ..types import Array, ArrayType, accumulator_type
from . import planes
from .chip import BLOCKS_PER_PROCESSOR, LINE_BYTES, chip
from .launcher import THREADS, Kernel
from .lines import Lines, kept_lines, lines_of
from .memory import empty
from .pointwise import contiguous
from .recipes import planned_once
from .row_inputs import is_tiled_in_packs
from .rows import MAP, SUMMARIZE, along_rows


class _Kernels(NamedTuple):
    rows: Kernel
    middle: Kernel
    long: Kernel
    most_threads: int  # the launch bound of the first


def _kernels(direction: str, most_threads: int) -> _Kernels:
    rows, middle, long = (
        Kernel.from_file("softmax.cu", f"softmax_{kind}{direction}")
        for kind in ("", "middle_", "long_")
    )
    return _Kernels(rows, middle, long, most_threads)


_FORWARD, _BACKWARD = _kernels("forward", 1024), _kernels("backward", 512)
_planes_forward = Kernel.from_file("softmax.cu", "softmax_planes_forward")


_Template = tuple[ArrayType, ArrayType, bool]  # T, Result, LOG


def _along_long_lines(kernel: Kernel, out: Array, arrays: list[Array], lines: Lines) -> None:
    (count, length, _), pack_bytes = lines.sizes, lines.width * out.itemsize
    packs = min(1 << (lines.threads - 1).bit_length(), LINE_BYTES // pack_bytes)
    blocks, lanes = ceil_div(lines.threads, packs), THREADS // packs
    wanted = ceil_div(BLOCKS_PER_PROCESSOR * chip(out.data.device_id).processors, blocks)
    # Each block merges the summaries of all segments, which must stay small beside its own.
    parts = min(wanted, math.isqrt(length * out.itemsize // 32), ceil_div(length, 4 * lanes))
    segment = ceil_div(length, parts)
    grid = blocks, ceil_div(length, segment)
    summaries = empty((grid[1], count, 2), accumulator_type(out.dtype))
    for step in (SUMMARIZE, MAP):
        kernel(grid, (packs, lanes), out, *arrays, summaries, *lines.sizes, segment, step)


def _along_middle(
    kernels: _Kernels, template: _Template, out: Array, arrays: list[Array], dim: int
) -> None:
    if kept := kept_lines(dim, out, arrays):
        kept.launch(kernels.middle, template, out, arrays)
    else:
        lines = lines_of(dim, out, *arrays).without_odd_packs()
        _along_long_lines(kernels.long[(*template, lines.width)], out, arrays, lines)


def _along(kernels: _Kernels, template: _Template, out: Array, dim: int, *given: Array) -> Array:
    if not out.size:
        return out
    if math.prod(out.shape[dim + 1 :]) == 1:
        along_rows(kernels.rows, template, kernels.most_threads, out, given, out.ndim - dim)
    else:
        _along_middle(kernels, template, out, [*map(contiguous, given)], dim)
    return out


@planned_once
def forward(log: bool, input: Array, dim: int, dtype: ArrayType) -> Array:
    template, out = (input.dtype, dtype, log), empty(input.shape, dtype)
    images = planes.plan(input, input.ndim - dim, dtype.itemsize, has_grad=False)
    if images and not is_tiled_in_packs(input, dtype.itemsize):
        partials = images.partials(accumulator_type(dtype))
        images.launch(_planes_forward[template], out, partials, input)
        return out
    return _along(_FORWARD, template, out, dim, input)


@planned_once
def backward(log: bool, grad: Array, result: Array, dim: int, input_dtype: ArrayType) -> Array:
    out = empty(result.shape, input_dtype)
    return _along(_BACKWARD, (input_dtype, result.dtype, log), out, dim, grad, result)
