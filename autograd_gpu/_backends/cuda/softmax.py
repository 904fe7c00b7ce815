"""Softmax and its logarithm, along any dimension."""

import functools
import math

from ..types import Array, ArrayType
from .arguments import vector_width
from .launcher import THREADS, Extent, Kernel
from .memory import empty
from .pointwise import assign, contiguous
from .rows import Work, as_rows, ceil_div, chip, summarize_and_map

# For the last dimension, with its launch bound, and for any other.
_Kernels = tuple[Kernel, int, Kernel]
_FORWARD = (
    Kernel.from_file("softmax.cu", "softmax_forward"),
    1024,
    Kernel.from_file("softmax.cu", "softmax_middle_forward"),
)
_BACKWARD = (
    Kernel.from_file("softmax.cu", "softmax_backward"),
    512,
    Kernel.from_file("softmax.cu", "softmax_middle_backward"),
)
_RUN_BYTES = (32, 64, 128)  # that neighbouring threads read together; the longer the better
_STEPS_PER_THREAD = 16
_COMBINING_BYTES = 2 * 32 * THREADS  # the static shared memory of column_combine, twice


_Template = tuple[ArrayType, ArrayType, bool]  # T, Result, LOG


def _along_rows(
    kernels: _Kernels, template: _Template, out: Array, arrays: list[Array], dims: int
) -> None:
    kernel, most_threads, _ = kernels
    arrays, starts, width, fit = as_rows(arrays, dims, out.itemsize)
    columns, kept_bytes = math.prod(out.shape[-dims:]), len(arrays) * arrays[0].itemsize
    work = Work(out.size // columns, columns, width, fit, kept_bytes, most_threads)
    plan = summarize_and_map(work, out.data.device_id)
    kernel, summaries = kernel[template + plan.template], plan.summaries()
    for grid, block, rows, shared_bytes, _ in plan.passes:
        kernel(grid, block, out, *arrays, *starts, summaries, rows, shared_bytes=shared_bytes)


@functools.lru_cache(maxsize=1024)
def _middle_launch(
    lines: int, length: int, width: int, itemsize: int, kept_bytes: int, device: int
) -> tuple[Extent, Extent, int] | None:
    """The grid, block and shared bytes; None if even a sector's worth of lines does not fit."""
    gpu, launch = chip(device), None
    for run_bytes in _RUN_BYTES:
        most_lanes = THREADS * width * itemsize // run_bytes
        lanes = min(1 << (length // _STEPS_PER_THREAD).bit_length(), most_lanes)
        packs = THREADS // lanes
        blocks, shared_bytes = ceil_div(lines, packs * width), packs * width * length * kept_bytes
        if shared_bytes > gpu.shared_bytes - _COMBINING_BYTES or (
            launch and blocks < gpu.processors
        ):
            break
        launch = (blocks,), (packs, lanes), shared_bytes
    return launch


def _along_middle(
    kernel: Kernel, template: _Template, out: Array, arrays: list[Array], dim: int
) -> bool:
    """Launch and return true, unless the lines are too long."""
    length, inner = out.shape[dim], math.prod(out.shape[dim + 1 :])
    lines, width = out.size // length, vector_width(inner, out, *arrays)
    sizes = min(out.itemsize, arrays[0].itemsize), len(arrays) * arrays[0].itemsize
    launch = _middle_launch(lines, length, width, *sizes, out.data.device_id)
    if launch is not None:
        grid, block, shared_bytes = launch
        kernel[(*template, width)](
            grid, block, out, *arrays, lines, length, inner, shared_bytes=shared_bytes
        )
    return launch is not None


def _along(kernels: _Kernels, template: _Template, out: Array, dim: int, *given: Array) -> Array:
    if not out.size:
        return out
    length = out.shape[dim]
    if math.prod(out.shape[dim:]) == length:
        _along_rows(kernels, template, out, [*given], out.ndim - dim)
    elif not _along_middle(kernels[2], template, out, [*map(contiguous, given)], dim):
        arrays = [contiguous(array.swapaxes(dim, -1)) for array in given]
        rows = empty(arrays[0].shape, out.dtype)
        _along_rows(kernels, template, rows, arrays, 1)
        assign(out, rows.swapaxes(dim, -1))
    return out


def forward(log: bool, input: Array, dim: int, dtype: ArrayType) -> Array:
    return _along(_FORWARD, (input.dtype, dtype, log), empty(input.shape, dtype), dim, input)


def backward(log: bool, grad: Array, result: Array, dim: int, input_dtype: ArrayType) -> Array:
    out = empty(result.shape, input_dtype)
    return _along(_BACKWARD, (input_dtype, result.dtype, log), out, dim, grad, result)
