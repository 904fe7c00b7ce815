"""Choosing between elements: by a condition, or by size."""

from __future__ import annotations

from typing import overload

import numpy as np

from ..._core.dtypes import bool_
from ..._core.promotion import Operand
from ..._core.tensor import Tensor
from ..checks import check_tensors
from ..declare import ALL_KINDS, Returns, Value, binary, inplace, pointwise

__all__ = ["clamp", "clamp_max", "clamp_min", "masked_fill", "maximum", "minimum", "where"]


@pointwise(
    kinds=ALL_KINDS,
    input=lambda grad, condition: np.where(condition, grad, 0),
    other=lambda grad, condition: np.where(condition, 0, grad),
)
def _where(condition: Value, input: Value, other: Value) -> Value:
    return np.where(condition, input, other)


def _check_mask(name: str, mask: Tensor) -> None:
    check_tensors(name, mask)
    if mask.dtype is not bool_:
        raise RuntimeError(
            f"{name} expected a boolean tensor as its condition or mask, but got {mask.dtype}"
        )


@overload
def where(condition: Tensor) -> tuple[Tensor, ...]: ...
@overload
def where(condition: Tensor, input: Operand, other: Operand) -> Tensor: ...
def where(
    condition: Tensor, input: Operand | None = None, other: Operand | None = None
) -> Tensor | tuple[Tensor, ...]:
    """``input`` where ``condition`` holds, else ``other``. Alone, the indices where it holds."""
    if input is None and other is None:
        return condition.nonzero(as_tuple=True)
    _check_mask("where", condition)
    return _where(condition, input, other)


def _where_method(self: Tensor, condition: Tensor, other: Operand) -> Tensor:
    """This tensor where ``condition`` holds, else ``other``."""
    return where(condition, self, other)


@pointwise(
    Returns.FIRST,
    input=lambda grad, mask: np.where(mask, 0, grad),
    value=lambda grad, mask: np.where(mask, grad, 0),
)
def _masked_fill(input: Value, mask: Value, value: Value) -> Value:
    return np.where(mask, value, input)


def _check_fill(mask: Tensor, value: Operand) -> None:
    _check_mask("masked_fill", mask)
    if isinstance(value, Tensor) and value.ndim:
        raise RuntimeError(
            f"masked_fill only supports a 0-dimensional value tensor, but got one with {value.ndim}"
            " dimension(s)."
        )


def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """``input``, with ``value`` wherever ``mask`` is true."""
    _check_fill(mask, value)
    return _masked_fill(input, mask, value)


def masked_fill_(self: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """The in-place form of ``masked_fill``."""
    _check_fill(mask, value)
    return _masked_fill.inplace(self, mask, value)


def _share(grad: Value, loses: Value, ties: Value) -> Value:
    return np.where(loses, 0, np.where(ties, grad / 2, grad))


@binary(
    input=lambda grad, input, other: _share(grad, input < other, input == other),
    other=lambda grad, input, other: _share(grad, input > other, input == other),
)
def maximum(input: Value, other: Value) -> Value:
    """The larger of each pair, or NaN if either is. A tie shares the gradient."""
    return np.maximum(input, other)


@binary(
    input=lambda grad, input, other: _share(grad, input > other, input == other),
    other=lambda grad, input, other: _share(grad, input < other, input == other),
)
def minimum(input: Value, other: Value) -> Value:
    """The smaller of each pair, or NaN if either is. A tie shares the gradient."""
    return np.minimum(input, other)


@pointwise(
    input=lambda grad, input, min: np.where(input >= min, grad, 0),
    min=lambda grad, input, min: np.where(input < min, grad, 0),
)
def _clamp_min(input: Value, min: Value) -> Value:
    return np.maximum(input, min)


@pointwise(
    input=lambda grad, input, max: np.where(input <= max, grad, 0),
    max=lambda grad, input, max: np.where(input > max, grad, 0),
)
def _clamp_max(input: Value, max: Value) -> Value:
    return np.minimum(input, max)


@pointwise(
    input=lambda grad, input, min, max: np.where((input >= min) & (input <= max), grad, 0),
    min=lambda grad, input, min, max: np.where((input < min) & (min < max), grad, 0),
    max=lambda grad, input, min, max: np.where((input > max) | (max < min), grad, 0),
)
def _clamp(input: Value, min: Value, max: Value) -> Value:
    return np.minimum(np.maximum(input, min), max)


def clamp_min(input: Tensor, min: Operand) -> Tensor:
    """Raise each element to at least ``min``."""
    return _clamp_min.call(input, min)


def clamp_max(input: Tensor, max: Operand) -> Tensor:
    """Lower each element to at most ``max``."""
    return _clamp_max.call(input, max)


def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Bring each element between ``min`` and ``max``. Either may be left out."""
    if min is None:
        if max is None:
            raise RuntimeError("clamp: At least one of 'min' or 'max' must not be None")
        return clamp_max(input, max)
    return clamp_min(input, min) if max is None else _clamp(input, min, max)


class Methods:
    where = _where_method
    masked_fill, masked_fill_ = masked_fill, masked_fill_
    maximum, minimum = maximum, minimum
    clamp, clamp_ = clamp, inplace(clamp)
    clamp_min, clamp_min_ = clamp_min, inplace(clamp_min)
    clamp_max, clamp_max_ = clamp_max, inplace(clamp_max)
