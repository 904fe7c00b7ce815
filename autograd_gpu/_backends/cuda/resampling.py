"""Resizing one dimension by blending neighbours."""

import math
from typing import NamedTuple

from ..rounding import ceil_div
from ..types import Array, ArrayType, accumulator_type
from .arguments import vector_width
from .launcher import Kernel, cover
from .memory import empty
from .pointwise import contiguous
from .recipes import planned_once
from .windows import index_for

_resample = Kernel.from_file("resample.cu", "resample")
_totals = Kernel.from_file("resample.cu", "resample_totals")
_LINES = 8  # that share a thread, where its elements cannot be a pack


class Resizing(NamedTuple):
    dim: int
    old_length: int
    new_length: int
    step: float  # between two new samples, in old ones
    cubic: bool
    antialias: bool
    align_corners: bool


@planned_once
def resample(input: Array, how: Resizing, transposed: bool, dtype: ArrayType) -> Array:
    """``transposed``, it maps the gradient of a result to that of its input."""
    input, length = contiguous(input), how.old_length if transposed else how.new_length
    before, after = input.shape[: how.dim], input.shape[how.dim + 1 :]
    out, outer, inner = empty((*before, length, *after), dtype), math.prod(before), math.prod(after)
    width = vector_width(inner, out, input)
    items = out.size // width if width > 1 else ceil_div(outer, _LINES) * length * inner
    totals, lengths = None, (how.old_length, how.new_length)
    index = index_for(input.size, out.size, *lengths)
    if how.antialias:
        totals = empty((how.new_length,), accumulator_type(dtype))
        _totals[totals.dtype, index, how.cubic](*cover(totals.size), totals, *lengths, how.step)
    lanes = (width, True) if width > 1 else (_LINES, False)
    _resample[(input.dtype, dtype, index, how.cubic, how.antialias, transposed, *lanes)](
        *cover(items),
        *(out, input, outer, *lengths, inner),
        *(how.step, 0 if how.align_corners else 0.5, totals),
    )
    return out
