"""What the reductions share: shapes, result types, and the gradients of picked elements."""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np

from ..._backends.layout import kept_shape
from ..._backends.types import Shape
from ..._core import autocast
from ..._core.dtypes import DType, as_dtype, int64
from ..._core.tensor import Tensor, wrap_dim
from ..checks import check_tensors
from ..declare import Value


class ValuesAndIndices(NamedTuple):
    values: Tensor
    indices: Tensor


def count_of(shape: Shape, dims: Shape) -> int:
    """How many elements a reduction over ``dims`` combines into each result."""
    return math.prod([shape[dim] for dim in dims])


def with_kept_dims(reduced: Tensor, input_shape: Shape, dims: Shape) -> Tensor:
    """The result of a reduction, or its gradient, in a shape that broadcasts against the input."""
    shape = kept_shape(input_shape, dims)
    return reduced if reduced._array.shape == shape else reduced.reshape(shape)


def against(input: Tensor, dims: Shape, *reduced: Tensor) -> list[Tensor]:
    """``with_kept_dims`` of each."""
    return [with_kept_dims(each, input._array.shape, dims) for each in reduced]


def accumulation(input: Tensor, dtype: DType | None) -> tuple[Tensor, DType]:
    """The input of a sum or a product, and the dtype of the result: int64 for all integers."""
    if dtype is not None:
        dtype = as_dtype(dtype)
        # Reading in a wider type needs no copy, but each element must be rounded to a narrower one.
        exact = dtype._kind >= input.dtype._kind and dtype.itemsize > input.itemsize
        return input if exact else input.to(dtype), dtype
    return input, autocast.widened_dtype(input) if input.dtype._differentiable else int64


def check_ordered(name: str, input: Tensor, kind: type[Exception] = NotImplementedError) -> None:
    check_tensors(name, input)
    if input.is_complex():
        raise kind(f"{name} is not implemented for {input.dtype}: complex numbers have no order")


def nonempty_dim(name: str, input: Tensor, dim: int) -> int:
    dim = wrap_dim(name, dim, input.ndim)
    if input.ndim and not input.shape[dim]:
        raise IndexError(f"{name}(): Expected reduction dim {dim} to have non-zero size.")
    return dim


def only_element(input: Tensor) -> ValuesAndIndices:
    """What any choice among the elements of a 0-d tensor gives."""
    return ValuesAndIndices(input.clone(), input.new_zeros((), dtype=int64))


def picked_gradient(grad: Tensor, input_shape: Shape, dim: int, indices: Tensor) -> Tensor:
    """The rule of an op that returns the elements at distinct ``indices`` along ``dim``."""
    if grad.ndim < len(input_shape):
        grad, indices = grad.unsqueeze(dim), indices.unsqueeze(dim)
    return grad.new_zeros(input_shape).scatter_(dim, indices, grad)


def shared_gradient(grad: Tensor, input: Tensor, result: Tensor, dims: Shape) -> Tensor:
    """The rule of an op that returns the value of an element: all with that value share it."""
    grad, result = against(input, dims, grad, result)
    winners = (input == result) | (input.isnan() & result.isnan())
    return (grad / winners.sum(dims, True)).where(winners, 0)


def share_of(value: Value, result: Value, grad: Value, ties: Value) -> Value:
    """``shared_gradient`` of one element. If that is NaN, so is the result."""
    return np.where((value == result) | np.isnan(value), grad / ties, 0)
