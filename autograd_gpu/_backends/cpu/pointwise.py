"""Evaluates a scalar formula on NumPy arrays."""

from collections.abc import Sequence

import numpy as np

from ..._codegen.formula import Formula
from ..types import BOOL, Array, ArrayType, Number, Shape, as_scalar
from .arrays import cast, empty


def _values(formula: Formula, operands: Sequence[Array | Number], compute: ArrayType) -> Array:
    prepared = []
    for operand, boolean in zip(operands, formula.booleans, strict=True):
        dtype = BOOL if boolean else compute
        is_array = isinstance(operand, np.ndarray)
        prepared.append(cast(operand, dtype) if is_array else as_scalar(operand, dtype))
    return np.asarray(formula.function(*prepared))


def evaluate_into(
    out: Array, formula: Formula, operands: Sequence[Array | Number], compute: ArrayType
) -> None:
    np.copyto(out, cast(_values(formula, operands, compute), out.dtype))


def evaluate(
    formula: Formula,
    operands: Sequence[Array | Number],
    compute: ArrayType,
    dtype: ArrayType,
    shape: Shape,
    strides: Shape | None,
) -> Array:
    values = cast(_values(formula, operands, compute), dtype)
    fits = strides is None and values.shape == shape and values.flags.c_contiguous
    if fits and values.base is None and not any(values is operand for operand in operands):
        return values
    out = empty(shape, dtype, strides)
    np.copyto(out, values)
    return out
