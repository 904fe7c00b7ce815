"""Reductions. A reducer is the name of a struct in ``kernels/reducers.cuh``."""

import math
from collections.abc import Sequence

import numpy as np

from ..layout import element_strides
from ..types import FLOAT32, FLOAT64, INT64, Array, ArrayType, Shape, accumulator_type
from .arguments import C_TYPES, VECTOR_BYTES
from .launcher import WORTH_COMPILING, Kernel
from .memory import empty, zero
from .packs import vector_length
from .pointwise import contiguous
from .recipes import planned_once
from .reduction_plans import plan

_reduce = Kernel.from_file("reduce.cu", "reduce")

_STATE_NUMBERS = {
    **dict.fromkeys(("Variance", "Deviation", "VarianceAndMean", "DeviationAndMean"), 4),
    **dict.fromkeys(("TiedMax", "TiedMin", "TiedMaxNorm", "TiedMinNorm"), 2),
    **dict.fromkeys(("LogSumExp", "MinAndMax", "NanMean"), 2),
}


def computed_type(reducer: str, input: Array, dtype: ArrayType) -> ArrayType:
    """A reducer computes in the precision of ``dtype``; the ``Arg`` ones compare in the input's."""
    return accumulator_type(input.dtype if reducer.startswith("Arg") else dtype)


def _width(input: Array) -> int:
    return vector_length(input.itemsize) if input.size >= WORTH_COMPILING else 1


def reduce_into(
    results: Sequence[Array], reducer: str, input: Array, dims: Shape, divisor: float = 1
) -> None:
    """``results`` are contiguous: one, and perhaps the reducer's ``second``."""
    out, second = results[0], results[1] if len(results) > 1 else None
    computed, ordered = computed_type(reducer, input, out.dtype), reducer.startswith("Arg")
    chosen = plan(
        *(input.shape, element_strides(input), input.itemsize, dims, ordered),
        _width(input),
        input.data.ptr % VECTOR_BYTES == 0,
        computed.itemsize * _STATE_NUMBERS.get(reducer, 1),
    )
    partials = arrivals = None
    if chosen.counters:
        partials = empty((chosen.partial_bytes,), np.dtype(np.uint8))
        arrivals = empty((chosen.counters,), np.dtype(np.uint32))
        zero(arrivals)
    types = f"{C_TYPES[computed]}, {chosen.template[0]}" if ordered else C_TYPES[computed]
    real = FLOAT64 if computed.char in "dD" else FLOAT32
    stored = input.dtype, out.dtype, "void" if second is None else second.dtype
    _reduce[(f"{reducer}<{types}>", real, *stored, *chosen.template)](
        chosen.grid, chosen.block, out, second, partials, arrivals, input, *chosen.layouts, divisor
    )


def _results(
    reducer: str,
    input: Array,
    dims: Shape,
    keepdim: bool,
    dtypes: Sequence[ArrayType],
    constant: float,
) -> list[Array]:
    sizes = enumerate(input.shape)
    shape = tuple([1 if d in dims else n for d, n in sizes if keepdim or d not in dims])
    if 0 in shape:
        return [empty(shape, dtype) for dtype in dtypes]
    count = input.size // math.prod(shape)
    divisor = float(constant if reducer == "PowerNorm" else max(count - constant, 0))
    if not input.flags.c_contiguous:
        kept = [dim for dim, size in enumerate(input.shape) if dim not in dims and size > 1]
        order = sorted(kept, key=lambda dim: -(input.strides[dim] or math.inf))
        if order != kept:  # read in the order of memory, and transpose the smaller results
            axes = [order[kept.index(dim)] if dim in kept else dim for dim in range(input.ndim)]
            turned = [empty(tuple([input.shape[dim] for dim in order]), each) for each in dtypes]
            reduce_into(turned, reducer, input.transpose(axes), dims, divisor)
            back = [order.index(dim) for dim in kept]
            return [contiguous(each.transpose(back)).reshape(shape) for each in turned]
    results = [empty(shape, dtype) for dtype in dtypes]
    reduce_into(results, reducer, input, dims, divisor)
    return results


@planned_once
def reduce(
    reducer: str, input: Array, dims: Shape, keepdim: bool, dtype: ArrayType, constant: float = 0
) -> Array:
    """``constant`` is the correction of a variance, or the exponent of a ``PowerNorm``."""
    return _results(reducer, input, dims, keepdim, [dtype], constant)[0]


@planned_once
def with_statistic(
    reducer: str, input: Array, dims: Shape, keepdim: bool, correction: float = 0
) -> tuple[Array, ...]:
    """The result in the input's type, and the reducer's ``second`` one, which is not rounded."""
    dtypes = input.dtype, accumulator_type(input.dtype)
    return tuple(_results(reducer, input, dims, keepdim, dtypes, correction))


@planned_once
def min_and_max(input: Array, dims: Shape, keepdim: bool) -> tuple[Array, ...]:
    return tuple(_results("MinAndMax", input, dims, keepdim, [input.dtype] * 2, 0))


@planned_once
def extreme_along(reducer: str, input: Array, dim: int, keepdim: bool) -> tuple[Array, Array]:
    indices, values = _results(reducer, input, (dim,), keepdim, (INT64, input.dtype), 0)
    return values, indices


def position(reducer: str, input: Array, dims: Shape, keepdim: bool) -> Array:
    return reduce(reducer, input, dims, keepdim, INT64)


@planned_once
def in_own_type(
    reducer: str, input: Array, dims: Shape, keepdim: bool, correction: float = 0
) -> Array:
    return reduce(reducer, input, dims, keepdim, input.dtype, correction)
