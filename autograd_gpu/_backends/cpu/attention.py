"""Attention in NumPy, a block of scores at a time, so that memory is linear in the length.

A block is ``(batch, key head, query head of its group, key, query)``, and lies in memory with the
keys outermost: NumPy reduces and broadcasts several times faster along that than along short rows.
"""

import functools
import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from ..attention import Gradients, dropout_threshold, kept_scale, restoring, stored_shape
from ..types import BOOL, Array, ArrayType, Shape
from .arrays import narrow, widen

_BLOCK_SCORES = 1 << 17  # so that a block stays in the L2 cache
_BLOCK_QUERIES = 128


def _kept(seed: Array, heads: Array, queries: Array, keys: Array, length: int, p: float) -> Array:
    """Whether dropout keeps the weights at these indices, in heads that have ``length`` keys.

    SplitMix64 gives each head two words, which key a 32-bit hash of the position. So any kernel
    can decide any weight on its own, in whatever order it meets them.
    """
    word = seed.view(np.uint64) + heads.astype(np.uint64) * 0x9E3779B97F4A7C15
    word = (word ^ word >> 30) * 0xBF58476D1CE4E5B9
    word = (word ^ word >> 27) * 0x94D049BB133111EB
    word ^= word >> 31
    start, salt = word.astype(np.uint32), (word >> 32).astype(np.uint32)
    x = start + (queries * length).astype(np.uint32) * 0x9E3779B9
    x = x + keys.astype(np.uint32) * 0x9E3779B9
    x ^= x >> 16
    x *= 0x21F0AAAD
    x ^= x >> 15
    x ^= salt
    x *= 0x735A2D97
    return x >= dropout_threshold(p)


def dropout_pattern(seed: Array, shape: Shape, p: float) -> Array:
    """Which of the weights of ``shape`` dropout keeps."""
    heads, queries, keys = np.indices((math.prod(shape[:-2]), *shape[-2:]), sparse=True)
    return _kept(seed, heads, queries, keys, shape[-1], p).reshape(shape)


class _Block(NamedTuple):
    """Indices into operands whose heads are grouped."""

    queries: tuple[slice, ...]
    keys: tuple[slice, ...]


def _grouped(array: Array, key_heads: int) -> Array:
    batches, heads, *rest = array.shape
    return array.reshape(batches, min(key_heads, heads), -1, *rest)


def _slices(size: int, step: int) -> list[slice]:
    step = max(step, 1)
    return [slice(start, min(start + step, size)) for start in range(0, size, step)]


def _limits(visible: Array, dtype: ArrayType) -> Array:
    """``fmin`` with these keeps the visible scores, and makes any other -inf, even a NaN."""
    return np.where(visible, dtype.type(np.nan), dtype.type(-np.inf))


@functools.lru_cache(maxsize=8)
def _causal_limits(keys: int, queries: int, dtype: ArrayType) -> Array:
    return _limits(np.arange(keys)[:, None] <= np.arange(queries), dtype)


def _dot_products(by_key: Array, by_query: Array) -> Array:
    """A block, from ``(..., key, feature)`` and ``(..., feature, query)``."""
    *heads, _, queries = by_query.shape
    out = np.empty((by_key.shape[-2], *heads, queries), by_key.dtype)
    return np.matmul(by_key, by_query, out=out.transpose(1, 2, 3, 0, 4))


class _Scores:
    """The blocks of one call."""

    def __init__(
        self, query: Array, key: Array, mask: Array | None, scale: float, is_causal: bool
    ) -> None:
        self.query, self.key = (_grouped(widen(each), key.shape[1]) for each in (query, key))
        self._scale, self._is_causal, self._mask = scale, is_causal, mask
        if mask is not None:
            self._mask = _grouped(mask, key.shape[1])

    def blocks(self) -> Iterator[_Block]:
        batches, key_heads, group, queries, _ = self.query.shape
        keys, whole = self.key.shape[3], slice(None)
        heads = _BLOCK_SCORES // (group * min(queries, _BLOCK_QUERIES) * keys)
        for batch, head, rows in itertools.product(
            _slices(batches, heads // key_heads),
            _slices(key_heads, heads),
            _slices(queries, _BLOCK_QUERIES),
        ):
            in_sight = slice(0, min(keys, rows.stop) if self._is_causal else keys)
            yield _Block((batch, head, whole, rows), (batch, head, whole, in_sight))

    def of(self, block: _Block) -> Array:
        scaled = np.multiply(self.query[block.queries].mT, self._scale, order="C")
        scores = _dot_products(self.key[block.keys], scaled)
        if self._mask is not None:
            index = zip((*block.queries, block.keys[3]), self._mask.shape, strict=True)
            mask = self._mask[tuple([part if size > 1 else slice(None) for part, size in index])]
            mask = np.ascontiguousarray(mask.mT)
            if mask.dtype == BOOL:
                np.fmin(scores, _limits(mask, scores.dtype), out=scores)
            else:
                scores += widen(mask)
        if self._is_causal:
            corner = scores[..., block.queries[3].start :, :]
            np.fmin(corner, _causal_limits(*corner.shape[-2:], scores.dtype), out=corner)
        return scores

    def kept(self, block: _Block, seed: Array, p: float) -> Array:
        heads = np.arange(math.prod(self.query.shape[:3])).reshape(*self.query.shape[:3], 1)
        queries = np.arange(block.queries[3].start, block.queries[3].stop)
        keys = np.arange(block.keys[3].stop).reshape(-1, 1, 1, 1, 1)
        kept = _kept(seed, heads[block.queries[:3]], queries, keys, self.key.shape[3], p)
        return kept.transpose(1, 2, 3, 0, 4)


def forward(
    query: Array,
    key: Array,
    value: Array,
    mask: Array | None,
    seed: Array | None,
    scale: float,
    is_causal: bool,
    dropout_p: float,
    order: Shape,
) -> tuple[Array, Array]:
    """The result, stored in ``order``, and the two terms of each query's log-sum-exp."""
    batches, heads, queries, _ = query.shape
    key_heads, scores = key.shape[1], _Scores(query, key, mask, scale, is_causal)
    value = _grouped(widen(value), key_heads)
    stored = np.empty(stored_shape((batches, heads, queries, value.shape[4]), order), value.dtype)
    logsumexp = np.empty((batches, heads, 2, queries), value.dtype)
    result = _grouped(stored.transpose(restoring(order)), key_heads)
    largest, totals = (_grouped(logsumexp[:, :, term], key_heads) for term in range(2))
    for block in scores.blocks():
        weights = scores.of(block)
        top = weights.max(3, keepdims=True)
        is_blind = top == -np.inf  # a query that may see nothing gets zeros
        top[is_blind] = 0
        weights -= top
        np.exp(weights, out=weights)
        total = weights.sum(3, keepdims=True)
        total[is_blind] = 1
        largest[block.queries], totals[block.queries] = top[..., 0, :], total[..., 0, :]
        weights *= kept_scale(dropout_p) / total
        if seed is not None:
            weights *= scores.kept(block, seed, dropout_p)
        np.matmul(weights.mT, value[block.keys], out=result[block.queries])
    np.log(totals, out=totals)
    return narrow(stored, query.dtype), logsumexp


def _add_product(total: Array, weights: Array, rows: Array, is_whole: bool) -> None:
    """Add ``weights @ rows``, summed over each group, to ``total``; or store it, if it is all."""
    if is_whole:
        np.matmul(weights, rows, out=total)
    else:
        product = weights @ rows
        total += product if product.shape[2] == 1 else product.sum(2, keepdims=True)


def backward(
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
    """The gradients of query, key and value, as ``Gradients`` stores them."""
    dtype, (_, heads, queries, _), (_, key_heads, keys, _) = query.dtype, query.shape, key.shape
    query, key, value = map(widen, (query, key, value))
    scores = _Scores(query, key, mask, scale, is_causal)
    is_whole = (
        heads == key_heads and queries <= _BLOCK_QUERIES and not (is_causal and keys > queries)
    )
    stored, parts = Gradients.allocate(
        np.empty if is_whole else np.zeros, (query, key, value), order, packed
    )
    grad, result = (widen(each).transpose(restoring(order)) for each in (grad, result))
    # Dividing the gradient by each query's total spares dividing the weights.
    grad = np.multiply(grad, np.exp(-logsumexp[:, :, 1, :, None]), order="C")
    grad_query, grad_key, grad_value, grad, result, value = (
        _grouped(each, key_heads) for each in (*parts, grad, result, value)
    )
    largest = _grouped(logsumexp[:, :, 0], key_heads)
    for block in scores.blocks():
        rows = block.queries
        weights = scores.of(block)
        weights -= largest[rows][..., None, :].copy()
        np.exp(weights, out=weights)
        scaled = np.multiply(grad[rows].mT, scale, order="C")
        grad_scores = _dot_products(value[block.keys], scaled)
        dropped = weights
        if seed is not None:
            factors = scores.kept(block, seed, dropout_p) * weights.dtype.type(
                kept_scale(dropout_p)
            )
            grad_scores *= factors
            dropped = weights * factors
        delta = np.einsum("...i,...i->...", grad[rows], result[rows])
        grad_scores -= np.multiply(delta[..., None, :], scale, order="C")
        grad_scores *= weights
        np.matmul(grad_scores.mT, scores.key[block.keys], out=grad_query[rows])
        _add_product(grad_key[block.keys], grad_scores, scores.query[rows], is_whole)
        _add_product(grad_value[block.keys], dropped, grad[rows], is_whole)
    return tuple([narrow(each, dtype) for each in stored])
