"""The p-norm of real numbers."""

import numpy as np

from ..._codegen.formula import Formula
from ..layout import result_strides
from ..types import Array, Shape, accumulator_type
from .pointwise import evaluate
from .reductions import reduce

_POWER = Formula("norm_power", lambda input, exponent: np.absolute(input) ** exponent)


def vector_norm(input: Array, ord: float, dims: Shape, keepdim: bool) -> Array:
    if ord == 2:
        return reduce("EuclideanNorm", input, dims, keepdim, input.dtype)
    wide, strides = accumulator_type(input.dtype), result_strides(input.shape, [input])
    powers = evaluate(_POWER, [input, ord], wide, wide, input.shape, strides)
    total = reduce("Sum", powers, dims, keepdim, wide)
    return evaluate(_POWER, [total, 1 / ord], wide, input.dtype, total.shape, None)
