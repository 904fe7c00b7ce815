"""Reading the kinds of argument that many ops take."""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np

from .._backends.types import Number, Shape
from .._core import devices
from .._core.dtypes import DType, Kind, int32, int64
from .._core.tensor import Tensor, wrap_dim

Ints: TypeAlias = int | Sequence[int]


def integers(name: str, values: Sequence[Any]) -> Shape:
    """Read ``f(2, 3)`` and ``f((2, 3))`` alike."""
    if len(values) == 1 and type(values[0]) is not int and isinstance(values[0], (tuple, Sequence)):
        values = values[0]
    try:
        return tuple(map(operator.index, values))
    except TypeError:
        raise TypeError(f"{name}(): expected a tuple of ints, got {values!r}") from None


def new_shape(name: str, values: Sequence[Any]) -> Shape:
    shape = integers(name, values)
    if shape and min(shape) < 0:
        raise RuntimeError(
            f"{name}: Trying to create tensor with negative dimension: {list(shape)}"
        )
    return shape


def wrap_dims(name: str, dims: Ints, ndim: int) -> Shape:
    wrapped = tuple([wrap_dim(name, dim, ndim) for dim in integers(name, (dims,))])
    if len(set(wrapped)) < len(wrapped):
        repeated = max(wrapped, key=wrapped.count)
        raise RuntimeError(f"{name}: dim {repeated} appears multiple times in the list of dims")
    return wrapped


def reduced_dims(name: str, input: Tensor, dim: Ints | None) -> Shape:
    """The sorted dimensions that ``dim`` names. None and () both mean all."""
    check_tensors(name, input)
    dims = () if dim is None else wrap_dims(name, dim, input.ndim)
    return tuple(sorted(dims)) if dims and input.ndim else tuple(range(input.ndim))


def check_tensors(name: str, *values: Any) -> None:
    for value in values:
        if not isinstance(value, Tensor):
            raise TypeError(f"{name}(): argument must be a Tensor, not {type(value).__name__}")


def check_floating(name: str, input: Tensor) -> None:
    check_tensors(name, input)
    if not input.dtype.is_floating_point:
        raise NotImplementedError(f"{name} is not implemented for {input.dtype}: it needs floats")


def check_alike(name: str, first: Tensor, *others: Tensor | None) -> None:
    """Raise unless the tensors that are given have one device and one dtype."""
    for other in (first, *others):
        if not isinstance(other, Tensor):
            if other is None and first is not None:
                continue
            check_tensors(name, other)
        if other._device is not first._device:
            raise devices.mismatch(name, first._device, other._device)
        if other._dtype is not first._dtype:
            raise RuntimeError(
                f"{name}: expected the tensors to have the same dtype, but got {first.dtype} and "
                f"{other.dtype}"
            )


def check_indices(name: str, index: Tensor) -> None:
    check_tensors(name, index)
    if index.dtype not in (int32, int64):
        raise RuntimeError(f"{name}(): Expected dtype int32 or int64 for index, got {index.dtype}")


def check_fill_value(name: str, value: Number, dtype: DType) -> None:
    if dtype._kind is Kind.INTEGER:
        limits = np.iinfo(dtype._numpy)
        lowest = limits.min or -limits.max  # small negative numbers wrap into uint8
        fits = not value.imag and lowest <= value.real <= limits.max
    elif dtype._kind is Kind.FLOATING:
        fits = not (value.imag or _largest(dtype) < abs(value) < math.inf)
    else:
        return
    if not fits:
        raise RuntimeError(
            f"{name}: value {value} cannot be converted to type {dtype} without overflow"
        )


@functools.cache
def _largest(dtype: DType) -> float:
    return float(ml_dtypes.finfo(dtype._numpy).max)  # type: ignore[no-untyped-call]
