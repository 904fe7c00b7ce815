"""Diagonals and triangles of matrices."""

from __future__ import annotations

import operator
from typing import Unpack

import numpy as np

from ..._backends.cuda import remapping
from ..._backends.layout import Geometry
from ..._backends.types import Number, Shape
from ..._core.dtypes import int64
from ..._core.structured import gpu_primitive, view_primitive
from ..._core.tensor import Tensor, wrap_dim
from ...autograd._abridging import abridged
from ..checks import check_tensors
from ..declare import inplace
from ..tensors.creation import Options, arange, leaf, read_options, tensor
from .joining import cat
from .rearranging import atleast_2d

__all__ = [
    "block_diag",
    "diag",
    "diag_embed",
    "diagflat",
    "diagonal",
    "tril",
    "tril_indices",
    "triu",
    "triu_indices",
]


@view_primitive
def _diagonal(input: Geometry, offset: int, dim1: int, dim2: int) -> Geometry:
    shape, strides, start = input
    row, column = max(-offset, 0), max(offset, 0)
    length = max(min(shape[dim1] - row, shape[dim2] - column), 0)
    others = [dim for dim in range(len(shape)) if dim not in (dim1, dim2)]
    return Geometry(
        (*[shape[dim] for dim in others], length),
        (*[strides[dim] for dim in others], strides[dim1] + strides[dim2]),
        start + (row * strides[dim1] + column * strides[dim2] if length else 0),
    )


@_diagonal.gradient("input")
def _on_diagonal(values: Tensor, input_shape: Shape, offset: int, dim1: int, dim2: int) -> Tensor:
    matrices = values.new_zeros(input_shape)
    _diagonal(matrices, offset, dim1, dim2).copy_(values)
    return matrices


def _matrix_dims(name: str, dim1: int, dim2: int, ndim: int) -> tuple[int, int]:
    dims = wrap_dim(name, dim1, ndim), wrap_dim(name, dim2, ndim)
    if dims[0] == dims[1]:
        raise RuntimeError(f"{name}: diagonal dimensions cannot be identical {dim1}, {dim2}")
    return dims


def diagonal(input: Tensor, offset: int = 0, dim1: int = 0, dim2: int = 1) -> Tensor:
    """A view of the diagonal of ``dim1`` and ``dim2``, as the last dimension.

    A positive ``offset`` picks a diagonal above the main one.
    """
    check_tensors("diagonal", input)
    dims = _matrix_dims("diagonal", dim1, dim2, input.ndim)
    return _diagonal(input, operator.index(offset), *dims)


def diag_embed(input: Tensor, offset: int = 0, dim1: int = -2, dim2: int = -1) -> Tensor:
    """Matrices of zeros that have the last dimension of ``input`` on a diagonal."""
    check_tensors("diag_embed", input)
    dims = _matrix_dims("diag_embed", dim1, dim2, input.ndim + 1)
    shape = list(input.shape[:-1])
    for dim in sorted(dims):
        shape.insert(dim, input.size(-1) + abs(offset))
    return _on_diagonal(input, tuple(shape), offset, *dims)


def diag(input: Tensor, diagonal: int = 0) -> Tensor:
    """The diagonal matrix of a vector, or a copy of the diagonal of a matrix."""
    check_tensors("diag", input)
    if input.ndim not in (1, 2):
        raise RuntimeError(f"diag(): Supports 1D or 2D tensors. Got {input.ndim}D")
    if input.ndim == 1:
        return diag_embed(input, diagonal)
    return _diagonal(input, operator.index(diagonal), 0, 1).clone()


def diagflat(input: Tensor, offset: int = 0) -> Tensor:
    """The matrix that has all the elements of ``input`` on a diagonal."""
    check_tensors("diagflat", input)
    return diag_embed(input.flatten(), offset)


def block_diag(*tensors: Tensor) -> Tensor:
    """A matrix with the given ones along its diagonal. A vector counts as a row."""
    check_tensors("block_diag", *tensors)
    blocks = atleast_2d(tensors)
    if any(block.ndim > 2 for block in blocks):
        shapes = [list(each.shape) for each in tensors]
        raise RuntimeError(
            f"block_diag: Input tensors must have 2 or fewer dimensions, got {shapes}"
        )
    width, left, rows = sum(block.shape[1] for block in blocks), 0, []
    for block in blocks:
        zeros = block.new_zeros(()).expand(len(block), width - block.shape[1])
        rows.append(cat([zeros[:, :left], block, zeros[:, left:]], 1))
        left += block.shape[1]
    return cat(rows) if rows else tensor([[]])


def fill_diagonal_(self: Tensor, fill_value: Number, wrap: bool = False) -> Tensor:
    """Set the main diagonal. With ``wrap`` it starts again in a tall matrix, after one row."""
    if self.ndim < 2 or (self.ndim > 2 and len(set(self.shape)) > 1):
        raise RuntimeError(
            "fill_diagonal_ expects a matrix, or more dimensions that are all of equal length, but"
            f" got shape {list(self.shape)}"
        )
    for start in range(0, len(self) if wrap else 1, self.shape[1] + 1):
        entries = self[start:]
        while entries.ndim > 1:
            entries = diagonal(entries)
        entries.fill_(fill_value)
    return self


_band = gpu_primitive("band")(remapping.band)


@_band.gradient("input")
def _band_gradient(grad: Tensor, lowest: int, highest: int) -> Tensor:
    return _band(grad, lowest, highest)


def _triangle(input: Tensor, diagonal: int, upper: bool) -> Tensor:
    name = "triu" if upper else "tril"
    check_tensors(name, input)
    if input.ndim < 2:
        raise RuntimeError(
            f"{name}: input tensor must have at least 2 dimensions, not {input.ndim}"
        )
    height, width = input.shape[-2:]
    if input.is_cuda and input.is_contiguous() and type(diagonal) is int:
        edge = min(max(diagonal, -height), width)
        return _band(input, edge, width) if upper else _band(input, -height, edge)
    rows, columns = (arange(size, dtype=int64, device=input.device) for size in (height, width))
    numbers = columns - rows.unsqueeze(1)
    return input.masked_fill(numbers < diagonal if upper else numbers > diagonal, 0)


@abridged
def tril(input: Tensor, diagonal: int = 0) -> Tensor:
    """Each matrix with zeros above its diagonal number ``diagonal``."""
    return _triangle(input, diagonal, upper=False)


@abridged
def triu(input: Tensor, diagonal: int = 0) -> Tensor:
    """Each matrix with zeros below its diagonal number ``diagonal``."""
    return _triangle(input, diagonal, upper=True)


def _triangle_indices(name: str, row: int, col: int, offset: int, options: Options) -> Tensor:
    dtype, device, requires_grad = read_options(name, options, int64)
    if min(row, col) < 0:
        raise RuntimeError(f"{name}: row and col must be non-negative, got {row} and {col}")
    # Made on the host, where their number is known without waiting for a GPU.
    indices = np.stack(getattr(np, name)(row, offset, col))
    return leaf(tensor(indices, dtype=dtype, device=device), requires_grad)


def tril_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    """The rows, and below them the columns, of the elements that ``tril`` keeps."""
    return _triangle_indices("tril_indices", row, col, offset, options)


def triu_indices(row: int, col: int, offset: int = 0, **options: Unpack[Options]) -> Tensor:
    """The rows, and below them the columns, of the elements that ``triu`` keeps."""
    return _triangle_indices("triu_indices", row, col, offset, options)


class Methods:
    diag, diag_embed, diagflat, diagonal = diag, diag_embed, diagflat, diagonal
    fill_diagonal_ = fill_diagonal_
    tril, tril_ = tril, inplace(tril)
    triu, triu_ = triu, inplace(triu)
