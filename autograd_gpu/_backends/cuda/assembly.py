"""Arrays put together from others, or from a rule."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ..layout import along, reshaped_strides, rolled_blocks
from ..rounding import ceil_div
from ..types import FLOAT64, INT64, Array, ArrayType, Shape
from .arguments import VECTOR_BYTES, Struct
from .launcher import Extent, Kernel, cover
from .memory import empty
from .pointwise import assign
from .recipes import planned_once
from .tiling import TILE_THREADS

_arange = Kernel.from_file("sequence.cu", "arange")
_concatenate = Kernel.from_file("cat.cu", "concatenate")
_interleave = Kernel.from_file("cat.cu", "interleave")
_CAPACITY = 32  # pieces per launch
_TABLE, _TABLE_WORDS = f"Pieces<{_CAPACITY}>", 1 + 3 * _CAPACITY
_UNITS = {1: ("char", 1), 2: ("short", 1), 4: ("int", 1), 8: ("int", 2), 16: ("int", 4)}
_UNIT_TYPES = {1: "char", 2: "short", 4: "int", 8: "long long"}
_TILE_BYTES = TILE_THREADS * VECTOR_BYTES
_TILE_ROWS = 32  # a tile has a multiple of this, so that each piece's run is whole sectors
_WORTH_LAUNCHES = 1 << 22  # bytes; a pass over fewer takes less time than a launch
_WORTH_TILES = 1 << 16  # bytes; fewer do not repay compiling another kernel

_Joiner = Callable[[Array, list[int]], None]  # given the result, and the address of each piece


@planned_once
def arange(count: int, start: float, step: float, dtype: ArrayType) -> Array:
    out = empty((count,), dtype)
    wide = INT64 if isinstance(start, int) and isinstance(step, int) else FLOAT64
    _arange[dtype, wide](*cover(count), out, count, start, step)
    return out


class _Piece(NamedTuple):
    """An array as rows of bytes, and its place in each row of the result."""

    misalignment: int  # of its address
    row_stride: int
    start: int
    length: int


@functools.lru_cache(maxsize=1024)
def _row_stride(shape: Shape, in_bytes: Shape, itemsize: int, dim: int) -> int | None:
    """In bytes, if the array is evenly spaced rows that are contiguous from ``dim`` on."""
    rows, columns = math.prod(shape[:dim]), math.prod(shape[dim:])
    found = reshaped_strides(shape, in_bytes, (rows, columns))
    if found is None or (columns > 1 and found[1] != itemsize):
        return None
    return found[0] if rows > 1 else 0


def _tile_rows(rows: int, row_bytes: int, pieces: Sequence[_Piece]) -> int:
    """How many rows a block of ``interleave`` takes; zero if it cannot join these pieces."""
    are_runs = all(each.row_stride == each.length and not each.misalignment for each in pieces)
    is_whole = sum(each.length for each in pieces) == row_bytes
    if are_runs and is_whole and rows * row_bytes >= _WORTH_TILES:
        return _TILE_BYTES // row_bytes // _TILE_ROWS * _TILE_ROWS
    return 0


@functools.lru_cache(maxsize=256)
def _joiner(device: int, rows: int, row_bytes: int, *pieces: _Piece) -> _Joiner:
    """One launch on the current ``device``, for pieces that lie side by side in a new array."""
    first, unit = pieces[0].start, math.gcd(VECTOR_BYTES, row_bytes, *itertools.chain(*pieces))
    words = [len(pieces)]
    for piece in pieces:
        words += 0, piece.row_stride // unit, (piece.start - first) // unit
    columns = sum(piece.length for piece in pieces) // unit
    if unit < VECTOR_BYTES and (tile_rows := _tile_rows(rows, row_bytes, pieces)):
        kernel, sizes = _interleave[_UNIT_TYPES[unit], _CAPACITY], (rows, columns, tile_rows)
        extents: tuple[Extent, Extent] = (ceil_div(rows, tile_rows),), (TILE_THREADS,)
    else:
        index = "unsigned" if rows * columns < 2**31 else "long long"
        kernel = _concatenate[(*_UNITS[unit], index, _CAPACITY)]
        sizes, extents = (row_bytes // unit, rows, columns), cover(rows * columns)
    launch, (*numbers, _) = kernel.unchecked((*sizes, Struct.of(_TABLE, words, _TABLE_WORDS)))

    def join(out: Array, addresses: list[int]) -> None:
        own = words.copy()
        own[1::3] = addresses
        table = Struct.of(_TABLE, own, _TABLE_WORDS)
        launch(*extents, (out.data.ptr + first, *numbers, table.argument))

    return join


def cat(tensors: Sequence[Array], dim: int) -> Array:
    shape = list(tensors[0].shape)
    shape[dim] = sum([array.shape[dim] for array in tensors])
    out, start = empty(tuple(shape), tensors[0].dtype), 0
    if not out.size:
        return out
    rows, step = math.prod(shape[:dim]), math.prod(shape[dim + 1 :]) * out.itemsize
    pieces: list[_Piece] = []
    addresses: list[int] = []

    def flush() -> None:
        if pieces:
            _joiner(out.data.device_id, rows, shape[dim] * step, *pieces)(out, addresses)
            del pieces[:], addresses[:]

    for array in tensors:
        length = array.shape[dim]
        stride = _row_stride(array.shape, array.strides, array.itemsize, dim) if length else 0
        if stride is None or len(pieces) == _CAPACITY:
            flush()
        if stride is None:
            assign(out[along(dim, slice(start, start + length))], array)
        elif length:
            addresses.append(array.data.ptr)
            pieces.append(_Piece(addresses[-1] % VECTOR_BYTES, stride, start * step, length * step))
        start += length
    flush()
    return out


@planned_once
def flip(input: Array, dims: Shape) -> Array:
    out = empty(input.shape, input.dtype)
    assign(out, input[tuple(slice(None, None, -1 if d in dims else 1) for d in range(input.ndim))])
    return out


@planned_once
def _roll_by_blocks(input: Array, shifts: Shape) -> Array:
    out = empty(input.shape, input.dtype)
    for new, old in rolled_blocks(input.shape, shifts):
        assign(out[new], input[old])
    return out


def roll(input: Array, shifts: Shape) -> Array:
    """One pass with a launch for each block, or a pass and a launch for each dimension."""
    moves = [(dim, shift) for dim, shift in enumerate(shifts) if shift]
    if not moves or (len(moves) > 1 and input.nbytes >= _WORTH_LAUNCHES):
        return _roll_by_blocks(input, shifts)
    for dim, shift in moves:
        ends = slice(-shift, None), slice(-shift)
        input = cat([input[along(dim, each)] for each in ends], dim)
    return input
