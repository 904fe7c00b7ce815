"""Decides how a pointwise kernel walks its arrays, so that memory is touched once and in runs."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._codegen.cuda import Access, Loop
from ..layout import coalesce, contiguous_strides, is_expanded
from ..types import Shape
from .arguments import index_type, layout_struct, rank_class
from .chip import WARP
from .launcher import ENOUGH_THREADS, MAX_BLOCKS, Extent, cover
from .packs import TEAM, Strided, direct_access, is_uncached, pack_width, team_width, vector_of
from .tiling import TILE_THREADS, tiled

_LONGEST_SWEEP = 16
_MOST_FLAT_ARRAYS = 64  # the bits of SCALARS
_SMALLEST_WRAPPED = 1 << 15  # elements; fewer are better spread over more threads
_SHORTEST_SHIFTED = 8  # packs in a row; those at its ends are read one element at a time


class Traversal(NamedTuple):
    loop: Loop
    items: int  # the threads that it can use
    arguments: tuple[Any, ...]  # for the loop's parameters

    @property
    def extents(self) -> tuple[Extent, Extent]:
        """The grid and the block."""
        if self.loop.tile is None:
            return cover(self.items)
        return (min(self.items // TILE_THREADS, MAX_BLOCKS),), (TILE_THREADS,)


def in_memory_order(shape: Shape, arrays: Sequence[Strided]) -> tuple[Shape, list[Strided]]:
    """The fewest dimensions, ordered as in the memory of the first array that has them all."""
    main = next((each for each in arrays if not is_expanded(shape, each.strides)), arrays[-1])
    order = sorted(range(len(shape)), key=lambda dim: -main.strides[dim])
    permuted = [tuple([each.strides[dim] for dim in order]) for each in arrays]
    shape, strides = coalesce(tuple([shape[dim] for dim in order]), permuted)
    return shape, [each._replace(strides=own) for each, own in zip(arrays, strides, strict=True)]


def _is_flat(arrays: Sequence[Strided]) -> bool:
    return len(arrays) <= _MOST_FLAT_ARRAYS and all(each.strides in ((0,), (1,)) for each in arrays)


def _team_width(shape: Shape, arrays: Sequence[Strided], run: int) -> int:
    width = team_width(shape, arrays, run)
    is_even = shape[-1] % (TEAM * width) == 0 and math.prod(shape) % (WARP * width) == 0
    return width if is_even or _is_flat(arrays) else run


def traverse(
    shape: Shape, arrays: Sequence[Strided], results: int = 1, packs: bool = True
) -> Traversal:
    """How to visit ``arrays``, of which the first ``results`` are written.

    Without ``packs``, each thread takes a single element.
    """
    shape, arrays = in_memory_order(shape, arrays)
    if (in_tiles := tiled(shape, arrays, results)) is not None:
        loop, tiles = in_tiles
        layout = layout_struct(shape, [each.strides for each in arrays], loop.rank)
        return Traversal(loop, tiles * TILE_THREADS, (layout,))
    run = pack_width(arrays, -1, results) if packs else 1
    if packs and run == 1 and (wrapping := _wrapping(shape, arrays, results)) is not None:
        return wrapping
    width = _team_width(shape, arrays, run)
    accesses = tuple([direct_access(each, width) for each in arrays])
    strides = [each.strides for each in arrays]
    index, per_row = index_type(shape, strides), sum(divmod(shape[-1], width))
    if _is_flat(arrays):
        accesses = tuple([Access.PACKED if own[0] else Access.REPEATED for own in strides])
        if run < width:  # only whole warps take packs
            per_row = shape[0] - shape[0] // (WARP * width) * WARP * (width - 1)
        return Traversal(Loop(width, index, 0, accesses, run=run), per_row, shape)
    loop = Loop(width, index, rank_class(shape), accesses, run=run)
    items = per_row * math.prod(shape[:-1])
    return _swept(loop, shape, arrays, results, items)


def _may_shift(shape: Shape, array: Strided, width: int) -> bool:
    """Threads pass on whole words."""
    is_long = shape[-1] >= _SHORTEST_SHIFTED * width
    return is_long and array.strides[-1] == 1 and width * array.itemsize >= 4


def _wrapping(shape: Shape, arrays: Sequence[Strided], results: int) -> Traversal | None:
    """Packs across odd rows, for contiguous results, if inputs have contiguous or constant rows."""
    count, dense = math.prod(shape), contiguous_strides(shape)
    shifted = [each for each in arrays if each.strides != dense and each.strides[-1]]
    if count < _SMALLEST_WRAPPED or any(each in shifted for each in arrays[:results]):
        return None
    flat = [each._replace(strides=(0 if each in shifted else each.strides[-1],)) for each in arrays]
    width = pack_width(flat, -1, results, math.gcd(count, vector_of(arrays, -1)))
    if not 1 < width < shape[-1] or not all(_may_shift(shape, each, width) for each in shifted):
        return None
    accesses = tuple(
        [Access.SHIFTED if each in shifted else direct_access(each, width) for each in arrays]
    )
    index = index_type(shape, [each.strides for each in arrays])
    loop = Loop(width, index, rank_class(shape), accesses, wraps=True)
    return _swept(loop, shape, arrays, results, count // width)


def _sweep(
    loop: Loop, shape: Shape, arrays: Sequence[Strided], items: int
) -> tuple[int, int] | None:
    """A dimension along which a large array is broadcast, and how much of it one thread takes."""
    large = [each for each in arrays if is_uncached(shape, each)]
    most = min(_LONGEST_SWEEP, max(items // ENOUGH_THREADS, 1))
    groups = items // WARP if loop.run not in (None, loop.width) else items  # teams need warps
    # Only the outermost can be cut and leave the rest contiguous, for packs that wrap.
    for dim, size in enumerate(shape[: 1 if loop.wraps else -1]):
        steps = max(each for each in range(1, most + 1) if math.gcd(size, groups) % each == 0)
        if steps > 1 and any(each.strides[dim] == 0 for each in large):
            return dim, steps
    return None


def _swept(
    loop: Loop, shape: Shape, arrays: Sequence[Strided], results: int, items: int
) -> Traversal:
    """With a sweep, if that saves reading a large array again."""
    strides = [each.strides for each in arrays]
    if (found := _sweep(loop, shape, arrays, items)) is None:
        return Traversal(loop, items, (layout_struct(shape, strides, loop.rank),))
    dim, steps = found
    hoisted = frozenset(at for at, own in enumerate(strides) if not own[dim] and at >= results)
    shape = (*shape[:dim], shape[dim] // steps, *shape[dim + 1 :])
    sweep = layout_struct((steps,), [(own[dim] * shape[dim],) for own in strides], 1)
    layout = layout_struct(shape, strides, loop.rank)
    return Traversal(loop._replace(hoisted=hoisted), items // steps, (layout, sweep))
