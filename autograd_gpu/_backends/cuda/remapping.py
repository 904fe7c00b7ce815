"""Results whose elements are copies: padding, nearest-neighbour resizing, and triangles."""

import math
from typing import NamedTuple

import numpy as np

from ..rounding import ceil_div
from ..types import Array, Number, Shape, accumulator_type, as_scalar
from .chip import SECTOR_BYTES
from .launcher import ENOUGH_BLOCKS, THREADS, Kernel, cover
from .memory import empty
from .packs import vector_length
from .pointwise import aligned, contiguous
from .recipes import planned_once
from .windows import SLACK, index_for, sizes_struct

_remap = Kernel.from_file("remap.cu", "remap")
_band = Kernel.from_file("band.cu", "band")
MOST_AXES = 3
_STAGED_BYTES = 20 << 10  # eight blocks then fit on a processor
_MOST_READERS = 256  # of an old sample; one thread adds up their gradients, one after another
_MOST_SKIPPED = 4  # elements for each that is read; with more, staging them all would not pay


class Remapping(NamedTuple):
    """Of the last dimensions, outermost first."""

    rule: str  # of kernels/remap.cu
    old_lengths: Shape
    new_lengths: Shape
    settings: tuple[float, ...]  # the margins in front, or the steps between new samples

    @property
    def has_few_readers(self) -> bool:
        most = 1
        for old, new, before in zip(self.old_lengths, self.new_lengths, self.settings, strict=True):
            if self.rule == "REPLICATE" and old > 1:
                most *= int(max(before, new - old - before)) + 1
            else:
                most *= ceil_div(new, old)
        return most <= _MOST_READERS


def _tile(out: Array, input: Array, made: Shape, read: Shape, width: int) -> tuple[int, int]:
    """The results of a block, and the most elements that it stages."""
    room, ratio = _STAGED_BYTES // input.itemsize, input.size / out.size
    wanted = 4 * THREADS * width
    while wanted > THREADS * width and (out.size < wanted * ENOUGH_BLOCKS or wanted * ratio > room):
        wanted //= 2
    # The rows of a plane that a block has to itself are all staged, and only once.
    sector = SECTOR_BYTES // out.itemsize
    units = *(math.lcm(math.prod(made[at:]), sector) for at in range(len(made))), sector
    length = next(wanted // unit * unit for unit in units if unit <= wanted)
    return length, min(math.ceil(max(length * ratio, length) + 4 * read[-1]), room)


@planned_once
def remap(input: Array, how: Remapping, transposed: bool, fill: Number = 0) -> Array:
    """``transposed``, it maps the gradient of a result to that of its input. Neither is empty."""
    rule, old, new, settings = how
    made, read = (old, new) if transposed else (new, old)
    input, rank = contiguous(input), len(old)
    out = empty((*input.shape[:-rank], *made), input.dtype)
    vector = vector_length(out.itemsize)
    width = vector if made[-1] >= vector else 1
    length, capacity = _tile(out, input, made, read, width)
    if rule.startswith("NEAREST"):
        settings = tuple(np.array(settings, np.float32).view(np.int32).tolist())
        if not transposed and input.size > _MOST_SKIPPED * out.size:
            capacity = 0
    index = index_for(4 * input.size, 4 * out.size)  # a reflection's period is twice a length
    axes = sizes_struct(f"Axes<{rule}, {rank}, {index}>", index, (*old, *new), settings)
    _remap[input.dtype, rule, rank, index, transposed, width](
        *((ceil_div(out.size, length),), (THREADS,), out, input, out.size, input.size, axes),
        *(length, capacity, as_scalar(fill, accumulator_type(out.dtype))),
        shared_bytes=capacity * input.itemsize + SLACK,
    )
    return out


@planned_once
def band(input: Array, lowest: int, highest: int) -> Array:
    """Contiguous matrices with only those diagonals, which lie within their rows and columns."""
    out = empty(input.shape, input.dtype)
    width, index = vector_length(out.itemsize), index_for(out.size)
    matrix = sizes_struct(f"Band<{index}>", index, input.shape[-2:], (lowest, highest))
    _band[input.dtype, index, width](
        *cover(ceil_div(out.size, width)), out, aligned(input), out.size, matrix
    )
    return out
