"""Scaling vectors to a length of one."""

from ..layout import contiguous_strides, result_strides
from ..types import Array, Shape
from .launcher import Kernel
from .lines import can_keep, kept_lines
from .memory import empty
from .pointwise import aligned
from .recipes import planned_once
from .rows import along_rows

_FORWARD, _BACKWARD = (
    [Kernel.from_file("unit_rows.cu", f"unit_{kind}_{direction}") for kind in ("rows", "lines")]
    for direction in ("forward", "backward")
)
_MOST_THREADS = 512


def _strides_like(input: Array) -> Shape:
    return result_strides(input.shape, [input]) or contiguous_strides(input.shape)


def can_take(input: Array, dim: int, has_grad: bool) -> bool:
    """Whether the vectors are runs in a result laid out like ``input``, or else stay on chip."""
    if _strides_like(input)[dim] == 1:
        return True
    return input.flags.c_contiguous and can_keep(dim, input, 1 + has_grad)


def _launch(kernels: list[Kernel], arrays: list[Array], dim: int, eps: float) -> Array:
    """The input is the last of the ``arrays``."""
    input, strides = arrays[-1], _strides_like(arrays[-1])
    out, (of_rows, of_lines) = empty(input.shape, input.dtype, strides), kernels
    if strides[dim] != 1:
        arrays = [*map(aligned, arrays)]
        kept = kept_lines(dim, out, arrays)
        assert kept is not None
        kept.launch(of_lines, (input.dtype,), out, arrays, eps)
        return out
    order = sorted(range(input.ndim), key=lambda each: (each == dim, -strides[each]))
    result, *rows = (each.transpose(order) for each in (out, *arrays))
    along_rows(of_rows, (input.dtype,), _MOST_THREADS, result, rows, 1, eps)
    return out


@planned_once
def forward(input: Array, dim: int, eps: float) -> Array:
    return _launch(_FORWARD, [input], dim, eps)


@planned_once
def backward(grad: Array, input: Array, dim: int, eps: float) -> Array:
    return _launch(_BACKWARD, [grad, input], dim, eps)
