"""Comparisons, tests of single elements, and boolean and bitwise logic."""

from __future__ import annotations

import numpy as np

from ..._core.dtypes import Kind
from ..._core.tensor import Tensor
from ..checks import check_tensors
from ..declare import (
    ALL_KINDS,
    INTEGRAL,
    Returns,
    Value,
    binary,
    inplace,
    operator,
    pointwise,
    unary,
)

__all__ = [
    "allclose",
    "bitwise_and",
    "bitwise_left_shift",
    "bitwise_not",
    "bitwise_or",
    "bitwise_right_shift",
    "bitwise_xor",
    "eq",
    "equal",
    "ge",
    "greater",
    "greater_equal",
    "gt",
    "isclose",
    "isfinite",
    "isinf",
    "isnan",
    "isneginf",
    "isposinf",
    "le",
    "less",
    "less_equal",
    "logical_and",
    "logical_not",
    "logical_or",
    "logical_xor",
    "lt",
    "ne",
    "not_equal",
]

BOOL = Returns.BOOL


@binary(BOOL, ALL_KINDS)
def eq(input: Value, other: Value) -> Value:
    """``input == other``."""
    return np.equal(input, other)


@binary(BOOL, ALL_KINDS)
def ne(input: Value, other: Value) -> Value:
    """``input != other``."""
    return np.not_equal(input, other)


@binary(BOOL)
def lt(input: Value, other: Value) -> Value:
    """``input < other``."""
    return np.less(input, other)


@binary(BOOL)
def le(input: Value, other: Value) -> Value:
    """``input <= other``."""
    return np.less_equal(input, other)


@binary(BOOL)
def gt(input: Value, other: Value) -> Value:
    """``input > other``."""
    return np.greater(input, other)


@binary(BOOL)
def ge(input: Value, other: Value) -> Value:
    """``input >= other``."""
    return np.greater_equal(input, other)


@unary(BOOL, ALL_KINDS)
def isnan(input: Value) -> Value:
    """Whether each element is NaN."""
    return np.isnan(input)


@unary(BOOL, ALL_KINDS)
def isinf(input: Value) -> Value:
    """Whether each element is infinite."""
    return np.isinf(input)


@unary(BOOL, ALL_KINDS)
def isfinite(input: Value) -> Value:
    """Whether each element is neither infinite nor NaN."""
    return np.isfinite(input)


@unary(BOOL)
def isposinf(input: Value) -> Value:
    """Whether each element is plus infinity."""
    return np.isinf(input) & (input > 0)


@unary(BOOL)
def isneginf(input: Value) -> Value:
    """Whether each element is minus infinity."""
    return np.isinf(input) & (input < 0)


@binary(BOOL, ALL_KINDS)
def logical_and(input: Value, other: Value) -> Value:
    """Whether both elements are non-zero."""
    return np.logical_and(input, other)


@binary(BOOL, ALL_KINDS)
def logical_or(input: Value, other: Value) -> Value:
    """Whether either element is non-zero."""
    return np.logical_or(input, other)


@binary(BOOL, ALL_KINDS)
def logical_xor(input: Value, other: Value) -> Value:
    """Whether exactly one of the two elements is non-zero."""
    return np.logical_xor(input, other)


@unary(BOOL, ALL_KINDS)
def logical_not(input: Value) -> Value:
    """Whether each element is zero."""
    return np.logical_not(input)


@binary(kinds=INTEGRAL)
def bitwise_and(input: Value, other: Value) -> Value:
    """``input & other``."""
    return input & other


@binary(kinds=INTEGRAL)
def bitwise_or(input: Value, other: Value) -> Value:
    """``input | other``."""
    return input | other


@binary(kinds=INTEGRAL)
def bitwise_xor(input: Value, other: Value) -> Value:
    """``input ^ other``."""
    return input ^ other


@unary(kinds=INTEGRAL)
def bitwise_not(input: Value) -> Value:
    """``~input``."""
    return ~input


@binary(kinds=INTEGRAL - {Kind.BOOL})
def bitwise_left_shift(input: Value, other: Value) -> Value:
    """``input << other``."""
    return input << other


@binary(kinds=INTEGRAL - {Kind.BOOL})
def bitwise_right_shift(input: Value, other: Value) -> Value:
    """``input >> other``, which keeps the sign."""
    return input >> other


@pointwise(BOOL)
def _within(distance: Value, size: Value, rtol: Value, atol: Value) -> Value:
    return np.isfinite(distance) & (distance <= atol + rtol * size)


def isclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> Tensor:
    """Whether ``|input - other| <= atol + rtol * |other|``."""
    check_tensors("isclose", input, other)
    if input.dtype is not other.dtype:
        raise RuntimeError(f"isclose: {input.dtype} did not match {other.dtype}")
    if rtol < 0 or atol < 0:
        raise RuntimeError(
            f"isclose: rtol and atol must be greater than or equal to zero, got {rtol} and {atol}"
        )
    close = input == other
    a, b = (
        each.detach() if each.dtype._differentiable else each.double() for each in (input, other)
    )
    close |= _within((a - b).abs(), b.abs(), float(rtol), float(atol))
    return close | (a.isnan() & b.isnan()) if equal_nan else close


def allclose(
    input: Tensor, other: Tensor, rtol: float = 1e-5, atol: float = 1e-8, equal_nan: bool = False
) -> bool:
    """Whether ``isclose`` holds for every element."""
    return bool(isclose(input, other, rtol, atol, equal_nan).all())


def equal(input: Tensor, other: Tensor) -> bool:
    """Whether two tensors have the same shape and the same elements."""
    check_tensors("equal", input, other)
    return input.shape == other.shape and bool(eq(input, other).all())


not_equal, less, less_equal, greater, greater_equal = ne, lt, le, gt, ge


class Methods:
    eq, eq_ = eq, inplace(eq)
    ne, ne_ = not_equal, not_equal_ = ne, inplace(ne)
    lt, lt_ = less, less_ = lt, inplace(lt)
    le, le_ = less_equal, less_equal_ = le, inplace(le)
    gt, gt_ = greater, greater_ = gt, inplace(gt)
    ge, ge_ = greater_equal, greater_equal_ = ge, inplace(ge)
    isnan, isinf, isfinite, isposinf, isneginf = isnan, isinf, isfinite, isposinf, isneginf
    isclose, allclose, equal = isclose, allclose, equal
    logical_and, logical_and_ = logical_and, inplace(logical_and)
    logical_or, logical_or_ = logical_or, inplace(logical_or)
    logical_xor, logical_xor_ = logical_xor, inplace(logical_xor)
    logical_not, logical_not_ = logical_not, inplace(logical_not)
    bitwise_and, bitwise_and_ = bitwise_and, inplace(bitwise_and)
    bitwise_or, bitwise_or_ = bitwise_or, inplace(bitwise_or)
    bitwise_xor, bitwise_xor_ = bitwise_xor, inplace(bitwise_xor)
    bitwise_not, bitwise_not_ = bitwise_not, inplace(bitwise_not)
    bitwise_left_shift, bitwise_left_shift_ = bitwise_left_shift, inplace(bitwise_left_shift)
    bitwise_right_shift, bitwise_right_shift_ = bitwise_right_shift, inplace(bitwise_right_shift)

    __eq__, __ne__ = operator(eq), operator(ne)  # type: ignore[assignment]
    __lt__, __le__, __gt__, __ge__ = operator(lt), operator(le), operator(gt), operator(ge)
    __and__, __rand__, __iand__ = operator(bitwise_and), operator(bitwise_and), bitwise_and_
    __or__, __ror__, __ior__ = operator(bitwise_or), operator(bitwise_or), bitwise_or_
    __xor__, __rxor__, __ixor__ = operator(bitwise_xor), operator(bitwise_xor), bitwise_xor_
    __lshift__, __ilshift__ = operator(bitwise_left_shift), bitwise_left_shift_
    __rshift__, __irshift__ = operator(bitwise_right_shift), bitwise_right_shift_
    __rlshift__ = operator(bitwise_left_shift, True)
    __rrshift__ = operator(bitwise_right_shift, True)
    __invert__ = bitwise_not
    __hash__ = object.__hash__
