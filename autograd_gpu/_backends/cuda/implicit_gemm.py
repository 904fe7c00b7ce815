"""Convolution of half types on tensor cores, with no columns: ``kernels/implicit_gemm.cu``."""

import math

from ..rounding import ceil_div, round_up
from ..types import FLOAT32, Array
from ..windows import Windows
from .channels_last import with_channels_last
from .implicit_gemm_plans import CHUNK, DEPTH, Plan
from .launcher import Kernel
from .memory import empty
from .pointwise import aligned, assign, contiguous
from .reductions import reduce
from .windows import describe, size_struct

_convolve = Kernel.from_file("implicit_gemm.cu", "convolve")
_weight_gradient = Kernel.from_file("implicit_gemm.cu", "convolve_weight_gradient")
_BLOCK = (128,)


def forward(
    plan: Plan,
    images: Array,
    weight: Array,
    bias: Array | None,
    windows: Windows,
    reverse_taps: bool = False,
) -> Array:
    (batch, channels), filters = images.shape[:2], len(weight)
    out, plane = empty((batch, filters, *windows.output), images.dtype), math.prod(windows.output)
    weight, bias = aligned(with_channels_last(weight)), None if bias is None else contiguous(bias)
    kernel = _convolve[out.dtype, windows.rank, *plan.tile, math.gcd(plane, CHUNK)]
    for first in range(0, batch, plan.images):
        part = slice(first, first + plan.images)
        total = len(out[part]) * plane
        kernel(
            *((plan.tile.blocks(filters, total),), _BLOCK, out[part]),
            *(aligned(with_channels_last(images[part])), weight, bias, total, channels, filters),
            *(describe(windows, ())[1], reverse_taps),
            shared_bytes=plan.tile.shared_bytes,
        )
    return out


def _in_chunks(grad: Array) -> tuple[Array, int, int]:
    """``grad`` with its windows in aligned chunks, and the strides of its images and filters."""
    (batch, filters), plane = grad.shape[:2], math.prod(grad.shape[2:])
    if plane % CHUNK == 0:
        return aligned(grad), filters * plane, plane
    rows = empty((filters, round_up(batch * plane, DEPTH)), grad.dtype)
    assign(rows[:, : batch * plane].reshape(filters, batch, *grad.shape[2:]), grad.swapaxes(0, 1))
    return rows, plane, rows.shape[1]


def backward_weight(plan: Plan, grad: Array, images: Array, windows: Windows) -> Array:
    """Each block leaves a share in float32, so the order of the additions is fixed."""
    (batch, channels), filters = images.shape[:2], grad.shape[1]
    tiles = plan.tile.blocks(filters, windows.taps * channels)
    shares = empty((plan.shares, filters, *windows.kernel, channels), FLOAT32)
    for first in range(0, batch, plan.images):
        part = slice(first, first + plan.images)
        total = len(grad[part]) * math.prod(windows.output)
        _weight_gradient[grad.dtype, windows.rank, *plan.tile](
            *((tiles, plan.shares), _BLOCK, shares, aligned(with_channels_last(images[part]))),
            *(*_in_chunks(grad[part]), total, ceil_div(total, plan.shares * DEPTH) * DEPTH),
            *(size_struct(channels, "int"), filters, describe(windows, ())[1], first > 0),
            shared_bytes=plan.tile.shared_bytes,
        )
    sums = reduce("Sum", shares, (0,), False, grad.dtype).reshape(filters, windows.taps, channels)
    return contiguous(sums.swapaxes(1, 2)).ravel().reshape(filters, channels, *windows.kernel)
