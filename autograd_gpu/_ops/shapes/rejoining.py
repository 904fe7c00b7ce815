"""Joining gradients without a copy, when they already lie side by side in one buffer.

Attention's backward arranges that for a query, key and value that were cut from one projection.
``shape`` is that of the whole, which was split along ``dim``, or unbound if it has one more.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from ..._backends import layout
from ..._backends.cpu import arrays
from ..._backends.layout import Geometry
from ..._backends.types import Array, Shape
from ..._core.node import Grads
from ..._core.state import local
from ..._core.tensor import Tensor


def _whole(pieces: Sequence[Geometry], shape: Shape, dim: int) -> Geometry | None:
    _, strides, offset = pieces[0]
    if any(each.strides != strides for each in pieces):
        return None
    if len(strides) < len(shape):
        lengths = [1] * len(pieces)
        strides = (*strides[:dim], pieces[1].offset - offset, *strides[dim:])
    else:
        lengths = [each.shape[dim] for each in pieces]
    starts = itertools.accumulate(lengths, initial=0)
    if any(a.offset != offset + b * strides[dim] for a, b in zip(pieces, starts, strict=False)):
        return None
    is_plain = 0 not in shape and strides[dim] > 0 and layout.is_dense(shape, strides)
    return Geometry(shape, strides, offset) if is_plain else None


def rejoined(grads: Grads, shape: Shape, dim: int) -> Tensor | None:
    first, state = grads[0], local.state
    if first is None or len(grads) < 2 or state.grad_enabled or state.duals:
        return None  # the view would have the history of the first piece alone
    if state.tracer is not None and not state.tracer.has_made(first):
        return None
    pieces = [
        each._geometry for each in grads if each is not None and each._storage is first._storage
    ]
    whole = _whole(pieces, shape, dim) if len(pieces) == len(grads) else None
    return None if whole is None else first.as_strided(*whole)


def rejoined_arrays(grads: list[Array], shape: Shape, dim: int) -> Array | None:
    owner = getattr(grads[0], "base", None)
    if owner is None or any(each is None or each.base is not owner for each in grads):
        return None
    dtype = grads[0].dtype
    if len(grads) < 2 or type(owner) is not type(grads[0]) or not owner.flags.c_contiguous:
        return None
    start = owner.ctypes.data
    pieces = [
        Geometry(
            each.shape, layout.element_strides(each), (each.ctypes.data - start) // dtype.itemsize
        )
        for each in grads
    ]
    whole = _whole(pieces, shape, dim)
    return None if whole is None else arrays.view(owner, dtype, whole)
