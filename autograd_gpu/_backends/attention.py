"""What the forms of attention agree on. Operands are ``(batch, head, position, feature)``."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from .types import Array, ArrayType, Shape

MAX_HEAD_SIZE = 128
HEADS_FIRST = (0, 1, 2, 3)


def dropout_threshold(p: float) -> int:
    """A weight is kept if its 32 random bits are at least this."""
    return min(round(p * 2**32), 2**32 - 1)


def kept_scale(p: float) -> float:
    return 1 / (1 - p) if p < 1 else 0.0


def stored_shape(shape: Shape, order: Shape) -> Shape:
    """Results are contiguous arrays, whose dimension ``n`` is an operand's ``order[n]``."""
    return tuple([shape[dim] for dim in order])


@functools.cache
def restoring(order: Shape) -> Shape:
    """The permutation that gives a result its operand's order of dimensions."""
    return tuple(map(order.index, HEADS_FIRST))


class Gradients(NamedTuple):
    """The arrays that backward returns, and the gradients of query, key and value within them."""

    stored: tuple[Array, ...]
    parts: list[Array]

    @classmethod
    def allocate(
        cls,
        empty: Callable[[Shape, ArrayType], Array],
        operands: Sequence[Array],
        order: Shape,
        packed: bool,
    ) -> Gradients:
        """One array for each operand, or if ``packed`` one with the heads of all three."""
        shapes = [each.shape for each in operands]
        batch, heads, *rest = shapes[0]
        middle = heads + shapes[1][1]
        if packed:
            shapes = [(batch, middle + shapes[2][1], *rest)]
        stored = tuple([empty(stored_shape(each, order), operands[0].dtype) for each in shapes])
        parts = [each.transpose(restoring(order)) for each in stored]
        if packed:
            parts = [parts[0][:, :heads], parts[0][:, heads:middle], parts[0][:, middle:]]
        return cls(stored, parts)
