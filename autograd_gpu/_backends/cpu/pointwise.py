"""Evaluates a scalar formula on NumPy arrays."""

import functools
from collections.abc import Sequence

import numpy as np

from ..._codegen.formula import Formula
from ..types import BOOL, Array, ArrayType, Number, Shape, as_scalar
from .arrays import cast, empty

_ARITHMETIC: dict[str, np.ufunc] = {
    each.__name__: each for each in (np.add, np.subtract, np.multiply, np.divide)
}


def _prepared(
    formula: Formula, operands: Sequence[Array | Number], compute: ArrayType
) -> list[Array]:
    prepared: list[Array] = list(operands)
    for position, boolean in enumerate(formula.booleans):
        operand, dtype = prepared[position], BOOL if boolean else compute
        if type(operand) is not np.ndarray:
            prepared[position] = as_scalar(operand, dtype)
        elif operand.dtype is not dtype:
            prepared[position] = cast(operand, dtype)
    return prepared


@functools.cache
def _as_ufunc(formula: Formula) -> np.ufunc | None:
    steps = formula.program.steps
    is_plain = len(steps) == 1 and steps[0].arguments == formula.parameters
    return _ARITHMETIC.get(steps[0].function) if is_plain else None


def evaluate_into(
    out: Array, formula: Formula, operands: Sequence[Array | Number], compute: ArrayType
) -> None:
    prepared = _prepared(formula, operands, compute)
    if out.dtype is compute and (ufunc := _as_ufunc(formula)):  # which needs no temporary
        ufunc(*prepared, out=out)
    else:
        np.copyto(out, cast(np.asarray(formula.function(*prepared)), out.dtype))


def evaluate(
    formula: Formula,
    operands: Sequence[Array | Number],
    compute: ArrayType,
    dtype: ArrayType,
    shape: Shape,
    strides: Shape | None,
) -> Array:
    values = cast(np.asarray(formula.function(*_prepared(formula, operands, compute))), dtype)
    fits = strides is None and values.shape == shape and values.flags.c_contiguous
    if fits and values.base is None and id(values) not in map(id, operands):
        return values
    out = empty(shape, dtype, strides)
    np.copyto(out, values)
    return out
