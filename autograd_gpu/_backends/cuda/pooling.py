"""Max and average pooling over the last ``windows.rank`` dimensions."""

import math
from typing import Any

from ..types import INT64, Array, Shape
from ..windows import Windows
from .launcher import Kernel
from .memory import empty
from .pointwise import contiguous
from .windows import launch

_max_forward = Kernel.from_file("pooling.cu", "max_pool_forward")
_max_backward = Kernel.from_file("pooling.cu", "max_pool_backward")
_avg_forward = Kernel.from_file("pooling.cu", "avg_pool_forward")
_avg_backward = Kernel.from_file("pooling.cu", "avg_pool_backward")


def _resized(source: Array, size: Shape) -> Array:
    return empty(source.shape[: -len(size)] + size, source.dtype)


def _fill(
    out: Array, kernel: Kernel, others: tuple[Array, ...], windows: Windows, *options: Any
) -> Array:
    planes = math.prod(out.shape[: -windows.rank])
    launch(kernel, out.size, (out, *map(contiguous, others)), (planes,), windows, *options)
    return out


def max_forward(input: Array, windows: Windows) -> tuple[Array, Array]:
    out = _resized(input, windows.output)
    indices = empty(out.shape, INT64)
    return _fill(out, _max_forward, (indices, input), windows), indices


def max_backward(grad: Array, indices: Array, windows: Windows) -> Array:
    return _fill(_resized(grad, windows.input), _max_backward, (grad, indices), windows)


def avg_forward(input: Array, windows: Windows, with_padding: bool, divisor: int) -> Array:
    out = _resized(input, windows.output)
    return _fill(out, _avg_forward, (input,), windows, with_padding, divisor)


def avg_backward(grad: Array, windows: Windows, with_padding: bool, divisor: int) -> Array:
    out = _resized(grad, windows.input)
    return _fill(out, _avg_backward, (grad,), windows, with_padding, divisor)
