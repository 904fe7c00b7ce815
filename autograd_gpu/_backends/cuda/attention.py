"""Flash attention: the twin of ``cpu.attention``."""

import functools
import math
from typing import Any, NamedTuple

from ..attention import Gradients, dropout_threshold, kept_scale, restoring, stored_shape
from ..layout import broadcast_strides
from ..types import BOOL, HALF_TYPES, Array, ArrayType, Shape, accumulator_type
from .arguments import VECTOR_BYTES, Struct
from .launcher import Kernel, cover
from .memory import empty
from .pointwise import assign, contiguous, full
from .runtime import cupy

_forward = Kernel.from_file("attention.cu", "attention_forward")
_backward_queries = Kernel.from_file("attention.cu", "attention_backward_queries")
_backward_keys = Kernel.from_file("attention.cu", "attention_backward_keys")
_dropout_pattern = Kernel.from_file("attention_dropout.cu", "attention_dropout_pattern")

_BLOCK = (128,)
_CACHED_BYTES = 32 << 20  # what the heads that run together may read; an A100's L2 holds it


class _Tiling(NamedTuple):
    """A block holds ``rows`` rows, and passes over the other sequence ``step`` rows at a time."""

    rows: int
    step: int


def _for_tensor_cores(kernel: Kernel, size: int, is_masked: bool, has_dropout: bool) -> _Tiling:
    """The largest tiles that fit in registers. With 128 rows, each fragment read serves twice."""
    is_plain = not (is_masked or has_dropout)
    if kernel is _forward:
        is_tall = size <= 64 or is_plain
        return _Tiling(128 if is_tall else 64, 64 if size <= 64 and is_plain else 32)
    is_tall = size <= 64 and (is_plain or (kernel is _backward_queries and not is_masked))
    return _Tiling(128 if is_tall else 64, 32)


def _shared_bytes(tiling: _Tiling, held: int, size: int, dtype: ArrayType, is_ampere: bool) -> int:
    """The size of ``Tiles`` in ``attention.cu``."""
    rows, step = tiling
    stages = 2 if is_ampere else 1
    exchange = 0 if is_ampere and dtype in HALF_TYPES else rows * (step | 8)
    tiles = (held * rows + stages * 2 * step) * (size * dtype.itemsize + VECTOR_BYTES)
    return tiles + (stages * 3 * step + exchange) * accumulator_type(dtype).itemsize


@functools.cache
def _instance(
    kernel: Kernel, device: int, dtype: ArrayType, mask: str | ArrayType, dropout: bool, size: int
) -> tuple[Kernel, int, int]:
    """The kernel for heads of ``size``, the rows of a block, and its bytes of shared memory."""
    gpu = cupy.cuda.Device(device)
    is_ampere, held = int(gpu.compute_capability) >= 80, 1 if kernel is _forward else 2
    if is_ampere and dtype in HALF_TYPES:
        tiling = _for_tensor_cores(kernel, size, not isinstance(mask, str), dropout)
    else:
        room = gpu.attributes["MaxSharedMemoryPerBlockOptin"]
        row_bytes = size * accumulator_type(dtype).itemsize
        tiling = next(
            each
            for each in (_Tiling(64, 32), _Tiling(32, 16), _Tiling(16, 8))
            if held * each.rows * row_bytes <= 32 << 10  # the sums take 64 registers
            and _shared_bytes(each, held, size, dtype, is_ampere) <= room
        )
    shared = _shared_bytes(tiling, held, size, dtype, is_ampere)
    return kernel[dtype, mask, dropout, size, *tiling], tiling.rows, shared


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
    return (*array.shape[:3], -(-array.shape[3] // chunk) * chunk)


def _readable(array: Array) -> Array:
    if _is_chunked(array):
        return array
    shape = _padded_shape(array)
    padded = empty(shape, array.dtype) if shape == array.shape else full(shape, 0, array.dtype)
    assign(padded[..., : array.shape[3]], array)
    return padded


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
        words += (0, 0, 0, 0) if mask is None else _strides(mask)
        problem = Struct.of("Problem", words)
        self._arguments = query, key, value, mask, seed, problem, scale, kept_scale(dropout_p)
        size = -(-max(features, value_features) // 32) * 32
        self._kind = query.dtype, "NoMask" if mask is None else mask.dtype, seed is not None, size
        self._head_bytes = max(queries, keys) * (features + value_features) * query.itemsize

    def launch(self, kernel: Kernel, held: Array, *arguments: Any) -> None:
        """Give a block to each tile of the operand ``held``."""
        instance, rows, shared = _instance(kernel, held.data.device_id, *self._kind)
        heads = held.shape[0] * held.shape[1]
        groups = min(-(-heads * self._head_bytes // _CACHED_BYTES), heads)
        grid = -(-heads // groups), -(-held.shape[2] // rows), groups
        instance(grid, _BLOCK, *arguments, *self._arguments, shared_bytes=shared)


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
    call.launch(_forward, query, written, logsumexp)
    _deliver(result, written)
    return stored, logsumexp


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
    written = [_writable(each) for each in gradients.parts]
    delta = empty(query.shape[:3], logsumexp.dtype)
    strides = Struct.of("GradientStrides", _outer_strides(grad, *written))
    shared = grad, contiguous(logsumexp), strides
    call = _Call((query, key, value), result, mask, seed, scale, is_causal, dropout_p)
    call.launch(_backward_queries, query, written[0], delta, result, *shared)
    call.launch(_backward_keys, key, written[1], written[2], delta, *shared)
    for part, each in zip(gradients.parts, written, strict=True):
        _deliver(part, each)
    return gradients.stored


def dropout_pattern(seed: Array, shape: Shape, p: float) -> Array:
    kept = empty(shape, BOOL)
    sizes = math.prod(shape[:-2]), *shape[-2:]
    _dropout_pattern(*cover(kept.size), kept, seed, *sizes, dropout_threshold(p))
    return kept
