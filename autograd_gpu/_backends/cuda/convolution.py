"""Choosing how to convolve, and the general way: im2col and a cuBLAS product, a part at a time."""

import math
from collections.abc import Iterator

from ..._codegen.formula import Formula
from ..rounding import ceil_div
from ..types import Array, ArrayType, Shape, accumulator_type
from ..windows import Windows, chunks
from . import depthwise, implicit_gemm
from .arguments import VECTOR_BYTES
from .blas import gemm, product
from .columns import add_up, as_columns
from .implicit_gemm_plans import WIDE, plan_backward_weight, plan_forward
from .memory import empty
from .pointwise import assign, cast, contiguous, evaluate_into, full
from .recipes import planned_once
from .reductions import reduce
from .runtime import cupy

_ADD = Formula("convolution_add", lambda first, second: first + second)
# The most elements in the columns of one part: 128 MiB of float32.
_WORKSPACE = 2**25
_TILE = 64  # the side of cuBLAS's small tiles
_ENOUGH_TILES = 128
_WORTH_TRANSPOSING = 2**20  # elements of columns, which repay a few more launches


def _parts(shape: Shape, windows: Windows, copied: int) -> Iterator[tuple[slice, slice, Windows]]:
    """Images, rows of windows, and those windows, for parts whose columns fit the workspace.

    They share it with the ``copied`` channels on the other side of the product.
    """
    shape = shape[0], shape[1] + ceil_div(copied, windows.taps)
    per_row = shape[1] * windows.taps * math.prod(windows.output[1:])
    height, band = windows.output[0], max(_WORKSPACE // max(per_row, 1), 1)
    for images in chunks(shape, windows, _WORKSPACE):
        for top in range(0, height, band):
            output = min(band, height - top), *windows.output[1:]
            padding = windows.padding[0] - top * windows.stride[0], *windows.padding[1:]
            yield images, slice(top, top + band), windows._replace(output=output, padding=padding)


def _grouped(array: Array, groups: int) -> Array:
    """A matrix with a row per ``array[i]``, or a batch of ``groups`` that share out those rows."""
    rows, columns = len(array) // groups, math.prod(array.shape[1:])
    return contiguous(array).reshape((rows, columns) if groups == 1 else (groups, rows, columns))


def _is_pointwise(windows: Windows) -> bool:
    """Whether each window is its own pixel, so that an image is its own columns."""
    is_single = windows.taps == 1 == max(windows.stride)
    return is_single and windows.input == windows.output and not any(windows.padding)


def _columns_of_each(images: Array, windows: Windows, reverse_taps: bool = False) -> Array:
    """A matrix for each image."""
    shape = len(images), images.shape[1] * windows.taps, math.prod(windows.output)
    if _is_pointwise(windows):
        return contiguous(images).reshape(shape)
    columns = as_columns(images, windows, reverse_taps)
    return columns.reshape(shape[1], shape[0], shape[2]).swapaxes(0, 1)


def _multiply_images(
    out: Array, filters: Array, images: Array, windows: Windows, reverse_taps: bool, beta: int
) -> None:
    """One product for each image, straight into ``out``."""
    count, columns = math.prod(windows.output), _columns_of_each(images, windows, reverse_taps)
    shared = cupy.broadcast_to(filters, (len(images), *filters.shape))
    gemm(out.reshape(*out.shape[:2], count), shared, columns, 1, beta)


def _windows_of_result(
    input: Array, outputs: int, windows: Windows, itemsize: int
) -> Windows | None:
    """The transposed windows, if columns of the few ``outputs`` would spare half of the bytes."""
    batch, inputs = input.shape[:2]
    columns = inputs * windows.taps * math.prod(windows.output)
    instead = (inputs * input.itemsize + outputs * windows.taps * itemsize) * math.prod(
        windows.input
    )
    pays = batch * columns >= _WORTH_TRANSPOSING and 2 * instead <= columns * input.itemsize
    return windows.transposed() if pays and outputs else None


def _transposed_filters(weight: Array) -> Array:
    """The filters of the transposed convolution, for one group."""
    return contiguous(weight.swapaxes(0, 1)[:, :, *[slice(None, None, -1)] * (weight.ndim - 2)])


def _spread(images: Array, weight: Array, windows: Windows, groups: int, dtype: ArrayType) -> Array:
    """The transposed convolution, as a product and col2im."""
    out = empty((len(images), weight.shape[1] * groups, *windows.input), dtype)
    filters = _grouped(weight, groups).swapaxes(-1, -2)
    for some, rows, part in _parts(out.shape, windows, images.shape[1]):
        columns = product(filters, _grouped(images[some, :, rows].swapaxes(0, 1), groups), dtype)
        target = out[some]
        share = empty(target.shape, dtype) if rows.start else target
        add_up(share, columns, part)
        del columns  # so that the next part gets its memory
        if rows.start:
            evaluate_into(target, _ADD, (target, share), accumulator_type(dtype))
    return out


def _finish(target: Array, sums: Array, shift: Array | None) -> None:
    if shift is None:
        assign(target, sums)
    else:
        evaluate_into(target, _ADD, (sums, shift), accumulator_type(target.dtype))


def _multiply_columns(
    input: Array,
    weight: Array,
    bias: Array | None,
    windows: Windows,
    groups: int,
    reverse_taps: bool = False,
) -> Array:
    out = empty((len(input), len(weight), *windows.output), input.dtype)
    shift = None if bias is None else bias[:, *[None] * windows.rank]
    is_plain = groups == 1 and accumulator_type(out.dtype).kind == "f"
    filters = _grouped(weight, groups)
    by_image = is_plain and filters.size and math.prod(windows.output) >= WIDE
    for images, rows, part in _parts(input.shape, windows, 0 if by_image else len(weight)):
        target = out[images, :, rows]
        if by_image:
            if shift is not None:
                assign(target, shift)
            _multiply_images(
                target, filters, input[images], part, reverse_taps, int(bias is not None)
            )
            continue
        sums = product(filters, _grouped(as_columns(input[images], part, reverse_taps), groups))
        _finish(target, sums.reshape(len(weight), len(target), *part.output).swapaxes(0, 1), shift)
    return out


@planned_once
def forward(
    input: Array, weight: Array, bias: Array | None, windows: Windows, groups: int
) -> Array:
    filters, wide = len(weight), accumulator_type(input.dtype)
    if depthwise.applies(input, filters, groups):
        return depthwise.forward(input, weight, bias, windows)
    is_plain = groups == 1 and wide.kind == "f"
    if is_plain and (transposed := _windows_of_result(input, filters, windows, wide.itemsize)):
        out = empty((len(input), filters, *windows.output), input.dtype)
        sums = _spread(input, _transposed_filters(weight), transposed, 1, wide)
        _finish(out, sums, None if bias is None else bias[:, *[None] * windows.rank])
        return out
    if plan := plan_forward(input, filters, windows, groups):
        return implicit_gemm.forward(plan, input, weight, bias, windows)
    return _multiply_columns(input, weight, bias, windows, groups)


@planned_once
def backward_input(grad: Array, weight: Array, windows: Windows, groups: int) -> Array:
    outputs, inputs = len(weight) // groups, weight.shape[1]
    if depthwise.applies(grad, inputs * groups, groups):
        return depthwise.backward_input(grad, weight, windows)
    # Gathering is better coalesced than col2im, and rounds half types once.
    gathers = outputs <= 2 * inputs or _is_pointwise(windows)
    if gathers and (transposed := windows.transposed()):
        if plan := plan_forward(grad, inputs, transposed, groups):
            return implicit_gemm.forward(plan, grad, weight.swapaxes(0, 1), None, transposed, True)
        swapped = contiguous(weight).reshape(groups, outputs, inputs, windows.taps).swapaxes(1, 2)
        swapped = contiguous(swapped).reshape(groups * inputs, outputs, windows.taps)
        return _multiply_columns(grad, swapped, None, transposed, groups, True)
    return _spread(grad, weight, windows, groups, grad.dtype)


def _has_share_per_image(grad: Array, depth: int, windows: Windows) -> bool:
    """Whether to add up a product for each image, rather than copy them all into one.

    The products must fill the GPU, have aligned rows, and move less than half of what is spared.
    """
    (batch, filters), wide = grad.shape[:2], accumulator_type(grad.dtype)
    row_bytes = math.prod(windows.output) * grad.itemsize
    tiles = batch * ceil_div(filters, _TILE) * ceil_div(depth, _TILE)
    spared = (filters + depth * _is_pointwise(windows)) * row_bytes
    is_plain = wide.kind == "f" and row_bytes % VECTOR_BYTES == 0 and grad.flags.c_contiguous
    return is_plain and tiles >= _ENOUGH_TILES and 2 * filters * depth * wide.itemsize <= spared


@planned_once
def backward_weight(grad: Array, input: Array, windows: Windows, groups: int) -> Array:
    if depthwise.applies(grad, input.shape[1], groups):
        return depthwise.backward_weight(grad, input, windows)
    if groups == 1 and (
        transposed := _windows_of_result(input, grad.shape[1], windows, grad.itemsize)
    ):
        return _transposed_filters(backward_weight(input, grad, transposed, 1))
    if plan := plan_backward_weight(input, grad.shape[1], windows, groups):
        return implicit_gemm.backward_weight(plan, grad, input, windows)
    shape = (grad.shape[1], input.shape[1] // groups, *windows.kernel)
    wide = accumulator_type(grad.dtype)

    def is_by_image(own: Array, part: Windows) -> bool:
        return groups == 1 and _has_share_per_image(own, math.prod(shape[1:]), part)

    def share_of(images: slice, rows: slice, part: Windows) -> Array:
        own = grad[images, :, rows]
        if is_by_image(own, part):
            columns = _columns_of_each(input[images], part).swapaxes(1, 2)
            shares = product(own.reshape(*own.shape[:2], -1), columns, wide)
            return reduce("Sum", shares, (0,), False, grad.dtype).reshape(shape)
        columns = _grouped(as_columns(input[images], part), groups).swapaxes(-1, -2)
        return product(_grouped(own.swapaxes(0, 1), groups), columns).reshape(shape)

    parts = list(_parts(input.shape, windows, 0))
    if not all(is_by_image(grad[images, :, rows], part) for images, rows, part in parts):
        parts = list(_parts(input.shape, windows, grad.shape[1]))
    if len(parts) == 1:
        return share_of(*parts[0])
    total = full(shape, 0, wide)
    for part in parts:
        evaluate_into(total, _ADD, (total, share_of(*part)), total.dtype)
    return cast(total, grad.dtype)
