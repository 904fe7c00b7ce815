"""The p-norm of real numbers."""

import math

from ..types import Array, Shape
from .recipes import planned_once
from .reductions import reduce

_REDUCERS = {1: "SumNorm", 2: "EuclideanNorm", math.inf: "MaxNorm", -math.inf: "MinNorm"}


@planned_once
def vector_norm(input: Array, ord: float, dims: Shape, keepdim: bool) -> Array:
    return reduce(_REDUCERS.get(ord, "PowerNorm"), input, dims, keepdim, input.dtype, ord)
