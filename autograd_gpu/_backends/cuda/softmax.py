"""Softmax and cross-entropy."""

from ..types import Array, accumulator_type
from . import faults
from .arguments import vector_width
from .launcher import Kernel
from .memory import empty
from .pointwise import contiguous
from .rows import over_rows

_forward = Kernel.from_file("softmax.cu", "softmax_forward")
_backward = Kernel.from_file("softmax.cu", "softmax_backward")
_loss_forward = Kernel.from_file("cross_entropy.cu", "cross_entropy_forward")
_loss_backward = Kernel.from_file("cross_entropy.cu", "cross_entropy_backward")
_BAD_TARGET = faults.register("cross_entropy: Target {index} is out of bounds for {size} classes")


def _along(kernel: Kernel, dim: int, log: bool, *arrays: Array) -> Array:
    inputs = [contiguous(array.swapaxes(dim, -1)) for array in arrays]
    out = empty(inputs[0].shape, inputs[0].dtype)
    if out.size:
        columns = out.shape[-1]
        rows, width = out.size // columns, vector_width(columns, out, *inputs)
        kernel[out.dtype, width, log](*over_rows(rows, columns, width), out, *inputs, rows, columns)
    return contiguous(out.swapaxes(dim, -1))


def softmax(input: Array, dim: int) -> Array:
    return _along(_forward, dim, False, input)


def log_softmax(input: Array, dim: int) -> Array:
    return _along(_forward, dim, True, input)


def softmax_backward(grad: Array, result: Array, dim: int) -> Array:
    return _along(_backward, dim, False, grad, result)


def log_softmax_backward(grad: Array, result: Array, dim: int) -> Array:
    return _along(_backward, dim, True, grad, result)


def cross_entropy(input: Array, target: Array, ignore_index: int) -> tuple[Array, ...]:
    input = contiguous(input)
    rows, columns = input.shape
    results = tuple(empty((rows,), accumulator_type(input.dtype)) for _ in range(3))
    width = vector_width(columns, input)
    _loss_forward[input.dtype, width](
        *over_rows(rows, columns, width),
        *(*results, input, contiguous(target), rows, columns, ignore_index, _BAD_TARGET),
    )
    return results


def cross_entropy_backward(
    grad: Array, input: Array, target: Array, largest: Array, log_sum: Array, ignore_index: int
) -> Array:
    arrays = [contiguous(array) for array in (grad, input, target, largest, log_sum)]
    rows, columns = input.shape
    out = empty(input.shape, input.dtype)
    width = vector_width(columns, out, arrays[1])
    launch = over_rows(rows, columns, width)
    _loss_backward[input.dtype, width](*launch, out, *arrays, rows, columns, ignore_index)
    return out
