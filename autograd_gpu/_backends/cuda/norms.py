"""The p-norm of real numbers."""

import math

from ..types import Array, ArrayType, Shape
from .recipes import planned_once
from .reductions import reduce, with_statistic

_REDUCERS = {1: "SumNorm", 2: "EuclideanNorm", math.inf: "MaxNorm", -math.inf: "MinNorm"}


@planned_once
def vector_norm(
    input: Array, ord: float, dims: Shape, keepdim: bool, dtype: ArrayType | None = None
) -> Array:
    reducer = _REDUCERS.get(ord, "PowerNorm")
    return reduce(reducer, input, dims, keepdim, dtype or input.dtype, ord)


def extreme_with_ties(input: Array, ord: float, dims: Shape, keepdim: bool) -> tuple[Array, ...]:
    return with_statistic(f"Tied{_REDUCERS[ord]}", input, dims, keepdim)
