"""Copies that join or rearrange elements."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..._backends.cuda import assembly
from ..._backends.layout import along, consecutive, rolled_blocks
from ..._backends.types import Array, Shape
from ..._core.dtypes import promote_types
from ..._core.structured import primitive
from ..._core.tensor import Tensor, wrap_dim
from ...autograd._abridging import abridged
from ..checks import Ints, check_tensors, integers, wrap_dims
from ..declare import returns_own
from ..spellings import dim_or_axis, one_spelling
from .rearranging import atleast_1d, atleast_2d, atleast_3d

__all__ = [
    "cat",
    "column_stack",
    "concat",
    "concatenate",
    "dstack",
    "flip",
    "fliplr",
    "flipud",
    "hstack",
    "roll",
    "rot90",
    "stack",
    "vstack",
]

_ROLLED_AT_ONCE = 3  # dimensions


@primitive(cuda=assembly.cat)
def _cat(tensors: list[Array], dim: int) -> Array:
    return np.concatenate(tensors, dim)


@_cat.gradient("tensors")
def _cat_gradient(grad: Tensor, tensors_shape: list[Shape], dim: int) -> list[Tensor]:
    pieces, start = [], 0
    for shape in tensors_shape:
        pieces.append(grad.narrow(dim, start, shape[dim]))
        start += shape[dim]
    return pieces


@_cat.gradient_on_arrays()
def _cat_on_arrays(grad: Array, tensors_shape: list[Shape], dim: int) -> list[Array]:
    places = consecutive(tuple([shape[dim] for shape in tensors_shape]))
    return [grad[along(dim, place)] for place in places]


def _as_list(name: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    if not isinstance(tensors, (list, tuple, Sequence)):  # the last is slow to check
        raise TypeError(
            f"{name}(): argument 'tensors' must be a tuple of Tensors, not {type(tensors).__name__}"
        )
    if not tensors:
        raise (ValueError if name == "cat" else RuntimeError)(
            f"{name}(): expected a non-empty list of Tensors"
        )
    check_tensors(name, *tensors)
    return list(tensors)


def cat(tensors: Sequence[Tensor], dim: int | None = None, *, axis: int | None = None) -> Tensor:
    """Join tensors along the existing dimension ``dim``, by default the first."""
    parts, dim = _as_list("cat", tensors), dim_or_axis("cat", dim, axis)
    shape, dtype = (0,), parts[0]._dtype
    for part in parts:
        shape = part._array.shape if shape == (0,) else shape
        dtype = dtype if part._dtype is dtype else promote_types(dtype, part._dtype)
    if not shape:
        raise RuntimeError("cat: a zero-dimensional tensor cannot be concatenated")
    dim = 0 if shape == (0,) else wrap_dim("cat", dim, len(shape))
    before, after = shape[:dim], shape[dim + 1 :]
    for number, part in enumerate(parts):
        sizes = part._array.shape
        if sizes == (0,):  # an empty vector joins anything
            part = part.reshape(*before, 0, *after)
        elif len(sizes) != len(shape) or sizes[:dim] != before or sizes[dim + 1 :] != after:
            raise RuntimeError(
                f"cat: Sizes of tensors must match except in dimension {dim}. Expected "
                f"{list(shape)} but got {list(sizes)} for tensor number {number} in the list."
            )
        parts[number] = part if part._dtype is dtype else part.to(dtype)
    return _cat(parts, dim)


concat = concatenate = cat


def stack(tensors: Sequence[Tensor], dim: int | None = None, *, axis: int | None = None) -> Tensor:
    """Join tensors of one shape along a new dimension ``dim``, by default the first."""
    parts = _as_list("stack", tensors)
    for number, part in enumerate(parts):
        if part._array.shape != parts[0]._array.shape:
            raise RuntimeError(
                f"stack expects each tensor to be equal size, but got {list(parts[0].shape)} at "
                f"entry 0 and {list(part.shape)} at entry {number}"
            )
    dim = wrap_dim("stack", dim_or_axis("stack", dim, axis), parts[0].ndim + 1)
    return cat([part.unsqueeze(dim) for part in parts], dim)


def hstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join vectors end to end, and other tensors along their second dimension."""
    parts = atleast_1d(_as_list("hstack", tensors))
    return cat(parts, 0 if parts[0].ndim == 1 else 1)


def vstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join tensors along their first dimension. A vector counts as a row."""
    return cat(atleast_2d(_as_list("vstack", tensors)))


def dstack(tensors: Sequence[Tensor]) -> Tensor:
    """Join tensors along their third dimension, after ``atleast_3d``."""
    return cat(atleast_3d(_as_list("dstack", tensors)), 2)


def column_stack(tensors: Sequence[Tensor]) -> Tensor:
    """Join tensors along their second dimension. A vector counts as a column."""
    parts = _as_list("column_stack", tensors)
    return cat([part if part.ndim > 1 else part.view(part.numel(), 1) for part in parts], 1)


@primitive(cuda=assembly.flip)
def _flip(input: Array, dims: Shape) -> Array:
    return np.flip(input, dims).copy()


@_flip.gradient("input")
def _flip_gradient(grad: Tensor, dims: Shape) -> Tensor:
    return _flip(grad, dims)


@abridged
def flip(input: Tensor, *order: Ints, dims: Sequence[int] | None = None) -> Tensor:
    """A copy with the dimensions ``dims`` reversed."""
    check_tensors("flip", input)
    chosen = wrap_dims("flip", integers("flip", one_spelling("flip", order, dims)), input.ndim)
    return _flip(input, chosen) if input.ndim else input.clone()


def _flip_along(name: str, input: Tensor, dim: int) -> Tensor:
    check_tensors(name, input)
    if input.ndim <= dim:
        raise RuntimeError(f"{name}: Input must be >= {dim + 1}-d, but is {input.ndim}-d")
    return _flip(input, (dim,))


def flipud(input: Tensor) -> Tensor:
    """A copy with the rows in reverse order."""
    return _flip_along("flipud", input, 0)


def fliplr(input: Tensor) -> Tensor:
    """A copy with the columns in reverse order."""
    return _flip_along("fliplr", input, 1)


@returns_own
def rot90(input: Tensor, k: int = 1, dims: Sequence[int] = (0, 1)) -> Tensor:
    """A copy turned ``k`` times by a right angle, from the first of ``dims`` to the second."""
    check_tensors("rot90", input)
    if len(dims) != 2 or input.ndim < 2:
        raise RuntimeError(
            "rot90: expected total rotation dims == 2 and a tensor with that many, but got dims"
            f" {list(dims)} for shape {list(input.shape)}"
        )
    first, second = wrap_dims("rot90", dims, input.ndim)
    flipped = _flip(input, [(), (second,), (first, second), (first,)][k % 4])
    return flipped.transpose(first, second) if k % 2 else flipped


@primitive(cuda=assembly.roll)
def _roll(input: Array, shifts: Shape) -> Array:
    """There is a shift for each dimension, from zero to below its size."""
    out = np.empty(input.shape, input.dtype)
    for new, old in rolled_blocks(input.shape, shifts):
        out[new] = input[old]
    return out


@_roll.gradient("input")
def _roll_gradient(grad: Tensor, shifts: Shape) -> Tensor:
    pairs = zip(shifts, grad.shape, strict=True)
    return _roll(grad, tuple([shift and size - shift for shift, size in pairs]))


@returns_own
def roll(input: Tensor, shifts: Ints, dims: Ints | None = None) -> Tensor:
    """A copy shifted along ``dims``, or as if flattened. What falls off the end comes round."""
    check_tensors("roll", input)
    steps, axes = integers("roll", (shifts,)), () if dims is None else integers("roll", (dims,))
    if len(steps) != (len(axes) or 1):
        raise RuntimeError(
            f"roll: shifts and dimensions must align. shifts: {list(steps)}, dims: {list(axes)}"
        )
    if not axes:
        return roll(input.flatten(), steps, 0).view(input.shape)
    totals: dict[int, int] = {}
    for step, dim in zip(steps, axes, strict=True):
        size = input.size(dim)
        totals[dim % input.ndim] = (totals.get(dim % input.ndim, 0) + step) % (size or 1)
    while totals:  # one pass copies a block for each side of each dimension
        some = dict(totals.popitem() for _ in range(min(len(totals), _ROLLED_AT_ONCE)))
        input = _roll(input, tuple([some.get(dim, 0) for dim in range(input.ndim)]))
    return input


class Methods:
    _stack = staticmethod(stack)
    flip, fliplr, flipud, roll, rot90 = flip, fliplr, flipud, roll, rot90
