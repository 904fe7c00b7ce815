"""Layer normalization over the last ``dims`` dimensions."""

import math

from ..types import Array, accumulator_type
from .arguments import vector_width
from .launcher import THREADS, Extent, Kernel
from .memory import empty
from .pointwise import contiguous
from .reductions import reduce
from .rows import WARP, over_rows

_forward = Kernel.from_file("layer_norm.cu", "layer_norm_forward")
_backward_input = Kernel.from_file("layer_norm.cu", "layer_norm_backward_input")
_backward_weight = Kernel.from_file("layer_norm.cu", "layer_norm_backward_weight")
_ROWS_PER_THREAD = 32
_MAX_SPLITS = 1024


def down_columns(rows: int, columns: int) -> tuple[Extent, Extent]:
    """The launch shape for a thread per column, whose blocks along y take the rows in turn."""
    threads = WARP if columns <= WARP else THREADS // 2
    return (-(-columns // threads), min(-(-rows // _ROWS_PER_THREAD), _MAX_SPLITS)), (threads,)


def _packed(*arrays: Array | None) -> list[Array]:
    return [None if array is None else contiguous(array) for array in arrays]


def _rows_and_columns(input: Array, dims: int) -> tuple[int, int]:
    return math.prod(input.shape[:-dims]), math.prod(input.shape[-dims:])


def forward(
    input: Array, weight: Array | None, bias: Array | None, dims: int, eps: float, centered: bool
) -> tuple[Array, ...]:
    arrays = _packed(input, weight, bias)
    rows, columns = _rows_and_columns(input, dims)
    result = empty(input.shape, input.dtype)
    per_row = input.shape[:-dims] + (1,) * dims
    mean, rstd = (empty(per_row, accumulator_type(input.dtype)) for _ in range(2))
    width = vector_width(columns, result, *arrays)
    launch = over_rows(rows, columns, width)
    _forward[input.dtype, width](*launch, result, mean, rstd, *arrays, rows, columns, eps, centered)
    return result, mean, rstd


def backward_input(
    grad: Array,
    input: Array,
    weight: Array | None,
    mean: Array,
    rstd: Array,
    dims: int,
    centered: bool,
) -> Array:
    arrays = _packed(grad, input, weight, mean, rstd)
    rows, columns = _rows_and_columns(input, dims)
    out = empty(input.shape, input.dtype)
    width = vector_width(columns, out, *arrays[:3])
    launch = over_rows(rows, columns, width)
    _backward_input[input.dtype, width](*launch, out, *arrays, rows, columns, centered)
    return out


def backward_weight(grad: Array, input: Array, mean: Array, rstd: Array, dims: int) -> Array:
    rows, columns = _rows_and_columns(input, dims)
    grid, block = down_columns(rows, columns)
    partial = empty((grid[1], *input.shape[-dims:]), mean.dtype)
    _backward_weight[input.dtype](
        grid, block, partial, *_packed(grad, input, mean, rstd), rows, columns
    )
    return reduce("Sum", partial, (0,), False, input.dtype)
