"""Softmax and its logarithm, along any dimension."""

import functools
import math
from typing import NamedTuple

from ..rounding import ceil_div
from ..types import Array, ArrayType, accumulator_type
from . import planes
from .chip import BLOCKS_PER_PROCESSOR, WARP, chip
from .launcher import THREADS, Extent, Kernel
from .lines import Lines, lines_of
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
_RUN_BYTES = (32, 64, 128)  # that neighbouring threads read together; the longer the better
_STEPS_PER_THREAD = 16
_COMBINING_BYTES = 2 * 32 * THREADS  # the static shared memory of column_combine, twice


_Template = tuple[ArrayType, ArrayType, bool]  # T, Result, LOG


@functools.lru_cache(maxsize=1024)
def _middle_launch(
    lines: Lines, itemsize: int, kept_bytes: int, device: int
) -> tuple[Extent, Extent, int] | None:
    """The grid, block and shared bytes; None if even the shortest run of lines does not fit."""
    gpu, launch, pack_bytes = chip(device), None, lines.width * itemsize
    # Odd lines could go singly instead, so they must leave room for a second block.
    room = gpu.shared_bytes // (1 + lines.is_odd) - _COMBINING_BYTES
    shared_per_pack = lines.width * lines.length * kept_bytes
    wanted = 1 << (lines.length // _STEPS_PER_THREAD).bit_length()
    while lines.is_odd and lines.threads * wanted < THREADS * gpu.processors:
        wanted *= 2
    while wanted < THREADS and THREADS // wanted * shared_per_pack > room:
        wanted *= 2
    for run_bytes in (WARP * pack_bytes,) if lines.is_odd else _RUN_BYTES:
        lanes = min(wanted, THREADS * pack_bytes // run_bytes)
        packs = THREADS // lanes
        blocks, shared_bytes = ceil_div(lines.threads, packs), packs * shared_per_pack
        if shared_bytes > room or (launch and blocks < gpu.processors):
            break
        launch = (blocks,), (packs, lanes), shared_bytes
    return launch


def _along_long_lines(kernel: Kernel, out: Array, arrays: list[Array], lines: Lines) -> None:
    (count, length, _), pack_bytes = lines.sizes, lines.width * out.itemsize
    packs = min(1 << (lines.threads - 1).bit_length(), _RUN_BYTES[-1] // pack_bytes)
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
    best = lines_of(dim, out, *arrays)
    sizes = min(out.itemsize, arrays[0].itemsize), len(arrays) * arrays[0].itemsize
    for lines in (best, best.without_odd_packs()):
        if launch := _middle_launch(lines, *sizes, out.data.device_id):
            grid, block, shared_bytes = launch
            kernel = kernels.middle[template + lines.template]
            kernel(grid, block, out, *arrays, *lines.sizes, shared_bytes=shared_bytes)
            return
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
