"""Finding values in sorted sequences, and counting the distinct ones."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np

from ..._backends.cpu.arrays import widen
from ..._backends.cuda import sorting as kernels
from ..._backends.types import Array
from ..._core.dtypes import Kind, float32, float64, int32, int64
from ..._core.promotion import Operand, as_operand, result_type
from ..._core.structured import primitive
from ..._core.tensor import Tensor, wrap_dim
from ..checks import check_tensors
from ..declare import returns_own
from ..shapes.joining import cat
from ..spellings import accepts_axis
from .common import check_ordered
from .sorting import sort

__all__ = ["bincount", "bucketize", "searchsorted", "unique", "unique_consecutive"]


@primitive(cuda=kernels.searchsorted)
def _searchsorted(sequence: Array, values: Array, right: bool) -> Array:
    sequence, values, out = widen(sequence), widen(values), np.empty(values.shape, np.int64)
    for row in np.ndindex(sequence.shape[:-1]):
        out[row] = sequence[row].searchsorted(values[row], "right" if right else "left")
    return out


def _places(name: str, sequence: Tensor, input: Operand, out_int32: bool, right: bool) -> Tensor:
    input = as_operand(name, input)
    dtype = result_type(sequence, input)
    if not (isinstance(input, Tensor) or dtype._differentiable):
        dtype = int64  # a number may lie outside the range of narrower integers
    values = (
        input.to(dtype) if isinstance(input, Tensor) else sequence.new_full((), input, dtype=dtype)
    )
    check_ordered(name, values)
    if not sequence.ndim:
        raise RuntimeError(f"{name}(): boundaries tensor should have positive dimension, but got 0")
    if sequence.ndim > 1 and sequence.shape[:-1] != values.shape[:-1]:
        raise RuntimeError(
            f"{name}(): boundaries tensor should be 1 dimension or the first N-1 dimensions of "
            f"boundaries tensor and input value tensor must match, but got {list(sequence.shape)} "
            f"and {list(values.shape)}"
        )
    return _searchsorted(sequence.to(dtype), values, right).to(int32 if out_int32 else int64)


def searchsorted(
    sorted_sequence: Tensor,
    input: Operand,
    *,
    out_int32: bool = False,
    right: bool = False,
    side: str | None = None,
    sorter: Tensor | None = None,
) -> Tensor:
    """Where to insert each value to keep the last dimension sorted: before equal ones, or after.

    ``sorter`` holds the indices that sort a sequence that is not sorted itself.

    >>> torch.searchsorted(torch.tensor([1, 3, 5]), torch.tensor([3, 6])).tolist()
    [1, 3]
    """
    check_tensors("searchsorted", sorted_sequence)
    if side not in (None, "left", "right"):
        raise RuntimeError(f"searchsorted(): side can only be 'left' or 'right' but got {side!r}")
    if right and side == "left":
        raise RuntimeError("searchsorted(): side and right can't be set to opposites")
    if sorter is not None:
        check_tensors("searchsorted", sorter)
        if sorter.dtype is not int64 or sorter.shape != sorted_sequence.shape:
            raise RuntimeError(
                "searchsorted(): sorter must be a tensor of long dtype with the size of the"
                f" boundary tensor, {list(sorted_sequence.shape)}, but got {sorter.dtype} and"
                f" {list(sorter.shape)}"
            )
        sorted_sequence = sorted_sequence.detach().gather(-1, sorter)
    return _places("searchsorted", sorted_sequence, input, out_int32, right or side == "right")


def bucketize(
    input: Operand, boundaries: Tensor, *, out_int32: bool = False, right: bool = False
) -> Tensor:
    """The bucket of each value: ``searchsorted`` in the sorted vector ``boundaries``."""
    check_tensors("bucketize", boundaries)
    if boundaries.ndim != 1:
        raise RuntimeError(
            f"bucketize(): boundaries tensor must be 1 dimension, but got dim({boundaries.ndim})"
        )
    return _places("bucketize", boundaries, input, out_int32, right)


def bincount(input: Tensor, weights: Tensor | None = None, minlength: int = 0) -> Tensor:
    """How often each of 0, 1, 2... occurs in ``input``, or the sum of its ``weights``.

    On CUDA this waits for the GPU, since the length of the result depends on the values.
    """
    check_tensors("bincount", input, *[] if weights is None else [weights])
    if operator.index(minlength) < 0:
        raise RuntimeError(f"bincount: minlength should be >= 0, but got {minlength}")
    if input.dtype._kind is not Kind.INTEGER:
        raise NotImplementedError(
            f"bincount is not implemented for {input.dtype}: it needs integers"
        )
    if input.ndim != 1:
        raise RuntimeError(
            f"bincount only supports 1-d non-negative integral inputs, not {list(input.shape)}"
        )
    if not len(input):
        return input.new_zeros(minlength, dtype=int64)
    if weights is not None and weights.shape != input.shape:
        raise RuntimeError(
            "bincount: weights should be 1-d and have the same length as input, but got "
            f"{list(weights.shape)} and {list(input.shape)}"
        )
    lowest, highest = cat(input.aminmax(keepdim=True)).tolist()
    if lowest < 0:
        raise RuntimeError(f"bincount only supports 1-d non-negative integral inputs, not {lowest}")
    if weights is None:
        weights = input.new_ones((), dtype=int64).expand(input.shape)
    elif weights.dtype is not float32:
        weights = weights.to(float64)
    return weights.new_zeros(max(highest + 1, minlength)).scatter_add_(0, input.to(int64), weights)


def _run_starts(differs: Tensor) -> Tensor:
    """Whether each element opens a run, given whether each later one differs from the last."""
    return cat([differs.new_ones(*differs.shape[:-1], 1), differs], -1)


def _lexical_order(rows: Tensor) -> Tensor:
    """The indices that sort the rows of a matrix. Each round merges columns in pairs, by rank."""
    columns = rows.detach().T
    while True:
        ordered, order = sort(columns)
        if len(columns) == 1:
            return order[0]
        ranks = _run_starts(ordered[:, 1:] != ordered[:, :-1]).cumsum(1)
        ranks = ranks.scatter(1, order, ranks)
        paired = len(ranks) // 2 * 2
        columns = cat([ranks[:paired:2] * (len(rows) + 1) + ranks[1:paired:2], ranks[paired:]])


def _distinct(
    name: str, input: Tensor, dim: int | None, return_inverse: bool, return_counts: bool
) -> Any:
    check_ordered(name, input)
    if dim is None:
        items = input.flatten()
    elif input.ndim:
        items = input.movedim(wrap_dim(name, dim, input.ndim), 0)
    else:
        raise IndexError(f"{name}: Dimension specified as {dim} but tensor has no dimensions")
    count, rows = len(items), items.detach().reshape(len(items), math.prod(items.shape[1:]))
    if 0 in items.shape[1:]:
        raise RuntimeError(
            f"{name}: There are 0 sized dimensions, and they aren't selected, in"
            f" {list(input.shape)}"
        )
    order = _lexical_order(rows) if name == "unique" and count else None
    rows = rows if order is None else rows[order]
    opens = _run_starts((rows[1:] != rows[:-1]).any(1))[:count]
    (starts,) = opens.nonzero(as_tuple=True)
    values = items[starts if order is None else order[starts]]
    results = [values.movedim(0, dim).contiguous() if dim else values]
    if return_inverse:
        inverse = opens.cumsum(0) - 1
        inverse = inverse if order is None else inverse.scatter(0, order, inverse)
        results.append(inverse.view(input.shape) if dim is None else inverse)
    if return_counts:
        results.append(starts.diff(append=starts.new_full((1,), count)))
    return tuple(results) if len(results) > 1 else results[0]


@accepts_axis
@returns_own
def unique(
    input: Tensor,
    sorted: bool = True,
    return_inverse: bool = False,
    return_counts: bool = False,
    dim: int | None = None,
) -> Any:
    """The distinct elements, or slices along ``dim``, always sorted. Each NaN is distinct.

    On request they are followed by the place of each input among them, and by how often each
    occurs. The first occurrence gets the gradient. On CUDA this waits for the GPU.
    """
    return _distinct("unique", input, dim, return_inverse, return_counts)


@accepts_axis
@returns_own
def unique_consecutive(
    input: Tensor, return_inverse: bool = False, return_counts: bool = False, dim: int | None = None
) -> Any:
    """Like ``unique``, but it only merges neighbours and does not sort."""
    return _distinct("unique_consecutive", input, dim, return_inverse, return_counts)


class Methods:
    bincount, unique, unique_consecutive = bincount, unique, unique_consecutive
