"""A table of learned vectors."""

from __future__ import annotations

from typing import Any, Self

from ..._core.devices import DeviceLike
from ..._core.dtypes import DType
from ..._core.tensor import Tensor
from ..._ops.tensors.creation import empty
from .. import functional as F
from .. import init
from ..parameter import Parameter
from .module import Module, changed_settings

__all__ = ["Embedding"]


class Embedding(Module):
    """Looks up rows of ``weight``; see ``functional.embedding``. ``padding_idx`` starts at zero."""

    def __init__(
        self,
        num_embeddings: int,
        embedding_dim: int,
        padding_idx: int | None = None,
        max_norm: float | None = None,
        norm_type: float = 2.0,
        scale_grad_by_freq: bool = False,
        sparse: bool = False,
        _weight: Tensor | None = None,
        _freeze: bool = False,
        device: DeviceLike | None = None,
        dtype: DType | None = None,
    ) -> None:
        super().__init__()
        if sparse:
            raise NotImplementedError(
                "Embedding: sparse=True is not supported: gradients are dense"
            )
        if padding_idx is not None and not -num_embeddings <= padding_idx < num_embeddings:
            raise AssertionError(
                f"Padding_idx must be within num_embeddings, but got {padding_idx} for"
                f" {num_embeddings}"
            )
        self.num_embeddings, self.embedding_dim = num_embeddings, embedding_dim
        self.padding_idx = None if padding_idx is None else padding_idx % num_embeddings
        self.max_norm, self.norm_type = max_norm, norm_type
        self.scale_grad_by_freq, self.sparse = scale_grad_by_freq, sparse
        if _weight is None:
            self.weight = Parameter(
                empty(num_embeddings, embedding_dim, device=device, dtype=dtype)
            )
            self.reset_parameters()
        elif _weight.shape == (num_embeddings, embedding_dim):
            self.weight = Parameter(_weight)
        else:
            raise AssertionError(
                f"Shape of weight, {list(_weight.shape)}, does not match num_embeddings and"
                " embedding_dim"
            )
        self.requires_grad_(not _freeze)

    @classmethod
    def from_pretrained(
        cls, embeddings: Tensor, freeze: bool = True, *args: Any, **kwargs: Any
    ) -> Self:
        """A table that shares the memory of ``embeddings``. ``padding_idx`` etc. follow."""
        if embeddings.ndim != 2:
            raise AssertionError("Embeddings parameter is expected to be 2-dimensional")
        kwargs |= {"_weight": embeddings, "_freeze": freeze}
        return cls(len(embeddings), embeddings.shape[1], *args, **kwargs)

    def reset_parameters(self) -> None:
        """Draw the vectors from the standard normal distribution."""
        init.normal_(self.weight)
        if self.padding_idx is not None:
            self.weight.detach()[self.padding_idx] = 0

    def forward(self, input: Tensor) -> Tensor:
        return F.embedding(
            input,
            self.weight,
            self.padding_idx,
            self.max_norm,
            self.norm_type,
            self.scale_grad_by_freq,
        )

    def extra_repr(self) -> str:
        return f"{self.num_embeddings}, {self.embedding_dim}" + changed_settings(
            self, padding_idx=None, max_norm=None, norm_type=2, scale_grad_by_freq=False
        )
