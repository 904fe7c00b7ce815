"""Batch normalization of ``(rows, channels, ...)`` arrays."""

import math

from ..._codegen.formula import Formula, Value
from ..types import Array, accumulator_type
from .launcher import Kernel
from .layer_norm import down_columns
from .memory import empty
from .pointwise import contiguous, evaluate
from .reductions import reduce

_squares = Kernel.from_file("batch_norm.cu", "batch_norm_squares")
_backward_sums = Kernel.from_file("batch_norm.cu", "batch_norm_backward_sums")


def _normalize(input: Value, mean: Value, rstd: Value, weight: Value, bias: Value) -> Value:
    return (input - mean) * rstd * weight + bias


def _input_gradient(
    grad: Value,
    rstd: Value,
    weight: Value,
    input: Value,
    mean: Value,
    grad_weight: Value,
    grad_bias: Value,
    share: Value,
) -> Value:
    return (grad - share * (grad_bias + (input - mean) * rstd * grad_weight)) * rstd * weight


_FORWARD = Formula("batch_norm_forward", _normalize)
_BACKWARD = Formula("batch_norm_backward", _input_gradient)
_BACKWARD_FIXED = Formula(
    "batch_norm_backward_fixed", lambda grad, rstd, weight: grad * rstd * weight
)


def _per_element(formula: Formula, input: Array, *others: Array) -> Array:
    """``others`` are numbers, arrays like ``input``, or vectors over its channels."""
    spread = (slice(None), *[None] * (input.ndim - 2))
    operands = [each[spread] if getattr(each, "ndim", 0) == 1 else each for each in others]
    wide = accumulator_type(input.dtype)
    return evaluate(formula, (input, *operands), wide, input.dtype, input.shape, None)


def _channel_sums(kernel: Kernel, count: int, first: Array, *others: Array) -> list[Array]:
    """Run a kernel that has ``count`` partial results, and finish each."""
    (rows, channels), pixels = first.shape[:2], math.prod(first.shape[2:])
    grid, block = down_columns(rows, channels * pixels)
    wide = accumulator_type(first.dtype)
    partials = [empty((grid[1], channels, pixels), wide) for _ in range(count)]
    arrays = map(contiguous, (first, *others))
    kernel[first.dtype](grid, block, *partials, *arrays, rows, channels * pixels, pixels)
    return [reduce("Sum", partial, (0, 2), False, wide) for partial in partials]


def moments(input: Array) -> tuple[Array, Array]:
    mean = reduce("Mean", input, (0, *range(2, input.ndim)), False, accumulator_type(input.dtype))
    return mean, _channel_sums(_squares, 1, input, mean)[0]


def forward(
    input: Array,
    weight: Array | None,
    bias: Array | None,
    mean: Array,
    rstd: Array,
    eps: float,
    training: bool,
) -> Array:
    affine = 1 if weight is None else weight, 0 if bias is None else bias
    return _per_element(_FORWARD, input, mean, rstd, *affine)


def backward(
    grad: Array, input: Array, weight: Array | None, mean: Array, rstd: Array, training: bool
) -> tuple[Array, ...]:
    sums = _channel_sums(_backward_sums, 2, grad, input, mean, rstd)
    scaled = grad, rstd, 1 if weight is None else weight
    if not training:
        return _per_element(_BACKWARD_FIXED, *scaled), *sums
    return _per_element(_BACKWARD, *scaled, input, mean, *sums, len(mean) / input.size), *sums
