"""The blocks of a transformer."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, ClassVar

from ..._core.devices import DeviceLike
from ..._core.dtypes import DType
from ..._core.tensor import Tensor
from .. import functional as F
from .attention import MultiheadAttention
from .dropout import Dropout
from .layer_norm import LayerNorm
from .linear import Linear
from .module import Module

__all__ = ["TransformerDecoderLayer", "TransformerEncoderLayer"]

Activation = str | Callable[[Tensor], Tensor]
_ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {"relu": F.relu, "gelu": F.gelu}


def _attend(
    attention: Module,
    input: Tensor,
    memory: Tensor,
    mask: Tensor | None,
    padding: Tensor | None,
    is_causal: bool,
) -> Any:
    return attention(
        input,
        memory,
        memory,
        key_padding_mask=padding,
        need_weights=False,
        attn_mask=mask,
        is_causal=is_causal,
    )[0]


class _Block(Module):
    _attention_names: ClassVar[tuple[str, ...]]

    def __init__(
        self,
        d_model: int,
        nhead: int,
        dim_feedforward: int = 2048,
        dropout: float = 0.1,
        activation: Activation = F.relu,
        layer_norm_eps: float = 1e-5,
        batch_first: bool = False,
        norm_first: bool = False,
        bias: bool = True,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        if isinstance(activation, str) and activation not in _ACTIVATIONS:
            raise RuntimeError(f"activation should be relu/gelu, not {activation}")
        options: dict[str, Any] = {"bias": bias, "device": device, "dtype": dtype}
        for name in self._attention_names:
            attention = MultiheadAttention(
                d_model, nhead, dropout, batch_first=batch_first, **options
            )
            self.add_module(name, attention)
        self.linear1 = Linear(d_model, dim_feedforward, **options)
        self.dropout = Dropout(dropout)
        self.linear2 = Linear(dim_feedforward, d_model, **options)
        branches = range(1, len(self._attention_names) + 2)
        for number in branches:
            self.add_module(f"norm{number}", LayerNorm(d_model, layer_norm_eps, **options))
        for number in branches:
            self.add_module(f"dropout{number}", Dropout(dropout))
        self.norm_first = norm_first
        self.activation = _ACTIVATIONS[activation] if isinstance(activation, str) else activation

    # Programs override the branches to change a layer, so those have PyTorch's private names.
    def _sa_block(
        self,
        x: Tensor,
        attn_mask: Tensor | None,
        key_padding_mask: Tensor | None,
        is_causal: bool = False,
    ) -> Any:
        return self.dropout1(_attend(self.self_attn, x, x, attn_mask, key_padding_mask, is_causal))

    def _ff_block(self, x: Tensor) -> Any:
        last_dropout = getattr(self, f"dropout{len(self._attention_names) + 1}")
        return last_dropout(self.linear2(self.dropout(self.activation(self.linear1(x)))))

    def _residuals(self, stream: Tensor, *branches: Callable[[Tensor], Tensor]) -> Tensor:
        for number, branch in enumerate(branches, 1):
            norm = getattr(self, f"norm{number}")
            stream = (
                stream + branch(norm(stream)) if self.norm_first else norm(stream + branch(stream))
            )
        return stream


class TransformerEncoderLayer(_Block):
    """Self-attention and a feed-forward network, each with a residual connection and a norm.

    The norm comes after the sum, or with ``norm_first`` before the branch. Layouts and masks are
    those of ``MultiheadAttention``.
    """

    _attention_names = ("self_attn",)

    def forward(
        self,
        src: Tensor,
        src_mask: Tensor | None = None,
        src_key_padding_mask: Tensor | None = None,
        is_causal: bool = False,
    ) -> Tensor:
        return self._residuals(
            src,
            lambda x: self._sa_block(x, src_mask, src_key_padding_mask, is_causal=is_causal),
            self._ff_block,
        )


class TransformerDecoderLayer(_Block):
    """Like ``TransformerEncoderLayer``, with attention to ``memory`` after the self-attention."""

    _attention_names = ("self_attn", "multihead_attn")

    def forward(
        self,
        tgt: Tensor,
        memory: Tensor,
        tgt_mask: Tensor | None = None,
        memory_mask: Tensor | None = None,
        tgt_key_padding_mask: Tensor | None = None,
        memory_key_padding_mask: Tensor | None = None,
        tgt_is_causal: bool = False,
        memory_is_causal: bool = False,
    ) -> Tensor:
        memory_masks = memory_mask, memory_key_padding_mask, memory_is_causal
        return self._residuals(
            tgt,
            lambda x: self._sa_block(x, tgt_mask, tgt_key_padding_mask, tgt_is_causal),
            lambda x: self._mha_block(x, memory, *memory_masks),
            self._ff_block,
        )

    def _mha_block(
        self,
        x: Tensor,
        mem: Tensor,
        attn_mask: Tensor | None,
        key_padding_mask: Tensor | None,
        is_causal: bool = False,
    ) -> Any:
        masks = attn_mask, key_padding_mask, is_causal
        return self.dropout2(_attend(self.multihead_attn, x, mem, *masks))
