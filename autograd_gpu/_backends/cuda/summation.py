"""Shares out a loop that sums some of its results, as ``kernels/sums.cuh`` describes."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..._codegen.sums import Sum, SummingLoop
from ..layout import coalesce
from ..rounding import ceil_div
from ..types import ArrayType, Shape
from .arguments import C_TYPES, VECTOR_BYTES, Struct, index_type, layout_struct, rank_class
from .chip import WARP
from .launcher import ENOUGH_BLOCKS, THREADS
from .packs import TEAM, Strided, direct_access, pack_width, team_width
from .reduction_plans import power_of_two
from .tiling import is_transposed

_WANTED_BLOCKS = 2 * ENOUGH_BLOCKS
_FEWEST_TERMS = 64  # in a part, so that its total is little to store and read again
_FEWEST_TURNS = 8  # of a thread, so that adding up the team is a small share of its work
# Up to this many packs and turns, one more launch would take longer than adding up in one part.
_SMALL, _FEW_TURNS = 1 << 15, 16
_LANE_BYTES = 32  # that a thread adds up side by side; teams may take twice as many


class Total(NamedTuple):
    """How a result is summed."""

    dtype: ArrayType  # of its terms
    divisor: int = 1
    part_stride: int = 0  # if it is stored in parts


class Division(NamedTuple):
    width: int
    run: int  # elements per access to the widest array
    team: int
    turns: int  # of a thread
    parts: int
    blocks: int  # of THREADS threads


class Summation(NamedTuple):
    """Results lead the ``arrays``. Those with a total have no strides along the same dimensions.

    The dimensions are as few as can be, and in the order of memory.
    """

    shape: Shape
    arrays: Sequence[Strided]
    totals: Sequence[Total | None]  # for each result

    @property
    def _summed(self) -> list[int]:
        first = next(at for at, total in enumerate(self.totals) if total)
        return [dim for dim, stride in enumerate(self.arrays[first].strides) if not stride]

    @property
    def _is_inner(self) -> bool:
        return len(self.shape) - 1 in self._summed

    @property
    def _unsummed(self) -> list[Strided]:
        results = len(self.totals)
        return [each for at, each in enumerate(self.arrays) if at >= results or not self.totals[at]]

    @property
    def needs_tiles(self) -> bool:
        """Only a loop that sums nothing can go through those."""
        return any(is_transposed(self.shape, each) for each in self._unsummed)

    def _width_and_run(self) -> tuple[int, int]:
        arrays, columns = self._unsummed, self.shape[-1]
        widest = max(total.dtype.itemsize for total in self.totals if total)
        plain = sum(total is None for total in self.totals)
        run = min(pack_width(arrays, -1, plain, columns), _LANE_BYTES // widest)
        width = team_width(self.shape, arrays, run)
        fits = columns % (TEAM * width) == 0 and width * widest <= 2 * _LANE_BYTES
        return width if fits else run, run

    def divide(self, may_cut: bool = True) -> Division:
        """With several parts, the caller must store each sum in parts, and then add those."""
        (width, run), is_inner = self._width_and_run(), self._is_inner
        packs = math.prod(self.shape) // width
        if may_cut and packs <= _SMALL and (uncut := self.divide(False)).turns <= _FEW_TURNS:
            return uncut
        terms = math.prod([self.shape[dim] for dim in self._summed]) // (width if is_inner else 1)
        kept = packs // terms
        # A warp's worth of neighbours along the innermost dimension; more threads if blocks lack.
        least = WARP if is_inner else 1
        abreast = WARP if may_cut else TEAM if run < width else 4
        most = THREADS if is_inner else THREADS // power_of_two(kept, abreast)
        wanted = power_of_two(min(_WANTED_BLOCKS * THREADS // kept, terms // 2), most)
        team = min(max(wanted, least), power_of_two(terms, most))
        across = ceil_div(kept, THREADS // team)
        longest = terms // max(_FEWEST_TERMS, _FEWEST_TURNS * team)
        parts = max(1, min(_WANTED_BLOCKS // across, longest)) if may_cut else 1
        return Division(width, run, team, ceil_div(terms, team * parts), parts, across * parts)

    def _layout(self, dims: Sequence[int], width: int) -> tuple[Shape, list[Shape]]:
        """The arrays along ``dims``, with the innermost of all counting packs."""
        steps = {dim: width if dim == len(self.shape) - 1 else 1 for dim in dims}
        shape = [self.shape[dim] // step for dim, step in steps.items()]
        strides = [
            (0, *(each.strides[dim] * step for dim, step in steps.items())) for each in self.arrays
        ]
        return coalesce((1, *shape), strides)

    def loop(self, division: Division) -> tuple[SummingLoop, tuple[int | Struct, ...]]:
        """The loop, and the arguments for its parameters."""
        width, run, dims = division.width, division.run, self._summed
        kept = self._layout([dim for dim in range(len(self.shape)) if dim not in dims], width)
        summed = self._layout(dims, width)
        rank = rank_class(kept[0], summed[0])
        arguments: list[int | Struct] = [layout_struct(*kept, rank), layout_struct(*summed, rank)]
        arguments += division.team, division.parts
        sums: list[Sum | None] = [None] * len(self.totals)
        for at, (total, array) in enumerate(zip(self.totals, self.arrays, strict=False)):
            if total is not None:
                sums[at] = Sum(C_TYPES[total.dtype], _is_packed(array, run), total.divisor != 1)
                arguments += array.strides[-1], total.part_stride, total.divisor
        index = index_type(self.shape, [each.strides for each in self.arrays])
        accesses = tuple([direct_access(each, width) for each in self.arrays[len(sums) :]])
        loop = SummingLoop(width, run, self._is_inner, index, rank, tuple(sums), accesses)
        return loop, tuple(arguments)


def _is_packed(array: Strided, width: int) -> bool:
    itemsize, (*steps, last), address = array
    run = min(width, VECTOR_BYTES // itemsize)
    return last == 1 and not address % (run * itemsize) and not any(step % run for step in steps)
