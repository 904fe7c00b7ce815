"""NumPy's functions that make, reshape, join and index arrays. See ``functions``."""

from __future__ import annotations

import itertools
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from .._core.dtypes import DType
from .._core.promotion import Operand
from .._core.tensor import Tensor
from . import ufuncs
from .functions import Tensors
from .operands import promoted, torch


def _ints(value: Any) -> tuple[int, ...]:
    return tuple(map(operator.index, value if np.ndim(value) else (value,)))


def _along(axis: int, key: Any) -> tuple[Any, ...]:
    return (*[slice(None)] * axis, key)


def _flat_or_along(a: Tensor, axis: int | None) -> tuple[Tensor, int]:
    return (a.reshape(-1), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))


def _row_major(order: str | None) -> None:
    if order not in ("C", None):
        raise NotImplementedError(f"order={order!r} is not supported")


def full_like(
    a: Tensor, fill_value: Operand, dtype: DType | None = None, *, shape: Any = None
) -> Tensor:
    return empty_like(a, dtype, shape=shape).copy_(fill_value)


def empty_like(prototype: Tensor, dtype: DType | None = None, *, shape: Any = None) -> Tensor:
    return prototype.new_empty(prototype.shape if shape is None else _ints(shape), dtype=dtype)


def zeros_like(a: Tensor, dtype: DType | None = None, *, shape: Any = None) -> Tensor:
    return full_like(a, 0, dtype, shape=shape)


def ones_like(a: Tensor, dtype: DType | None = None, *, shape: Any = None) -> Tensor:
    return full_like(a, 1, dtype, shape=shape)


def copy(a: Tensor) -> Tensor:
    return a.clone()


def astype(x: Tensor, dtype: DType, *, copy: bool = True) -> Tensor:
    return x.to(dtype, copy=copy)


def shape(a: Tensor) -> tuple[int, ...]:
    return tuple(a.shape)


def ndim(a: Tensor) -> int:
    return a.ndim


def size(a: Tensor, axis: int | None = None) -> int:
    return a.numel() if axis is None else a.size(axis)


def reshape(a: Tensor, shape: Any, order: str = "C") -> Tensor:
    _row_major(order)
    return a.reshape(_ints(shape))


def ravel(a: Tensor, order: str = "C") -> Tensor:
    return reshape(a, -1, order)


def transpose(a: Tensor, axes: Any = None) -> Tensor:
    return a.permute(tuple(range(a.ndim))[::-1] if axes is None else _ints(axes))


def matrix_transpose(x: Tensor) -> Tensor:
    return x.transpose(-2, -1)


def swapaxes(a: Tensor, axis1: int, axis2: int) -> Tensor:
    return a.transpose(axis1, axis2)


def moveaxis(a: Tensor, source: Any, destination: Any) -> Tensor:
    return a.movedim(_ints(source), _ints(destination))


def squeeze(a: Tensor, axis: Any = None) -> Tensor:
    ones = [dim for dim, length in enumerate(a.shape) if length == 1]
    axes = ones if axis is None else normalize_axis_tuple(axis, a.ndim)
    if not set(axes) <= set(ones):
        raise ValueError(f"squeeze: axis {axis} of shape {tuple(a.shape)} does not have size one")
    return a.view([length for dim, length in enumerate(a.shape) if dim not in axes])


def expand_dims(a: Tensor, axis: Any) -> Tensor:
    for dim in sorted(normalize_axis_tuple(axis, a.ndim + len(_ints(axis)))):
        a = a.unsqueeze(dim)
    return a


def _at_least(rank: int, a: Tensor) -> Tensor:
    return a[(None,) * (rank - a.ndim)] if a.ndim < rank else a


def _one_or_all(tensors: list[Tensor]) -> Any:
    return tensors[0] if len(tensors) == 1 else tuple(tensors)


def atleast_1d(*arys: Tensor) -> Any:
    return _one_or_all([_at_least(1, each) for each in arys])


def atleast_2d(*arys: Tensor) -> Any:
    return _one_or_all([_at_least(2, each) for each in arys])


def broadcast_to(array: Tensor, shape: Any) -> Tensor:
    return array.expand(_ints(shape))


def broadcast_arrays(*args: Tensor) -> Any:
    return tuple(torch.broadcast_tensors(*args))


def meshgrid(*xi: Tensor, indexing: str = "xy") -> Any:
    flat = [ravel(each) for each in xi]
    shape = [len(each) for each in flat]
    dims = list(range(len(flat)))
    if indexing not in ("xy", "ij"):
        raise ValueError(f"meshgrid: indexing must be 'xy' or 'ij', not {indexing!r}")
    if indexing == "xy":
        dims[:2], shape[:2] = dims[:2][::-1], shape[:2][::-1]
    return tuple(
        each[(..., *[None] * (len(flat) - 1 - dim))].expand(shape).clone()
        for each, dim in zip(flat, dims, strict=True)
    )


def concatenate(arrays: Tensors, axis: int | None = 0, *, dtype: DType | None = None) -> Any:
    pieces = [ravel(each) if axis is None else each for each in promoted(*arrays)]
    return torch.cat(pieces, axis or 0).to(dtype=dtype)


def stack(arrays: Tensors, axis: int = 0, *, dtype: DType | None = None) -> Any:
    return torch.stack(promoted(*arrays), axis).to(dtype=dtype)


def hstack(tup: Tensors) -> Any:
    return concatenate([_at_least(1, each) for each in tup], int(tup[0].ndim > 1))


def vstack(tup: Tensors) -> Any:
    return concatenate([_at_least(2, each) for each in tup])


def dstack(tup: Tensors) -> Any:
    pieces = [each if each.ndim > 2 else _at_least(2, each)[..., None] for each in tup]
    return concatenate(pieces, 2)


def column_stack(tup: Tensors) -> Any:
    return concatenate([each if each.ndim > 1 else each.reshape(-1, 1) for each in tup], 1)


def append(arr: Tensor, values: Tensor, axis: int | None = None) -> Any:
    return concatenate([arr, values], axis)


def array_split(ary: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    axis = normalize_axis_index(axis, ary.ndim)
    if np.ndim(indices_or_sections):
        cuts = _ints(indices_or_sections)
    else:
        pieces = np.array_split(np.empty((ary.shape[axis], 0)), indices_or_sections)
        cuts = tuple(itertools.accumulate(map(len, pieces[:-1])))
    return [ary[_along(axis, slice(*ends))] for ends in itertools.pairwise((0, *cuts, None))]


def split(ary: Tensor, indices_or_sections: Any, axis: int = 0) -> list[Tensor]:
    if not np.ndim(indices_or_sections) and ary.shape[axis] % indices_or_sections:
        raise ValueError("array split does not result in an equal division")
    return array_split(ary, indices_or_sections, axis)


def hsplit(ary: Tensor, indices_or_sections: Any) -> list[Tensor]:
    return split(ary, indices_or_sections, int(ary.ndim > 1))


def vsplit(ary: Tensor, indices_or_sections: Any) -> list[Tensor]:
    return split(ary, indices_or_sections)


def unstack(x: Tensor, *, axis: int = 0) -> Any:
    return x.unbind(axis)


def flip(m: Tensor, axis: Any = None) -> Tensor:
    return m.flip(tuple(range(m.ndim)) if axis is None else _ints(axis))


def fliplr(m: Tensor) -> Tensor:
    return flip(m, 1)


def flipud(m: Tensor) -> Tensor:
    return flip(m, 0)


def roll(a: Tensor, shift: Any, axis: Any = None) -> Tensor:
    if axis is None:
        return roll(ravel(a), shift, 0).reshape(a.shape)
    shifts, axes = np.broadcast_arrays(_ints(shift), _ints(axis))
    return a.roll(shifts.tolist(), axes.tolist())


def tile(A: Tensor, reps: Any) -> Tensor:
    return A.tile(_ints(reps))


def repeat(a: Tensor, repeats: Operand, axis: int | None = None) -> Any:
    a, axis = _flat_or_along(a, axis)
    counts = repeats.to(a.device) if isinstance(repeats, Tensor) else repeats
    return torch.repeat_interleave(a, counts, axis)


def pad(array: Tensor, pad_width: Any, mode: str = "constant", *, constant_values: Any = 0) -> Any:
    widths = np.broadcast_to(pad_width, (array.ndim, 2)).tolist()
    if np.min(widths, initial=0) < 0:
        raise ValueError(f"pad: widths cannot be negative, got {pad_width}")
    if mode == "constant" and not np.ndim(constant_values):
        padded = array.new_full(np.add(array.shape, np.sum(widths, 1)).tolist(), constant_values)
        pairs = zip(widths, array.shape, strict=True)
        padded[tuple(slice(before, before + length) for (before, _), length in pairs)] = array
        return padded
    if mode not in ("edge", "wrap", "reflect", "symmetric"):
        raise NotImplementedError(f"mode={mode!r} is supported with one constant or not at all")
    for axis, width in enumerate(widths):
        sources = np.pad(np.arange(array.shape[axis]), width, mode)  # type: ignore[call-overload]
        array = array[_along(axis, sources)]
    return array


def take(a: Tensor, indices: Tensor, axis: int | None = None) -> Tensor:
    a, axis = _flat_or_along(a, axis)
    taken = a[_along(axis, indices.long().reshape(-1))]
    return taken.reshape([*a.shape[:axis], *indices.shape, *a.shape[axis + 1 :]])


def take_along_axis(arr: Tensor, indices: Tensor, axis: int | None = -1) -> Any:
    arr, axis = _flat_or_along(arr, axis)
    indices = indices.to(arr.device).long()
    return torch.take_along_dim(arr, indices.where(indices >= 0, indices + arr.size(axis)), axis)


def where(condition: Tensor, x: Operand, y: Operand) -> Any:
    return ufuncs.where(condition, x, y)


def diag(v: Tensor, k: int = 0) -> Tensor:
    return v.diag(k)


def diagonal(a: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1) -> Tensor:
    return a.diagonal(offset, axis1, axis2)


def tril(m: Tensor, k: int = 0) -> Tensor:
    return (m.expand(len(m), -1) if m.ndim == 1 else m).tril(k)


def triu(m: Tensor, k: int = 0) -> Tensor:
    return (m.expand(len(m), -1) if m.ndim == 1 else m).triu(k)


def _sorted(a: Tensor, axis: int | None) -> Any:
    if a.is_complex():
        raise NotImplementedError("complex tensors have no order")
    return torch.sort(*_flat_or_along(a, axis), stable=True)


def sort(a: Tensor, axis: int | None = -1) -> Any:
    return _sorted(a, axis).values


def argsort(a: Tensor, axis: int | None = -1) -> Any:
    return _sorted(a.detach(), axis).indices
