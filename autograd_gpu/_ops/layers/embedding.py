"""Looking up rows of a table."""

from __future__ import annotations

import numpy as np

from ..._backends.cpu.arrays import narrow, widen
from ..._backends.cuda import embedding as kernels
from ..._backends.types import Array, Shape, accumulator_type
from ..._core.structured import primitive
from ..._core.tensor import Tensor
from ..checks import check_indices, check_tensors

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
        present, starts = np.unique(ids[order], return_index=True)
        table[present] = np.add.reduceat(widen(grad).reshape(len(ids), -1)[order], starts)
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


def embedding(input: Tensor, weight: Tensor, padding_idx: int | None = None) -> Tensor:
    """The rows of ``weight`` that ``input`` lists. The row ``padding_idx`` gets no gradient."""
    check_indices("embedding", input)
    check_tensors("embedding", weight)
    if weight.ndim != 2:
        raise RuntimeError(f"embedding: 'weight' must be 2-D, but has shape {list(weight.shape)}")
    entries = len(weight)
    if padding_idx is not None and not -entries <= padding_idx < entries:
        raise AssertionError(
            f"Padding_idx must be within num_embeddings: got {padding_idx} for {entries}"
        )
    return _embedding(weight, input, -1 if padding_idx is None else padding_idx % entries)
