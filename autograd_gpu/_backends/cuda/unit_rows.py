"""Scaling vectors to a length of one."""

from ..layout import contiguous_strides, result_strides
from ..types import Array, Shape
from .launcher import Kernel
from .memory import empty
from .recipes import planned_once
from .rows import along_rows

_forward = Kernel.from_file("unit_rows.cu", "unit_rows_forward")
_backward = Kernel.from_file("unit_rows.cu", "unit_rows_backward")
_MOST_THREADS = 512


def _strides_like(input: Array) -> Shape:
    return result_strides(input.shape, [input]) or contiguous_strides(input.shape)


def lies_in_rows(input: Array, dim: int) -> bool:
    """Whether a result that is laid out like ``input`` has its vectors along ``dim`` in runs."""
    return _strides_like(input)[dim] == 1


def _launch(kernel: Kernel, arrays: list[Array], dim: int, eps: float) -> Array:
    """The input is the last of the ``arrays``."""
    input, strides = arrays[-1], _strides_like(arrays[-1])
    order = sorted(range(input.ndim), key=lambda each: (each == dim, -strides[each]))
    out = empty(input.shape, input.dtype, strides)
    result, *rows = (each.transpose(order) for each in (out, *arrays))
    along_rows(kernel, (input.dtype,), _MOST_THREADS, result, rows, 1, eps)
    return out


@planned_once
def forward(input: Array, dim: int, eps: float) -> Array:
    return _launch(_forward, [input], dim, eps)


@planned_once
def backward(grad: Array, input: Array, dim: int, eps: float) -> Array:
    return _launch(_backward, [grad, input], dim, eps)
