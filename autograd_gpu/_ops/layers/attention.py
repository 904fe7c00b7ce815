"""Scaled dot-product attention."""

from __future__ import annotations

import math

import numpy as np

from ..._backends.layout import broadcasts_to
from ..._core import autocast
from ..._core.dtypes import accumulator, bool_, float32
from ..._core.modes import switched
from ..._core.tensor import Tensor
from ..checks import check_alike, check_floating
from ..declare import Value, pointwise
from ..tensors.creation import arange
from .dropout import drop

__all__ = ["scaled_dot_product_attention"]


@pointwise(scores=lambda grad, mask, scale: grad * (mask * scale))
def _scale_and_mask(scores: Value, mask: Value, scale: Value) -> Value:
    return np.where(mask, scores * scale, -np.inf)


def _shared_heads(name: str, tensor: Tensor, heads: int) -> Tensor:
    own = tensor.size(-3)
    if own == heads:
        return tensor
    if heads % own:
        raise RuntimeError(
            f"scaled_dot_product_attention: the {own} heads of {name} must divide the {heads} of"
            " query"
        )
    repeated = tensor.unsqueeze(-3).expand(*tensor.shape[:-2], heads // own, *tensor.shape[-2:])
    return repeated.flatten(-4, -3)


def _weights(scores: Tensor, mask: Tensor | None, is_causal: bool, scale: float) -> Tensor:
    if is_causal:
        rows, columns = (arange(size, device=scores.device) for size in scores.shape[-2:])
        scores, scale = _scale_and_mask(scores, rows.unsqueeze(1) >= columns, scale), 1
    if mask is None:
        return (scores if is_causal else scores * scale).softmax(-1)
    if not broadcasts_to(mask.shape, scores.shape):
        raise RuntimeError(
            f"scaled_dot_product_attention: attn_mask of shape {list(mask.shape)} does not "
            f"broadcast to the scores of shape {list(scores.shape)}"
        )
    scores = _scale_and_mask(scores, mask, scale) if mask.dtype is bool_ else scores * scale + mask
    # A query that may see nothing gets zeros, not NaN.
    blind = (scores == -math.inf).all(-1, keepdim=True)
    return scores.masked_fill(blind, 0).softmax(-1).masked_fill(blind, 0)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """``softmax(query @ key.mT * scale + mask) @ value``, over the last two dimensions.

    A boolean ``attn_mask`` is true where attention is allowed; any other is added to the scores.
    ``is_causal`` hides later positions, besides whatever the mask hides.
    ``scale`` defaults to one over the root of the head size. With ``enable_gqa``, groups of query
    heads (dimension -3) share a key and value head. Memory is quadratic in the sequence length.
    """
    name = "scaled_dot_product_attention"
    query, key, value, attn_mask = autocast.lowered(query, key, value, attn_mask)
    check_floating(name, query)
    check_alike(name, query, key, value)
    if (
        min(query.ndim, key.ndim, value.ndim) < 2
        or query.shape[-1] != key.shape[-1]
        or key.shape[-2] != value.shape[-2]
    ):
        raise RuntimeError(
            f"{name}: expected query (..., L, E), key (..., S, E) and value (..., S, V), but got "
            f"{list(query.shape)}, {list(key.shape)} and {list(value.shape)}"
        )
    if attn_mask is not None and attn_mask.dtype not in (bool_, float32, query.dtype):
        raise RuntimeError(
            f"{name}: Expected attn_mask dtype to be bool or float or to match query dtype "
            f"{query.dtype}, but got {attn_mask.dtype}"
        )
    if not 0 <= dropout_p <= 1:
        raise RuntimeError(
            f"{name}: dropout probability has to be between 0 and 1, but got {dropout_p}"
        )
    if enable_gqa:
        key, value = (
            _shared_heads("key", key, query.size(-3)),
            _shared_heads("value", value, query.size(-3)),
        )
    scale = 1 / math.sqrt(query.shape[-1] or 1) if scale is None else scale
    wide = accumulator(query.dtype)  # scores overflow float16, and bfloat16 blurs them
    with switched(autocast_cpu=None, autocast_cuda=None):
        weights = _weights(query.to(wide) @ key.to(wide).mT, attn_mask, is_causal, scale)
        weights = drop(name, weights, weights.shape, dropout_p, training=True, inplace=False)
        return weights.to(value.dtype) @ value
