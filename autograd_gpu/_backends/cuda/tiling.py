"""Chooses the tile of a pointwise loop with transposed inputs, for ``kernels/tiles.cuh``.

Sizes, edges and orders count dimensions from the innermost; an array's strides end with it.
"""

import math
import operator
from collections.abc import Sequence
from typing import NamedTuple

from ..._codegen.cuda import Access, Loop, Tile, TileWalk
from ..rounding import ceil_div
from ..types import Shape
from .arguments import index_type, rank_class
from .chip import LINE_BYTES, SECTOR_BYTES
from .packs import (
    Strided,
    direct_access,
    distinct,
    is_uncached,
    pack_width,
    vector_length,
    vector_of,
)

TILE_THREADS = 256  # as in the kernel
_SMALLEST_TILED = 2048  # elements; fewer are not worth compiling another kernel
_LARGE = 1 << 17  # elements; fewer do not repay a kernel for their odd size or mix of types
_STAGE_BYTES = 42 << 10  # with their padding, the stages fit in 48 KB
_SHORT = 16  # elements; a tile takes a dimension shorter than this exactly
_LONGEST_ODD = 256  # and in a large array, one up to this long that is not whole packs
_FEWEST_PACKS = 4  # in a shifted run


def _own_order(array: Strided) -> tuple[int, ...]:
    """Its dimensions from the innermost in its memory outwards, counted from the loop's last."""
    steps = [abs(stride) or math.inf for stride in reversed(array.strides)]
    return tuple(sorted(range(len(steps)), key=steps.__getitem__))


def is_transposed(shape: Shape, array: Strided) -> bool:
    """Whether the loop's order would leave its memory before a cache line's half is used."""
    if distinct(shape, array) < _SMALLEST_TILED:
        return False
    run = array.itemsize
    moving = [dim for dim, stride in enumerate(reversed(array.strides)) if stride]
    for dim, own in zip(moving, _own_order(array), strict=False):
        if dim != own:
            return run < LINE_BYTES // 2 and array.strides[-1] != 0
        run *= shape[-1 - dim]
    return False


def _odd_side(sizes: Shape, order: Sequence[int], width: int) -> int | None:
    """A short one whose runs are not whole packs. A tile that holds all of it has longer runs."""
    odd = [dim for dim in (0, order[0]) if sizes[dim] % width]
    return min((d for d in odd if sizes[d] <= _LONGEST_ODD), key=sizes.__getitem__, default=None)


def _edges(
    sizes: Shape, order: Sequence[int], itemsize: int, whole: int | None = None
) -> list[int]:
    """A tile with a cache line of neighbours in either layout, and enough in all for a block."""
    plain, run = range(len(sizes)), min(64, max(16, LINE_BYTES // itemsize))
    edges = [sizes[dim] if dim == whole else 1 for dim in plain]
    for dims, wanted in ((plain, run), (order, run), (plain, max(run * run, 1024))):
        covered = 1
        for dim in dims:
            others = math.prod(edges) // edges[dim] if wanted > run else covered
            while others * edges[dim] < wanted and edges[dim] < sizes[dim]:
                edges[dim] *= 2
            if sizes[dim] < _SHORT:
                edges[dim] = min(edges[dim], sizes[dim])
            covered *= edges[dim]
    return edges


def _in_phase(arrays: Sequence[Strided], dim: int, results: int, width: int) -> bool:
    """Whether all that move along ``dim`` have contiguous runs, equally far from aligned."""
    moving = [each for at, each in enumerate(arrays) if at < results or each.strides[-1 - dim]]
    phases = {
        (each.address // each.itemsize % width, *(stride % width for stride in each.strides))
        for each in moving
    }
    return len(phases) == 1 and all(
        each.strides[-1 - dim] == 1 and min(each.strides) >= 0 for each in moving
    )


def _without(array: Strided, dim: int) -> Strided:
    strides = list(array.strides)
    strides[dim] = 0
    return array._replace(strides=tuple(strides))


def _halo(sizes: Shape, walk: TileWalk) -> list[int]:
    """Enough steps for all but one element of a result's pack."""
    halo, last = [0] * len(sizes), walk.depth - 1
    if walk.is_shifted:
        halo[last] = ceil_div(walk.width - 1, math.prod(sizes[:last]))
    return halo


class _Tiling(NamedTuple):
    """A tile with those edges, for arrays of which the first ``results`` are written."""

    sizes: Shape
    arrays: Sequence[Strided]
    results: int
    edges: list[int]
    may_shift: bool = False

    def _walk(
        self, halo: Sequence[int], order: Shape, arrays: Sequence[Strided], results: int
    ) -> TileWalk:
        """The widest packs. A run goes on into the next dimension if the tile holds all of one."""
        sizes, edges = self.sizes, self.edges
        aligned = shifted = TileWalk(order)
        inner, vector = 1, vector_of(arrays, -1 - order[0])
        for depth, dim in enumerate(order, 1):
            common = inner * math.gcd(sizes[dim], edges[dim], halo[dim])
            if (width := pack_width(arrays, -1 - order[0], results, common)) > aligned.width:
                aligned = TileWalk(order, depth, width)
            if (
                self.may_shift
                and inner * min(sizes[dim], edges[dim]) >= _FEWEST_PACKS * vector
                and (edges[dim] >= sizes[dim] or inner * edges[dim] % vector == 0)
                and _in_phase(arrays, order[0], results, vector)
            ):
                shifted = TileWalk(order, depth, vector, is_shifted=True)
            if depth == len(order) or sizes[dim] != edges[dim] or halo[dim]:
                break
            following, inner = -1 - order[depth], inner * sizes[dim]
            if any(
                each.strides[following] != inner * each.strides[-1 - order[0]] for each in arrays
            ):
                break
            arrays = [_without(each, following) for each in arrays]
        return shifted if shifted.width > aligned.width else aligned

    def of_results(self, unstaged: Sequence[int] = ()) -> TileWalk:
        arrays = [self.arrays[at] for at in (*range(self.results), *unstaged)]
        order = tuple(range(len(self.sizes)))
        return self._walk([0] * len(order), order, arrays, self.results)

    def of_input(self, at: int, results: TileWalk) -> TileWalk:
        array, halo = self.arrays[at], _halo(self.sizes, results)
        return self._walk(halo, _own_order(array), [array], 1)

    def with_halo(self, results: TileWalk) -> list[int]:
        return list(map(operator.add, self.edges, _halo(self.sizes, results)))

    def misfits(self, inputs: Sequence[int]) -> list[int]:
        """Those that would narrow the packs of the results, or are large and have wider ones."""
        best = self.of_results()

        def has_wider_packs(at: int) -> bool:
            return is_uncached(self.sizes[::-1], self.arrays[at]) and (
                self.of_input(at, best).width > best.width
            )

        return [at for at in inputs if self.of_results([at]) != best or has_wider_packs(at)]

    def beside(self, staged: Sequence[int]) -> TileWalk:
        """That of the results, if those inputs are staged."""
        inputs = range(self.results, len(self.arrays))
        return self.of_results([at for at in inputs if at not in staged])

    def fitting(self, wanted: Sequence[int]) -> list[int]:
        """Those inputs for which there is room. The halo depends on which they are."""
        staged: list[int] = []
        for at in wanted:
            more = sorted([*staged, at])
            elements = math.prod(self.with_halo(self.beside(more)))
            if elements * sum(self.arrays[each].itemsize for each in more) <= _STAGE_BYTES:
                staged = more
        return staged

    def lengthened(self, transposed: int) -> "_Tiling":
        """With longer runs where they start within a sector, since their ends waste one."""
        results, edges = self.of_results(), list(self.edges)
        sides, fetch = [(0, results)], self.of_input(transposed, results)
        # Without a halo, longer runs of narrow elements would meet in a few banks of the stage.
        if fetch.is_shifted and (results.is_shifted or self.arrays[transposed].itemsize >= 4):
            sides.append((transposed, fetch))
        for at, walk in sides:
            itemsize, strides, address = self.arrays[at]
            *_, last = dims = walk.order[: walk.depth]
            starts = [strides[-1 - dim] * itemsize for dim in walk.order[walk.depth :]]
            is_short = math.prod([edges[dim] for dim in dims]) * itemsize <= LINE_BYTES
            if (
                math.gcd(address, *starts) % SECTOR_BYTES
                and is_short
                and edges[last] < self.sizes[last]
            ):
                edges[last] *= 2
        return self._replace(edges=edges)


def _choose(
    sizes: Shape, arrays: Sequence[Strided], results: int, transposed: list[int]
) -> _Tiling:
    first = arrays[transposed[0]]
    order, smallest = _own_order(first), min(first.itemsize, arrays[0].itemsize)
    plain = _Tiling(sizes, arrays, results, _edges(sizes, order, smallest))
    if math.prod(sizes) < _LARGE:
        return plain
    smallest = min([smallest, *(e.itemsize for e in arrays if is_uncached(sizes[::-1], e))])
    odd = _odd_side(sizes, order, vector_length(smallest))
    shifted = plain._replace(edges=_edges(sizes, order, smallest), may_shift=True)
    whole = shifted._replace(edges=_edges(sizes, order, smallest, odd))
    options = whole.lengthened(transposed[0]), whole, shifted.lengthened(transposed[0]), shifted
    return next((each for each in options if each.fitting(transposed) == transposed), plain)


def tiled(shape: Shape, arrays: Sequence[Strided], results: int) -> tuple[Loop, int] | None:
    """The loop and its number of tiles, if an input is transposed."""
    sizes, inputs = shape[::-1], range(results, len(arrays))
    wanted = [at for at in inputs if is_transposed(shape, arrays[at])]
    if not wanted:
        return None
    wanted = [at for at in wanted if _own_order(arrays[at])[0] == _own_order(arrays[wanted[0]])[0]]
    tiling = _choose(sizes, arrays, results, wanted)
    if math.prod(shape) >= _LARGE:
        wanted += tiling.misfits([at for at in inputs if at not in wanted])
    if not (staged := tiling.fitting(wanted)):
        return None
    walk, rank = tiling.beside(staged), rank_class(shape)
    unused = range(len(shape), rank)
    walks = [walk, *(tiling.of_input(at, walk) for at in staged)]
    walk_of_results, *fetches = (each._replace(order=(*each.order, *unused)) for each in walks)
    tile = Tile(
        (*tiling.with_halo(walk), *[1] * len(unused)),
        (*_halo(sizes, walk), *[0] * len(unused)),
        walk_of_results,
        tuple(fetches),
    )
    accesses = tuple(
        Access.STAGED if at in staged else direct_access(each, walk.width)
        for at, each in enumerate(arrays)
    )
    index = index_type(shape, [each.strides for each in arrays])
    tiles = math.prod(
        [ceil_div(size, edge) for size, edge in zip(sizes, tiling.edges, strict=True)]
    )
    return Loop(walk.width, index, rank, accesses, tile=tile), tiles
