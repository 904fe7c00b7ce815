"""The primitives of attention, on operands of shape ``(batch, head, position, feature)``."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from ..._backends.attention import kept_scale, restoring
from ..._backends.cpu import attention as on_cpu
from ..._backends.cuda import attention as on_cuda
from ..._backends.types import Array, Shape
from ..._core.dtypes import accumulator, bool_
from ..._core.modes import switched
from ..._core.rules import RuleNode
from ..._core.saved import SavedTensor
from ..._core.structured import primitive
from ..._core.tensor import Tensor
from ..._core.views import as_own
from ..declare import Value, pointwise
from ..tensors.creation import arange

_INTERLEAVED = 1  # the dimension of the heads, when it is stored next to the features


@primitive(
    cuda=on_cuda.forward,
    results=("result", "logsumexp"),
    node="ScaledDotProductFlashAttentionBackward0",
)
def attention(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None,
    seed: Array | None,
    scale: float,
    is_causal: bool,
    dropout_p: float,
    order: Shape,
) -> tuple[Array, ...]:
    """No operand is empty, ``scale`` is positive, and key heads divide the query heads."""
    return on_cpu.forward(query, key, value, mask, seed, scale, is_causal, dropout_p, order)


@primitive(cuda=on_cuda.backward, results=("grad_query", "grad_key", "grad_value"))
def _attention_backward(
    grad: Array,
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None,
    seed: Array | None,
    result: Array,
    logsumexp: Array,
    scale: float,
    is_causal: bool,
    dropout_p: float,
    order: Shape,
    packed: bool,
) -> tuple[Array, ...]:
    """If ``packed``, the one result holds all three gradients."""
    options = scale, is_causal, dropout_p, order, packed
    return on_cpu.backward(grad, query, key, value, mask, seed, result, logsumexp, *options)


@primitive(cuda=on_cuda.dropout_pattern)
def _attention_dropout_pattern(seed: Array, shape: Shape, p: float) -> Array:
    return on_cpu.dropout_pattern(seed, shape, p)


@pointwise(scores=lambda grad, mask, scale: grad * (mask * scale))
def _scale_and_mask(scores: Value, mask: Value, scale: Value) -> Value:
    return np.where(mask, scores * scale, -np.inf)


def weights_of(scores: Tensor, mask: Tensor | None, is_causal: bool, scale: float) -> Tensor:
    if is_causal:
        rows, columns = (arange(size, device=scores.device) for size in scores.shape[-2:])
        scores, scale = _scale_and_mask(scores, rows.unsqueeze(1) >= columns, scale), 1
    if mask is None:
        return (scores if is_causal else scores * scale).softmax(-1)
    scores = _scale_and_mask(scores, mask, scale) if mask.dtype is bool_ else scores * scale + mask
    # A query that may see nothing gets zeros, not NaN.
    blind = (scores == -math.inf).all(-1, keepdim=True)
    return scores.masked_fill(blind, 0).softmax(-1).masked_fill(blind, 0)


def dropped(weights: Tensor, seed: Tensor | None, p: float) -> Tensor:
    if seed is None:
        return weights
    return weights * _attention_dropout_pattern(seed, tuple(weights.shape), p) * kept_scale(p)


def repeated_heads(tensor: Tensor, heads: int) -> Tensor:
    *batch, own, length, size = tensor.shape
    if own == heads:
        return tensor
    return tensor.unsqueeze(-3).expand(*batch, own, heads // own, length, size).flatten(-4, -3)


def _summed_heads(grad: Tensor, heads: int) -> Tensor:
    return grad if grad.shape[1] == heads else grad.unflatten(1, (heads, -1)).sum(2)


class _Recomputed:
    """The weights and the gradient of the scores in tensor ops, so that both have a history."""

    def __init__(
        self,
        operands: tuple[Tensor, ...],
        mask: Tensor | None,
        seed: Tensor | None,
        scale: float,
        is_causal: bool,
        dropout_p: float,
    ) -> None:
        wide, heads = accumulator(operands[0].dtype), operands[0].shape[1]
        grad, query, key, value = (repeated_heads(each.to(wide), heads) for each in operands)
        weights = weights_of(query @ key.mT, mask, is_causal, scale)
        self.grad, self.query, self.key = grad, query, key
        self.weights = dropped(weights, seed, dropout_p)
        product = self.weights * (grad @ value.mT)
        self.grad_scores = product - weights * product.sum(-1, keepdim=True)


@attention.gradient("query", "key", "value")
@switched(autocast_cpu=None, autocast_cuda=None)
def _gradients(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    seed: Tensor | None,
    scale: float,
    is_causal: bool,
    dropout_p: float,
    order: Shape,
    needs: tuple[bool, ...],
) -> tuple[Tensor | None, ...]:
    operands = grad.permute(restoring(order)), query, key, value
    again, heads = _Recomputed(operands, mask, seed, scale, is_causal, dropout_p), key.shape[1]
    return (
        again.grad_scores @ again.key * scale if needs[0] else None,
        _summed_heads(again.grad_scores.mT @ again.query, heads) * scale if needs[1] else None,
        _summed_heads(again.weights.mT @ again.grad, heads) if needs[2] else None,
    )


@attention.gradient("mask")
@switched(autocast_cpu=None, autocast_cuda=None)
def _mask_gradient(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor,
    seed: Tensor | None,
    scale: float,
    is_causal: bool,
    dropout_p: float,
    order: Shape,
) -> Tensor:
    operands = grad.permute(restoring(order)), query, key, value
    return _Recomputed(operands, mask, seed, scale, is_causal, dropout_p).grad_scores


def _are_packed(query: Tensor, key: Tensor, value: Tensor, order: Shape) -> bool:
    """Whether they were cut from one projection, which has the heads of each in turn."""
    _, heads, length, size = query.shape
    return (
        order[2] == _INTERLEAVED
        and query._storage is key._storage is value._storage
        and key.shape[2:] == value.shape[2:] == (length, size)
        and key._offset == query._offset + heads * size
        and value._offset == key._offset + key.shape[1] * size
    )


def _fused_gradients(
    grad: Tensor,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    seed: Tensor | None,
    result: Tensor,
    logsumexp: Tensor,
    scale: float,
    is_causal: bool,
    dropout_p: float,
    order: Shape,
) -> tuple[Tensor, ...]:
    """Packed operands get packed gradients, which ``split`` and ``unbind`` need not join."""
    packed = _are_packed(query, key, value, order)
    options = scale, is_causal, dropout_p, order, packed
    stored = _attention_backward(grad, query, key, value, mask, seed, result, logsumexp, *options)
    grads = [each.permute(restoring(order)) for each in stored]
    if packed:
        grads = list(grads[0].split([each.shape[1] for each in (query, key, value)], 1))
    return tuple(map(as_own, grads))


attention.fused_gradient(("query", "key", "value"), _fused_gradients)


def _load(node: RuleNode, name: str) -> Any:
    """The result may be changed in place, as that of the composite may: then compute it again."""
    saved = node._values.get(name) if node._values and name == "result" else None
    if type(saved) is SavedTensor and saved.tensor._storage.version != saved.version:
        return attention(*map(node._load, attention.parameters))[0]
    return RuleNode._load(node, name)


attention.node_type._load = _load  # type: ignore[method-assign, assignment]
