"""Cross-entropy in which every class has a share, along any dimension."""

import math
from typing import Any

from ..types import Array, accumulator_type
from .arguments import VECTOR_BYTES, vector_width
from .cross_entropy import BAD_TARGET
from .launcher import ENOUGH_BLOCKS, THREADS, Extent, Kernel
from .memory import empty
from .pointwise import contiguous, copy, full
from .rows import WARP, Work, ceil_div, only_map, ragged_width, summarize_and_map

_forward, _backward, _middle_forward, _middle_backward = (
    Kernel.from_file("dense_cross_entropy.cu", f"dense_cross_entropy_{name}")
    for name in ("forward", "backward", "middle_forward", "middle_backward")
)
_CLASSES_PER_THREAD = 16  # with fewer, combining the threads costs more than reading


def _aligned(array: Array) -> Array:
    return copy(array) if array.data.ptr % (2 * VECTOR_BYTES) else contiguous(array)


def _operands(input: Array, target: Array, weight: Array | None) -> tuple[Array, Array, Any]:
    """Labels and weights are wider than the logits, so a pack of them may take 32 bytes."""
    target = contiguous(target) if target.ndim == input.ndim else _aligned(target)
    return contiguous(input), target, None if weight is None else _aligned(weight)


def _rows(input: Array, target: Array, dim: int, *more: Array) -> Work:
    classes = input.shape[dim]
    width = ragged_width(classes, input, *[target] * (target.ndim == input.ndim), *more)
    return Work(input.size // classes, classes, width, 0, THREADS)


def _middle(
    input: Array, target: Array, dim: int, *more: Array
) -> tuple[int, tuple[Extent, Extent], tuple[int, ...]]:
    """The width, the launch shape and the sizes for a kernel that goes down ``dim``."""
    classes, inner = input.shape[dim], math.prod(input.shape[dim + 1 :])
    width = vector_width(inner, input, target if target.ndim == input.ndim else None, *more)
    packs, across = input.size // classes // width, THREADS
    most_down = max(classes // _CLASSES_PER_THREAD, 1)
    while across > max(WARP // most_down, WARP // 4) and packs < across * ENOUGH_BLOCKS:
        across //= 2
    launch = (ceil_div(packs, across),), (across, min(THREADS // across, most_down))
    return width, launch, (packs * width, classes, inner)


def forward(
    input: Array, target: Array, weight: Array | None, dim: int, ignore_index: int, smoothing: float
) -> tuple[Array, ...]:
    shape, wide = input.shape[:dim] + input.shape[dim + 1 :], accumulator_type(input.dtype)
    if not input.size:
        return tuple([full(shape, 0, wide) for _ in range(4)])
    results = tuple([empty(shape, wide) for _ in range(4)])
    input, target, weight = _operands(input, target, weight)
    arguments = *results, input, target, weight, ignore_index, smoothing, BAD_TARGET
    if math.prod(shape[dim:]) > 1:
        width, launch, sizes = _middle(input, target, dim, *results)
        _middle_forward[input.dtype, target.dtype, width](*launch, *arguments, *sizes)
        return results
    plan = summarize_and_map(_rows(input, target, dim), input.data.device_id)
    kernel, summaries = _forward[input.dtype, target.dtype, *plan.template], plan.summaries()
    for each in plan.passes:
        kernel(each.grid, each.block, *arguments, summaries, each.rows)
    return results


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
    input, target, weight = _operands(input, target, weight)
    arguments = out, grad, stride, *statistics, input, target, weight, ignore_index, smoothing
    if math.prod(input.shape[dim + 1 :]) > 1:
        width, launch, sizes = _middle(input, target, dim, out, *statistics)
        _middle_backward[input.dtype, target.dtype, width](*launch, *arguments, *sizes)
        return out
    plan = only_map(_rows(input, target, dim, out), out.data.device_id)
    ((grid, block, rows, *_),) = plan.passes
    _backward[input.dtype, target.dtype, *plan.template](grid, block, *arguments, rows)
    return out
