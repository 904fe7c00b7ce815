"""Addition, multiplication, division and powers."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._backends.types import Number
from ..._codegen import special
from ..._core import autocast
from ..._core.dtypes import Kind
from ..._core.fastpath import FastPointwise
from ..._core.promotion import Operand, as_operand, common_dtype
from ..._core.tensor import Tensor
from ..declare import (
    ALL_KINDS,
    NUMERIC,
    REAL,
    Returns,
    Value,
    binary,
    inplace,
    operator,
    pointwise,
    unary,
)
from . import ternary
from .ternary import addcdiv, addcmul, lerp

__all__ = [
    "add",
    "addcdiv",
    "addcmul",
    "div",
    "divide",
    "floor_divide",
    "fmod",
    "lerp",
    "mul",
    "multiply",
    "neg",
    "negative",
    "positive",
    "pow",
    "reciprocal",
    "remainder",
    "rsqrt",
    "rsub",
    "sqrt",
    "square",
    "sub",
    "subtract",
    "true_divide",
]


@pointwise(kinds=ALL_KINDS, input=lambda grad: grad, other=lambda grad: grad)
def _add(input: Value, other: Value) -> Value:
    return input + other


@pointwise(kinds=NUMERIC, input=lambda grad: grad, other=lambda grad: -grad)
def _sub(input: Value, other: Value) -> Value:
    return input - other


@pointwise(
    kinds=ALL_KINDS,
    node="AddBackward0",
    input=lambda grad: grad,
    other=lambda grad, alpha: grad * alpha,
)
def _add_scaled(input: Value, other: Value, alpha: Value) -> Value:
    return input + alpha * other


def _checked_alpha(name: str, input: Operand, other: Operand, alpha: Number) -> Operand:
    dtype = common_dtype([as_operand(name, input), as_operand(name, other)])
    if not dtype._differentiable and not isinstance(as_operand(name, alpha), int):
        raise RuntimeError(
            f"{name}: For integral input tensors, argument alpha must not be a floating point"
            " number."
        )
    if dtype._kind is Kind.BOOL:
        return bool(alpha)
    return alpha.item() if isinstance(alpha, Tensor) else alpha


def add(input: Operand, other: Operand, *, alpha: Number = 1) -> Tensor:
    """``input + alpha * other``."""
    if alpha == 1:
        return _add.call(input, other)
    return _add_scaled(input, other, _checked_alpha("add", input, other, alpha))


def add_(self: Tensor, other: Operand, *, alpha: Number = 1) -> Tensor:
    """The in-place form of ``add``."""
    if alpha == 1:
        return _add.inplace(self, other)
    return _add_scaled.inplace(self, other, _checked_alpha("add_", self, other, alpha))


def sub(input: Operand, other: Operand, *, alpha: Number = 1) -> Tensor:
    """``input - alpha * other``."""
    return _sub.call(input, other) if alpha == 1 else add(input, other, alpha=-alpha)


def sub_(self: Tensor, other: Operand, *, alpha: Number = 1) -> Tensor:
    """The in-place form of ``sub``."""
    return _sub.inplace(self, other) if alpha == 1 else add_(self, other, alpha=-alpha)


def rsub(input: Tensor, other: Operand, *, alpha: Number = 1) -> Tensor:
    """``other - alpha * input``."""
    return sub(other, input, alpha=alpha)


@binary(
    kinds=ALL_KINDS, input=lambda grad, other: grad * other, other=lambda grad, input: grad * input
)
def mul(input: Value, other: Value) -> Value:
    """``input * other``."""
    return input * other


@unary(kinds=NUMERIC, input=lambda grad: -grad)
def neg(input: Value) -> Value:
    """``-input``."""
    return -input


@binary(
    Returns.FLOATING,
    ALL_KINDS,
    node="DivBackward0",
    input=lambda grad, other: grad / other,
    other=lambda grad, input, other: -grad * (input / other / other),
)
def true_divide(input: Value, other: Value) -> Value:
    """``input / other``. Integers give the default float type."""
    return input / other


@binary(kinds=REAL - {Kind.BOOL}, input=lambda grad: 0, other=lambda grad: 0)
def floor_divide(input: Value, other: Value) -> Value:
    """``input / other``, rounded down. An integer divisor of zero raises, but gives 0 on CUDA."""
    return special.floor_divide(input, other)


@binary(
    kinds=REAL - {Kind.BOOL},
    input=lambda grad: grad,
    other=lambda grad, input, other: -grad * np.floor_divide(input, other),
)
def remainder(input: Value, other: Value) -> Value:
    """What is left after ``floor_divide``. It has the sign of ``other``."""
    return special.remainder(input, other)


@binary(
    kinds=REAL - {Kind.BOOL},
    input=lambda grad: grad,
    other=lambda grad, input, other: -grad * np.trunc(input / other),
)
def fmod(input: Value, other: Value) -> Value:
    """What is left after dividing and rounding towards zero. It has the sign of ``input``."""
    return special.fmod(input, other)


def div(input: Operand, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    """``input / other``, not rounded, or rounded down (``"floor"``) or to zero (``"trunc"``)."""
    if rounding_mode is None:
        return true_divide(input, other)
    if rounding_mode == "floor":
        return floor_divide(input, other)
    if rounding_mode != "trunc":
        raise RuntimeError(
            "div expected rounding_mode to be one of None, 'trunc', or 'floor' but found"
            f" {rounding_mode!r}"
        )
    if common_dtype([as_operand("div", input), as_operand("div", other)])._differentiable:
        return true_divide(input, other).trunc()
    return floor_divide(sub(input, fmod(input, other)), other)


@pointwise(
    kinds=ALL_KINDS,
    # Both are zero, not NaN, where the power is constant in that input.
    input=lambda grad, input, exponent: np.where(
        exponent == 0, 0, grad * exponent * input ** np.where(exponent == 0, 0, exponent - 1)
    ),
    exponent=lambda grad, input, result: (
        grad * result * np.log(np.where((input == 0) & np.isfinite(result), 1, input))
    ),
)
def _pow(input: Value, exponent: Value) -> Value:
    return special.power(input, exponent)


@pointwise(kinds=ALL_KINDS, node="PowBackward0", input=lambda grad, input: grad * (input + input))
def _square(input: Value) -> Value:
    return input * input


@pointwise(kinds=NUMERIC, node="PowBackward0", input=lambda grad, input: grad * 3 * (input * input))
def _cube(input: Value) -> Value:
    return input * input * input


@pointwise(
    kinds=NUMERIC, node="PowBackward0", input=lambda grad, input: 0.5 * grad / np.sqrt(input)
)
def _root(input: Value) -> Value:
    return np.sqrt(input)


# The general power is some thirty times slower than a product.
_SIMPLE_POWERS: dict[Operand, FastPointwise] = {2: _square, 3: _cube, 0.5: _root}


def _powering(input: Operand, exponent: Operand) -> tuple[FastPointwise, tuple[Operand, ...]]:
    """The op that raises ``input`` to this power, and its further operands."""
    exponent = as_operand("pow", exponent)
    if isinstance(input, Tensor) and isinstance(exponent, int | float):
        if input._dtype._differentiable:
            if exponent in _SIMPLE_POWERS:
                return _SIMPLE_POWERS[exponent], ()
        elif isinstance(exponent, int) and exponent < 0:
            raise RuntimeError("pow: Integers to negative integer powers are not allowed.")
    return _pow, (exponent,)


def pow(input: Operand, exponent: Operand) -> Tensor:
    """``input ** exponent``."""
    input, exponent = autocast.widened(input, exponent)
    op, operands = _powering(input, exponent)
    return op.call(input, *operands)


def pow_(self: Tensor, exponent: Operand) -> Tensor:
    """The in-place form of ``pow``."""
    op, operands = _powering(self, exponent)
    return op.inplace(self, *operands)


def square(input: Tensor) -> Tensor:
    """``input * input``."""
    return pow(input, 2)


def square_(self: Tensor) -> Tensor:
    """The in-place form of ``square``."""
    return pow_(self, 2)


@unary(Returns.FLOATING, ALL_KINDS, input=lambda grad, result: grad / (2 * result))
def sqrt(input: Value) -> Value:
    """The square root of each element."""
    return np.sqrt(input)


@autocast.widening
@unary(
    Returns.FLOATING, ALL_KINDS, input=lambda grad, result: -0.5 * grad * (result * result * result)
)
def rsqrt(input: Value) -> Value:
    """``1 / sqrt(input)``."""
    return 1 / np.sqrt(input)


@autocast.widening
@unary(Returns.FLOATING, ALL_KINDS, input=lambda grad, result: -grad * (result * result))
def reciprocal(input: Value) -> Value:
    """``1 / input``."""
    return 1 / input


def positive(input: Tensor) -> Tensor:
    """``+input``, which is ``input`` itself."""
    if input.dtype._kind is Kind.BOOL:
        raise RuntimeError("positive: The `+` operator, on a bool tensor is not supported.")
    return input


def div_(self: Tensor, other: Operand, *, rounding_mode: str | None = None) -> Tensor:
    """The in-place form of ``div``."""
    if rounding_mode is None:
        return inplace_true_divide(self, other)
    return inplace(div)(self, other, rounding_mode=rounding_mode)


_reflected_divide = operator(true_divide, True)


def _divide_into(self: Tensor, other: Any) -> Tensor:
    """Autocast takes it for a reciprocal, as PyTorch's does."""
    return _reflected_divide(autocast.widened(self)[0], other)


inplace_true_divide = inplace(true_divide)
subtract, multiply, divide, negative = sub, mul, div, neg


class Methods(ternary.Methods):
    add, add_ = add, add_
    sub, sub_ = subtract, subtract_ = sub, sub_
    mul, mul_ = multiply, multiply_ = mul, inplace(mul)
    neg, neg_ = negative, negative_ = neg, inplace(neg)
    positive = positive
    div, div_ = divide, divide_ = div, div_
    true_divide, true_divide_ = true_divide, inplace_true_divide
    floor_divide, floor_divide_ = floor_divide, inplace(floor_divide)
    remainder, remainder_ = remainder, inplace(remainder)
    fmod, fmod_ = fmod, inplace(fmod)
    pow, pow_ = pow, pow_
    square, square_ = square, square_
    sqrt, sqrt_ = sqrt, inplace(sqrt)
    rsqrt, rsqrt_ = rsqrt, inplace(rsqrt)
    reciprocal, reciprocal_ = reciprocal, inplace(reciprocal)

    __add__, __radd__, __iadd__ = operator(_add), operator(_add, True), operator(add_)
    __sub__, __rsub__, __isub__ = operator(_sub), operator(_sub, True), operator(sub_)
    __mul__, __rmul__, __imul__ = operator(mul), operator(mul, True), operator(mul_)
    __truediv__, __itruediv__ = operator(true_divide), operator(true_divide_)
    __rtruediv__ = __rdiv__ = _divide_into
    __floordiv__, __ifloordiv__ = operator(floor_divide), operator(floor_divide_)
    __rfloordiv__ = operator(floor_divide, True)
    __mod__, __rmod__, __imod__ = (
        operator(remainder),
        operator(remainder, True),
        operator(remainder_),
    )
    __pow__, __rpow__, __ipow__ = operator(pow), operator(pow, True), operator(pow_)
    __neg__, __pos__ = neg, positive
