"""Adding at some places of a large array of a half type; see ``kernels/half_sums.cu``."""

import math

import numpy as np

from ..layout import contiguous_strides
from ..types import FLOAT32, Array, Shape
from .indexing import Places, slice_offsets, walk_places
from .launcher import Kernel, cover
from .memory import empty, zero

_find_owners = Kernel.from_file("half_sums.cu", "find_owners")
_add = Kernel.from_file("half_sums.cu", "add_halves")

_INT32 = np.dtype(np.int32)
_MOST_SLICES = 1 << 29  # so that the table's positions are ints
# Costs, as elements of a target that is widened and rounded whole, at 12 bytes each.
_FOR_LAUNCHES = 1 << 20
_FOR_A_SLICE = 12  # the scattered sectors of finding its owner


def pays(target: int, slices: int, added: int) -> bool:
    """Whether ``add`` should move less than widening the target does, given their elements."""
    cost = _FOR_LAUNCHES + _FOR_A_SLICE * slices + added
    return added > 0 and slices <= _MOST_SLICES and cost < target


def _counting(places: Places, repeating: bool) -> Shape:
    """Strides that number the slices, or else the elements of one."""
    steps = contiguous_strides(places.part(repeating)[0])
    by_dim = dict(zip(places.dims(repeating), steps, strict=True))
    return tuple([by_dim.get(dim, 0) for dim in range(len(places.shape))])


def add(target: Array, values: Array, places: Places, skipped: int = -1) -> None:
    """Nothing is added to a slice that starts at the offset ``skipped``."""
    offsets, (slices, count) = slice_offsets(places), places.counts()
    capacity = 2 << (slices - 1).bit_length()  # at most half is used
    zeros, owners = empty((capacity + slices,), _INT32), empty((slices,), _INT32)
    zero(zeros)
    table, is_shared = zeros[:capacity], zeros[capacity:]
    _find_owners(*cover(slices), owners, is_shared, table, capacity, offsets, slices, skipped)

    repeating = places.dims(True)
    in_slices = places._replace(
        id_strides=_counting(places, True),
        strides=tuple([own * (dim not in repeating) for dim, own in enumerate(places.strides)]),
        unit=math.gcd(places.unit, *places.part(True, places.strides)[1]),
    )
    walk, width = walk_places(values, target, in_slices, _counting(places, False))
    sums = empty((count,), FLOAT32)
    for step in ("BEGIN", "JOIN", "END"):
        _add[target.dtype, walk.index_type, walk.rank, width, step](
            *cover(count // width),
            *(target, sums, values, offsets, owners, is_shared, walk.layout, slices),
            count // slices // width,
        )
