"""Running reductions. A scanner is a struct in ``kernels/scanners.cuh``."""

import math

import numpy as np

from ..rounding import ceil_div
from ..types import INT64, Array, ArrayType, accumulator_type
from .arguments import C_TYPES, vector_width
from .chip import WARP
from .launcher import ENOUGH_THREADS, THREADS, WORTH_COMPILING, Kernel, cover
from .memory import empty
from .packs import vector_length
from .pointwise import contiguous
from .recipes import planned_once
from .reduction_plans import BUSY_BLOCKS, power_of_two
from .reductions import computed_type

_by_threads = Kernel.from_file("scan.cu", "scan_by_threads")
_by_blocks = Kernel.from_file("scan.cu", "scan_by_blocks")

_SHORTEST_SEGMENT = 16 * THREADS
_STATE_BYTES = 32  # the largest State


def _scan(
    scanner: str, dtype: ArrayType, dim: int, reverse: bool, input: Array, *others: Array
) -> Array:
    """``others`` are the scanner's second and third arrays, which have one dtype."""
    out = empty(input.shape, dtype)
    if not out.size:
        return out
    arrays = [*map(contiguous, (input, *others))]
    template = scanner, input.dtype, arrays[-1].dtype, dtype, reverse
    length, inner = out.shape[dim], math.prod(out.shape[dim + 1 :])
    lines, given = out.size // length, [*arrays, None, None][:3]
    if length < WARP or (inner > 1 and lines >= min(length, BUSY_BLOCKS)):
        width = _width(inner, out, *arrays)
        width = width if lines // width >= ENOUGH_THREADS else 1
        _by_threads[(*template, width)](*cover(lines // width), out, *given, lines, length, inner)
        return out
    width = _width(0, out, *arrays) if inner == 1 and out.size >= WORTH_COMPILING else 1
    segments = max(1, min(BUSY_BLOCKS // lines, length // _SHORTEST_SEGMENT, THREADS))
    # Many lines fill the GPU by themselves, and a smaller block has less to combine.
    turns = 4 if lines > BUSY_BLOCKS * THREADS // WARP else 1
    threads = max(power_of_two(ceil_div(length, width * turns), THREADS), WARP)
    totals = empty((lines, segments, _STATE_BYTES), np.dtype(np.uint8)) if segments > 1 else None
    sizes = length, inner, ceil_div(length, segments)
    for target in (None, out) if segments > 1 else (out,):
        kernel = _by_blocks[(*template, width)]
        kernel((lines, segments), (threads,), target, totals, *given, *sizes)
    return out


def _width(run: int, out: Array, *others: Array) -> int:
    return min(vector_width(run, out, *others), vector_length(out.itemsize))


def _computing_in(scanner: str, dtype: ArrayType) -> str:
    return f"{scanner}<{C_TYPES[accumulator_type(dtype)]}>"


@planned_once
def scan(reducer: str, input: Array, dim: int, dtype: ArrayType, reverse: bool = False) -> Array:
    """``reducer`` is a struct in ``kernels/reducers.cuh``."""
    instance = _computing_in(reducer, computed_type(reducer, input, dtype))
    return _scan(f"Running<{instance}>", dtype, dim, reverse, input)


def scan_positions(reducer: str, input: Array, dim: int) -> Array:
    return scan(reducer, input, dim, INT64)


@planned_once
def recurrence(factors: Array, terms: Array, dim: int) -> Array:
    return _scan(_computing_in("Recurrence", terms.dtype), terms.dtype, dim, False, factors, terms)


@planned_once
def cumprod_backward(grad: Array, input: Array, result: Array, dim: int) -> Array:
    scanner = _computing_in("RunningProductGradient", grad.dtype)
    return _scan(scanner, grad.dtype, dim, True, input, grad, result)
