"""Shapes and strides. Both backends use these rules, so their results are laid out alike."""

import functools
import itertools
import math
from collections.abc import Collection, Sequence
from typing import NamedTuple

from .types import Array, Shape


class Geometry(NamedTuple):
    """Where a tensor's elements lie in its storage, counted in elements."""

    shape: Shape
    strides: Shape
    offset: int


def contiguous_strides(shape: Shape) -> Shape:
    strides, step = [], 1
    for size in reversed(shape):
        strides.append(step)
        step *= size or 1
    return tuple(reversed(strides))


def element_strides(array: Array) -> Shape:
    if not array.size:  # both libraries give empty arrays strides of zero
        return contiguous_strides(array.shape)
    return _in_elements(array.strides, array.itemsize)


@functools.lru_cache(maxsize=1024)
def _in_elements(strides: Shape, itemsize: int) -> Shape:
    return tuple([stride // itemsize for stride in strides])


def broadcast_strides(shape: Shape, strides: Shape, target: Shape) -> Shape:
    """The strides with which an array of ``shape`` reads as one of shape ``target``."""
    kept = [0 if size == 1 else stride for size, stride in zip(shape, strides, strict=True)]
    return (0,) * (len(target) - len(shape)) + tuple(kept)


def broadcast_shapes(name: str, shapes: Sequence[Shape]) -> Shape:
    result: Shape = ()
    for shape in shapes:
        if shape == result or not shape:
            continue
        if not result:
            result = tuple(shape)
            continue
        rank = max(len(result), len(shape))
        left, right = ((1,) * (rank - len(each)) + tuple(each) for each in (result, shape))
        for dim, (a, b) in enumerate(zip(left, right, strict=True)):
            if a != b and a != 1 and b != 1:
                raise RuntimeError(
                    f"{name}: The size of tensor a ({a}) must match the size of tensor b ({b}) at"
                    f" non-singleton dimension {dim}; the shapes are {list(result)} and"
                    f" {list(shape)}"
                )
        result = tuple([b if a == 1 else a for a, b in zip(left, right, strict=True)])
    return result


@functools.lru_cache(maxsize=1024)
def broadcasts_to(shape: Shape, target: Shape) -> bool:
    pairs = zip(reversed(shape), reversed(target), strict=False)
    return len(shape) <= len(target) and all(size in (1, wanted) for size, wanted in pairs)


@functools.lru_cache(maxsize=1024)
def repeated_dims(shape: Shape, target: Shape) -> Shape:
    """The dimensions of ``target`` along which broadcasting adds or repeats those of ``shape``."""
    extra = len(target) - len(shape)
    return tuple([d for d, size in enumerate(target) if d < extra or shape[d - extra] != size])


def kept_shape(shape: Shape, dims: Collection[int]) -> Shape:
    """That of a reduction over ``dims`` with ``keepdim``."""
    return tuple([1 if dim in dims else size for dim, size in enumerate(shape)])


def along(dim: int, index: int | slice) -> tuple[int | slice, ...]:
    """The subscript that applies ``index`` to dimension ``dim``."""
    return (slice(None),) * dim + (index,)


@functools.lru_cache(maxsize=256)
def consecutive(sizes: Shape) -> tuple[slice, ...]:
    """Slices of these sizes, each starting where the last one ends."""
    bounds = itertools.accumulate(sizes, initial=0)
    return tuple([slice(*each) for each in itertools.pairwise(bounds)])


def span(shape: Shape, strides: Shape) -> int:
    """The number of storage elements from the first element to the last."""
    if 0 in shape:
        return 0
    return 1 + sum((size - 1) * stride for size, stride in zip(shape, strides, strict=True))


def span_in_bytes(shape: Shape, in_bytes: Shape, itemsize: int) -> int:
    """From the first element to the end of the last."""
    return span(shape, in_bytes) - 1 + itemsize


def is_expanded(shape: Shape, strides: Shape) -> bool:
    return 0 in strides and any(
        size > 1 and stride == 0 for size, stride in zip(shape, strides, strict=True)
    )


def may_overlap(shape: Shape, strides: Shape) -> bool:
    """False guarantees that no two elements share a place in memory."""
    reach = 0
    for stride, size in sorted(zip(strides, shape, strict=True)):
        if size > 1:
            if stride <= reach:
                return True
            reach += stride * (size - 1)
    return False


def is_dense(shape: Shape, strides: Shape) -> bool:
    """Whether the layout is a permutation of a contiguous one."""
    return span(shape, strides) == math.prod(shape) and not may_overlap(shape, strides)


@functools.lru_cache(maxsize=1024)
def is_row_major(strides: Shape) -> bool:
    """Whether the dimensions lie in memory in their own order, perhaps with gaps or repeats."""
    return all(a >= b for a, b in itertools.pairwise(filter(None, strides)))


def dense_strides(shape: Shape, strides: Shape) -> Shape:
    """Strides without gaps that order the dimensions in memory as ``strides`` does."""
    movable = [dim for dim, size in enumerate(shape) if size > 1 and strides[dim]]
    by_stride = iter(sorted(movable, key=lambda dim: -strides[dim]))
    order = [next(by_stride) if dim in movable else dim for dim in range(len(shape))]
    packed = contiguous_strides(tuple([shape[dim] for dim in order]))
    return tuple([packed[order.index(dim)] for dim in range(len(shape))])


def result_strides(shape: Shape, operands: Sequence[Array]) -> Shape | None:
    """A pointwise result follows its first full-size operand. None means contiguous."""
    for array in operands:
        if array.shape == shape:
            if array.flags.c_contiguous:
                return None
            strides = element_strides(array)
            if not is_expanded(shape, strides):
                return dense_strides(shape, strides)
    return None


def coalesce(shape: Shape, strides: Sequence[Shape]) -> tuple[Shape, list[Shape]]:
    """Drop dimensions of size one, and merge neighbours that every array walks as one."""
    sizes: list[int] = []
    columns: list[Shape] = []
    for size, column in zip(shape, zip(*strides, strict=True), strict=True):
        if size == 1:
            continue
        if columns and columns[-1] == tuple([stride * size for stride in column]):
            sizes[-1] *= size
            columns[-1] = column
        else:
            sizes.append(size)
            columns.append(column)
    if not sizes:
        return (1,), [(1,)] * len(strides)
    return tuple(sizes), list(zip(*columns, strict=True))


def reshaped_strides(shape: Shape, strides: Shape, target: Shape) -> Shape | None:
    """The strides that show the same elements in the shape ``target``, if there are any."""
    if 0 in shape:
        return contiguous_strides(target)
    sizes, (steps,) = coalesce(shape, [strides])
    runs = list(zip(sizes, steps, strict=True))
    left, step = runs.pop()
    result = []
    for size in reversed(target):
        if left == 1 and size != 1:
            left, step = runs.pop()
        if left % size:
            return None
        result.append(step)
        left, step = left // size, step * size
    return tuple(reversed(result))


def rolled_blocks(shape: Shape, shifts: Shape) -> list[tuple[tuple[slice, ...], ...]]:
    """For each block that a roll moves: its new place and its old one. No shift is negative."""
    runs = [
        [(slice(shift, size), slice(0, size - shift))]
        + [(slice(0, shift), slice(size - shift, size))] * bool(shift)
        for size, shift in zip(shape, shifts, strict=True)
    ]
    return [tuple(zip(*block, strict=True)) for block in itertools.product(*runs)]
