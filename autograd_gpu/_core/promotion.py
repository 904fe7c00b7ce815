"""The dtype, device and shape that the operands of a pointwise op have in common."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from .._backends.types import Number
from . import devices
from .devices import CPU, Device
from .dtypes import DType, of_number, promote_types, promote_weakly
from .tensor import Tensor

Operand: TypeAlias = Tensor | Number
OPERAND_TYPES = (Tensor, int, float, complex, np.number, np.bool_)


def as_operand(name: str, value: Any) -> Operand:
    if isinstance(value, np.generic):
        value = value.item()
    if not isinstance(value, (Tensor, int, float, complex)):
        raise TypeError(f"{name}(): expected a Tensor or a number, not {type(value).__name__}")
    return value


def common_dtype(operands: Iterable[Operand]) -> DType:
    """Tensors with dimensions outrank 0-d tensors, which outrank Python numbers."""
    ranks: list[DType | None] = [None, None, None]
    for operand in operands:
        if isinstance(operand, Tensor):
            rank, dtype = (0 if operand._array.ndim else 1), operand._dtype
        else:
            rank, dtype = 2, of_number(operand)
        seen = ranks[rank]
        ranks[rank] = dtype if seen is None or seen is dtype else promote_types(seen, dtype)
    common = promote_weakly(ranks[0], promote_weakly(ranks[1], ranks[2]))
    assert common is not None
    return common


def common_device(name: str, tensors: Sequence[Tensor]) -> Device:
    """A 0-d tensor on the CPU counts as a number, and so mixes with any device."""
    device = None
    for tensor in tensors:
        if tensor._device is not device and (tensor._device is not CPU or tensor._array.ndim):
            if device is not None:
                raise devices.mismatch(name, device, tensor._device)
            device = tensor._device
    return device or CPU


def result_type(tensor1: Operand, tensor2: Operand) -> DType:
    """The dtype of ``tensor1 + tensor2``."""
    return common_dtype([as_operand("result_type", each) for each in (tensor1, tensor2)])
