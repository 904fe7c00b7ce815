"""Evaluates a scalar formula on NumPy arrays."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from ..._codegen.formula import Formula
from ..types import BOOL, Array, ArrayType, Number, Shape, as_scalar
from .arrays import cast, empty

# A long formula is evaluated piece by piece on large arrays, so that its temporaries stay in cache.
PIECE = 1 << 15
_LONG = 4  # steps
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


def is_long(formula: Formula) -> bool:
    return len(formula.program.steps) >= _LONG


def _in_pieces(formula: Formula, prepared: list[Array], shape: Shape, dtype: ArrayType) -> Array:
    out = np.empty(shape, dtype)
    target, flat = out.reshape(-1), [each.reshape(-1) if each.ndim else each for each in prepared]
    for start in range(0, out.size, PIECE):
        piece = slice(start, start + PIECE)
        values = formula.function(*[each[piece] if each.ndim else each for each in flat])
        target[piece] = cast(np.asarray(values), dtype)
    return out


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
    prepared = _prepared(formula, operands, compute)
    if strides is None and math.prod(shape) > PIECE and is_long(formula):
        arrays = [each for each in prepared if each.ndim]
        if all(each.shape == shape and each.flags.c_contiguous for each in arrays):
            return _in_pieces(formula, prepared, shape, dtype)
    values = cast(np.asarray(formula.function(*prepared)), dtype)
    fits = strides is None and values.shape == shape and values.flags.c_contiguous
    if fits and values.base is None and id(values) not in map(id, operands):
        return values
    out = empty(shape, dtype, strides)
    np.copyto(out, values)
    return out
