"""Resizing by blending neighbours."""

import math
from bisect import bisect_right
from functools import cached_property, partial
from typing import NamedTuple

from ..rounding import ceil_div
from ..types import Array, ArrayType, accumulator_type
from .arguments import VECTOR_BYTES, vector_width
from .launcher import ENOUGH_BLOCKS, Kernel, cover
from .memory import empty
from .pointwise import contiguous
from .recipes import planned_once
from .windows import SHARED_BYTES, SLACK, index_for, sizes_struct

_resample = Kernel.from_file("resample.cu", "resample")
_resample_planes = Kernel.from_file("resample.cu", "resample_planes")
_totals = Kernel.from_file("resample.cu", "resample_totals")
_LINES = 8  # that share a thread, where its elements cannot be a pack
_BLENDED = 16  # results in packs that share a thread, in a plane
_THREADS = 128  # with more, setting out would take most of a thread's instructions
_MOST_REREAD = 0.25  # of a plane's bytes, by neighbouring bands
_MOST_TAPS = 16  # of a result; with more, a block has too few results for its threads
_LEAST_TILE_BYTES = 4 << 10
_ROUNDING = 2  # samples by which rounded coordinates may reach further
_MOST_ROWS = 2**18  # for that to hold


class Resizing(NamedTuple):
    dim: int
    old_length: int
    new_length: int
    step: float  # between two new samples, in old ones
    cubic: bool
    antialias: bool
    align_corners: bool


class _Axis(NamedTuple):
    """A resizing, in the direction in which it is run."""

    how: Resizing
    transposed: bool

    @property
    def read(self) -> int:
        return self.how.new_length if self.transposed else self.how.old_length

    @property
    def made(self) -> int:
        return self.how.old_length if self.transposed else self.how.new_length

    @property
    def shrinks(self) -> bool:
        return self.made < self.read

    @property
    def centre(self) -> float:
        return 0 if self.how.align_corners else 0.5

    @property
    def template(self) -> tuple[bool, ...]:
        return self.how.cubic, self.how.antialias, self.transposed

    @property
    def diameter(self) -> float:
        """Of the filter, in old samples."""
        return (4 if self.how.cubic else 2) * (max(self.how.step, 1) if self.how.antialias else 1)

    def reach(self, count: int) -> int:
        """At least the samples, from first to last, that ``count`` neighbouring results read."""
        step = self.how.step
        if self.transposed:
            span = (count - 1 + self.diameter) / step if step else self.read
        else:
            span = (count - 1) * step + self.diameter
        return math.ceil(span) + _ROUNDING

    def totals(self, dtype: ArrayType) -> Array | None:
        if not self.how.antialias:
            return None
        _, old, new, step, cubic, *_ = self.how
        totals = empty((new,), accumulator_type(dtype))
        _totals[totals.dtype, index_for(old, new), cubic](*cover(new), totals, old, new, step)
        return totals


def _along(axis: _Axis, input: Array, dtype: ArrayType) -> Array:
    dim, old, new, step, *_ = axis.how
    before, after = input.shape[:dim], input.shape[dim + 1 :]
    out = empty((*before, axis.made, *after), dtype)
    outer, inner = math.prod(before), math.prod(after)
    width = vector_width(inner, out, input)
    lines = 1 if width > 1 else _LINES
    items = ceil_div(outer, lines) * axis.made * inner // width
    index = index_for(input.size, out.size, old, new)
    _resample[(input.dtype, dtype, index, *axis.template, lines, width)](
        *cover(items), out, input, outer, old, new, inner, step, axis.centre, axis.totals(dtype)
    )
    return out


class _Planes:
    """Resizing the last two dimensions of a contiguous array at once."""

    def __init__(self, rows: _Axis, columns: _Axis, input: Array, dtype: ArrayType) -> None:
        self._rows, self._columns, self._input, self._dtype = rows, columns, input, dtype
        self._count: int = math.prod(input.shape[:-2])
        self._read_bytes: int = columns.read * input.itemsize  # of a row
        self._made_bytes = columns.made * dtype.itemsize
        self._plane_bytes: int = rows.read * self._read_bytes + rows.made * self._made_bytes
        if rows.shrinks:  # the length of the rows that get blended, and their packs
            self._length, self._width = columns.read, vector_width(columns.read, input)
        else:
            vector = VECTOR_BYTES // dtype.itemsize
            self._length, self._width = columns.made, 1 if columns.made % vector else vector

    def _shared_bytes(self, band: int, group: int = 1) -> int:
        rows, wide = self._rows, accumulator_type(self._dtype).itemsize
        read = group * rows.read if group > 1 else min(rows.reach(band), rows.read)
        halfway = (group * band if rows.shrinks else read) * self._length * wide
        results = group * band * self._made_bytes if rows.shrinks or self._width == 1 else 0
        taps = band * (rows.reach(1) * 2 + 1) * wide
        return read * self._read_bytes + halfway + results + taps + 8 * SLACK

    @cached_property
    def _longest_band(self) -> int:
        return bisect_right(range(1, self._rows.made + 1), SHARED_BYTES, key=self._shared_bytes)

    @property
    def pays(self) -> bool:
        """Whether bands fit on chip that neither skip most of their rows nor share many."""
        rows = self._rows
        skips = not rows.transposed and rows.how.step > 2 * rows.diameter
        if skips or max(rows.reach(1), self._columns.reach(1)) > _MOST_TAPS:
            return False
        if max(rows.read, rows.made) > _MOST_ROWS or not self._longest_band:
            return False
        borders = ceil_div(rows.made, self._longest_band) - 1
        reread = borders * (rows.reach(0) - _ROUNDING) * self._read_bytes
        return reread <= _MOST_REREAD * self._plane_bytes

    def _tile(self) -> tuple[int, int]:
        """The band and the group of a block, small enough to fill the GPU."""
        rows, size = self._rows.made, self._plane_bytes
        share = max(self._count * size // ENOUGH_BLOCKS, _LEAST_TILE_BYTES)
        bands = max(ceil_div(rows, self._longest_band), size // share)
        if bands > 1:
            return ceil_div(rows, bands), 1
        groups = range(2, min(share // size, self._count) + 1)
        return rows, 1 + bisect_right(groups, SHARED_BYTES, key=partial(self._shared_bytes, rows))

    def resized(self) -> Array:
        rows, columns, input, dtype = self._rows, self._columns, self._input, self._dtype
        (band, group), width = self._tile(), self._width
        out = empty((*input.shape[:-2], rows.made, columns.made), dtype)
        packs = _LINES if width == 1 else _BLENDED // width
        sizes = band, columns.made, ceil_div(self._length, packs * width)
        numbers = group, rows.made, rows.read, columns.read, rows.reach(1)
        blocks = ceil_div(self._count, group) * ceil_div(rows.made, band)
        _resample_planes[(input.dtype, dtype, *rows.template, rows.shrinks, packs, width)](
            *((blocks,), (_THREADS,), out, input, self._count),
            *(sizes_struct("Bands", "int", sizes, numbers), rows.centre),
            *(rows.how.step, columns.how.step, rows.totals(dtype), columns.totals(dtype)),
            shared_bytes=self._shared_bytes(band, group),
        )
        return out


@planned_once
def resample(
    input: Array, resizings: tuple[Resizing, ...], transposed: bool, dtype: ArrayType
) -> Array:
    """``transposed``, it maps the gradient of a result to that of its input.

    The ``resizings`` are outermost first. Half types are rounded once, at the end.
    """
    input, wide = contiguous(input), accumulator_type(dtype)
    axes = [_Axis(each, transposed) for each in resizings]
    if len(axes) == 1:
        return _along(axes[0], input, dtype)
    if input.size and resizings[0].dim == input.ndim - 2:
        planes = _Planes(axes[0], axes[1], input, dtype)
        if planes.pays:
            return planes.resized()
    # The last dimension cannot be read in packs, so it takes its turn when the array is smallest.
    if axes[0].shrinks:
        return resample(_along(axes[0], input, wide), resizings[1:], transposed, dtype)
    return _along(axes[0], resample(input, resizings[1:], transposed, wide), dtype)
