"""Scaled dot-product attention."""

from __future__ import annotations

import math
from typing import Any

from ..._backends.attention import HEADS_FIRST, MAX_HEAD_SIZE, restoring
from ..._backends.layout import broadcast_shapes, broadcasts_to
from ..._backends.types import Shape
from ..._core import autocast
from ..._core.dtypes import accumulator, bool_, float16, float32
from ..._core.history import is_constant
from ..._core.modes import switched
from ..._core.tensor import Tensor
from ..._core.views import as_own
from ...autograd._abridging import abridged
from ..checks import check_alike, check_floating, check_tensors
from ..random.generator import draw_seed, with_state
from .fused_attention import attention, dropped, repeated_heads, weights_of

__all__ = ["scaled_dot_product_attention"]

_NAME = "scaled_dot_product_attention"


def _check(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None, p: float) -> None:
    check_floating(_NAME, query)
    check_alike(_NAME, query, key, value)
    q, k, v = query._array.shape, key._array.shape, value._array.shape
    if min(len(q), len(k), len(v)) < 2 or q[-1] != k[-1] or k[-2] != v[-2]:
        raise RuntimeError(
            f"{_NAME}: expected query (..., L, E), key (..., S, E) and value (..., S, V), but got "
            f"{list(q)}, {list(k)} and {list(v)}"
        )
    if mask is not None:
        check_tensors(_NAME, mask)
        if mask.dtype not in (bool_, float32, query.dtype):
            raise RuntimeError(
                f"{_NAME}: Expected attn_mask dtype to be bool or float or to match query dtype "
                f"{query.dtype}, but got {mask.dtype}"
            )
    if not 0 <= p <= 1:
        raise RuntimeError(f"{_NAME}: dropout probability has to be between 0 and 1, but got {p}")


def _batch_shape(name: str, tensor: Tensor, query: Tensor, enable_gqa: bool) -> Shape:
    """The dimensions before the last two, as if each query head had a head of ``tensor``."""
    if not enable_gqa:
        return tensor._array.shape[:-2]  # type: ignore[no-any-return]
    own, heads = tensor.size(-3), query.size(-3)
    if own != heads and (not own or heads % own):
        raise RuntimeError(f"{_NAME}: the {own} heads of {name} must divide the {heads} of query")
    return (*tensor.shape[:-3], heads)


def _heads(tensor: Tensor) -> int:
    shape: Shape = tensor._array.shape
    return shape[-3] if len(shape) > 2 else 1


def _four_dimensional(tensor: Tensor, outer: Shape, heads: int) -> Tensor:
    """``tensor`` with one dimension for all of ``outer``, and with ``heads`` heads."""
    if len(outer) == 1 and tensor._array.shape[:-2] == (*outer, heads):
        return tensor
    if _heads(tensor) > 1:
        tensor = repeated_heads(tensor, heads)
    inner = heads, *tensor.shape[-2:]
    if tensor.shape != (*outer, *inner):
        tensor = tensor.expand(*outer, *inner)
    return tensor if len(outer) == 1 else tensor.reshape(math.prod(outer), *inner)


def _four_dimensional_mask(mask: Tensor, outer: Shape) -> Tensor:
    """Its dimensions of size one stay, for the kernels to broadcast."""
    inner = (1, 1, 1, *mask.shape)[-3:]
    if len(outer) > 1 and math.prod(mask.shape[:-3]) > 1:
        mask = mask.expand(*outer, *inner)
    return mask if mask.ndim == 4 else mask.reshape(-1, *inner)


def _lowered_mask(mask: Any) -> Any:
    """Autocast would write out all of an expanded mask."""
    if not (isinstance(mask, Tensor) and autocast.is_autocast_enabled(mask.device.type)):
        return mask
    if 0 not in mask.stride() or not is_constant(mask):
        return autocast.lowered(mask)[0]
    distinct = mask[tuple([slice(None if stride else 1) for stride in mask.stride()])]
    (lowered,) = autocast.lowered(distinct)
    return mask if lowered is distinct else lowered.expand(mask.shape)


def _memory_order(query: Tensor) -> Shape:
    """The dimensions of ``query`` from the outermost in memory, with the features last."""
    strides = query.stride()
    if query.ndim != 4 or 0 in strides or query.is_contiguous():
        return HEADS_FIRST
    return (*sorted(range(3), key=lambda dim: -strides[dim]), 3)


def scaled_dot_product_attention(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attn_mask: Tensor | None = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: Tensor | float | None = None,
    enable_gqa: bool = False,
) -> Tensor:
    """``softmax(query @ key.mT * scale + mask) @ value``, over the last two dimensions.

    A boolean ``attn_mask`` is true where attention is allowed; any other is added to the scores.
    ``is_causal`` hides later positions, besides whatever the mask hides.
    ``scale`` defaults to one over the root of the head size. With ``enable_gqa``, groups of query
    heads (dimension -3) share a key and value head.

    For heads of up to 128 features, memory is linear in the sequence length, first derivatives
    included. The result of a 4-D ``query`` is laid out like it, so merging the heads again
    copies nothing.
    """
    args = query, key, value, attn_mask, dropout_p, is_causal, scale, enable_gqa
    if dropout_p and isinstance(query, Tensor) and query.is_cuda:
        return with_state("attention", query._device, None, lambda state: _attend(*args, state))
    return _attend(*args, None)


@abridged
def _attend(
    query: Tensor,
    key: Tensor,
    value: Tensor,
    mask: Tensor | None,
    dropout_p: float,
    is_causal: bool,
    scale: Tensor | float | None,
    enable_gqa: bool,
    state: Tensor | None,
) -> Tensor:
    """A recipe can draw only from a generator's ``state`` that is among its arguments."""
    query, key, value = autocast.lowered(query, key, value)
    mask = _lowered_mask(mask)
    _check(query, key, value, mask, dropout_p)
    (queries, size), (keys, value_size) = query._array.shape[-2:], value._array.shape[-2:]
    scored = broadcast_shapes(
        _NAME, [query._array.shape[:-2], _batch_shape("key", key, query, enable_gqa)]
    )
    batch = broadcast_shapes(_NAME, [scored, _batch_shape("value", value, query, enable_gqa)])
    if mask is not None and not broadcasts_to(mask.shape, (*scored, queries, keys)):
        raise RuntimeError(
            f"{_NAME}: attn_mask of shape {list(mask.shape)} does not broadcast to the scores of "
            f"shape {[*scored, queries, keys]}"
        )
    if isinstance(scale, Tensor):  # it may be learned
        query, scale = (query * scale).to(query.dtype), 1.0
    scale = 1 / math.sqrt(size or 1) if scale is None else float(scale)
    p, seed = float(dropout_p), None
    if p:
        seed = (
            with_state("attention", query.device, None, draw_seed)
            if state is None
            else draw_seed(state)
        )

    if max(size, value_size) > MAX_HEAD_SIZE or 0 in (*batch, queries, keys, size, value_size):
        if enable_gqa:
            key, value = (repeated_heads(each, batch[-1]) for each in (key, value))
        wide = accumulator(query.dtype)  # scores overflow float16, and bfloat16 blurs them
        with switched(autocast_cpu=None, autocast_cuda=None):
            weights = weights_of(query.to(wide) @ key.to(wide).mT, mask, is_causal, scale)
            # Under a loss scale, the gradient of the weights would overflow float16 too.
            mixed = wide if value.dtype is float16 and weights.requires_grad else value.dtype
            result = dropped(weights, seed, p).to(mixed) @ value.to(mixed)
            return result.to(value.dtype)

    order = _memory_order(query) if len(batch) == 2 else HEADS_FIRST
    if scale <= 0:  # the kernels look for the largest score before they scale it
        query, scale = (-query, -scale) if scale else (query * 0, 1.0)
    outer, key_heads = batch[:-1], math.lcm(_heads(key), _heads(value))
    query = _four_dimensional(query, outer, batch[-1] if batch else 1)
    key, value = (_four_dimensional(each, outer, key_heads) for each in (key, value))
    if mask is not None:
        mask = _four_dimensional_mask(mask if mask.ndim else mask.to(query.device), outer)
    result, _ = attention(query, key, value, mask, seed, scale, bool(is_causal), p, order)
    if order != HEADS_FIRST:
        result = result.permute(restoring(order))
    return as_own(result if len(batch) == 2 else result.view(*batch, queries, value_size))
