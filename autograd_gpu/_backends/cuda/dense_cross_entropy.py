"""Cross-entropy in which every class has a share, along any dimension."""

import math

from ..rounding import ceil_div
from ..types import Array, accumulator_type
from .arguments import VECTOR_BYTES, Struct
from .chip import WARP
from .cross_entropy import BAD_TARGET, add_tallies
from .launcher import ENOUGH_BLOCKS, THREADS, Extent, Kernel
from .lines import Lines, lines_of
from .memory import empty
from .pointwise import aligned, contiguous, full
from .recipes import planned_once
from .row_inputs import as_rows
from .rows import Work, only_map, summarize_and_map

_forward, _backward, _middle_forward, _middle_backward = (
    Kernel.from_file("dense_cross_entropy.cu", f"dense_cross_entropy_{name}")
    for name in ("forward", "backward", "middle_forward", "middle_backward")
)
_CLASSES_PER_THREAD = 16  # with fewer, combining the threads costs more than reading


def _aligned(array: Array) -> Array:
    return aligned(array, 2 * VECTOR_BYTES)


def _operands(input: Array, target: Array) -> tuple[Array, Array]:
    """Labels and weights are wider than the logits, so a pack of them may take 32 bytes."""
    return contiguous(input), contiguous(target) if target.ndim == input.ndim else _aligned(target)


def _rows(input: Array, target: Array, dim: int) -> tuple[Work, list[Array], list[Struct]]:
    """Also the logits and the target, and the ``Starts`` of each."""
    has_labels, classes = target.ndim < input.ndim, input.shape[dim]
    given = [input] if has_labels else [input, target]
    arrays, starts, packing = as_rows(given, input.ndim - dim)
    if has_labels:
        arrays, starts = [*arrays, contiguous(target)], starts * 2
    return Work(input.size // classes, classes, packing, 0, THREADS), arrays, starts


def _middle(
    input: Array, target: Array, dim: int, *more: Array
) -> tuple[Lines, tuple[Extent, Extent]]:
    """Also the launch shape, for a kernel that goes down ``dim``."""
    lines = lines_of(dim, input, target if target.ndim == input.ndim else None, *more)
    across, most_down = THREADS, max(lines.length // _CLASSES_PER_THREAD, 1)
    fewest = WARP if lines.is_odd else max(WARP // most_down, WARP // 4)
    while across > fewest and lines.threads < across * ENOUGH_BLOCKS:
        across //= 2
    return lines, ((ceil_div(lines.threads, across),), (across, min(THREADS // across, most_down)))


def _losses(
    input: Array,
    target: Array,
    weight: Array | None,
    dim: int,
    ignore_index: int,
    smoothing: float,
    reduces: bool,
) -> tuple[Array, ...]:
    """The losses, or if it ``reduces`` each block's tally of them; and the three statistics."""
    shape, wide = input.shape[:dim] + input.shape[dim + 1 :], accumulator_type(input.dtype)
    statistics = [empty(shape, wide) for _ in range(3)]
    options = None if weight is None else _aligned(weight), ignore_index, smoothing, BAD_TARGET

    if math.prod(shape[dim:]) > 1:
        input, target = _operands(input, target)
        lines, (grid, block) = _middle(input, target, dim, *statistics)
        out = empty((grid[0], 2) if reduces else shape, wide)
        _middle_forward[input.dtype, target.dtype, *lines.template](
            grid, block, out, reduces, *statistics, input, target, *options, *lines.sizes
        )
        return out, *statistics
    work, arrays, starts = _rows(input, target, dim)
    plan = summarize_and_map(work, input.data.device_id)
    kernel, summaries = _forward[input.dtype, target.dtype, *plan.template], plan.summaries()
    out = empty((plan.passes[-1].grid[0], 2) if reduces else shape, wide)
    arguments = out, reduces, *statistics, *arrays, *options, *starts, summaries
    for grid, block, rows, shared_bytes, _ in plan.passes:
        kernel(grid, block, *arguments, rows, shared_bytes=shared_bytes)
    return out, *statistics


@planned_once
def forward(
    input: Array, target: Array, weight: Array | None, dim: int, ignore_index: int, smoothing: float
) -> tuple[Array, ...]:
    if input.size:
        return _losses(input, target, weight, dim, ignore_index, smoothing, reduces=False)
    shape, wide = input.shape[:dim] + input.shape[dim + 1 :], accumulator_type(input.dtype)
    return tuple([full(shape, 0, wide) for _ in range(4)])


@planned_once
def reduced(
    input: Array,
    target: Array,
    weight: Array | None,
    dim: int,
    ignore_index: int,
    smoothing: float,
    reduction: str,
) -> tuple[Array, ...]:
    """The sum or mean for labels, the statistics and the divisor. The input is not empty."""
    tallies, *statistics = _losses(
        input, target, weight, dim, ignore_index, smoothing, reduces=True
    )
    loss, divisor = empty((), tallies.dtype), empty((), tallies.dtype)
    add_tallies(loss, divisor, tallies, reduction)
    return loss, *statistics, divisor


@planned_once
def backward(
    grad: Array,
    input: Array,
    target: Array,
    weight: Array | None,
    largest: Array,
    log_sum: Array,
    mass: Array,
    dim: int,
    ignore_index: int,
    smoothing: float,
) -> Array:
    out = empty(input.shape, input.dtype)
    if not out.size:
        return out
    stride = int(any(grad.strides))  # that of a sum is one number
    grad, statistics = (
        _aligned(grad) if stride else grad,
        [*map(_aligned, (largest, log_sum, mass))],
    )
    first = out, grad, stride, *statistics
    options = None if weight is None else _aligned(weight), ignore_index, smoothing
    if math.prod(input.shape[dim + 1 :]) > 1:
        input, target = _operands(input, target)
        arguments = *first, input, target, *options
        lines, launch = _middle(input, target, dim, out, *statistics)
        _middle_backward[input.dtype, target.dtype, *lines.template](
            *launch, *arguments, *lines.sizes
        )
        return out
    work, arrays, starts = _rows(input, target, dim)
    plan = only_map(work, out.data.device_id)
    ((grid, block, rows, shared_bytes, _),) = plan.passes
    _backward[input.dtype, target.dtype, *plan.template](
        grid, block, *first, *arrays, *options, *starts, rows, shared_bytes=shared_bytes
    )
    return out
