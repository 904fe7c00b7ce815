"""Arrays put together from others, or from a rule."""

from collections.abc import Sequence

from ..types import FLOAT64, INT64, Array, ArrayType
from .launcher import Kernel, cover
from .memory import empty
from .pointwise import assign

_arange = Kernel.from_file("sequence.cu", "arange")


def arange(count: int, start: float, step: float, dtype: ArrayType) -> Array:
    out = empty((count,), dtype)
    wide = INT64 if isinstance(start, int) and isinstance(step, int) else FLOAT64
    _arange[dtype, wide](*cover(count), out, count, start, step)
    return out


def cat(tensors: Sequence[Array], dim: int) -> Array:
    shape = list(tensors[0].shape)
    shape[dim] = sum(array.shape[dim] for array in tensors)
    out, start = empty(tuple(shape), tensors[0].dtype), 0
    for array in tensors:
        assign(out[(slice(None),) * dim + (slice(start, start + array.shape[dim]),)], array)
        start += array.shape[dim]
    return out


def flip(input: Array, dims: Sequence[int]) -> Array:
    out = empty(input.shape, input.dtype)
    assign(out, input[tuple(slice(None, None, -1 if d in dims else 1) for d in range(input.ndim))])
    return out
