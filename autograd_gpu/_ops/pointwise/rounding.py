"""Rounding to whole numbers or decimal places. The gradient of each is zero."""

from __future__ import annotations

import numpy as np

from ..._core.dtypes import Kind
from ..._core.tensor import Tensor
from ..checks import check_floating, check_tensors
from ..declare import ONLY_FLOATING, REAL, Value, inplace, pointwise, unary

__all__ = ["ceil", "fix", "floor", "frac", "round", "trunc"]

_ORDERED_NUMBERS = REAL - {Kind.BOOL}


@unary(kinds=_ORDERED_NUMBERS, input=lambda grad: 0)
def floor(input: Value) -> Value:
    """Round each element down."""
    return np.floor(input)


@unary(kinds=_ORDERED_NUMBERS, input=lambda grad: 0)
def ceil(input: Value) -> Value:
    """Round each element up."""
    return np.ceil(input)


@unary(kinds=_ORDERED_NUMBERS, input=lambda grad: 0)
def trunc(input: Value) -> Value:
    """Round each element towards zero."""
    return np.trunc(input)


@unary(kinds=ONLY_FLOATING, input=lambda grad: grad)
def frac(input: Value) -> Value:
    """``input - trunc(input)``."""
    return input - np.trunc(input)


@pointwise(kinds=ONLY_FLOATING, input=lambda grad: 0)
def _round(input: Value) -> Value:
    return np.rint(input)


@pointwise(node="RoundBackward1", input=lambda grad: 0)
def _round_decimals(input: Value, up: Value, down: Value) -> Value:
    # One of the factors is 1. The other is a whole power of ten, which unlike 0.01 is exact.
    scaled = input * up / down
    return np.where(np.isfinite(scaled), np.rint(scaled) / up * down, input)


def round(input: Tensor, *, decimals: int = 0) -> Tensor:
    """Round to ``decimals`` places, which may be negative. A tie goes to the even neighbour.

    >>> torch.round(torch.tensor([0.5, 1.5, 2.5])).tolist()
    [0.0, 2.0, 2.0]
    """
    check_tensors("round", input)
    if not decimals:  # NumPy would round integers through float64, and lose large ones
        return input.clone() if input.dtype._kind is Kind.INTEGER else _round.call(input)
    check_floating("round", input)
    factor = 10.0 ** abs(decimals)
    return _round_decimals(input, *((factor, 1) if decimals > 0 else (1, factor)))


fix = trunc


class Methods:
    floor, floor_ = floor, inplace(floor)
    ceil, ceil_ = ceil, inplace(ceil)
    trunc, trunc_ = fix, fix_ = trunc, inplace(trunc)
    frac, frac_ = frac, inplace(frac)
    round, round_ = round, inplace(round)
