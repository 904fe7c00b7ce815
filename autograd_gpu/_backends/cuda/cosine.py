"""The cosine of the angle between vectors, in one pass over them."""

import numpy as np

from ..._codegen.formula import Formula, Value
from ..layout import broadcast_shapes, kept_shape
from ..types import Array, ArrayType, accumulator_type
from . import joint
from .joint import Target
from .pointwise import contiguous
from .recipes import planned_once

# For each vector: the inverse of its length, and the cosine, or zero if the length counts as eps.
STATISTICS = "inverse1", "inverse2", "along1", "along2"
GRADIENTS = (
    Formula(
        "cosine_similarity_backward_x1",
        lambda grad, x1, x2, inverse1, inverse2, along1: (
            grad * inverse1 * (x2 * inverse2 - x1 * inverse1 * along1)
        ),
    ),
    Formula(
        "cosine_similarity_backward_x2",
        lambda grad, x1, x2, inverse1, inverse2, along2: (
            grad * inverse2 * (x1 * inverse1 - x2 * inverse2 * along2)
        ),
    ),
)
_SUMS = (
    Formula("dot", lambda x1, x2: x1 * x2),
    Formula("squares", lambda x1: x1 * x1),
    Formula("squares", lambda x2: x2 * x2),
)


def _length(squares: Value, eps: Value) -> Value:
    return np.maximum(np.sqrt(squares), eps)


def _cosine(dot: Value, first: Value, second: Value, eps: Value) -> Value:
    return dot / _length(first, eps) / _length(second, eps)


def _along_first(dot: Value, first: Value, second: Value, eps: Value) -> Value:
    return np.where(np.sqrt(first) < eps, 0, _cosine(dot, first, second, eps))


_RESULTS = (
    Formula("cosine", _cosine),
    Formula("cosine", lambda first, eps: 1 / _length(first, eps)),
    Formula("cosine", lambda second, eps: 1 / _length(second, eps)),
    Formula("cosine", _along_first),
    Formula("cosine", lambda dot, first, second, eps: _along_first(dot, second, first, eps)),
)


@planned_once
def forward(x1: Array, x2: Array, dim: int, eps: float, dtype: ArrayType) -> tuple[Array, ...]:
    """The cosine, and the ``STATISTICS``, which keep ``dim``."""
    shape = broadcast_shapes("cosine_similarity", [x1.shape, x2.shape])
    kept, wide = kept_shape(shape, (dim,)), accumulator_type(dtype)
    sums = joint.evaluate(_SUMS, wide, shape, (Target(kept, wide),) * 3, x1, x2)
    targets = Target(kept, dtype), *[Target(kept, wide)] * 4
    cosine, *statistics = joint.evaluate(_RESULTS, wide, kept, targets, *sums, eps)
    return contiguous(cosine.squeeze(dim)), *statistics
