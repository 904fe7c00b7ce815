"""Summarizing the vectors along any dimension, and then mapping their elements."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..rounding import ceil_div
from ..types import Array, accumulator_type
from .chip import BLOCKS_PER_PROCESSOR, LINE_BYTES, chip
from .launcher import THREADS, Kernel, TemplateArgument
from .lines import Lines, kept_lines, lines_of
from .memory import empty
from .pointwise import contiguous
from .rows import MAP, SUMMARIZE, along_rows

_Template = tuple[TemplateArgument, ...]


class AxisKernels(NamedTuple):
    """One for ``kernels/row_passes.cuh``, and one for each kind of ``kernels/lines.cuh``."""

    rows: Kernel
    kept: Kernel
    long: Kernel
    most_threads: int  # the launch bound of the first
    summary_numbers: int  # in a summary of the last

    @classmethod
    def from_file(
        cls, file: str, names: Sequence[str], most_threads: int, summary_numbers: int
    ) -> "AxisKernels":
        rows, kept, long = (Kernel.from_file(file, name) for name in names)
        return cls(rows, kept, long, most_threads, summary_numbers)

    def along(
        self, dim: int, template: _Template, out: Array, given: Sequence[Array], *options: Any
    ) -> Array:
        """Fill and return ``out``, which is contiguous. The ``given`` arrays have one dtype."""
        if not out.size:
            return out
        if math.prod(out.shape[dim + 1 :]) == 1:
            along_rows(self.rows, template, self.most_threads, out, given, out.ndim - dim, *options)
            return out
        arrays = [*map(contiguous, given)]
        if kept := kept_lines(dim, out, arrays):
            kept.launch(self.kept, template, out, arrays, *options)
        else:
            lines = lines_of(dim, out, *arrays).without_odd_packs()
            self._in_two_passes(lines, template, out, arrays, *options)
        return out

    def _in_two_passes(
        self, lines: Lines, template: _Template, out: Array, arrays: list[Array], *options: Any
    ) -> None:
        (count, length, _), pack_bytes = lines.sizes, lines.width * out.itemsize
        packs = min(1 << (lines.threads - 1).bit_length(), LINE_BYTES // pack_bytes)
        blocks, lanes = ceil_div(lines.threads, packs), THREADS // packs
        wanted = ceil_div(BLOCKS_PER_PROCESSOR * chip(out.data.device_id).processors, blocks)
        # Each block merges the summaries of all segments, which must stay small beside its own.
        affordable = math.isqrt(length * out.itemsize // (16 * self.summary_numbers))
        segment = ceil_div(length, min(wanted, affordable, ceil_div(length, 4 * lanes)))
        grid, kernel = (blocks, ceil_div(length, segment)), self.long[(*template, lines.width)]
        summaries = empty((grid[1], count, self.summary_numbers), accumulator_type(out.dtype))
        for step in (SUMMARIZE, MAP):
            sizes = *lines.sizes, segment, step
            kernel(grid, (packs, lanes), out, *arrays, summaries, *sizes, *options)
