"""Lengths of vectors, and distances and angles between them."""

from __future__ import annotations

from ..._backends.layout import broadcast_shapes
from ..._core import autocast
from ..._core.dtypes import accumulator
from ..._core.promotion import common_dtype
from ..._core.tensor import Tensor
from ..checks import Ints, check_tensors

__all__ = ["cosine_similarity", "normalize", "pairwise_distance"]


def _unit(input: Tensor, p: float, dim: Ints, eps: float) -> Tensor:
    wide = input.to(accumulator(input.dtype))  # the usual values of eps are zero in float16
    return wide / wide.norm(p, dim, keepdim=True).clamp_min(eps)


def normalize(input: Tensor, p: float = 2.0, dim: Ints = 1, eps: float = 1e-12) -> Tensor:
    """Divide ``input`` by its ``p``-norm along ``dim``, or by ``eps`` if that is larger.

    >>> F.normalize(torch.tensor([[1.0, 3.0]]), p=1).tolist()
    [[0.25, 0.75]]
    """
    check_tensors("normalize", input)
    (input,) = autocast.widened(input)
    return _unit(input, p, dim, eps).to(input.dtype)


def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along ``dim``. Lengths count as at least ``eps``."""
    name = "cosine_similarity"
    check_tensors(name, x1, x2)
    x1, x2 = autocast.widened(x1, x2)
    dtype = common_dtype((x1, x2))
    if not dtype.is_floating_point:
        raise RuntimeError(f"{name}: expected common dtype to be floating point, but got {dtype}")
    if eps < 0:
        raise RuntimeError(f"{name}: eps must be non-negative, got {eps}")
    shape = broadcast_shapes(name, [x1.shape, x2.shape])
    first, second = (_unit(each.to(dtype).expand(shape), 2, dim, eps) for each in (x1, x2))
    return (first * second).sum(dim).to(dtype)


def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The ``p``-norm of ``x1 - x2 + eps`` along the last dimension."""
    check_tensors("pairwise_distance", x1, x2)
    return (x1 - x2 + eps).norm(p, -1, keepdim)
