"""Running reductions. A reducer is the name of a struct in ``kernels/reducers.cuh``."""

import math

import numpy as np

from ..rounding import ceil_div
from ..types import INT64, Array, ArrayType
from .arguments import C_TYPES
from .chip import WARP
from .launcher import THREADS, Kernel, cover
from .memory import empty
from .packs import vector_length
from .pointwise import assign, contiguous
from .recipes import planned_once
from .reduction_plans import BUSY_BLOCKS, power_of_two
from .reductions import WORTH_VECTORS, computed_type

_by_threads = Kernel.from_file("scan.cu", "scan_by_threads")
_by_blocks = Kernel.from_file("scan.cu", "scan_by_blocks")

_SHORTEST_SEGMENT = 16 * THREADS
_STATE_BYTES = 32  # the largest State


def _width(out: Array, input: Array, inner: int) -> int:
    """An element of ``input`` may be several numbers."""
    size = input.nbytes // out.size
    width = vector_length(max(size, out.itemsize))
    is_aligned = input.data.ptr % (width * size) == 0
    return width if inner == 1 and is_aligned and out.size >= WORTH_VECTORS else 1


def _scan_into(
    out: Array, reducer: str, input: Array, element: str, dim: int, reverse: bool = False
) -> Array:
    if not out.size:
        return out
    instance = f"{reducer}<{C_TYPES[computed_type(reducer, input, out.dtype)]}>"
    template = instance, element, out.dtype, reverse
    length, inner = out.shape[dim], math.prod(out.shape[dim + 1 :])
    lines = out.size // length
    if length < WARP or (inner > 1 and lines >= min(length, BUSY_BLOCKS)):
        _by_threads[template](*cover(lines), out, input, lines, length, inner)
        return out
    width = _width(out, input, inner)
    segments = max(1, min(BUSY_BLOCKS // lines, length // _SHORTEST_SEGMENT, THREADS))
    # Many lines fill the GPU by themselves, and a smaller block has less to combine.
    turns = 4 if lines > BUSY_BLOCKS * THREADS // WARP else 1
    threads = max(power_of_two(ceil_div(length, width * turns), THREADS), WARP)
    totals = empty((lines, segments, _STATE_BYTES), np.dtype(np.uint8)) if segments > 1 else None
    sizes = length, inner, ceil_div(length, segments)
    for target in (None, out) if segments > 1 else (out,):
        _by_blocks[(*template, width)]((lines, segments), (threads,), target, totals, input, *sizes)
    return out


@planned_once
def scan(reducer: str, input: Array, dim: int, dtype: ArrayType, reverse: bool = False) -> Array:
    out = empty(input.shape, dtype)
    return _scan_into(out, reducer, contiguous(input), C_TYPES[input.dtype], dim, reverse)


def scan_positions(reducer: str, input: Array, dim: int) -> Array:
    return scan(reducer, input, dim, INT64)


def recurrence(factors: Array, terms: Array, dim: int) -> Array:
    pairs = empty((*terms.shape, 2), terms.dtype)
    assign(pairs[..., 0], factors)
    assign(pairs[..., 1], terms)
    out = empty(terms.shape, terms.dtype)
    return _scan_into(out, "Recurrence", pairs, f"Pack<{C_TYPES[terms.dtype]}, 2>", dim)
