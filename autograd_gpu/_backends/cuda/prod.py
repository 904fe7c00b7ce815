"""The gradient of a product of real numbers."""

import math

from ..types import Array, Shape
from .axis_kernels import AxisKernels
from .memory import empty
from .pointwise import aligned, contiguous
from .recipes import planned_once

_NAMES = [f"prod_{kind}_backward" for kind in ("rows", "lines", "long")]
_BACKWARD = AxisKernels.from_file("prod.cu", _NAMES, most_threads=512, summary_numbers=4)


@planned_once
def backward(grad: Array, input: Array, dims: Shape) -> Array:
    """``dims`` are neighbours, and ``grad`` has the input's dtype."""
    dim, end, shape = dims[0], dims[-1] + 1, input.shape
    if len(dims) > 1:
        input = contiguous(input).reshape(*shape[:dim], math.prod(shape[dim:end]), *shape[end:])
    out = empty(input.shape, input.dtype)
    return _BACKWARD.along(dim, (input.dtype,), out, [input], aligned(grad)).reshape(shape)
