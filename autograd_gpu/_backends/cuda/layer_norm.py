"""Layer normalization over the last ``dims`` dimensions."""

import math

from ..rounding import round_up
from ..types import Array, ArrayType, Shape, accumulator_type
from . import planes
from .arguments import VECTOR_BYTES
from .launcher import Kernel
from .memory import empty
from .parameter_totals import add_up
from .pointwise import aligned, contiguous, full
from .recipes import planned_once
from .row_inputs import SPLIT_WIDTH, as_rows
from .rows import Work, summarize_and_map

_forward = Kernel.from_file("layer_norm.cu", "layer_norm_forward")
_backward = Kernel.from_file("layer_norm.cu", "layer_norm_backward")
_planes_forward = Kernel.from_file("layer_norm_planes.cu", "layer_norm_planes_forward")
_planes_backward = Kernel.from_file("layer_norm_planes.cu", "layer_norm_planes_backward")
_MOST_THREADS = 512
# A block's share of the parameters' gradients is written and read again. With this many bytes of
# each column to a block, that is a twelfth of what the block moves anyway.
_COLUMN_BYTES_PER_BLOCK = 64


def _rows_and_columns(input: Array, dims: int) -> tuple[int, int]:
    return math.prod(input.shape[:-dims]), math.prod(input.shape[-dims:])


def may_add(shape: Shape, dims: int) -> bool:
    """Whether the kernels take an addend: the rows must be whole packs of any type."""
    return math.prod(shape[-dims:]) % SPLIT_WIDTH == 0


def _aligned(parameter: Array | None, width: int) -> Array | None:
    """The rows decide the width. Wider parameters, which stay in the cache, take two accesses."""
    return None if parameter is None else aligned(parameter, width * parameter.itemsize)


@planned_once
def forward(
    input: Array,
    weight: Array | None,
    bias: Array | None,
    dims: int,
    eps: float,
    centered: bool,
    dtype: ArrayType,
    addend: Array | None = None,
) -> tuple[Array, ...]:
    """With an ``addend``, it normalizes the sum, which is a fourth result. See ``may_add``."""
    per_row, wide = input.shape[:-dims] + (1,) * dims, accumulator_type(input.dtype)
    results = empty(input.shape, dtype), empty(per_row, wide), empty(per_row, wide)
    parameter = bias if weight is None else weight
    types = input.dtype, input.dtype if parameter is None else parameter.dtype, dtype
    if addend is None and (images := planes.plan(input, dims, dtype.itemsize, has_grad=False)):
        vectors = _aligned(weight, planes.WIDTH), _aligned(bias, planes.WIDTH)
        rest = images.partials(wide), input, *vectors, eps, centered
        images.launch(_planes_forward[types], *results, *rest)
        return results
    if addend is None:
        total, ((input,), starts, packing) = None, as_rows([input], dims, dtype.itemsize)
    else:
        total, given = empty(input.shape, input.dtype), [aligned(input), aligned(addend)]
        (input, addend), starts, packing = as_rows(given, dims, dtype.itemsize)
    weight, bias = _aligned(weight, packing.width), _aligned(bias, packing.width)
    count, columns = _rows_and_columns(input, dims)
    work = Work(count, columns, packing, input.itemsize, _MOST_THREADS)
    if parameter is not None:
        work = work._replace(
            parameter_size=parameter.itemsize,
            parameters=(0, 2),
            rows_per_block=_COLUMN_BYTES_PER_BLOCK // input.itemsize,
        )
    plan = summarize_and_map(work, input.data.device_id)
    added = "void" if addend is None else addend.dtype
    kernel = _forward[(*types, added, *plan.template, len(plan.passes) > 1)]
    arguments = *results, input, weight, bias, eps, centered, starts[0], plan.summaries()
    for grid, block, rows, shared_bytes, _ in plan.passes:
        kernel(grid, block, *arguments, rows, total, addend, shared_bytes=shared_bytes)
    return results if total is None else (*results, total)


@planned_once
def backward(
    grad: Array,
    input: Array,
    weight: Array | None,
    mean: Array,
    rstd: Array,
    bias_dtype: ArrayType | None,
    dims: int,
    centered: bool,
    needs: tuple[bool, ...],
    addend: Array | None = None,
    narrows: bool = False,
) -> tuple[Array, ...]:
    """An ``addend`` is added to the input's gradient. See ``may_add``.

    If it also ``narrows``, a last result is that sum in the type of ``grad``.
    """
    dtype = (bias_dtype or input.dtype) if weight is None else weight.dtype
    shapes = input.shape, input.shape[-dims:], input.shape[-dims:]
    grad_input, *totals = (
        empty(shape, kind) if needed else None
        for shape, kind, needed in zip(shapes, (input.dtype, dtype, dtype), needs, strict=True)
    )
    narrowed = empty(input.shape, grad.dtype) if narrows else None
    results = tuple([each for each in (grad_input, *totals, narrowed) if each is not None])
    if not input.size:
        return tuple([full(each.shape, 0, each.dtype) for each in results])
    types, statistics = (input.dtype, dtype, grad.dtype), (contiguous(mean), contiguous(rstd))
    count, columns = _rows_and_columns(input, dims)
    if addend is not None:
        grad, input, addend = map(aligned, (grad, input, addend))
    elif images := planes.plan(input, dims, grad.itemsize, has_grad=True):
        sums = empty((images.grid[0], 2, columns), mean.dtype) if any(needs[1:]) else None
        inputs = aligned(grad, VECTOR_BYTES), input, _aligned(weight, planes.WIDTH), *statistics
        given = images.partials(mean.dtype), *inputs, centered
        images.launch(_planes_backward[types], grad_input, sums, *given)
        if sums is not None:
            add_up(totals, sums, dtype, columns)
        return results
    (grad, input), starts, packing = as_rows([grad, input], dims, input.itemsize)
    width = packing.width
    arrays = grad, input, _aligned(weight, width), *statistics
    sum_bytes = 2 * mean.itemsize if needs[1] or needs[2] else 0
    work = Work(
        count,
        columns,
        packing,
        2 * max(grad.itemsize, input.itemsize),  # a Pair is padded
        _MOST_THREADS,
        sum_bytes,
        parameter_size=0 if weight is None else weight.itemsize,
        parameters=(0, 0) if weight is None else (1, 1),
        rows_per_block=_COLUMN_BYTES_PER_BLOCK // input.itemsize,
    )
    plan = summarize_and_map(work, input.data.device_id)
    shares = plan.passes[-1].grid[0] if sum_bytes else 0
    partials = empty((shares, 2, round_up(columns, width)), mean.dtype) if shares > 1 else None
    kernel = _backward[(*types, addend is not None, *plan.template, len(plan.passes) > 1)]
    arguments, summaries = (grad_input, *totals, partials, *arrays, centered), plan.summaries()
    for grid, block, rows, shared_bytes, slots in plan.passes:
        slots = slots if sum_bytes else 0
        last = slots, *starts, summaries, rows, addend, narrowed
        kernel(grid, block, *arguments, *last, shared_bytes=shared_bytes)
    if partials is not None:
        add_up(totals, partials, dtype, columns)
    return results
