"""Arithmetic on three tensors in one kernel, as optimizers use it."""

from __future__ import annotations

import numpy as np

from ..._core.promotion import Operand, as_operand, common_dtype
from ..._core.tensor import Tensor
from ...autograd._abridging import abridged
from ..checks import check_tensors
from ..declare import ALL_KINDS, NUMERIC, Value, pointwise


@pointwise(
    kinds=ALL_KINDS,
    input=lambda grad, weight: grad * (1 - weight),
    end=lambda grad, weight: grad * weight,
    weight=lambda grad, input, end: grad * (end - input),
)
def _lerp(input: Value, end: Value, weight: Value) -> Value:
    # Starting from the nearer end makes the result exact at both.
    early = np.absolute(weight) < 0.5
    return np.where(early, input, end) + np.where(early, weight, weight - 1) * (end - input)


def _check_lerp(input: Tensor, end: Tensor, weight: Operand) -> None:
    check_tensors("lerp", input, end)
    if not input._dtype._differentiable:
        raise NotImplementedError(f"lerp is not implemented for {input.dtype}")
    for role, tensor in (("end", end), ("weight", weight if getattr(weight, "ndim", 0) else None)):
        if isinstance(tensor, Tensor) and tensor._dtype is not input._dtype:
            raise RuntimeError(
                f"lerp: expected dtype {input.dtype} for `{role}` but got dtype {tensor.dtype}"
            )


@abridged
def lerp(input: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """``input + weight * (end - input)``, exact where ``weight`` is 0 or 1."""
    _check_lerp(input, end, weight)
    return _lerp(input, end, weight)


def lerp_(self: Tensor, end: Tensor, weight: Operand) -> Tensor:
    """The in-place form of ``lerp``."""
    _check_lerp(self, end, weight)
    return _lerp.inplace(self, end, weight)


@pointwise(
    kinds=NUMERIC,
    input=lambda grad: grad,
    tensor1=lambda grad, tensor2, value: grad * (value * tensor2),
    tensor2=lambda grad, tensor1, value: grad * (value * tensor1),
    value=lambda grad, tensor1, tensor2: grad * tensor1 * tensor2,
)
def _addcmul(input: Value, tensor1: Value, tensor2: Value, value: Value) -> Value:
    return input + value * tensor1 * tensor2


@pointwise(
    kinds=NUMERIC,
    input=lambda grad: grad,
    tensor1=lambda grad, tensor2, value: grad * (value / tensor2),
    tensor2=lambda grad, tensor1, tensor2, value: -grad * (value * tensor1 / tensor2 / tensor2),
    value=lambda grad, tensor1, tensor2: grad * tensor1 / tensor2,
)
def _addcdiv(input: Value, tensor1: Value, tensor2: Value, value: Value) -> Value:
    return input + value * tensor1 / tensor2


def _coefficient(name: str, value: Operand, *tensors: Tensor) -> Operand:
    """The ``value`` of ``addcmul`` or ``addcdiv``, which must not promote integers."""
    check_tensors(name, *tensors)
    value = as_operand(name, value)
    if isinstance(value, Tensor) and value.ndim:
        raise TypeError(f"{name}(): 'value' must be a number, not of shape {list(value.shape)}")
    if not common_dtype(tensors[1:])._differentiable:
        if name == "addcdiv":
            raise RuntimeError(
                "Integer division with addcdiv is no longer supported: convert a tensor to floats, "
                "or write input + value * (tensor1 // tensor2)"
            )
        if not tensors[0]._dtype._differentiable:
            value = int(value.real)
    return value


@abridged
def addcmul(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Operand = 1) -> Tensor:
    """``input + value * tensor1 * tensor2``."""
    value = _coefficient("addcmul", value, input, tensor1, tensor2)
    return _addcmul(input, tensor1, tensor2, value)


def addcmul_(self: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Operand = 1) -> Tensor:
    """The in-place form of ``addcmul``."""
    value = _coefficient("addcmul", value, self, tensor1, tensor2)
    return _addcmul.inplace(self, tensor1, tensor2, value)


@abridged
def addcdiv(input: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Operand = 1) -> Tensor:
    """``input + value * tensor1 / tensor2``."""
    value = _coefficient("addcdiv", value, input, tensor1, tensor2)
    return _addcdiv(input, tensor1, tensor2, value)


def addcdiv_(self: Tensor, tensor1: Tensor, tensor2: Tensor, *, value: Operand = 1) -> Tensor:
    """The in-place form of ``addcdiv``."""
    value = _coefficient("addcdiv", value, self, tensor1, tensor2)
    return _addcdiv.inplace(self, tensor1, tensor2, value)


class Methods:
    lerp, lerp_ = lerp, lerp_
    addcmul, addcmul_ = addcmul, addcmul_
    addcdiv, addcdiv_ = addcdiv, addcdiv_
