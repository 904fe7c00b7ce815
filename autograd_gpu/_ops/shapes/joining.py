"""Copies that join or rearrange elements."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from ..._backends.cuda import assembly
from ..._backends.types import Array, Shape
from ..._core.dtypes import promote_types
from ..._core.structured import primitive
from ..._core.tensor import Tensor, wrap_dim
from ..checks import Ints, check_tensors, integers, wrap_dims

__all__ = ["cat", "flip", "stack"]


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


def _as_list(name: str, tensors: Sequence[Tensor]) -> list[Tensor]:
    if not isinstance(tensors, Sequence):
        raise TypeError(
            f"{name}(): argument 'tensors' must be a tuple of Tensors, not {type(tensors).__name__}"
        )
    if not tensors:
        raise (ValueError if name == "cat" else RuntimeError)(
            f"{name}(): expected a non-empty list of Tensors"
        )
    check_tensors(name, *tensors)
    return list(tensors)


def cat(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors along the existing dimension ``dim``."""
    parts = _as_list("cat", tensors)
    model = next((part for part in parts if part.shape != (0,)), None)
    if model is not None and not model.ndim:
        raise RuntimeError("cat: a zero-dimensional tensor cannot be concatenated")
    shape = (0,) if model is None else model._array.shape
    dim = 0 if model is None else wrap_dim("cat", dim, len(shape))
    dtype = functools.reduce(promote_types, [part._dtype for part in parts])
    for number, part in enumerate(parts):
        sizes = part._array.shape
        if sizes == (0,):  # an empty vector joins anything
            part = part.reshape(*shape[:dim], 0, *shape[dim + 1 :])
        elif (
            len(sizes) != len(shape)
            or sizes[:dim] != shape[:dim]
            or sizes[dim + 1 :] != shape[dim + 1 :]
        ):
            raise RuntimeError(
                f"cat: Sizes of tensors must match except in dimension {dim}. Expected "
                f"{list(shape)} but got {list(sizes)} for tensor number {number} in the list."
            )
        parts[number] = part if part._dtype is dtype else part.to(dtype)
    return _cat(parts, dim)


def stack(tensors: Sequence[Tensor], dim: int = 0) -> Tensor:
    """Join tensors of one shape along a new dimension ``dim``."""
    parts = _as_list("stack", tensors)
    for number, part in enumerate(parts):
        if part.shape != parts[0].shape:
            raise RuntimeError(
                f"stack expects each tensor to be equal size, but got {list(parts[0].shape)} at "
                f"entry 0 and {list(part.shape)} at entry {number}"
            )
    dim = wrap_dim("stack", dim, parts[0].ndim + 1)
    return cat([part.unsqueeze(dim) for part in parts], dim)


@primitive(cuda=assembly.flip)
def _flip(input: Array, dims: Shape) -> Array:
    return np.flip(input, dims).copy()


@_flip.gradient("input")
def _flip_gradient(grad: Tensor, dims: Shape) -> Tensor:
    return _flip(grad, dims)


def flip(input: Tensor, *order: Ints, dims: Sequence[int] | None = None) -> Tensor:
    """A copy with the dimensions ``dims`` reversed."""
    chosen = wrap_dims("flip", integers("flip", order if dims is None else dims), input.ndim)
    return _flip(input, chosen) if input.ndim else input.clone()


class Methods:
    _stack = staticmethod(stack)
    flip = flip
