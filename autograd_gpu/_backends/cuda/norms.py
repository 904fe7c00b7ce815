"""The p-norm, as a sum of powers that are kept in the precision in which they are computed."""

import numpy as np

from ..._codegen.formula import Formula
from ..layout import result_strides
from ..types import Array, Shape, accumulator_type
from .pointwise import evaluate
from .reductions import reduce

_POWER = Formula("norm_power", lambda input, exponent: np.absolute(input) ** exponent)
_SQUARE = Formula("norm_square", lambda input: input * input)
_ROOT = Formula("norm_root", lambda input: np.sqrt(input))


def vector_norm(input: Array, ord: float, dims: Shape, keepdim: bool) -> Array:
    wide = accumulator_type(input.dtype)
    power, operands = (_SQUARE, [input]) if ord == 2 else (_POWER, [input, ord])
    powers = evaluate(
        power, operands, wide, wide, input.shape, result_strides(input.shape, [input])
    )
    total = reduce("Sum", powers, dims, keepdim, wide)
    root, operands = (_ROOT, [total]) if ord == 2 else (_POWER, [total, 1 / ord])
    return evaluate(root, operands, wide, input.dtype, total.shape, None)
