"""Choosing between elements: by a condition, or by size."""

from __future__ import annotations

from typing import cast, overload

import numpy as np

from ..._core.dtypes import Kind, bool_
from ..._core.fastpath import FastPointwise
from ..._core.promotion import Operand
from ..._core.tensor import Tensor
from ...autograd._abridging import abridged
from ..checks import check_fill_value, check_tensors
from ..declare import ALL_KINDS, Returns, Value, binary, inplace, pointwise, returns_own
from ..tensors.introspection import finfo
from .complex_numbers import view_as_complex, view_as_real

__all__ = [
    "clamp",
    "clamp_max",
    "clamp_min",
    "clip",
    "fmax",
    "fmin",
    "masked_fill",
    "maximum",
    "minimum",
    "nan_to_num",
    "where",
]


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
    return _choose(condition, input, other)


@abridged
def _choose(condition: Tensor, input: Operand | None, other: Operand | None) -> Tensor:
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


def _check_fill(input: Tensor, mask: Tensor, value: Operand) -> None:
    check_tensors("masked_fill", input)
    _check_mask("masked_fill", mask)
    if not isinstance(value, Tensor):
        check_fill_value("masked_fill", value, input._dtype)
    elif value.ndim:
        raise RuntimeError(
            f"masked_fill only supports a 0-dimensional value tensor, but got one with {value.ndim}"
            " dimension(s)."
        )


@abridged
def masked_fill(input: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """``input``, with ``value`` wherever ``mask`` is true."""
    _check_fill(input, mask, value)
    return _masked_fill(input, mask, value)


def masked_fill_(self: Tensor, mask: Tensor, value: Operand) -> Tensor:
    """The in-place form of ``masked_fill``."""
    _check_fill(self, mask, value)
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


@binary(
    input=lambda grad, input, other: np.where((input >= other) | np.isnan(other), grad, 0),
    other=lambda grad, input, other: np.where((input >= other) | np.isnan(other), 0, grad),
)
def fmax(input: Value, other: Value) -> Value:
    """The larger of each pair, or the one that is not NaN. A tie's gradient goes to ``input``."""
    return np.fmax(input, other)


@binary(
    input=lambda grad, input, other: np.where((input <= other) | np.isnan(other), grad, 0),
    other=lambda grad, input, other: np.where((input <= other) | np.isnan(other), 0, grad),
)
def fmin(input: Value, other: Value) -> Value:
    """The smaller of each pair, or the one that is not NaN. A tie's gradient goes to ``input``."""
    return np.fmin(input, other)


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


def _clamping(
    input: Tensor, min: Operand | None, max: Operand | None
) -> tuple[FastPointwise, list[Operand]]:
    """The op for the bounds that are given, and those bounds."""
    check_tensors("clamp", input)
    bounds = [bound for bound in (min, max) if bound is not None]
    if not bounds:
        raise RuntimeError("clamp: At least one of 'min' or 'max' must not be None")
    if input._dtype._kind is Kind.INTEGER and all(isinstance(each, int) for each in bounds):
        for bound in bounds:
            check_fill_value("clamp", cast(int, bound), input._dtype)
    return _clamp_max if min is None else _clamp_min if max is None else _clamp, bounds


def clamp(input: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """Bring each element between ``min`` and ``max``. Either may be left out."""
    op, bounds = _clamping(input, min, max)
    return op.call(input, *bounds)


def clamp_(self: Tensor, min: Operand | None = None, max: Operand | None = None) -> Tensor:
    """The in-place form of ``clamp``."""
    op, bounds = _clamping(self, min, max)
    return op.inplace(self, *bounds)


def clamp_min(input: Tensor, min: Operand) -> Tensor:
    """Raise each element to at least ``min``."""
    return clamp(input, min=min)


def clamp_min_(self: Tensor, min: Operand) -> Tensor:
    """The in-place form of ``clamp_min``."""
    return clamp_(self, min=min)


def clamp_max(input: Tensor, max: Operand) -> Tensor:
    """Lower each element to at most ``max``."""
    return clamp(input, max=max)


def clamp_max_(self: Tensor, max: Operand) -> Tensor:
    """The in-place form of ``clamp_max``."""
    return clamp_(self, max=max)


@pointwise(input=lambda grad, input: np.where(np.isfinite(input), grad, 0))
def _nan_to_num(input: Value, nan: Value, posinf: Value, neginf: Value) -> Value:
    substitute = np.where(input > 0, posinf, np.where(input < 0, neginf, nan))
    return np.where(np.isfinite(input), input, substitute)


@returns_own
def nan_to_num(
    input: Tensor, nan: float | None = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Tensor:
    """Replace NaN and the infinities: by default with zero and the extremes of the dtype."""
    check_tensors("nan_to_num", input)
    if input.is_complex():
        return view_as_complex(nan_to_num(view_as_real(input), nan, posinf, neginf))
    if not input.is_floating_point():
        return input.clone()
    largest = finfo(input.dtype).max
    return _nan_to_num(
        input,
        0.0 if nan is None else nan,
        largest if posinf is None else posinf,
        -largest if neginf is None else neginf,
    )


clip = clamp


class Methods:
    where = _where_method
    masked_fill, masked_fill_ = masked_fill, masked_fill_
    maximum, minimum, fmax, fmin = maximum, minimum, fmax, fmin
    clamp, clamp_ = clip, clip_ = clamp, clamp_
    clamp_min, clamp_min_ = clamp_min, clamp_min_
    clamp_max, clamp_max_ = clamp_max, clamp_max_
    nan_to_num, nan_to_num_ = nan_to_num, inplace(nan_to_num)
