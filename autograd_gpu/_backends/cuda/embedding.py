"""Looking up rows of a table."""

import math

from ..types import Array, accumulator_type
from . import faults
from .arguments import vector_width
from .launcher import Kernel
from .memory import empty
from .pointwise import cast, contiguous, full
from .rows import over_rows

_forward = Kernel.from_file("embedding.cu", "embedding_forward")
_backward = Kernel.from_file("embedding.cu", "embedding_backward")
_BAD_ID = faults.register("embedding: index out of range in self: got {index} for {size} rows")


def forward(weight: Array, indices: Array, padding_idx: int) -> Array:
    weight = contiguous(weight)
    entries, columns = weight.shape
    out = empty((*indices.shape, columns), weight.dtype)
    rows, width = indices.size, vector_width(columns, out, weight)
    _forward[weight.dtype, indices.dtype, width](
        *over_rows(rows, columns, width),
        *(out, weight, contiguous(indices), rows, columns, entries, _BAD_ID),
    )
    return out


def backward(grad: Array, indices: Array, entries: int, padding_idx: int) -> Array:
    rows, columns = math.prod(indices.shape), grad.shape[-1]
    out = full((entries, columns), 0, accumulator_type(grad.dtype))
    _backward[grad.dtype, indices.dtype](
        *over_rows(rows, columns, 1),
        *(out, contiguous(grad), contiguous(indices), rows, columns, entries, padding_idx),
    )
    return cast(out, grad.dtype)
