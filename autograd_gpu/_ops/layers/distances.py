"""Lengths of vectors, and distances and angles between them."""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import Any

from ..._backends.cuda import cosine, unit_rows
from ..._backends.layout import broadcast_shapes
from ..._core import autocast
from ..._core.dtypes import DType, accumulator, promote_types
from ..._core.history import is_differentiated
from ..._core.joint import JointGradients
from ..._core.node import Edges, Grads
from ..._core.promotion import common_dtype
from ..._core.structured import gpu_primitive
from ..._core.tensor import Tensor, wrap_dim
from ...autograd._abridging import abridged
from ..checks import Ints, check_tensors
from ..declare import Value, pointwise, set_aside

__all__ = ["cosine_similarity", "normalize", "pairwise_distance"]


def _unit(input: Tensor, p: float, dim: Ints, eps: float) -> Tensor:
    wide = input.to(accumulator(input.dtype))  # the usual values of eps are zero in float16
    return wide / wide.norm(p, dim, keepdim=True).clamp_min(eps)


_unit_rows = gpu_primitive("normalize")(unit_rows.forward)


@_unit_rows.gradient("input")
def _unit_gradient(grad: Tensor, input: Tensor, dim: int, eps: float) -> Tensor:
    wide = input.to(accumulator(input.dtype))
    norm = wide.norm(2, dim, keepdim=True)
    length = norm.clamp_min(eps)
    unit = wide / length
    return (grad - unit * (grad * unit).sum(dim, True).masked_fill(norm < eps, 0)) / length


_unit_rows_backward = gpu_primitive("normalize_backward")(unit_rows.backward)


def _fused_unit_gradient(grad: Tensor, input: Tensor, dim: int, eps: float) -> Tensor:
    can_fuse = unit_rows.can_take(input._array, dim, has_grad=True)
    return (_unit_rows_backward if can_fuse else _unit_gradient)(grad, input, dim, eps)


_unit_rows.fused_gradient("input", _fused_unit_gradient)


def _suit_kernels(eps: float, *tensors: Tensor) -> bool:
    return isinstance(eps, int | float) and all(
        each.is_cuda and each.is_floating_point() and each.ndim and each.numel() for each in tensors
    )


def _to_save(input: Tensor, dtype: DType, *others: Tensor) -> Tensor:
    """Separate ops save an input only if it needs no cast and requires grad. Others may change."""
    is_saved = input.requires_grad and input.dtype is accumulator(dtype)
    return input if is_saved else set_aside(input, *others)


@abridged
def normalize(input: Tensor, p: float = 2.0, dim: Ints = 1, eps: float = 1e-12) -> Tensor:
    """Divide ``input`` by its ``p``-norm along ``dim``, or by ``eps`` if that is larger.

    >>> F.normalize(torch.tensor([[1.0, 3.0]]), p=1).tolist()
    [[0.25, 0.75]]
    """
    check_tensors("normalize", input)
    (input,) = autocast.widened(input)
    if p == 2 and isinstance(dim, int) and _suit_kernels(eps, input):
        dim = wrap_dim("normalize", dim, input.ndim)
        if unit_rows.can_take(input._array, dim, has_grad=is_differentiated(input)):
            return _unit_rows(_to_save(input, input.dtype), dim, eps)
    return _unit(input, p, dim, eps).to(input.dtype)


_cosine = gpu_primitive("cosine_similarity", results=("result", *cosine.STATISTICS))(cosine.forward)
_joint_gradients = JointGradients("cosine_similarity")


@_cosine.gradient("x1", "x2")
def _cosine_gradients(
    grad: Tensor, x1: Tensor, x2: Tensor, dim: int, eps: float, needs: tuple[bool, ...]
) -> tuple[Tensor, ...]:
    shape = broadcast_shapes("cosine_similarity", [x1.shape, x2.shape])
    pair = [each.to(accumulator(grad.dtype)).expand(shape) for each in (x1, x2)]
    return tuple(
        _unit_gradient(grad.unsqueeze(dim) * _unit(other, 2, dim, eps), own, dim, eps)
        for own, other in itertools.compress((pair, pair[::-1]), needs)
    )


@_cosine.gradients_at_once(*cosine.STATISTICS)
def _cosine_backward(grads: Grads, load: Callable[[str], Any], edges: Edges) -> Grads:
    (grad,) = grads
    assert grad is not None
    given = {"grad": grad.unsqueeze(load("dim"))}
    return _joint_gradients(cosine.GRADIENTS, given, load, edges, grad.dtype._compute, ())


@abridged
def cosine_similarity(x1: Tensor, x2: Tensor, dim: int = 1, eps: float = 1e-8) -> Tensor:
    """The cosine of the angle between vectors along ``dim``. Lengths count as at least ``eps``."""
    name = "cosine_similarity"
    check_tensors(name, x1, x2)
    if suits_kernels := isinstance(dim, int) and _suit_kernels(eps, x1, x2):
        dtype = promote_types(autocast.widened_dtype(x1), autocast.widened_dtype(x2))
    else:
        x1, x2 = autocast.widened(x1, x2)
        dtype = common_dtype((x1, x2))
    if not dtype.is_floating_point:
        raise RuntimeError(f"{name}: expected common dtype to be floating point, but got {dtype}")
    if eps < 0:
        raise RuntimeError(f"{name}: eps must be non-negative, got {eps}")
    shape = broadcast_shapes(name, [x1.shape, x2.shape])
    if suits_kernels:
        # Views are saved, so that ``.data =`` leaves backward alone.
        x1, x2 = x1.expand(x1.shape), x2.expand(x2.shape)
        saved = _to_save(x1, dtype, x2), _to_save(x2, dtype, x1)
        return _cosine(*saved, wrap_dim(name, dim, len(shape)), eps, dtype)[0]
    first, second = (_unit(each.to(dtype).expand(shape), 2, dim, eps) for each in (x1, x2))
    return (first * second).sum(dim).to(dtype)


@pointwise(x1=lambda grad: grad, x2=lambda grad: -grad)
def _difference(x1: Value, x2: Value, eps: Value) -> Value:
    return x1 - x2 + eps


@abridged
def pairwise_distance(
    x1: Tensor, x2: Tensor, p: float = 2.0, eps: float = 1e-6, keepdim: bool = False
) -> Tensor:
    """The ``p``-norm of ``x1 - x2 + eps`` along the last dimension."""
    check_tensors("pairwise_distance", x1, x2)
    difference = _difference(x1, x2, eps) if _suit_kernels(eps, x1, x2) else x1 - x2 + eps
    return difference.norm(p, -1, keepdim)
