"""Max and average pooling over the last ``windows.rank`` dimensions."""

import math
from typing import Any

from ..types import INT64, Array, Shape
from ..windows import Windows
from .arguments import VECTOR_BYTES, Struct
from .channels_last import channels_per_block
from .launcher import THREADS, Kernel
from .memory import empty
from .pointwise import contiguous
from .rows import ceil_div
from .windows import SHARED_BYTES, SLACK, describe, launch, launch_tiles

_max_forward = Kernel.from_file("pooling.cu", "max_pool_forward")
_max_indices = Kernel.from_file("pooling.cu", "max_pool_indices")
_max_backward = Kernel.from_file("pooling.cu", "max_pool_backward")
_avg_forward = Kernel.from_file("pooling.cu", "avg_pool_forward")
_avg_backward = Kernel.from_file("pooling.cu", "avg_pool_backward")

_WORTH_UNROLLING = 4096  # elements; fewer do not repay compiling another kernel
_MOST_UNROLLED_TAPS = 27
_LONGEST_UNROLLED_ROW = 7  # taps


def _side(input: Array, windows: Windows) -> int:
    """The ``SIDE`` of ``kernels/windows.cuh``, or 0."""
    is_plain = len(set(windows.kernel)) == 1 and set(windows.dilation) == {1}
    is_small = windows.taps <= _MOST_UNROLLED_TAPS
    return windows.kernel[0] if is_plain and is_small and input.size >= _WORTH_UNROLLING else 0


def _divisor(windows: Windows, with_padding: bool, divisor: int) -> int:
    """What every window is divided by, or 0 if the kernel must work out each one's area."""
    dims = zip(*windows[:5], strict=True)
    is_uniform = all(
        (with_padding or not padding) and (count - 1) * stride + taps <= size + 2 * padding
        for size, count, taps, stride, padding in dims
    )
    return divisor or windows.taps * is_uniform


def _rows_per_band(windows: Windows, teams: int, read: int, written: int) -> int:
    """How many rows of windows, of each of ``teams`` planes, fit in a block with their pixels."""
    pixels, results = (math.prod(each[1:]) for each in (windows.input, windows.output))
    step, halo = windows.stride[0], windows.spans[0] - windows.stride[0]
    room = SHARED_BYTES // teams - 3 * SLACK - halo * pixels * read
    rows = min(room // (step * pixels * read + results * written), windows.output[0])
    # With less, threads would idle, or the rows between bands be read more than a copy reads.
    return rows if rows * results * teams >= THREADS and rows * step >= halo else 0


def _forward(
    kernel: Kernel, results: tuple[Array, ...], input: Array, windows: Windows, *options: Any
) -> None:
    template = _side(input, windows), *[each.dtype for each in results[1:]]
    dim, written = input.ndim - windows.rank - 1, sum(each.itemsize for each in results)
    teams = channels_per_block(input, dim) if dim >= 0 and input.itemsize > 1 else 0
    rows = teams and _rows_per_band(windows, teams, input.itemsize, written)
    if not rows:
        last = Struct.of("Interleaved", (0, 0))
        launch_tiles(kernel, template, results, (contiguous(input),), windows, last, *options)
        return
    planes, length = math.prod(input.shape[: dim + 1]), rows * math.prod(windows.output[1:])
    capacity = ((rows - 1) * windows.stride[0] + windows.spans[0]) * math.prod(windows.input[1:])
    room = ceil_div(length * written, VECTOR_BYTES) * VECTOR_BYTES + SLACK * len(results)
    index, struct = describe(windows, (*results, input))
    kernel[input.dtype, windows.rank, index, *template](
        (planes // teams * ceil_div(windows.output[0], rows),),
        (THREADS // teams, teams),
        *(*results, input, planes, struct, length, capacity),
        *(Struct.of("Interleaved", (input.shape[dim], room)), *options),
        shared_bytes=teams * (capacity * input.itemsize + room),
    )


def _resized(source: Array, size: Shape) -> Array:
    return empty(source.shape[: -len(size)] + size, source.dtype)


def _backward(kernel: Kernel, sources: tuple[Array, ...], windows: Windows, *options: Any) -> Array:
    out, sources = _resized(sources[0], windows.input), tuple(map(contiguous, sources))
    columns, _, taps, stride, padding, dilation = (each[-1] for each in windows)
    width = math.gcd(VECTOR_BYTES // out.itemsize, columns)
    in_runs = width > 1 and width % stride == 0 and dilation == 1
    in_runs &= taps <= _LONGEST_UNROLLED_ROW and out.size >= _WORTH_UNROLLING
    run = (width, taps, stride, padding) if in_runs else (1, 0, 0, 0)
    launch_tiles(
        *(kernel, (*run, *[each.dtype for each in sources[1:]]), (out,), sources, windows),
        *options,
        backward=True,
        width=width if in_runs else None,
    )
    return out


def max_forward(input: Array, windows: Windows) -> tuple[Array, Array]:
    out = _resized(input, windows.output)
    taps = empty(out.shape, windows.tap_type)
    _forward(_max_forward, (out, taps), input, windows)
    return out, taps


def max_indices(taps: Array, windows: Windows) -> Array:
    out = empty(taps.shape, INT64)
    launch(_max_indices, out, contiguous(taps), math.prod(out.shape[: -windows.rank]), windows)
    return out


def max_backward(grad: Array, taps: Array, windows: Windows) -> Array:
    return _backward(_max_backward, (grad, taps), windows)


def avg_forward(input: Array, windows: Windows, with_padding: bool, divisor: int) -> Array:
    out = _resized(input, windows.output)
    divisor = _divisor(windows, with_padding, divisor)
    _forward(_avg_forward, (out,), input, windows, with_padding, divisor)
    return out


def avg_backward(grad: Array, windows: Windows, with_padding: bool, divisor: int) -> Array:
    divisor = _divisor(windows, with_padding, divisor)
    return _backward(_avg_backward, (grad,), windows, with_padding, divisor)
