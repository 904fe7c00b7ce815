"""Sorting, and picking by rank. Equal elements keep their order, and NaN is the largest."""

from __future__ import annotations

import operator

import numpy as np

from ..._backends.cpu import reductions as on_cpu
from ..._backends.cuda import sorting as kernels
from ..._backends.types import Array
from ..._core.structured import primitive
from ..._core.tensor import Tensor, wrap_dim
from ..spellings import accepts_axis
from .common import ValuesAndIndices, check_ordered, nonempty_dim, only_element, picked_gradient

__all__ = ["argsort", "kthvalue", "sort", "topk"]


@primitive(cuda=kernels.argsort)
def _argsort(input: Array, dim: int, descending: bool, keep: int) -> Array:
    return on_cpu.argsort(input, dim, descending, keep)


@primitive(cuda=kernels.sort, results=ValuesAndIndices._fields)
def _sort(input: Array, dim: int, descending: bool, keep: int) -> tuple[Array, Array]:
    indices = on_cpu.argsort(input, dim, descending, keep)
    return np.take_along_axis(input, indices, dim), indices


_sort.gradient("input")(picked_gradient)


def _sorted_dim(name: str, input: Tensor, dim: int) -> tuple[int, int]:
    """``dim`` counted from the front, and its size."""
    check_ordered(name, input, RuntimeError)
    dim = wrap_dim(name, dim, input.ndim)
    return dim, input.shape[dim] if input.ndim else 1


@accepts_axis
def sort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False
) -> ValuesAndIndices:
    """The elements in order along ``dim``, and where they came from. The sort is always stable.

    >>> torch.sort(torch.tensor([3, 1, 2])).indices.tolist()
    [1, 2, 0]
    """
    dim, size = _sorted_dim("sort", input, dim)
    return (
        ValuesAndIndices(*_sort(input, dim, descending, size))
        if input.ndim
        else only_element(input)
    )


@accepts_axis
def argsort(
    input: Tensor, dim: int = -1, descending: bool = False, *, stable: bool = False
) -> Tensor:
    """The indices of ``sort``, which is always stable."""
    dim, size = _sorted_dim("argsort", input, dim)
    return _argsort(input, dim, descending, size) if input.ndim else only_element(input).indices


@accepts_axis
def topk(
    input: Tensor, k: int, dim: int = -1, largest: bool = True, sorted: bool = True
) -> ValuesAndIndices:
    """The ``k`` largest or smallest elements along ``dim``, and where. They are always sorted."""
    (dim, size), k = _sorted_dim("topk", input, dim), operator.index(k)
    if not 0 <= k <= size:
        raise RuntimeError(f"topk: selected index k out of range: {k} for a size of {size}")
    return ValuesAndIndices(*_sort(input, dim, largest, k)) if input.ndim else only_element(input)


def elements_at(input: Tensor, dim: int, keepdim: bool, indices: Tensor) -> ValuesAndIndices:
    """The result of a reduction that chose ``indices``, which have a size of one along ``dim``."""
    values = input.gather(dim, indices) if indices.numel() else input.narrow(dim, 0, 1)
    # Copies: views would keep larger tensors alive, and could not all be changed in place.
    picked = (values, indices) if keepdim else (values.squeeze(dim), indices.squeeze(dim))
    return ValuesAndIndices(picked[0].clone(), picked[1].clone())


@accepts_axis
def kthvalue(input: Tensor, k: int, dim: int = -1, keepdim: bool = False) -> ValuesAndIndices:
    """The ``k``-th smallest element along ``dim``, counting from one, and where it is."""
    (dim, size), k = _sorted_dim("kthvalue", input, dim), operator.index(k)
    nonempty_dim("kthvalue", input, dim)
    if not 1 <= k <= size:
        raise RuntimeError(
            f"kthvalue(): selected number k out of range for dimension {dim}: {k} for a size of"
            f" {size}"
        )
    if not input.ndim:
        return only_element(input)
    return elements_at(input, dim, keepdim, _argsort(input, dim, False, k).narrow(dim, k - 1, 1))


class Methods:
    sort, argsort, topk, kthvalue = sort, argsort, topk, kthvalue
