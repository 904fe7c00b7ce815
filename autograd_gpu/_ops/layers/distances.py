"""Lengths of vectors, and distances and angles between them."""

from __future__ import annotations

import math

import numpy as np

from ..._backends.cuda import unit_rows as kernels
from ..._backends.layout import broadcast_shapes
from ..._backends.types import Array
from ..._core import autocast
from ..._core.dtypes import accumulator
from ..._core.promotion import common_dtype
from ..._core.structured import gpu_primitive
from ..._core.sums import Sums, Term
from ..._core.tensor import Tensor, wrap_dim
from ...autograd._abridging import abridged
from ..checks import Ints, check_tensors
from ..declare import Value, pointwise, set_aside
from ..reductions.common import kept_shape, without_dims

__all__ = ["cosine_similarity", "normalize", "pairwise_distance"]


def _unit(input: Tensor, p: float, dim: Ints, eps: float) -> Tensor:
    wide = input.to(accumulator(input.dtype))  # the usual values of eps are zero in float16
    return wide / wide.norm(p, dim, keepdim=True).clamp_min(eps)


@gpu_primitive("normalize")
def _unit_rows(input: Array, dim: int, eps: float) -> Array:
    return kernels.forward(input, dim, eps)


@_unit_rows.gradient("input")
def _unit_rows_gradient(grad: Tensor, input: Tensor, dim: int, eps: float) -> Tensor:
    wide = input.to(accumulator(input.dtype))
    norm = wide.norm(2, dim, keepdim=True)
    length = norm.clamp_min(eps)
    unit = wide / length
    return (grad - unit * (grad * unit).sum(dim, True).masked_fill(norm < eps, 0)) / length


_unit_rows.fused_gradient("input", gpu_primitive("normalize_backward")(kernels.backward))


def _are_real_on_gpu(eps: float, *tensors: Tensor) -> bool:
    """And not empty."""
    return isinstance(eps, int | float) and all(
        each.is_cuda and each.is_floating_point() and each.ndim and each.numel() for each in tensors
    )


def _to_save(input: Tensor, *others: Tensor) -> Tensor:
    """``_unit`` saves its input only if that is wide and requires grad. Others may be changed."""
    is_saved = input.requires_grad and input.dtype is accumulator(input.dtype)
    return input if is_saved else set_aside(input, *others)


@abridged
def normalize(input: Tensor, p: float = 2.0, dim: Ints = 1, eps: float = 1e-12) -> Tensor:
    """Divide ``input`` by its ``p``-norm along ``dim``, or by ``eps`` if that is larger.

    >>> F.normalize(torch.tensor([[1.0, 3.0]]), p=1).tolist()
    [[0.25, 0.75]]
    """
    check_tensors("normalize", input)
    (input,) = autocast.widened(input)
    if p == 2 and isinstance(dim, int) and _are_real_on_gpu(eps, input):
        dim = wrap_dim("normalize", dim, input.ndim)
        if kernels.lies_in_rows(input._array, dim):
            return _unit_rows(_to_save(input), dim, eps)
    return _unit(input, p, dim, eps).to(input.dtype)


def _root(squares: Value) -> Value:
    """Its slope at zero is zero, as that of a norm is."""
    return np.where(squares == 0, 0, np.sqrt(np.where(squares == 0, 1, squares)))


def _over_lengths(value: Value, first: Value, second: Value, eps: Value) -> Value:
    return value / np.maximum(_root(first), eps) / np.maximum(_root(second), eps)


def _by_squares(grad: Value, dot: Value, own: Value, other: Value, eps: Value) -> Value:
    is_clamped = _root(own) < eps
    slope = _over_lengths(dot, own, other, eps) / np.where(is_clamped, 1, own)
    return np.where(is_clamped, 0, -0.5 * grad * slope)


@pointwise(
    dot=lambda grad, first, second, eps: _over_lengths(grad, first, second, eps),
    first=lambda grad, dot, first, second, eps: _by_squares(grad, dot, first, second, eps),
    second=lambda grad, dot, first, second, eps: _by_squares(grad, dot, second, first, eps),
)
def _cosine(dot: Value, first: Value, second: Value, eps: Value) -> Value:
    """Of two vectors, from their dot product and their sums of squares."""
    return _over_lengths(dot, first, second, eps)


_products = Sums(
    "cosine_similarity",
    Term.new(
        "dot", lambda x1, x2: x1 * x2, x1=lambda grad, x2: grad * x2, x2=lambda grad, x1: grad * x1
    ),
    Term.new("squares", lambda x1: x1 * x1, x1=lambda grad, x1: 2 * grad * x1),
    Term.new("squares", lambda x2: x2 * x2, x2=lambda grad, x2: 2 * grad * x2),
)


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
    if isinstance(dim, int) and _are_real_on_gpu(eps, x1, x2):
        dims, x1, x2 = (wrap_dim(name, dim, len(shape)),), x1.to(dtype), x2.to(dtype)
        operands = _to_save(x1, x2), _to_save(x2, x1)
        sums = _products.over(operands, shape, kept_shape(shape, dims), accumulator(dtype))
        return without_dims(_cosine(*sums, eps).to(dtype), dims)
    first, second = (_unit(each.to(dtype).expand(shape), 2, dim, eps) for each in (x1, x2))
    return (first * second).sum(dim).to(dtype)


_squared_distance = Sums(
    "pairwise_distance",
    Term.new(
        "squares",
        lambda x1, x2, eps: (x1 - x2 + eps) * (x1 - x2 + eps),
        x1=lambda grad, gap: 2 * grad * gap,
        x2=lambda grad, gap: -2 * grad * gap,
    ),
    kept=Term.new(
        "gap", lambda x1, x2, eps: x1 - x2 + eps, x1=lambda grad: grad, x2=lambda grad: -grad
    ),
)


@pointwise(squares=lambda grad, result: 0.5 * grad / np.where(result == 0, math.inf, result))
def _length(squares: Value) -> Value:
    return np.sqrt(squares)


def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The ``p``-norm of ``x1 - x2 + eps`` along the last dimension."""
    name = "pairwise_distance"
    check_tensors(name, x1, x2)
    if not (p == 2 and _are_real_on_gpu(eps, x1, x2)):
        return (x1 - x2 + eps).norm(p, -1, keepdim)
    shape, dtype = broadcast_shapes(name, [x1.shape, x2.shape]), common_dtype((x1, x2))
    operands, wide = (x1, x2, eps), accumulator(dtype)
    (squares,) = _squared_distance.over(operands, shape, (*shape[:-1], 1), wide, kept_dtype=dtype)
    length = _length.call(squares if keepdim else squares.squeeze(-1))
    return length if autocast.is_autocast_enabled("cuda") else length.to(dtype)
