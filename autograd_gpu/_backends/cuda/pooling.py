"""Max and average pooling over the last ``windows.rank`` dimensions."""

import math
from typing import Any

from ..rounding import ceil_div
from ..types import INT64, Array, Shape
from ..windows import Windows
from .arguments import Struct, vector_width
from .channels_last import channels_per_block
from .launcher import THREADS, WORTH_COMPILING, Kernel, cover
from .memory import empty
from .pointwise import contiguous
from .pooling_tiles import Job, Plan, plan_bands, plan_tiles, plan_walk
from .recipes import planned_once
from .reductions import reduce
from .rows import over_rows
from .windows import describe, describe_strips, size_struct

_max_forward = Kernel.from_file("pooling.cu", "max_pool_forward")
_max_planes = Kernel.from_file("pooling.cu", "max_pool_planes")
_max_indices = Kernel.from_file("pooling.cu", "max_pool_indices")
_max_backward = Kernel.from_file("pooling.cu", "max_pool_backward")
_avg_forward = Kernel.from_file("pooling.cu", "avg_pool_forward")
_avg_backward = Kernel.from_file("pooling.cu", "avg_pool_backward")

_LARGEST_TILED_PLANE = 64  # as one window; a tile would hold too few of larger ones
_MOST_SAMPLES = 65535  # a grid's depth
_SMALLEST_SAMPLE = 2048  # elements; fewer are too little for blocks of their own


def _divisor(windows: Windows, with_padding: bool, divisor: int) -> int:
    """What every window is divided by, or 0 if the kernel must work out each one's area."""
    dims = zip(*windows[:5], strict=True)
    is_uniform = all(
        (with_padding or not padding) and (count - 1) * stride + taps <= size + 2 * padding
        for size, count, taps, stride, padding in dims
    )
    return divisor or windows.taps * is_uniform


def _is_global(windows: Windows) -> bool:
    """Whether each plane is one window, and too large for a single thread."""
    is_whole = windows.kernel == windows.spans == windows.input and not any(windows.padding)
    return is_whole and windows.taps > _LARGEST_TILED_PLANE


def _without_stacks(windows: Windows) -> Windows:
    """Leading dimensions that are not pooled count as more planes, which need not fit on chip."""
    while windows.rank > 1 and windows.kernel[0] == windows.stride[0] == 1:
        windows = Windows(*[each[1:] for each in windows])
    return windows


def _has_separate_samples(source: Array) -> bool:
    """Whether it is worth reading in place a batch with gaps, such as some of the channels."""
    if source.flags.c_contiguous or source.size < len(source) * _SMALLEST_SAMPLE:
        return False
    return bool(len(source) <= _MOST_SAMPLES and source[0].flags.c_contiguous)


def _launch(
    kernel: Kernel,
    results: tuple[Array, ...],
    sources: tuple[Array, ...],
    windows: Windows,
    *options: Any,
    backward: bool = False,
) -> None:
    if not results[0].size:
        return
    source, others = sources[0], [contiguous(each) for each in sources[1:]]
    read, written = tuple([each.itemsize for each in sources]), sum(x.itemsize for x in results)
    may_unroll = max(source.size, results[0].size) >= WORTH_COMPILING
    job, dim = Job(windows, backward, read, written, may_unroll), source.ndim - windows.rank - 1
    teams = channels_per_block(source, dim) if dim >= 0 and source.itemsize > 1 else 0
    samples = math.prod(source.shape[:dim])
    plan = None
    if teams and samples <= _MOST_SAMPLES:
        planes, pitch = source.shape[dim], source.size // samples
        plan = plan_bands(job, teams)
        if not (plan or backward):  # backward's walk would cost more than a copy of its gradient
            plan = plan_walk(job, samples, planes, teams)
    if not plan:
        if dim > 0 and _has_separate_samples(source):
            samples, pitch = len(source), source.strides[0] // source.itemsize
        else:
            source, samples, pitch = contiguous(source), 1, 0
        windows, teams = _without_stacks(windows), 1
        planes = math.prod(source.shape[: -windows.rank]) // samples
        job = job._replace(windows=windows)
        plan = plan_walk(job, samples, planes) or plan_tiles(job, samples, planes)
    index, struct = describe(windows, results + sources)
    fields, is_last = (planes, plan.length, plan.capacity, pitch, plan.room), str(teams > 1).lower()
    if walk := plan.walk:
        tiling = Struct.of(f"SliceRing<{walk.slices}, {is_last}>", (*fields, *walk.fields, 0, 0, 0))
        grid, staged = (walk.blocks, plan.tiles, samples), walk.staged
    else:
        tiling, staged = Struct.of(f"Tiling<{is_last}>", fields), plan.capacity
        grid = (planes // teams, plan.tiles, samples) if teams > 1 else (plan.tiles, 1, samples)
    taps = [each.dtype for each in (*results[1:], *others)]
    kernel[source.dtype, windows.rank, index, tiling.c_type, plan.items.c_type, *taps](
        grid,
        (THREADS // teams, teams),
        *(*results, source, *others, struct, tiling),
        *(_describe_items(windows, plan, index, backward), *options),
        shared_bytes=teams * (staged * source.itemsize + plan.room),
    )


def _describe_items(windows: Windows, plan: Plan, index: str, backward: bool) -> Struct:
    """Backward's ``runs_per_row``, or forward's ``Strips``."""
    if backward:
        runs = ceil_div(windows.input[-1], plan.items.width)
        return size_struct(runs, index)
    return describe_strips(windows, plan.strip, index)


def _resized(source: Array, size: Shape) -> Array:
    return empty(source.shape[: -len(size)] + size, source.dtype)


@planned_once
def max_forward(input: Array, windows: Windows) -> tuple[Array, Array]:
    out = _resized(input, windows.output)
    taps = empty(out.shape, windows.tap_type)
    if _is_global(windows):
        input = contiguous(input)
        width, sizes = vector_width(windows.taps, input), (out.size, windows.taps)
        kernel = _max_planes[input.dtype, width, taps.dtype]
        kernel(*over_rows(*sizes, width), out, taps, input, *sizes)
    else:
        _launch(_max_forward, (out, taps), (input,), windows)
    return out, taps


@planned_once
def max_indices(taps: Array, windows: Windows) -> Array:
    out = empty(taps.shape, INT64)
    planes, (index, struct) = math.prod(out.shape[: -windows.rank]), describe(windows, (out,))
    _max_indices[taps.dtype, windows.rank, index](
        *cover(out.size), out, contiguous(taps), planes, struct
    )
    return out


@planned_once
def max_backward(grad: Array, taps: Array, windows: Windows) -> Array:
    out = _resized(grad, windows.input)
    _launch(_max_backward, (out,), (grad, taps), windows, backward=True)
    return out


@planned_once
def avg_forward(input: Array, windows: Windows, with_padding: bool, divisor: int) -> Array:
    divisor = _divisor(windows, with_padding, divisor)
    if _is_global(windows) and divisor == windows.taps:
        dims = tuple(range(input.ndim - windows.rank, input.ndim))
        return reduce("Mean", input, dims, True, input.dtype)
    out = _resized(input, windows.output)
    _launch(_avg_forward, (out,), (input,), windows, with_padding, divisor)
    return out


@planned_once
def avg_backward(grad: Array, windows: Windows, with_padding: bool, divisor: int) -> Array:
    out = _resized(grad, windows.input)
    divisor = _divisor(windows, with_padding, divisor)
    _launch(_avg_backward, (out,), (grad,), windows, with_padding, divisor, backward=True)
    return out
