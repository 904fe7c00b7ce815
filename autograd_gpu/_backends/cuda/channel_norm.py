"""Batch and group normalization of ``(batch, channels, ...)`` arrays.

``groups`` is 0 for batch normalization. ``kernels/channel_norm.cu`` explains sets and passes.
"""

import math
from typing import Any

from ..types import FLOAT32, Array, ArrayType, accumulator_type
from . import channel_norm_plans as plans
from .arguments import VECTOR_BYTES, vector_width
from .channel_norm_plans import FROZEN, Plan
from .channels_last import channels_per_block
from .chip import WARP, Chip, chip
from .launcher import THREADS, Kernel
from .memory import empty
from .parameter_totals import add_up
from .pointwise import cast, contiguous
from .recipes import planned_once
from .reduction_plans import power_of_two
from .row_inputs import SPLIT_WIDTH
from .runtime import api

_forward = Kernel.from_file("channel_norm.cu", "channel_norm_forward")
_backward = Kernel.from_file("channel_norm.cu", "channel_norm_backward")
_column_sums = Kernel.from_file("batch_norm_columns.cu", "batch_norm_column_sums")
_channel_sums = Kernel.from_file("batch_norm_columns.cu", "batch_norm_channel_sums")
_by_columns = Kernel.from_file("batch_norm_columns.cu", "batch_norm_columns")
_strips_forward = Kernel.from_file("batch_norm_strips.cu", "batch_norm_strips_forward")
_strips_backward = Kernel.from_file("batch_norm_strips.cu", "batch_norm_strips_backward")
_tiles_forward = Kernel.from_file("batch_norm_tiles.cu", "batch_norm_tiles_forward")
_tiles_backward = Kernel.from_file("batch_norm_tiles.cu", "batch_norm_tiles_backward")

_SHORT_BYTES = 4 * VECTOR_BYTES  # reading a shorter plane by itself wastes sectors
_SHORTEST_RAGGED_BYTES = 16 * VECTOR_BYTES  # in a shorter odd plane, the ends weigh too much


def _gpu() -> Chip:
    return chip(api.getDevice())


def _launch(kernel: Kernel, plan: Plan, *arguments: Any) -> None:
    kernel.in_clusters(plan.cluster)(
        plan.grid, plan.block, *arguments, shared_bytes=plan.shared_bytes
    )


def _pixels(images: Array) -> int:
    return math.prod(images.shape[2:])


def _in_planes(images: Array) -> Array:
    """Contiguous; but samples may lie apart, as in a slice, if their planes suit ``_sets``."""
    if images.flags.c_contiguous:
        return images
    size = _pixels(images) * images.itemsize
    is_packed = math.gcd(size, images.strides[0], images.data.ptr) % VECTOR_BYTES == 0
    is_kept = is_packed and size >= _SHORT_BYTES and images[0].flags.c_contiguous
    return images if is_kept else contiguous(images)


def _sets(
    groups: int, result: Array, input: Array, kept_bytes: int
) -> tuple[tuple[Any, ...], Plan]:
    """The end of the template, and a plan. ``result`` may be the gradient of one.

    ``kept_bytes`` of each element are to stay on chip.
    """
    pixels = _pixels(input)
    may_be_ragged = pixels * input.itemsize >= _SHORT_BYTES
    width = vector_width(0 if may_be_ragged else pixels, result, input)
    rounds, rest = divmod(pixels, WARP * SPLIT_WIDTH)  # a team is a whole warp from two rounds on
    if result.itemsize > input.itemsize and rounds > 1 and not rest and width > 1:
        width = max(width, vector_width(pixels, input))
    gap = 0 if input.flags.c_contiguous else input.strides[0] // input.itemsize - input[0].size
    plan = plans.sets(input.shape, groups, width, kept_bytes, gap, _gpu())
    return (result.dtype, width, pixels % width != 0), plan


def _is_channels_last(images: Array) -> bool:
    order = 0, *range(2, images.ndim), 1
    return not images.flags.c_contiguous and images.transpose(order).flags.c_contiguous


def _tiles(input: Array, groups: int, kept: int, staged: int = 1) -> Plan | None:
    """None unless the input is channels-last, and its planes are long enough to write singly."""
    pixels = _pixels(input)
    if not _is_channels_last(input) or pixels * input.itemsize < _SHORT_BYTES or pixels >= 2**31:
        return None
    is_packed = bool(channels_per_block(input))
    return plans.tiles(input.shape, groups, input.itemsize, kept, staged, is_packed, _gpu())


def _tiles_template(out: Array, input: Array, grad: Array | None = None) -> tuple[Any, ...]:
    return vector_width(_pixels(out), out, grad), not channels_per_block(input)


def _is_short_or_odd(images: Array) -> bool:
    size = _pixels(images) * images.itemsize
    return size < _SHORT_BYTES or (size % VECTOR_BYTES != 0 and len(images) >= 16)


def _strips(out: Array, *inputs: Array) -> Plan | None:
    """None unless neighbouring planes are best read together, are aligned and stay on chip."""
    if not (out.size and _is_short_or_odd(out)):
        return None
    if vector_width(out.size // len(out), out, *inputs) == 1:
        return None
    return plans.strips(out.shape, out.itemsize, len(inputs), _gpu())


def _suits_columns(images: Array) -> bool:
    return _is_short_or_odd(images) and _pixels(images) * images.itemsize < _SHORTEST_RAGGED_BYTES


def _sum_columns(
    results: tuple[Array | None, ...],
    grad: Array | None,
    input: Array,
    mean: Array | None,
    rstd: Array | None,
    eps: float,
) -> None:
    columns, wide = input.size // len(input), accumulator_type(input.dtype)
    width = vector_width(columns, grad, input)
    plan = plans.columns(input.shape, width, _gpu())
    partials = [empty((plan.grid[1], columns), wide) for _ in range(2)]
    _launch(_column_sums[input.dtype, width], plan, *partials, grad, input, mean, plan.struct)
    threads = max(power_of_two(partials[0].size // input.shape[1], THREADS), WARP)
    _channel_sums[wide](
        (input.shape[1],), (threads,), *results, *partials, rstd, plan.struct, plan.grid[1], eps
    )


def _map_columns(
    out: Array, grad: Array | None, input: Array | None, *vectors: Array | None
) -> None:
    width = vector_width(out.size // len(out), out, grad, input)
    plan = plans.columns(out.shape, width, _gpu())
    _launch(
        _by_columns[out.dtype, width], plan, out, grad, input, *_wide(out, *vectors), plan.struct
    )


def _in_type(dtype: ArrayType, *vectors: Array | None) -> list[Array | None]:
    return [None if each is None else contiguous(cast(each, dtype)) for each in vectors]


def _wide(input: Array, *vectors: Array | None) -> list[Array | None]:
    return _in_type(accumulator_type(input.dtype), *vectors)


def _parameters(input: Array, *vectors: Array | None) -> tuple[Any, ...]:
    """The kernels' first two types, and then the vectors."""
    are_alike = all(each is None or each.dtype == input.dtype for each in vectors)
    dtype = input.dtype if are_alike else accumulator_type(input.dtype)
    return (input.dtype, dtype), *_in_type(dtype, *vectors)


def _normalize(
    input: Array,
    weight: Array | None,
    bias: Array | None,
    groups: int,
    eps: float,
    dtype: ArrayType,
) -> tuple[Array, ...]:
    types, weight, bias = _parameters(input, weight, bias)
    out, wide = empty(input.shape, dtype), accumulator_type(input.dtype)
    shape = (len(input), groups) if groups else input.shape[1:2]
    results = _, mean, rstd, _ = out, *[empty(shape, wide) for _ in range(3)]

    def arguments(plan: Plan, input: Array) -> tuple[Any, ...]:
        return *results, plan.partials(mean.size, wide), input, weight, bias, plan.struct, eps

    if plan := _tiles(input, groups, kept=1):
        kernel = _tiles_forward[types + _tiles_template(out, input)]
    elif not groups and (plan := _strips(out, input := _in_planes(input))):
        _launch(_strips_forward[types], plan, *arguments(plan, input))
        return results
    elif not groups and _suits_columns(input):
        _sum_columns(results[1:], None, input, None, None, eps)
        _map_columns(out, None, input, mean, rstd, weight, bias, None)
        return results
    else:
        template, plan = _sets(groups, out, input := _in_planes(input), input.itemsize)
        kernel = _forward[types + template]
    given = arguments(plan, input)
    for step in plan.passes:
        _launch(kernel, plan, *given, step)
    return results


def _gradients(
    grad: Array,
    input: Array,
    weight: Array | None,
    mean: Array,
    rstd: Array,
    groups: int = 0,
    frozen: bool = False,
) -> tuple[Array, ...]:
    types, weight = _parameters(input, weight)
    vectors = _, mean, rstd = weight, *_wide(input, mean, rstd)
    out = empty(input.shape, input.dtype)
    # The kernel for odd channels can read any such gradient, but the other only aligned packs.
    is_last = bool((channels_per_block if channels_per_block(input) else _is_channels_last)(grad))
    if not (tiles := _tiles(input, groups, kept=2, staged=1 + is_last)):
        input, is_last = _in_planes(input), False
    grad, wide = grad if is_last else contiguous(grad), accumulator_type(out.dtype)

    def launch(kernel: Kernel, plan: Plan, *endings: tuple[int, ...]) -> tuple[Array, ...]:
        totals = sums = [empty(out.shape[1:2], wide) for _ in range(2)]
        if groups:
            shares = empty((len(out) * plan.cuts, 2, out.shape[1]), wide)
            sums = [shares[:, 0], shares[:, 1]]
        given = out, *sums, plan.partials(mean.size, wide), grad, input, *vectors, plan.struct
        for ending in endings:
            _launch(kernel, plan, *given, *ending)
        if groups:
            add_up(totals, shares, wide, out.shape[1])
        return out, *totals

    if tiles:
        kernel = _tiles_backward[types + _tiles_template(out, input, None if is_last else grad)]
        return launch(kernel, tiles, *[(is_last, frozen, step) for step in tiles.passes])
    if not groups and (strips := _strips(out, grad, input)):
        return launch(_strips_backward[types], strips, (frozen,))
    if groups or not _suits_columns(input):
        template, plan = _sets(groups, grad, input, grad.itemsize + input.itemsize)
        return launch(_backward[types + template], plan, *[(frozen, step) for step in plan.passes])
    grad_weight, grad_bias = (empty(out.shape[1:2], wide) for _ in range(2))
    _sum_columns((grad_bias, grad_weight, None), grad, input, mean, rstd, 0)
    sums = (None, None) if frozen else (grad_bias, grad_weight)
    _map_columns(out, grad, None if frozen else input, mean, rstd, weight, *sums)
    return out, grad_weight, grad_bias


@planned_once
def batch_forward(
    input: Array, weight: Array | None, bias: Array | None, eps: float
) -> tuple[Array, ...]:
    return _normalize(input, weight, bias, 0, eps, input.dtype)


@planned_once
def group_forward(
    input: Array, weight: Array | None, bias: Array | None, groups: int, eps: float
) -> tuple[Array, ...]:
    return _normalize(input, weight, bias, groups, eps, input.dtype)


@planned_once
def widened_group_forward(
    input: Array, weight: Array | None, bias: Array | None, groups: int, eps: float
) -> tuple[Array, ...]:
    """A float32 result from a half input, which must be contiguous."""
    return _normalize(input, weight, bias, groups, eps, FLOAT32)


@planned_once
def frozen_forward(
    input: Array, weight: Array | None, bias: Array | None, mean: Array, rstd: Array
) -> Array:
    out = empty(input.shape, input.dtype)
    types, weight, bias = _parameters(input, weight, bias)
    mean, rstd = _wide(input, mean, rstd)
    if plan := _tiles(input, 0, kept=0):
        kernel = _tiles_forward[types + _tiles_template(out, input)]
    elif _suits_columns(input):
        _map_columns(out, None, contiguous(input), mean, rstd, weight, bias, None)
        return out
    else:
        template, plan = _sets(0, out, input := _in_planes(input), kept_bytes=0)
        kernel = _forward[types + template]
    _launch(kernel, plan, out, mean, rstd, None, None, input, weight, bias, plan.struct, 0, FROZEN)
    return out


@planned_once
def batch_backward(
    grad: Array, input: Array, weight: Array | None, mean: Array, rstd: Array
) -> tuple[Array, ...]:
    return _gradients(grad, input, weight, mean, rstd)


@planned_once
def frozen_backward(
    grad: Array, input: Array, weight: Array | None, mean: Array, rstd: Array
) -> tuple[Array, ...]:
    return _gradients(grad, input, weight, mean, rstd, frozen=True)


@planned_once
def group_backward(
    grad: Array, input: Array, weight: Array | None, mean: Array, rstd: Array
) -> tuple[Array, ...]:
    return _gradients(grad, input, weight, mean, rstd, groups=mean.shape[1])
