"""The negative log-likelihood of class labels. The input is not empty."""

import math

from ..layout import element_strides
from ..types import INT64, Array, ArrayType, Shape, accumulator_type
from . import faults
from .arguments import Walk
from .cross_entropy import add_tallies
from .labels import BAD_LABEL
from .launcher import Kernel, cover
from .memory import empty, zero
from .pointwise import contiguous
from .recipes import planned_once

_forward = Kernel.from_file("nll_loss.cu", "nll_loss_forward")
_backward = Kernel.from_file("nll_loss.cu", "nll_loss_backward")
_BAD_TARGET = faults.register(*BAD_LABEL["nll_loss"])


@planned_once
def forward(
    input: Array, labels: Array, weight: Array | None, dim: int, ignore_index: int, reduction: str
) -> tuple[Array, ...]:
    """The loss; the labels, with -1 for those that are ignored; their weights; and the divisor."""
    strides, wide = list(element_strides(input)), accumulator_type(input.dtype)
    classes = input.shape[dim], strides.pop(dim)
    walk = Walk.over(labels.shape, [element_strides(labels), tuple(strides)])
    (grid, block), reduces = cover(labels.size), reduction != "none"
    loss, divisor = empty(() if reduces else labels.shape, wide), empty((), wide)
    tallies = empty((*grid, 2), wide) if reduces else None
    kept = empty(labels.shape, INT64), empty(labels.shape, wide), divisor
    _forward[input.dtype, walk.index_type, walk.rank](
        *(grid, block, loss, tallies, *kept, input, labels),
        *(None if weight is None else contiguous(weight), walk.layout),
        *(*classes, ignore_index, _BAD_TARGET),
    )
    if tallies is not None:
        add_tallies(loss, divisor, tallies, reduction)
    return loss, *kept


@planned_once
def backward(
    grad: Array,
    picked: Array,
    shares: Array,
    divisor: Array,
    input_shape: Shape,
    input_dtype: ArrayType,
    dim: int,
) -> Array:
    out = empty(input_shape, input_dtype)
    zero(out)
    _backward[input_dtype](
        *(*cover(picked.size), out, contiguous(grad), grad.ndim > 0),
        *(contiguous(picked), contiguous(shares), divisor),
        *(picked.size, input_shape[dim], math.prod(input_shape[dim + 1 :])),
    )
    return out
