"""Which instance of attention's kernels a call gets, and how many blocks share each tile."""

import functools
import math
from typing import NamedTuple

from ..rounding import ceil_div
from ..types import HALF_TYPES, ArrayType, Shape, accumulator_type
from .arguments import VECTOR_BYTES
from .chip import chip, has_tensor_cores
from .launcher import Kernel
from .runtime import cupy

_forward = Kernel.from_file("attention.cu", "attention_forward")
_backward_queries = Kernel.from_file("attention.cu", "attention_backward_queries")
_backward_keys = Kernel.from_file("attention.cu", "attention_backward_keys")

_HELD_BYTES = 32 << 10  # without tensor cores; as much again is summed in registers
_WORTH_SHARING = 512  # queries and keys; for fewer, two products cost less than the float32 sums
_WORTH_SPLITTING = 64  # steps of a tile in backward; fewer do not repay the launches that sum
_FEWEST_STEPS = 8  # of a part, in backward
_WORTH_MERGING = 1024  # keys, in forward
_MERGING_COST = 32  # of each query of each head, in elements of the keys that a tile passes over
_FEW_QUERIES = 64  # they fit in the lowest tile on tensor cores
_WORTH_LOWERING = 256  # keys; fewer do not repay compiling that tile
_KEYS_TO_A_QUERY = 4  # of a part; with fewer, its sums would outweigh the keys that it reads


class Variant(NamedTuple):
    """What a kernel is compiled for."""

    dtype: ArrayType
    mask: ArrayType | None
    has_dropout: bool
    size: int  # of a head, rounded up
    device: int

    @property
    def is_on_tensor_cores(self) -> bool:
        return self.dtype in HALF_TYPES and has_tensor_cores(self.device)


class Tiling(NamedTuple):
    """A block holds ``rows`` rows, and passes over the other sequence ``step`` rows at a time."""

    rows: int
    step: int


_SHARING = Tiling(128, 32)  # with fewer keys to a block, the atomics would outlast the products


class Instance(NamedTuple):
    kernel: Kernel
    tiling: Tiling
    shared_bytes: int
    shares: bool  # whether the keys' kernel also sums the gradient of the queries
    parts: int = 1  # the blocks that share each tile


def _tilings(kernel: Kernel, variant: Variant, is_low: bool) -> list[Tiling]:
    """Those that fit in registers, the largest first."""
    if variant.is_on_tensor_cores:  # with 128 rows, each fragment read serves twice
        is_narrow, is_plain = variant.size <= 64, variant.mask is None and not variant.has_dropout
        if is_low:
            return [Tiling(64, 64), Tiling(64, 32)] if is_plain else [Tiling(64, 32)]
        if kernel is _forward and is_narrow and is_plain:
            return [Tiling(128, 64)]
        if kernel is _forward:
            is_tall = is_narrow or is_plain
        else:
            is_tall = is_narrow and (is_plain or kernel is _backward_queries)
        return [Tiling(128, 32), Tiling(64, 32)] if is_tall else [Tiling(64, 32)]
    held = 1 if kernel is _forward else 2
    row_bytes = held * variant.size * accumulator_type(variant.dtype).itemsize
    return [Tiling(rows, rows // 2) for rows in (64, 32, 16) if rows * row_bytes <= _HELD_BYTES]


def _mask_bytes(kernel: Kernel, mask: ArrayType | None, tiling: Tiling) -> int:
    """The size of ``MaskTile`` in ``attention_scores.cuh``."""
    if mask is None:
        return VECTOR_BYTES
    is_transposed = kernel is _backward_keys
    queries, keys = reversed(tiling) if is_transposed else tiling
    row = keys * mask.itemsize
    padding = VECTOR_BYTES if is_transposed or mask.itemsize < 4 else 8 * mask.itemsize
    return queries * (row if row < VECTOR_BYTES else row | padding)


def _shared_bytes(kernel: Kernel, variant: Variant, tiling: Tiling) -> int:
    """The size of ``Tiles`` in ``attention.cu``."""
    rows, step = tiling
    row = variant.size * variant.dtype.itemsize + VECTOR_BYTES
    real = accumulator_type(variant.dtype).itemsize
    held = rows * row * (1 if kernel is _forward else 2)
    stage = step * (2 * row + 3 * real) + _mask_bytes(kernel, variant.mask, tiling)
    exchange = 0 if variant.is_on_tensor_cores else rows * (step | 8) * real
    return held + stage * (2 if has_tensor_cores(variant.device) else 1) + exchange


@functools.cache
def _instance(
    kernel: Kernel, variant: Variant, splits: bool, may_share: bool = False, is_low: bool = False
) -> Instance:
    """``is_low`` is for few queries. Few warps then compute, so it tries to fit two blocks."""
    dtype, mask, has_dropout, size, device = variant
    room = cupy.cuda.Device(device).attributes["MaxSharedMemoryPerBlockOptin"]
    if is_low and variant.is_on_tensor_cores:
        room //= 2
    for tiling in _tilings(kernel, variant, is_low):
        shared = _shared_bytes(kernel, variant, tiling)
        if shared <= room:
            break
    out = accumulator_type(dtype) if splits else dtype
    template = dtype, "NoMask" if mask is None else mask, has_dropout, size, *tiling, out, splits
    if kernel is not _backward_keys:
        return Instance(kernel[template], tiling, shared, False)
    shares = may_share and tiling == _SHARING
    slopes = 2 * tiling.rows * (tiling.step * dtype.itemsize + VECTOR_BYTES)
    return Instance(kernel[*template, shares], tiling, shared + slopes * shares, shares)


def _blocks(held: Shape, tiling: Tiling) -> int:
    return math.prod(held[:2]) * ceil_div(held[2], tiling.rows)


def forward(variant: Variant, query: Shape, keys: int) -> Instance:
    """``keys`` is how many the last query sees. They are split if SMs would otherwise be idle."""
    if keys >= _WORTH_MERGING and keys * variant.size >= _MERGING_COST * math.prod(query[:3]):
        split = _instance(_forward, variant, True, is_low=True)
        blocks, processors = _blocks(query, split.tiling), chip(variant.device).processors
        fewest_keys = max(split.tiling.step, _KEYS_TO_A_QUERY * min(query[2], split.tiling.rows))
        parts = min(2 * processors // blocks, keys // fewest_keys)
        if blocks < processors and parts > 1:
            return split._replace(parts=parts)
    is_low = query[2] <= _FEW_QUERIES and keys > _WORTH_LOWERING
    return _instance(_forward, variant, False, is_low=is_low)


def _backward(
    kernel: Kernel, variant: Variant, held: Shape, passes: int, length: int, may_share: bool
) -> Instance:
    """Each tile passes over ``length`` rows so often. It is split if half the GPU would be idle."""
    whole = _instance(kernel, variant, False, may_share)
    blocks, steps = _blocks(held, whole.tiling), passes * ceil_div(length, whole.tiling.step)
    processors = chip(variant.device).processors
    if 2 * blocks > processors or steps < _WORTH_SPLITTING:
        return whole
    parts = min(2 * processors // blocks, steps // _FEWEST_STEPS)
    return _instance(kernel, variant, parts > 1, may_share)._replace(parts=parts)


def backward_by_queries(variant: Variant, query: Shape, keys: int) -> Instance:
    return _backward(_backward_queries, variant, query, 1, keys, False)


def backward_by_keys(variant: Variant, query: Shape, key: Shape, may_share: bool) -> Instance:
    may_share = may_share and min(query[2], key[2]) >= _WORTH_SHARING
    return _backward(_backward_keys, variant, key, query[1] // key[1], query[2], may_share)
