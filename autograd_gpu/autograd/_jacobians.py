"""Putting a Jacobian together from its rows or columns."""

from collections.abc import Sequence

from .._core.tensor import Tensor


def jacobian_block(pieces: Sequence[Tensor], dim: int, output: Tensor, input: Tensor) -> Tensor:
    """Stack rows (``dim=0``) or columns (``-1``), in the shape of ``output`` then of ``input``."""
    shape = output.shape + input.shape
    return Tensor._stack(pieces, dim).reshape(shape) if pieces else input.new_zeros(shape)
