"""Calls of attention that cross the edges of every tile, and what they should return."""

import math
from typing import NamedTuple

import numpy as np

import autograd_gpu as torch
import autograd_gpu.nn.functional as F
from support.compare import assert_results_close


class Case(NamedTuple):
    queries: int
    keys: int
    size: int
    value_size: int | None = None
    heads: tuple[int, int] = (1, 1)  # of query, and of key and value
    batch: int = 1
    causal: bool = False
    mask: str | None = None  # "bool", "padding", or "added" in the operands' dtype or in "float32"
    dropout: float = 0.0

    def __str__(self):
        given = [f"{k}={v}" for k, v in self._asdict().items() if v != self._field_defaults.get(k)]
        return ",".join(given).replace(" ", "")

    def tensors(self, dtype, device):
        """Query, key, value, the result's gradient and the mask, with the heads interleaved."""
        rng, wide = np.random.default_rng(0), self.value_size or self.size
        shapes = [
            (self.queries, self.heads[0], self.size),
            (self.keys, self.heads[1], self.size),
            (self.keys, self.heads[1], wide),
            (self.queries, self.heads[0], wide),
        ]
        tensors = [
            torch.tensor(rng.normal(size=(self.batch, *shape))).to(device, dtype).transpose(1, 2)
            for shape in shapes
        ]
        for each in tensors[:3]:
            each.requires_grad_()
        if self.mask is None:
            return *tensors, None
        is_padding = self.mask == "padding"
        shape = (self.batch, 1, 1) if is_padding else (self.heads[0], self.queries)
        visible = rng.random((*shape, self.keys)) < 0.6
        if not is_padding and self.queries > 1:
            visible[:, 0] = False  # a query that sees nothing
            visible[:, -1, :-1] = False  # and one that sees nothing until the last tile
        if self.mask in ("bool", "padding"):
            return *tensors, torch.tensor(visible, device=device)
        added = np.where(visible, rng.normal(size=visible.shape), -np.inf)
        return *tensors, torch.tensor(added).to(
            device, torch.float32 if self.mask == "float32" else dtype
        )

    def attend(self, query, key, value, mask):
        return F.scaled_dot_product_attention(
            query, key, value, mask, self.dropout, self.causal, enable_gqa=True
        )

    def _kept(self):
        """What dropout does to each weight: attend evenly, to values that tell the keys apart."""
        zeros = torch.zeros(self.batch, self.heads[0], max(self.queries, self.keys), 1).double()
        operands = zeros[:, :, : self.queries], zeros[:, :, : self.keys], torch.eye(self.keys)
        torch.manual_seed(1)
        kept = F.scaled_dot_product_attention(
            *map(torch.Tensor.double, operands), None, self.dropout
        )
        return (kept != 0).double() / (1 - self.dropout)

    def expected(self, dtype):
        """The result and the three gradients, from the definition, in float64."""
        *operands, grad, mask = self.tensors(dtype, "cpu")
        query, key, value = operands = [x.detach().double().requires_grad_() for x in operands]
        key, value = (x.repeat_interleave(self.heads[0] // self.heads[1], 1) for x in (key, value))
        weights = (query @ key.mT / math.sqrt(self.size)).exp()
        weights = weights.tril() if self.causal else weights
        if mask is not None:
            weights = weights * (mask if mask.dtype is torch.bool else mask.double().exp())
        weights = weights / weights.sum(-1, keepdim=True).clamp_min(1e-100)
        result = (weights * self._kept() if self.dropout else weights) @ value
        return result, *torch.autograd.grad(result, operands, grad.double())

    def differentiate(self, query, key, value, grad, mask):
        result = self.attend(query, key, value, mask)
        return result, *torch.autograd.grad(result, (query, key, value), grad)

    def check(self, dtype, device):
        tensors = self.tensors(dtype, device)
        torch.manual_seed(1)
        name = str(dtype).rpartition(".")[2]
        assert_results_close(
            self.differentiate(*tensors), self.expected(dtype), name, 2, f"{self} {name}"
        )
