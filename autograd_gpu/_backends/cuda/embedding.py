"""Looking up rows of a table."""

from .. import determinism
from ..types import HALF_TYPES, Array, accumulator_type
from . import faults, half_sums
from .arguments import vector_width
from .chip import adds_packs
from .indexing import places_of_slices
from .launcher import Kernel
from .memory import empty
from .pointwise import cast, contiguous, full
from .recipes import planned_once
from .rows import over_rows
from .sorting import argsort

_forward = Kernel.from_file("embedding.cu", "embedding_forward")
_backward = Kernel.from_file("embedding.cu", "embedding_backward")
_backward_in_order = Kernel.from_file("embedding.cu", "embedding_backward_in_order")
_BAD_ID = faults.register("embedding: index out of range in self: got {index} for {size} rows")


@planned_once
def forward(weight: Array, indices: Array, padding_idx: int) -> Array:
    weight = contiguous(weight)
    entries, columns = weight.shape
    out = empty((*indices.shape, columns), weight.dtype)
    rows, width = indices.size, vector_width(columns, out, weight)
    _forward["uint4" if width > 1 else weight.dtype, indices.dtype](
        *over_rows(rows, columns, width),
        *(out, weight, contiguous(indices), rows, columns // width, entries, _BAD_ID),
    )
    return out


def _in_order(grad: Array, ids: Array, entries: int, padding_idx: int) -> Array:
    columns = grad.shape[-1]
    out = empty((entries, columns), grad.dtype)
    order, width = argsort(ids, 0, False, ids.size), vector_width(columns, out, grad)
    _backward_in_order[grad.dtype, ids.dtype, width](
        *over_rows(entries, columns, width),
        *(out, grad, ids, order, ids.size, columns, entries, padding_idx),
    )
    return out


def add_rows(total: Array, grad: Array, indices: Array, padding_idx: int) -> None:
    """With atomics. ``total`` is contiguous, and has the dtype in which ``grad`` is computed."""
    (entries, columns), grad, ids = total.shape, contiguous(grad), contiguous(indices)
    width = vector_width(columns, total, grad) if adds_packs(total) else 1
    _backward[grad.dtype, ids.dtype, width](
        *over_rows(ids.size, columns, width),
        *(total, grad, ids, ids.size, columns, entries, padding_idx),
    )


@planned_once
def backward(grad: Array, indices: Array, entries: int, padding_idx: int) -> Array:
    grad, ids = contiguous(grad), contiguous(indices).reshape(-1)
    if determinism.is_required():
        return _in_order(grad, ids, entries, padding_idx)
    rows, columns = ids.size, grad.shape[-1]
    if grad.dtype in HALF_TYPES and half_sums.pays(entries * columns, rows, grad.size):
        out = full((entries, columns), 0, grad.dtype)
        places = places_of_slices("embedding", out, 0, ids)._replace(fault=_BAD_ID)
        half_sums.add(out, grad.reshape(rows, columns), places, padding_idx * columns)
        return out
    out = full((entries, columns), 0, accumulator_type(grad.dtype))
    add_rows(out, grad, ids, padding_idx)
    return cast(out, grad.dtype)
