"""Flash attention: the twin of ``cpu.attention``."""

import functools
import math
from typing import Any

from .. import determinism
from ..attention import (
    MAX_HEAD_SIZE,
    Gradients,
    dropout_threshold,
    kept_scale,
    restoring,
    stored_shape,
)
from ..layout import broadcast_strides
from ..rounding import ceil_div, round_up
from ..types import BOOL, FLOAT32, Array, Shape, accumulator_type
from . import attention_plans as plans
from .arguments import VECTOR_BYTES, Struct
from .launcher import Kernel, cover
from .memory import empty, view
from .pointwise import assign, contiguous, full
from .recipes import planned_once
from .reductions import reduce

_merge = Kernel.from_file("attention_merge.cu", "attention_merge")
_start_sums = Kernel.from_file("attention_sums.cu", "attention_start_sums")
_finish_sums = Kernel.from_file("attention_sums.cu", "attention_finish_sums")
_dropout_pattern = Kernel.from_file("attention_dropout.cu", "attention_dropout_pattern")

_BLOCK = (128,)
_CACHED_BYTES = 32 << 20  # what the heads that run together may read; an A100's L2 holds it


@functools.lru_cache(maxsize=1024)
def _layout(shape: Shape, in_bytes: Shape, itemsize: int) -> tuple[Shape, bool]:
    """The strides in elements, and whether the rows are made of 16-byte chunks."""
    *outer, last = steps = broadcast_strides(shape, in_bytes, shape)
    is_chunked = last == itemsize and math.gcd(shape[3] * itemsize, *outer) % VECTOR_BYTES == 0
    return tuple([step // itemsize for step in steps]), is_chunked and outer[2] < 2**31


def _strides(array: Array) -> Shape:
    return _layout(array.shape, array.strides, array.itemsize)[0]


def _is_chunked(array: Array) -> bool:
    is_aligned: bool = array.data.ptr % VECTOR_BYTES == 0
    return is_aligned and _layout(array.shape, array.strides, array.itemsize)[1]


def _padded_shape(array: Array) -> Shape:
    chunk = VECTOR_BYTES // array.itemsize
    return (*array.shape[:3], round_up(array.shape[3], chunk))


def _readable(array: Array) -> Array:
    if _is_chunked(array):
        return array
    shape = _padded_shape(array)
    padded = empty(shape, array.dtype) if shape == array.shape else full(shape, 0, array.dtype)
    assign(padded[..., : array.shape[3]], array)
    return padded


def _readable_mask(mask: Array, keys: int) -> Array:
    """With an entry for each key. If that takes a copy, it repeats no row."""
    strides = _strides(mask)
    outer = [size if stride else 1 for size, stride in zip(mask.shape[:3], strides, strict=False)]
    return _readable(view(mask, mask.dtype, ((*outer, keys), strides, 0)))


def _writable(array: Array) -> Array:
    """``array``, or a stand-in that ``_deliver`` copies to it."""
    return array if _is_chunked(array) else empty(_padded_shape(array), array.dtype)


def _deliver(array: Array, written: Array) -> None:
    if written is not array:
        assign(array, written[..., : array.shape[3]])


def _outer_strides(*arrays: Array) -> list[int]:
    return [stride for array in arrays for stride in _strides(array)[:3]]


def _in_parts(array: Array, parts: int) -> Array:
    """Room for the terms of ``array``, with a batch for each."""
    return empty((len(array) * parts, *_padded_shape(array)[1:]), accumulator_type(array.dtype))


class _Call:
    """The arguments with which each of the three kernels ends."""

    def __init__(
        self,
        operands: tuple[Array, Array, Array],
        mask: Array | None,
        seed: Array | None,
        scale: float,
        is_causal: bool,
        dropout_p: float,
    ) -> None:
        query, key, value = map(_readable, operands)
        batches, heads, queries, features = query.shape
        _, key_heads, keys, value_features = value.shape
        self._words = [batches, heads, heads // key_heads, queries, keys, features, value_features]
        self._words += [is_causal, dropout_threshold(dropout_p)]
        self._words += _outer_strides(query, key, value)
        mask = None if mask is None else _readable_mask(mask, keys)
        self._mask_strides = [0, 0, 0] if mask is None else _outer_strides(mask)
        self._arrays, self._scales = (query, key, value, mask, seed), (scale, kept_scale(dropout_p))
        size = round_up(max(features, value_features), 32)
        mask_type, device = None if mask is None else mask.dtype, query.data.device_id
        self.variant = plans.Variant(query.dtype, mask_type, seed is not None, size, device)
        self.keys_in_sight = min(queries, keys) if is_causal else keys
        self.left_to_scale = scale if mask is None or mask.dtype == BOOL else 1.0  # of the scores
        self._head_bytes = max(queries, keys) * (features + value_features) * query.itemsize

    def problem(self, result: Array) -> Struct:
        return Struct.of("Problem", self._words + _outer_strides(result) + self._mask_strides)

    def launch(
        self, instance: plans.Instance, held: Array, problem: Struct, *arguments: Any
    ) -> None:
        """Give blocks to each tile of the operand ``held``."""
        kernel, (rows, _), shared, _, parts = instance
        heads = held.shape[0] * held.shape[1]
        groups = min(ceil_div(heads * self._head_bytes, _CACHED_BYTES), heads)
        grid = ceil_div(heads * parts, groups), ceil_div(held.shape[2], rows), groups
        arguments += *self._arrays, problem, *self._scales
        kernel(grid, _BLOCK, *arguments, shared_bytes=shared)


def _heads_as_rows(array: Array, key_heads: int) -> Array:
    """A view with a row for each head of a group, of an array that has one row."""
    (batches, heads, _, columns), (batch, head, _, column) = array.shape, _strides(array)
    if heads == 1:
        return array
    group = heads // key_heads
    strides = batch, group * head, head, column
    return view(array, array.dtype, ((batches, key_heads, group, columns), strides, 0))


def _term_strides(row: int, term: int) -> Struct:
    return Struct.of("TermStrides", (row, term))


def _attend(call: _Call, query: Array, result: Array, logsumexp: Array, terms: Struct) -> None:
    instance = plans.forward(call.variant, query.shape, call.keys_in_sight)
    if (parts := instance.parts) == 1:
        call.launch(instance, query, call.problem(result), result, logsumexp, terms, parts)
        return
    sums, (batches, heads, queries, _) = _in_parts(result, parts), query.shape
    part_terms = empty((len(sums), heads, 2, queries), sums.dtype)
    problem = call.problem(sums)
    call.launch(instance, query, problem, sums, part_terms, _term_strides(1, queries), parts)
    strides = Struct.of("Strides", _outer_strides(result))
    arguments = result, logsumexp, terms, sums, part_terms, strides, parts, *sums.shape[1:]
    merge = _merge[query.dtype, MAX_HEAD_SIZE]
    merge((batches * heads * queries,), _BLOCK, *arguments, call.left_to_scale)


@planned_once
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
    (batches, heads, queries, _), key_heads = query.shape, key.shape[1]
    stored = empty(stored_shape((batches, heads, queries, value.shape[3]), order), query.dtype)
    logsumexp = empty((batches, heads, 2, queries), accumulator_type(query.dtype))
    result = stored.transpose(restoring(order))
    folds = queries == 1 and heads > key_heads and not is_causal and seed is None
    if folds:  # so that a group reads its keys once
        query, result = _heads_as_rows(query, key_heads), _heads_as_rows(result, key_heads)
        mask = None if mask is None else _heads_as_rows(mask, key_heads)
    call = _Call((query, key, value), mask, seed, scale, is_causal, dropout_p)
    written = _writable(result)
    terms = _term_strides(2, 1) if folds else _term_strides(1, queries)
    _attend(call, query, written, logsumexp, terms)
    _deliver(result, written)
    return stored, logsumexp


@planned_once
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
    grad, result = (_readable(each.transpose(restoring(order))) for each in (grad, result))
    gradients = Gradients.allocate(empty, (query, key, value), order, packed)
    call = _Call((query, key, value), mask, seed, scale, is_causal, dropout_p)
    by_keys = plans.backward_by_keys(
        call.variant, query.shape, key.shape, not determinism.is_required()
    )
    by_queries = plans.backward_by_queries(call.variant, query.shape, call.keys_in_sight)
    splits = 1 if by_keys.shares else by_queries.parts, by_keys.parts, by_keys.parts
    written = [
        _in_parts(each, parts) if parts > 1 else _writable(each)
        for each, parts in zip(gradients.parts, splits, strict=True)
    ]
    delta = empty(query.shape[:3], logsumexp.dtype)
    strides = Struct.of("GradientStrides", _outer_strides(grad, *written))
    shared, problem = (grad, contiguous(logsumexp), strides), call.problem(result)
    if by_keys.shares:
        step = by_keys.tiling.step
        steps = math.prod(query.shape[:2]) * ceil_div(query.shape[2], step)
        template = query.dtype, call.variant.size, step
        sums, sizes = empty((steps, *template[1:]), FLOAT32), (strides, problem)
        _start_sums[template]((steps,), _BLOCK, sums, delta, result, grad, *sizes)
        call.launch(by_keys, key, problem, *written[1:], by_keys.parts, sums, delta, *shared)
        _finish_sums[template]((steps,), _BLOCK, written[0], sums, *sizes, scale)
    else:
        call.launch(
            by_queries, query, problem, written[0], by_queries.parts, delta, result, *shared
        )
        call.launch(by_keys, key, problem, *written[1:], by_keys.parts, None, delta, *shared)
    for gradient, each, parts in zip(gradients.parts, written, splits, strict=True):
        if parts > 1:
            each = reduce("Sum", each.reshape(-1, parts, *each.shape[1:]), (1,), False, key.dtype)
        _deliver(gradient, each)
    return gradients.stored


def dropout_pattern(seed: Array, shape: Shape, p: float) -> Array:
    kept = empty(shape, BOOL)
    sizes = math.prod(shape[:-2]), *shape[-2:]
    _dropout_pattern(*cover(kept.size), kept, seed, *sizes, dropout_threshold(p))
    return kept
