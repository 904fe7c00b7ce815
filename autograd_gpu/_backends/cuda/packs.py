"""The arrays of a pointwise loop, and how many of their elements one access can take."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ..._codegen.cuda import Access
from ..types import Shape
from .arguments import VECTOR_BYTES
from .chip import CACHED_BYTES

TEAM = 8  # threads, as in kernels/pointwise.cuh
_SMALLEST_FOR_TEAMS = 1 << 15  # elements; fewer are better spread over more threads
_MOST_PACK_BYTES = 256  # of all arrays; more would take too many registers


class Strided(NamedTuple):
    """An array as a loop sees it, broadcast to the loop's shape."""

    itemsize: int
    strides: Shape  # in elements
    address: int  # only its alignment matters


def distinct(shape: Shape, array: Strided) -> int:
    return math.prod([size for size, stride in zip(shape, array.strides, strict=True) if stride])


def is_uncached(shape: Shape, array: Strided) -> bool:
    return distinct(shape, array) * array.itemsize >= CACHED_BYTES


def vector_length(itemsize: int) -> int:
    """The elements that one access takes at most."""
    return min(max(VECTOR_BYTES // itemsize, 1), 8)


def vector_of(arrays: Sequence[Strided], dim: int) -> int:
    """The elements in a vector of the widest array that moves along ``dim``."""
    sizes = [each.itemsize for each in arrays if each.strides[dim]]
    return vector_length(max(sizes, default=VECTOR_BYTES))


def pack_width(arrays: Sequence[Strided], dim: int, results: int, size: int = 0) -> int:
    """Elements per access along ``dim``: a vector if each array has aligned runs or one value.

    It is only as much of a vector as divides ``size``.
    """
    width = math.gcd(vector_of(arrays, dim), size)
    for index, (itemsize, strides, address) in enumerate(arrays):
        others = [stride for at, stride in enumerate(strides) if at != dim % len(strides)]
        is_aligned = address % (width * itemsize) == 0 and not any(s % width for s in others)
        if not ((strides[dim] == 1 and is_aligned) or (strides[dim] == 0 and index >= results)):
            return 1
    return width


def team_width(shape: Shape, arrays: Sequence[Strided], run: int) -> int:
    """The pack that is a vector of the narrowest array, or ``run`` if teams cannot take that."""
    packed = [each for each in arrays if each.strides[-1]]
    sizes, count = {each.itemsize for each in packed}, math.prod(shape)
    if run == 1 or len(sizes) < 2 or run * max(sizes) < VECTOR_BYTES or count < _SMALLEST_FOR_TEAMS:
        return run
    width = VECTOR_BYTES // min(sizes)
    is_aligned = not any(
        math.gcd(address, *(stride * itemsize for stride in strides[:-1])) % VECTOR_BYTES
        for itemsize, strides, address in packed
    )
    is_light = width * sum(each.itemsize for each in packed) <= _MOST_PACK_BYTES
    return width if is_aligned and is_light else run


def direct_access(array: Strided, width: int) -> Access:
    return Access.REPEATED if width > 1 and array.strides[-1] == 0 else Access.PACKED
