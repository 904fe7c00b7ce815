"""Convolution as im2col and a NumPy product, a few images at a time.

Each image is usually a product of its own, which needs no transposing. Small images are laid side
by side instead, so that BLAS need not read the filters once for every few columns.
"""

import math

import numpy as np

from ..types import Array, Shape, accumulator_type
from ..windows import Windows, chunks
from .arrays import narrow, widen
from .matmul import row_blocks
from .windows import col2im, im2col

# The most elements in the columns of one chunk: few enough to stay in the cache.
_WORKSPACE = 2**19
_FEWEST_COLUMNS = 64


def _plan(
    count: int, weight_shape: Shape, windows: Windows, groups: int
) -> tuple[list[slice], bool]:
    """The chunks of the batch, and whether the images of each lie side by side."""
    outputs, inputs = weight_shape[:2]
    merged = math.prod(windows.output) < max(_FEWEST_COLUMNS, outputs // groups)
    workspace = max(_WORKSPACE, math.prod(weight_shape))
    return chunks((count, inputs * groups), windows, workspace), merged


def _matrices(array: Array, groups: int, merged: bool) -> Array:
    """``(batch, rows, columns)`` as ``(batch, groups, rows / groups, columns)``."""
    count, rows, columns = array.shape
    if merged:
        array, count, columns = array.swapaxes(0, 1), 1, count * columns
    return array.reshape(count, groups, rows // groups, columns)


def _columns(images: Array, windows: Windows, groups: int, merged: bool) -> Array:
    columns = im2col(widen(images), windows)
    count, channels, taps, width = columns.shape
    return _matrices(columns.reshape(count, channels * taps, width), groups, merged)


def _planes(images: Array) -> Array:
    return images.reshape(*images.shape[:2], math.prod(images.shape[2:]))


def _filters(weight: Array, groups: int) -> Array:
    return widen(weight).reshape(groups, len(weight) // groups, math.prod(weight.shape[1:]))


def _product(left: Array, right: Array, out: Array | None = None) -> Array:
    """``left @ right``, where ``right`` is ``(batch, groups, depth, columns)``."""
    *outer, rows, depth = left.shape
    if out is None:
        out = np.empty((*right.shape[:2], rows, right.shape[3]), right.dtype)
    blocks = row_blocks(rows, depth, right.shape[3]) if right.flags.c_contiguous else 1
    split = blocks, rows // blocks
    target = out.reshape(*out.shape[:2], *split, out.shape[3])
    np.matmul(left.reshape(*outer, *split, depth), right[:, :, None], out=target)
    return out


def _multiply(out: Array, filters: Array, matrices: Array, merged: bool) -> None:
    """``out`` is a contiguous ``(batch, rows, columns)``."""
    if merged:
        target = out.swapaxes(0, 1)
        target[...] = _product(filters, matrices).reshape(target.shape)
    else:
        _product(filters, matrices, _matrices(out, len(filters), False))


def forward(
    input: Array, weight: Array, bias: Array | None, windows: Windows, groups: int
) -> Array:
    filters = _filters(weight, groups)
    result = np.empty((len(input), len(weight), *windows.output), filters.dtype)
    parts, merged = _plan(len(input), weight.shape, windows, groups)
    for part in parts:
        target = _planes(result[part])
        _multiply(target, filters, _columns(input[part], windows, groups, merged), merged)
        if bias is not None:
            target += widen(bias)[:, None]
    return narrow(result, input.dtype)


def backward_input(grad: Array, weight: Array, windows: Windows, groups: int) -> Array:
    outputs, inputs = len(weight) // groups, weight.shape[1]
    # Copying columns costs less than half of adding them up.
    if outputs <= 2 * inputs and (transposed := windows.transposed()):
        flipped = weight.reshape(groups, outputs, inputs, windows.taps)[..., ::-1].swapaxes(1, 2)
        flipped = np.ascontiguousarray(flipped).reshape(groups * inputs, outputs, windows.taps)
        return forward(grad, flipped, None, transposed, groups)
    result = np.empty((len(grad), inputs * groups, *windows.input), grad.dtype)
    filters, width = _filters(weight, groups).mT, math.prod(windows.output)
    parts, merged = _plan(len(grad), weight.shape, windows, groups)
    for part in parts:
        planes = _planes(widen(grad[part]))
        columns = np.empty((len(planes), inputs * groups * windows.taps, width), planes.dtype)
        _multiply(columns, filters, _matrices(planes, groups, merged), merged)
        result[part] = col2im(
            columns.reshape(len(planes), inputs * groups, windows.taps, width), windows
        )
    return result


def backward_weight(grad: Array, input: Array, windows: Windows, groups: int) -> Array:
    shape = outputs, inputs, *_ = grad.shape[1], input.shape[1] // groups, *windows.kernel
    total = np.zeros(
        (groups, inputs * windows.taps, outputs // groups), accumulator_type(grad.dtype)
    )
    parts, merged = _plan(len(grad), shape, windows, groups)
    for part in parts:
        planes = _matrices(_planes(widen(grad[part])), groups, merged)
        products = _product(_columns(input[part], windows, groups, merged), planes.mT)
        total += products[0] if len(products) == 1 else products.sum(0)
    return narrow(total.mT, grad.dtype).reshape(shape)
