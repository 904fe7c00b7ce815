"""The largest and smallest elements, and where they are."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import NamedTuple, overload

import numpy as np

from ..._backends.cpu.arrays import narrow, widen
from ..._backends.cuda import reductions as kernels
from ..._backends.types import Array, Shape
from ..._core.dtypes import bool_
from ..._core.history import is_differentiated
from ..._core.primitive import Primitive
from ..._core.structured import Tensors, gpu_primitive, primitive
from ..._core.tensor import Tensor
from ...autograd._abridging import abridged
from ..checks import Ints, reduced_dims
from ..declare import Returns, Value, pointwise
from ..pointwise.selection import maximum, minimum
from ..spellings import accepts_axis
from .common import (
    ValuesAndIndices,
    against,
    check_ordered,
    nonempty_dim,
    only_element,
    picked_gradient,
    share_of,
    shared_gradient,
)
from .spelling import array_method


class MinAndMax(NamedTuple):
    min: Tensor
    max: Tensor


def _ordered_dims(name: str, input: Tensor, dim: Ints | None) -> Shape:
    dims = reduced_dims(name, input, dim)
    check_ordered(name, input)
    if not input.numel():
        if dim is None or (isinstance(dim, Sequence) and not dim):
            raise (IndexError if name.startswith("arg") else RuntimeError)(
                f"{name}(): Expected reduction dim to be specified for input.numel() == 0."
            )
        for each in dims:
            nonempty_dim(name, input, each)
    return dims


@primitive(cuda=functools.partial(kernels.in_own_type, "Max"))
def _amax(input: Array, dims: Shape, keepdim: bool) -> Array:
    return narrow(widen(input).max(dims, keepdims=keepdim), input.dtype)


@primitive(cuda=functools.partial(kernels.in_own_type, "Min"))
def _amin(input: Array, dims: Shape, keepdim: bool) -> Array:
    return narrow(widen(input).min(dims, keepdims=keepdim), input.dtype)


@gpu_primitive("amax", results=("result", "ties"))
def _amax_with_ties(input: Array, dims: Shape, keepdim: bool) -> tuple[Array, ...]:
    return kernels.with_statistic("TiedMax", input, dims, keepdim)


@gpu_primitive("amin", results=("result", "ties"))
def _amin_with_ties(input: Array, dims: Shape, keepdim: bool) -> tuple[Array, ...]:
    return kernels.with_statistic("TiedMin", input, dims, keepdim)


@gpu_primitive("aminmax", results=MinAndMax._fields)
def _aminmax(input: Array, dims: Shape, keepdim: bool) -> tuple[Array, ...]:
    return kernels.min_and_max(input, dims, keepdim)


@pointwise(Returns.FIRST)
def _extreme_backward(input: Value, result: Value, grad: Value, ties: Value) -> Value:
    return share_of(input, result, grad, ties)


def _fused_gradient(
    grad: Tensor, input: Tensor, result: Tensor, ties: Tensor, dims: Shape
) -> Tensor:
    return _extreme_backward(input, *against(input, dims, result, grad, ties))


for _op in (_amax, _amin, _amax_with_ties, _amin_with_ties):
    _op.gradient("input")(shared_gradient)
_amax_with_ties.fused_gradient("input", _fused_gradient)
_amin_with_ties.fused_gradient("input", _fused_gradient)


def _extreme_value(
    plain: Primitive[Tensor],
    with_ties: Primitive[Tensors],
    input: Tensor,
    dims: Shape,
    keepdim: bool,
) -> Tensor:
    if input.is_cuda and input.is_floating_point() and is_differentiated(input):
        return with_ties(input, dims, keepdim)[0]
    return plain(input, dims, keepdim)


_largest = functools.partial(_extreme_value, _amax, _amax_with_ties)
_smallest = functools.partial(_extreme_value, _amin, _amin_with_ties)


@accepts_axis
@abridged
def amax(input: Tensor, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    """The largest value along ``dim``. Ties share the gradient."""
    return _largest(input, _ordered_dims("amax", input, dim), keepdim)


@accepts_axis
@abridged
def amin(input: Tensor, dim: Ints | None = None, keepdim: bool = False) -> Tensor:
    """The smallest value along ``dim``. Ties share the gradient."""
    return _smallest(input, _ordered_dims("amin", input, dim), keepdim)


@accepts_axis
def aminmax(input: Tensor, *, dim: int | None = None, keepdim: bool = False) -> MinAndMax:
    """``amin`` and ``amax``, as the fields ``min`` and ``max``."""
    dims = _ordered_dims("aminmax", input, dim)
    if input.is_cuda and not is_differentiated(input):
        return MinAndMax(*_aminmax(input, dims, keepdim))
    return MinAndMax(_smallest(input, dims, keepdim), _largest(input, dims, keepdim))


@primitive(cuda=functools.partial(kernels.position, "ArgMax"))
def _argmax(input: Array, dims: Shape, keepdim: bool) -> Array:
    return np.int64(widen(input).argmax(dims[0] if len(dims) == 1 else None, keepdims=keepdim))


@primitive(cuda=functools.partial(kernels.position, "ArgMin"))
def _argmin(input: Array, dims: Shape, keepdim: bool) -> Array:
    return np.int64(widen(input).argmin(dims[0] if len(dims) == 1 else None, keepdims=keepdim))


def _position(op: Primitive[Tensor], input: Tensor, dim: int | None, keepdim: bool) -> Tensor:
    dims = _ordered_dims(op.name, input, None if dim is None else operator.index(dim))
    if input.dtype is bool_:
        raise RuntimeError(f"{op.name}(): does not support bool input")
    return op(input, dims, keepdim)


@accepts_axis
def argmax(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The first position of the largest value along ``dim``, or in the flattened input."""
    return _position(_argmax, input, dim, keepdim)


@accepts_axis
def argmin(input: Tensor, dim: int | None = None, keepdim: bool = False) -> Tensor:
    """The first position of the smallest value along ``dim``, or in the flattened input."""
    return _position(_argmin, input, dim, keepdim)


def _picked(input: Array, dim: int, keepdim: bool, indices: Array) -> tuple[Array, Array]:
    values, indices = np.take_along_axis(input, indices, dim), indices.astype(np.int64, copy=False)
    return (values, indices) if keepdim else (values.squeeze(dim), indices.squeeze(dim))


@primitive(
    cuda=functools.partial(kernels.extreme_along, "ArgMax"), results=ValuesAndIndices._fields
)
def _max(input: Array, dim: int, keepdim: bool) -> tuple[Array, Array]:
    return _picked(input, dim, keepdim, widen(input).argmax(dim, keepdims=True))


@primitive(
    cuda=functools.partial(kernels.extreme_along, "ArgMin"), results=ValuesAndIndices._fields
)
def _min(input: Array, dim: int, keepdim: bool) -> tuple[Array, Array]:
    return _picked(input, dim, keepdim, widen(input).argmin(dim, keepdims=True))


_max.gradient("input")(picked_gradient)
_min.gradient("input")(picked_gradient)


def _extreme(
    along: Primitive[Tensors],
    of_all: Callable[[Tensor, Shape, bool], Tensor],
    input: Tensor,
    dim: int | None,
    keepdim: bool,
) -> Tensor | ValuesAndIndices:
    if dim is None:
        return of_all(input, _ordered_dims(along.name, input, None), keepdim)
    check_ordered(along.name, input, RuntimeError)
    dim = nonempty_dim(along.name, input, dim)
    return ValuesAndIndices(*along(input, dim, keepdim)) if input.ndim else only_element(input)


def _second_operand(
    name: str, dim: Tensor | int | None, keepdim: bool, other: Tensor | None
) -> Tensor:
    given = [each for each in (dim, other) if each is not None]
    if keepdim or len(given) > 1 or not isinstance(given[0], Tensor):
        raise TypeError(f"{name}() takes either a second tensor, or dim and keepdim")
    return given[0]


@overload
def max(input: Tensor, /, other: Tensor | None = None) -> Tensor: ...
@overload
def max(input: Tensor, /, dim: int, keepdim: bool = False) -> ValuesAndIndices: ...
@accepts_axis  # type: ignore[misc]
def max(
    input: Tensor,
    dim: Tensor | int | None = None,
    keepdim: bool = False,
    *,
    other: Tensor | None = None,
) -> Tensor | ValuesAndIndices:
    """The largest element; or the largest along ``dim``, with positions; or ``maximum``."""
    if other is not None or isinstance(dim, Tensor):
        return maximum(input, _second_operand("max", dim, keepdim, other))
    return _extreme(_max, _largest, input, dim, keepdim)


@overload
def min(input: Tensor, /, other: Tensor | None = None) -> Tensor: ...
@overload
def min(input: Tensor, /, dim: int, keepdim: bool = False) -> ValuesAndIndices: ...
@accepts_axis  # type: ignore[misc]
def min(
    input: Tensor,
    dim: Tensor | int | None = None,
    keepdim: bool = False,
    *,
    other: Tensor | None = None,
) -> Tensor | ValuesAndIndices:
    """The smallest element; or the smallest along ``dim``, with positions; or ``minimum``."""
    if other is not None or isinstance(dim, Tensor):
        return minimum(input, _second_operand("min", dim, keepdim, other))
    return _extreme(_min, _smallest, input, dim, keepdim)


class Methods:
    amax, amin, aminmax = amax, amin, aminmax
    argmax, argmin = array_method(argmax), array_method(argmin)
    max = array_method(max, amax)
    min = array_method(min, amin)
