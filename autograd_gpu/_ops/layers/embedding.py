"""Looking up rows of a table."""

from __future__ import annotations

from typing import Any, cast

import numpy as np

from ..._backends.cpu.arrays import narrow, widen
from ..._backends.cuda import embedding as kernels
from ..._backends.types import Array, Shape, accumulator_type
from ..._core.dtypes import accumulator
from ..._core.state import local
from ..._core.structured import primitive
from ..._core.tensor import Tensor
from ...autograd._abridging import abridged
from ...autograd.function import Function
from ..checks import check_indices, check_tensors
from ..declare import Returns, Value, pointwise

__all__ = ["embedding"]


@primitive(cuda=kernels.forward)
def _embedding(weight: Array, indices: Array, padding_idx: int) -> Array:
    if indices.size and (indices.min() < 0 or indices.max() >= len(weight)):
        bad = indices[(indices < 0) | (indices >= len(weight))][0]
        raise IndexError(f"embedding: index out of range in self: got {bad} for {len(weight)} rows")
    return weight.take(indices, 0)


@primitive(cuda=kernels.backward)
def _embedding_dense_backward(grad: Array, indices: Array, entries: int, padding_idx: int) -> Array:
    ids, table = indices.ravel(), np.zeros((entries, grad.shape[-1]), accumulator_type(grad.dtype))
    if grad.size:  # sum the runs of equal ids: np.add.at is ten times slower on rows
        order = np.argsort(ids, kind="stable")
        ascending = ids[order]
        (starts,) = np.append(True, ascending[1:] != ascending[:-1]).nonzero()
        rows = widen(grad).reshape(len(ids), -1).take(order, 0)
        table[ascending[starts]] = np.add.reduceat(rows, starts)
    if padding_idx >= 0:
        table[padding_idx] = 0
    return narrow(table, grad.dtype)


@_embedding.gradient("weight")
def _embedding_gradient(
    grad: Tensor, indices: Tensor, weight_shape: Shape, padding_idx: int
) -> Tensor:
    return _embedding_dense_backward(grad, indices, weight_shape[0], padding_idx)


@_embedding_dense_backward.gradient("grad")
def _embedding_backward_gradient(table: Tensor, indices: Tensor, padding_idx: int) -> Tensor:
    rows = _embedding(table, indices, padding_idx)
    return rows if padding_idx < 0 else rows.masked_fill((indices == padding_idx).unsqueeze(-1), 0)


@pointwise(Returns.FIRST, rows=lambda grad, count: grad / count)
def _divide_gradient(rows: Value, count: Value) -> Value:
    return rows


class _WithExactTangent(Function):
    """Two options change the gradient, which forward mode would take for the derivative."""

    @staticmethod
    def forward(ctx: Any, rows: Tensor, is_padding: Tensor, count: Tensor | int) -> Tensor:
        ctx.is_padding, ctx.count = is_padding, count
        return rows.clone()

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        return (grads[0] / ctx.count).masked_fill(ctx.is_padding, 0), None, None

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        return _WithExactTangent.apply(tangents[0], ctx.is_padding, ctx.count)


def _frequencies(indices: Tensor, weight: Tensor) -> Tensor:
    """How often each index occurs, in a column."""
    ones = weight.new_ones((*indices.shape, 1), dtype=accumulator(weight.dtype))
    return _embedding(_embedding_dense_backward(ones, indices, len(weight), -1), indices, -1)


def _renormalize(weight: Tensor, indices: Tensor, max_norm: float, norm_type: float) -> None:
    """A repeated index writes the same row twice, which is cheaper than finding the repeats."""
    ids = indices.flatten()
    rows = _embedding(weight, ids, -1).to(accumulator(weight.dtype))
    norms = rows.norm(norm_type, 1, keepdim=True)
    rows = rows * (max_norm / (norms + 1e-7)).where(norms > max_norm, 1)
    weight.scatter_(0, ids.unsqueeze(1).expand(rows.shape), rows.to(weight.dtype))


@abridged
def embedding(
    input: Tensor,
    weight: Tensor,
    padding_idx: int | None = None,
    max_norm: float | None = None,
    norm_type: float = 2.0,
    scale_grad_by_freq: bool = False,
    sparse: bool = False,
) -> Tensor:
    """The rows of ``weight`` that ``input`` lists. The row ``padding_idx`` gets no gradient.

    With ``max_norm``, listed rows whose ``norm_type``-norm is larger are first shrunk to it, in
    ``weight`` itself. ``scale_grad_by_freq`` divides a row's gradient by how often it is listed.
    """
    if sparse:
        raise NotImplementedError("embedding: sparse=True is not supported: gradients are dense")
    check_indices("embedding", input)
    check_tensors("embedding", weight)
    if weight.ndim != 2:
        raise RuntimeError(f"embedding: 'weight' must be 2-D, but has shape {list(weight.shape)}")
    entries = len(weight)
    if padding_idx is not None and not -entries <= padding_idx < entries:
        raise AssertionError(
            f"Padding_idx must be within num_embeddings: got {padding_idx} for {entries}"
        )
    if max_norm is not None:
        _renormalize(weight.detach(), input, max_norm, norm_type)
    padding = -1 if padding_idx is None else padding_idx % entries
    if local.state.duals is not None and (padding >= 0 or scale_grad_by_freq):
        count = _frequencies(input, weight) if scale_grad_by_freq else 1
        given = _embedding(weight, input, -1), (input == padding).unsqueeze(-1), count
        return cast(Tensor, _WithExactTangent.apply(*given))
    rows = _embedding(weight, input, padding)
    if scale_grad_by_freq and rows.requires_grad:
        return _divide_gradient(rows, _frequencies(input, weight))
    return rows
