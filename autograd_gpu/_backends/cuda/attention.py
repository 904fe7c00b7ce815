"""Flash attention: the twin of ``cpu.attention``."""

import functools
import math
from typing import Any, NamedTuple

from .. import determinism
from ..attention import Gradients, dropout_threshold, kept_scale, restoring, stored_shape
from ..layout import broadcast_strides
from ..rounding import ceil_div, round_up
from ..types import BOOL, FLOAT32, HALF_TYPES, Array, ArrayType, Shape, accumulator_type
from .arguments import VECTOR_BYTES, Struct
from .chip import chip, has_tensor_cores
from .launcher import Kernel, cover
from .memory import empty, view
from .pointwise import assign, contiguous, full
from .recipes import planned_once
from .reductions import reduce
from .runtime import cupy

_forward = Kernel.from_file("attention.cu", "attention_forward")
_backward_queries = Kernel.from_file("attention.cu", "attention_backward_queries")
_backward_keys = Kernel.from_file("attention.cu", "attention_backward_keys")
_start_sums = Kernel.from_file("attention_sums.cu", "attention_start_sums")
_finish_sums = Kernel.from_file("attention_sums.cu", "attention_finish_sums")
_dropout_pattern = Kernel.from_file("attention_dropout.cu", "attention_dropout_pattern")

_BLOCK = (128,)
_HELD_BYTES = 32 << 10  # without tensor cores; as much again is summed in registers
_CACHED_BYTES = 32 << 20  # what the heads that run together may read; an A100's L2 holds it
_WORTH_SPLITTING = 64  # steps of a tile of keys; fewer do not repay four more launches
_FEWEST_STEPS = 8  # of a part
_WORTH_SHARING = 512  # queries and keys; for fewer, two products cost less than the float32 sums


class _Variant(NamedTuple):
    """What a kernel is compiled for."""

    dtype: ArrayType
    mask: ArrayType | None
    has_dropout: bool
    size: int  # of a head, rounded up


class _Tiling(NamedTuple):
    """A block holds ``rows`` rows, and passes over the other sequence ``step`` rows at a time."""

    rows: int
    step: int


_SHARING = _Tiling(128, 32)  # with fewer keys to a block, the atomics would outlast the products


class _Instance(NamedTuple):
    kernel: Kernel
    tiling: _Tiling
    shared_bytes: int
    shares: bool  # whether the keys' kernel also sums the gradient of the queries


def _tilings(kernel: Kernel, variant: _Variant, is_ampere: bool) -> list[_Tiling]:
    """Those that fit in registers, the largest first."""
    if is_ampere and variant.dtype in HALF_TYPES:  # with 128 rows, each fragment read serves twice
        is_narrow, is_plain = variant.size <= 64, variant.mask is None and not variant.has_dropout
        if kernel is _forward and is_narrow and is_plain:
            return [_Tiling(128, 64)]
        if kernel is _forward:
            is_tall = is_narrow or is_plain
        else:
            is_tall = is_narrow and (is_plain or kernel is _backward_queries)
        return [_Tiling(128, 32), _Tiling(64, 32)] if is_tall else [_Tiling(64, 32)]
    held = 1 if kernel is _forward else 2
    row_bytes = held * variant.size * accumulator_type(variant.dtype).itemsize
    return [_Tiling(rows, rows // 2) for rows in (64, 32, 16) if rows * row_bytes <= _HELD_BYTES]


def _mask_bytes(kernel: Kernel, mask: ArrayType | None, tiling: _Tiling) -> int:
    """The size of ``MaskTile`` in ``attention_scores.cuh``."""
    if mask is None:
        return VECTOR_BYTES
    is_transposed = kernel is _backward_keys
    queries, keys = reversed(tiling) if is_transposed else tiling
    row = keys * mask.itemsize
    padding = VECTOR_BYTES if is_transposed or mask.itemsize < 4 else 8 * mask.itemsize
    return queries * (row if row < VECTOR_BYTES else row | padding)


def _shared_bytes(kernel: Kernel, variant: _Variant, tiling: _Tiling, is_ampere: bool) -> int:
    """The size of ``Tiles`` in ``attention.cu``."""
    rows, step = tiling
    row = variant.size * variant.dtype.itemsize + VECTOR_BYTES
    real = accumulator_type(variant.dtype).itemsize
    held = rows * row * (1 if kernel is _forward else 2)
    stage = step * (2 * row + 3 * real) + _mask_bytes(kernel, variant.mask, tiling)
    exchange = 0 if is_ampere and variant.dtype in HALF_TYPES else rows * (step | 8) * real
    return held + stage * (2 if is_ampere else 1) + exchange


@functools.cache
def _instance(
    kernel: Kernel, variant: _Variant, device: int, may_share: bool = False, splits: bool = False
) -> _Instance:
    is_ampere = has_tensor_cores(device)
    room = cupy.cuda.Device(device).attributes["MaxSharedMemoryPerBlockOptin"]
    for tiling in _tilings(kernel, variant, is_ampere):
        shared = _shared_bytes(kernel, variant, tiling, is_ampere)
        if shared <= room:
            break
    dtype, mask, has_dropout, size = variant
    template = dtype, "NoMask" if mask is None else mask, has_dropout, size, *tiling
    if kernel is not _backward_keys:
        return _Instance(kernel[template], tiling, shared, False)
    shares = may_share and tiling == _SHARING
    slopes = 2 * tiling.rows * (tiling.step * dtype.itemsize + VECTOR_BYTES)
    out = accumulator_type(dtype) if splits else dtype
    return _Instance(
        kernel[*template, out, splits, shares], tiling, shared + slopes * shares, shares
    )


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


class _Call:
    """The arguments with which each of the three kernels ends."""

    def __init__(
        self,
        operands: tuple[Array, Array, Array],
        result: Array,
        mask: Array | None,
        seed: Array | None,
        scale: float,
        is_causal: bool,
        dropout_p: float,
    ) -> None:
        query, key, value = map(_readable, operands)
        batches, heads, queries, features = query.shape
        _, key_heads, keys, value_features = value.shape
        words = [batches, heads, heads // key_heads, queries, keys, features, value_features]
        words += [is_causal, dropout_threshold(dropout_p)]
        words += _outer_strides(query, key, value, result)
        mask = None if mask is None else _readable_mask(mask, keys)
        words += (0, 0, 0) if mask is None else _outer_strides(mask)
        self.problem = problem = Struct.of("Problem", words)
        self._arguments = query, key, value, mask, seed, problem, scale, kept_scale(dropout_p)
        size = round_up(max(features, value_features), 32)
        mask_type = None if mask is None else mask.dtype
        self.variant = _Variant(query.dtype, mask_type, seed is not None, size)
        self._head_bytes = max(queries, keys) * (features + value_features) * query.itemsize

    def launch(self, instance: _Instance, held: Array, *arguments: Any, parts: int = 1) -> None:
        """Give so many blocks to each tile of the operand ``held``."""
        kernel, (rows, _), shared, _ = instance
        heads = held.shape[0] * held.shape[1]
        groups = min(ceil_div(heads * self._head_bytes, _CACHED_BYTES), heads)
        grid = ceil_div(heads * parts, groups), ceil_div(held.shape[2], rows), groups
        kernel(grid, _BLOCK, *arguments, *self._arguments, shared_bytes=shared)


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
    batches, heads, queries, _ = query.shape
    stored = empty(stored_shape((batches, heads, queries, value.shape[3]), order), query.dtype)
    logsumexp = empty((batches, heads, 2, queries), accumulator_type(query.dtype))
    result = stored.transpose(restoring(order))
    written = _writable(result)
    call = _Call((query, key, value), written, mask, seed, scale, is_causal, dropout_p)
    call.launch(_instance(_forward, call.variant, query.data.device_id), query, written, logsumexp)
    _deliver(result, written)
    return stored, logsumexp


def _parts_of_tile(tiling: _Tiling, query: Array, key: Array) -> int:
    """How many blocks should share each tile of keys, if one each would leave half the GPU idle."""
    blocks: int = math.prod(key.shape[:2]) * ceil_div(key.shape[2], tiling.rows)
    steps: int = query.shape[1] // key.shape[1] * ceil_div(query.shape[2], tiling.step)
    processors = chip(query.data.device_id).processors
    if 2 * blocks > processors or steps < _WORTH_SPLITTING:
        return 1
    return min(2 * processors // blocks, steps // _FEWEST_STEPS)


def _in_parts(array: Array, parts: int) -> Array:
    """Room for the terms of ``array``, with a batch for each."""
    return empty((len(array) * parts, *_padded_shape(array)[1:]), accumulator_type(array.dtype))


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
    call = _Call((query, key, value), result, mask, seed, scale, is_causal, dropout_p)
    is_long, device = min(query.shape[2], key.shape[2]) >= _WORTH_SHARING, query.data.device_id
    choice = _backward_keys, call.variant, device, is_long and not determinism.is_required()
    parts = _parts_of_tile(_instance(*choice).tiling, query, key)
    by_keys, (of_query, *of_keys) = _instance(*choice, parts > 1), gradients.parts
    written = [_writable(of_query)]
    written += [_in_parts(each, parts) if parts > 1 else _writable(each) for each in of_keys]
    delta = empty(query.shape[:3], logsumexp.dtype)
    strides = Struct.of("GradientStrides", _outer_strides(grad, *written))
    shared = grad, contiguous(logsumexp), strides
    if by_keys.shares:
        steps = math.prod(query.shape[:2]) * ceil_div(query.shape[2], _SHARING.step)
        template = query.dtype, call.variant.size, _SHARING.step
        sums, sizes = empty((steps, *template[1:]), FLOAT32), (strides, call.problem)
        _start_sums[template]((steps,), _BLOCK, sums, delta, result, grad, *sizes)
        call.launch(by_keys, key, *written[1:], parts, sums, delta, *shared, parts=parts)
        _finish_sums[template]((steps,), _BLOCK, written[0], sums, *sizes, scale)
    else:
        by_queries = _instance(_backward_queries, call.variant, device)
        call.launch(by_queries, query, written[0], delta, result, *shared)
        call.launch(by_keys, key, *written[1:], parts, None, delta, *shared, parts=parts)
    if parts > 1:
        terms = [each.reshape(-1, parts, *each.shape[1:]) for each in written[1:]]
        written[1:] = [reduce("Sum", each, (1,), False, key.dtype) for each in terms]
    for part, each in zip(gradients.parts, written, strict=True):
        _deliver(part, each)
    return gradients.stored


def dropout_pattern(seed: Array, shape: Shape, p: float) -> Array:
    kept = empty(shape, BOOL)
    sizes = math.prod(shape[:-2]), *shape[-2:]
    _dropout_pattern(*cover(kept.size), kept, seed, *sizes, dropout_threshold(p))
    return kept
