"""Max and average pooling over the last ``windows.rank`` dimensions."""

import math

from ..types import INT64, Array, Shape
from ..windows import Windows
from .launcher import Kernel
from .memory import empty
from .pointwise import contiguous
from .windows import launch, launch_tiles

_max_forward = Kernel.from_file("pooling.cu", "max_pool_forward")
_max_indices = Kernel.from_file("pooling.cu", "max_pool_indices")
_max_backward = Kernel.from_file("pooling.cu", "max_pool_backward")
_avg_forward = Kernel.from_file("pooling.cu", "avg_pool_forward")
_avg_backward = Kernel.from_file("pooling.cu", "avg_pool_backward")


def _resized(source: Array, size: Shape) -> Array:
    return empty(source.shape[: -len(size)] + size, source.dtype)


def max_forward(input: Array, windows: Windows) -> tuple[Array, Array]:
    out = _resized(input, windows.output)
    taps = empty(out.shape, windows.tap_type)
    launch_tiles(_max_forward, (taps.dtype,), (out, taps), (contiguous(input),), windows)
    return out, taps


def max_indices(taps: Array, windows: Windows) -> Array:
    out = empty(taps.shape, INT64)
    launch(_max_indices, out, contiguous(taps), math.prod(out.shape[: -windows.rank]), windows)
    return out


def max_backward(grad: Array, taps: Array, windows: Windows) -> Array:
    out, sources = _resized(grad, windows.input), (contiguous(grad), contiguous(taps))
    launch_tiles(_max_backward, (taps.dtype,), (out,), sources, windows, backward=True)
    return out


def avg_forward(input: Array, windows: Windows, with_padding: bool, divisor: int) -> Array:
    out = _resized(input, windows.output)
    launch_tiles(_avg_forward, (), (out,), (contiguous(input),), windows, with_padding, divisor)
    return out


def avg_backward(grad: Array, windows: Windows, with_padding: bool, divisor: int) -> Array:
    out, sources = _resized(grad, windows.input), (contiguous(grad),)
    launch_tiles(_avg_backward, (), (out,), sources, windows, with_padding, divisor, backward=True)
    return out
