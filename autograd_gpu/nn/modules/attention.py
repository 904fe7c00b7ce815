"""Multi-head attention."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..._core.devices import DeviceLike
from ..._core.dtypes import DType, bool_
from ..._core.tensor import Tensor
from ..._ops.shapes.joining import cat
from ..._ops.tensors.creation import empty
from .. import functional as F
from .. import init
from ..parameter import Parameter
from .linear import Linear
from .module import Module

__all__ = ["MultiheadAttention"]


def _additive(name: str, mask: Tensor, shapes: Sequence[tuple[int, ...]], dtype: DType) -> Tensor:
    """``mask`` as a term of the scores."""
    if mask.shape not in shapes:
        raise RuntimeError(
            f"The shape of the {mask.ndim}D {name} is {tuple(mask.shape)}, but should be"
            f" {' or '.join(map(str, shapes))}."
        )
    if mask.dtype is bool_:
        return mask.new_zeros(mask.shape, dtype=dtype).masked_fill(mask, -math.inf)
    if not mask.is_floating_point():
        raise AssertionError(f"only bool and floating types of {name} are supported")
    return mask


class MultiheadAttention(Module):
    """Projects queries, keys and values, attends in ``num_heads`` heads, and projects the result.

    Inputs are ``(length, batch, features)``, have their batch first if ``batch_first``, or have
    none. ``add_bias_kv`` appends a learned key and value, and ``add_zero_attn`` a zero one.
    """

    def __init__(
        self,
        embed_dim: int,
        num_heads: int,
        dropout: float = 0.0,
        bias: bool = True,
        add_bias_kv: bool = False,
        add_zero_attn: bool = False,
        kdim: int | None = None,
        vdim: int | None = None,
        batch_first: bool = False,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        if embed_dim <= 0 or num_heads <= 0:
            raise ValueError(
                f"embed_dim and num_heads must be greater than 0, got {embed_dim} and {num_heads}"
            )
        if embed_dim % num_heads:
            raise AssertionError(
                f"embed_dim must be divisible by num_heads, got {embed_dim} and {num_heads}"
            )
        self.embed_dim, self.num_heads, self.head_dim = embed_dim, num_heads, embed_dim // num_heads
        self.kdim, self.vdim = kdim or embed_dim, vdim or embed_dim
        self.dropout, self.add_zero_attn, self.batch_first = dropout, add_zero_attn, batch_first
        joint = self.kdim == self.vdim == embed_dim
        for name, wanted, shape in (
            ("in_proj_weight", joint, (3 * embed_dim, embed_dim)),
            ("q_proj_weight", not joint, (embed_dim, embed_dim)),
            ("k_proj_weight", not joint, (embed_dim, self.kdim)),
            ("v_proj_weight", not joint, (embed_dim, self.vdim)),
            ("in_proj_bias", bias, (3 * embed_dim,)),
            ("bias_k", add_bias_kv, (1, 1, embed_dim)),
            ("bias_v", add_bias_kv, (1, 1, embed_dim)),
        ):
            parameter = Parameter(empty(shape, device=device, dtype=dtype)) if wanted else None
            self.register_parameter(name, parameter)
        self.out_proj = Linear(embed_dim, embed_dim, bias, device, dtype)
        self._reset_parameters()

    def _reset_parameters(self) -> None:
        separate = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        for fill, parameters in (
            (init.xavier_uniform_, (self.in_proj_weight, *separate)),
            (init.xavier_normal_, (self.bias_k, self.bias_v)),
            (init.zeros_, (self.in_proj_bias, getattr(self.out_proj, "bias", None))),
        ):
            for parameter in parameters:
                if parameter is not None:
                    fill(parameter)

    def _projected(self, query: Tensor, key: Tensor, value: Tensor) -> Sequence[Tensor]:
        weight, bias = self.in_proj_weight, self.in_proj_bias
        if weight is not None and query is key is value:
            return F.linear(query, weight, bias).chunk(3, -1)
        separate = self.q_proj_weight, self.k_proj_weight, self.v_proj_weight
        weights = separate if weight is None else weight.chunk(3)
        biases = [None] * 3 if bias is None else bias.chunk(3)
        return list(map(F.linear, (query, key, value), weights, biases))

    def _heads(self, tensor: Tensor) -> Tensor:
        """The layout of the inputs as ``(batch, heads, length, head_dim)``."""
        split = tensor.unflatten(-1, (self.num_heads, self.head_dim))
        if tensor.ndim == 2:
            return split.transpose(0, 1).unsqueeze(0)
        return split.transpose(1, 2) if self.batch_first else split.permute(1, 2, 0, 3)

    def _merged(self, heads: Tensor, batched: bool) -> Tensor:
        if not batched:
            return heads[0].transpose(0, 1).flatten(-2)
        return (heads.transpose(1, 2) if self.batch_first else heads.permute(2, 0, 1, 3)).flatten(
            -2
        )

    def _extended(self, heads: Tensor, learned: Tensor | None) -> Tensor:
        shape = (*heads.shape[:2], 1, self.head_dim)
        parts = [heads]
        if learned is not None:
            parts.append(self._heads(learned).to(heads.dtype).expand(shape))
        if self.add_zero_attn:
            parts.append(heads.new_zeros(shape))
        return cat(parts, 2) if len(parts) > 1 else heads

    def _mask(
        self, padding: Tensor | None, pairs: Tensor | None, query: Tensor, keys: int, batched: bool
    ) -> Tensor | None:
        batch, heads, queries, _ = query.shape
        if pairs is not None:
            shapes = [(queries, keys), (batch * heads, queries, keys)]
            pairs = _additive("attn_mask", pairs, shapes, query.dtype)
            pairs = pairs if pairs.ndim == 2 else pairs.unflatten(0, (batch, heads))
        if padding is None:
            return pairs
        shape = (batch, keys) if batched else (keys,)
        padding = _additive("key_padding_mask", padding, [shape], query.dtype)
        padding = padding.reshape(batch, 1, 1, keys)
        return padding if pairs is None else pairs + padding

    def _check_inputs(self, query: Tensor, key: Tensor, value: Tensor) -> None:
        batch = 0 if self.batch_first else 1
        if not (
            query.ndim == key.ndim == value.ndim in (2, 3)
            and key.shape[:-1] == value.shape[:-1]
            and (query.ndim == 2 or query.shape[batch] == key.shape[batch])
            and [each.shape[-1] for each in (query, key, value)]
            == [self.embed_dim, self.kdim, self.vdim]
        ):
            raise AssertionError(
                "MultiheadAttention: expected a 2-D or 3-D query, key and value of one batch size,"
                f" with {self.embed_dim}, {self.kdim} and {self.vdim} features, but got"
                f" {list(query.shape)}, {list(key.shape)} and {list(value.shape)}"
            )

    def forward(
        self,
        query: Tensor,
        key: Tensor,
        value: Tensor,
        key_padding_mask: Tensor | None = None,
        need_weights: bool = True,
        attn_mask: Tensor | None = None,
        average_attn_weights: bool = True,
        is_causal: bool = False,
    ) -> tuple[Tensor, Tensor | None]:
        """The output and, if ``need_weights``, the attention weights.

        A boolean mask is true where attention is forbidden; any other is added to the scores.
        ``is_causal`` promises that ``attn_mask`` is the causal mask, so that it need not be read.
        """
        self._check_inputs(query, key, value)
        if is_causal and attn_mask is None:
            raise RuntimeError(
                "Need attn_mask if specifying the is_causal hint. Make one with"
                " Transformer.generate_square_subsequent_mask."
            )
        batched, dropout = query.ndim == 3, self.dropout if self.training else 0.0
        query, key, value = map(self._heads, self._projected(query, key, value))
        given = key.shape[2]
        key, value = self._extended(key, self.bias_k), self._extended(value, self.bias_v)
        added = key.shape[2] - given
        is_causal = is_causal and key_padding_mask is None and not (need_weights or added)
        mask = None if is_causal else self._mask(key_padding_mask, attn_mask, query, given, batched)
        if mask is not None and added:
            mask = cat([mask, mask.new_zeros((*mask.shape[:-1], added))], -1)
        if not need_weights:
            heads = F.scaled_dot_product_attention(query, key, value, mask, dropout, is_causal)
            return self.out_proj(self._merged(heads, batched)), None
        scores = (query / math.sqrt(self.head_dim)) @ key.mT
        weights = F.dropout((scores if mask is None else scores + mask).softmax(-1), dropout)
        output = self.out_proj(self._merged(weights.to(value.dtype) @ value, batched))
        weights = weights.mean(1) if average_attn_weights else weights
        return output, weights if batched else weights[0]
