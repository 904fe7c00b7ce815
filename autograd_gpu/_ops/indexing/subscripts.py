"""``tensor[key]`` and ``tensor[key] = value``.

Integers, slices, None and the ellipsis make a view. Tensors, arrays and lists then index that view.
"""

from __future__ import annotations

import operator
import warnings
from collections.abc import Sequence
from types import EllipsisType, NoneType
from typing import Any

import numpy as np

from ..._core import autocast
from ..._core.devices import CPU
from ..._core.dtypes import bool_, int32, int64, uint8
from ..._core.promotion import as_operand
from ..._core.tensor import Tensor
from ..checks import check_tensors
from ..shapes.splitting import select, sliced
from ..shapes.views import unsqueeze, whole
from ..tensors.creation import as_tensor, tensor
from ..tensors.gpu_arrays import is_cupy_array
from . import gathering

__all__ = ["index_put", "index_put_"]


def _normalized(item: Any) -> Any:
    if item is None or item is ... or type(item) is int or isinstance(item, slice):
        return item
    if isinstance(item, np.ndarray) and item.dtype.kind in "iu" and item.dtype != np.uint8:
        item = item.astype(np.int64, copy=False)
    if isinstance(item, bool | np.bool_ | np.ndarray | list | tuple | range) or is_cupy_array(item):
        item = tensor(item)
        item = item if item.numel() or item.dtype is bool_ else item.long()
    if not isinstance(item, Tensor):
        if hasattr(item, "__index__"):
            return operator.index(item)
        raise IndexError(
            "only integers, slices (`:`), ellipsis (`...`), None and long or bool Tensors are "
            f"valid indices (got {type(item).__name__})"
        )
    if item.dtype not in (bool_, uint8, int32, int64):
        raise IndexError(
            f"tensors used as indices must be long, int, byte or bool tensors, not {item.dtype}"
        )
    if item.dtype in (bool_, uint8):
        return item.bool()
    return item if item.ndim else item.item()  # like an int, a 0-d index gives a view


def _as_tuple(key: Any) -> tuple[Any, ...]:
    """As in PyTorch, a short list that holds more than numbers stands for a tuple."""
    if isinstance(key, tuple):
        return key
    subscripts = Tensor, Sequence, np.ndarray, slice, EllipsisType, NoneType
    if type(key) is list and len(key) < 32 and any(isinstance(each, subscripts) for each in key):
        warnings.warn(
            "Using a non-tuple sequence for multidimensional indexing is deprecated: write "
            "x[tuple(seq)], or x[tensor(seq)] to index one dimension.",
            stacklevel=4,
        )
        return tuple(key)
    return (key,)


def _dims_used(item: Any) -> int:
    if item is None or item is ...:
        return 0
    return item.ndim if isinstance(item, Tensor) and item.dtype is bool_ else 1


def _apply_basic(input: Tensor, key: Any) -> tuple[Tensor, dict[int, Tensor]]:
    """The view, and the index tensors that remain, by its dimension. A mask covers several."""
    items = [_normalized(item) for item in _as_tuple(key)]
    spare = input.ndim - sum(map(_dims_used, items))
    if spare < 0:
        raise IndexError(f"too many indices for tensor of dimension {input.ndim}")
    view, dim, indices = input, 0, {}
    for item in items:
        if isinstance(item, Tensor):
            if item.dtype is bool_ and not item.ndim:
                view, item = unsqueeze(view, dim), item.unsqueeze(0)
            if item.dtype is bool_ and item.shape != view.shape[dim : dim + item.ndim]:
                raise IndexError(
                    f"The shape of the mask {list(item.shape)} does not match the shape of the "
                    f"indexed tensor {list(view.shape)} at index {dim}"
                )
            indices[dim] = item
            dim += _dims_used(item)
        elif item is None:
            view, dim = unsqueeze(view, dim), dim + 1
        elif item is ...:
            dim, spare = dim + spare, 0
        elif isinstance(item, slice):
            if item.start is not None or item.stop is not None or item.step is not None:
                view = sliced(view, dim, item)
            dim += 1
        else:
            view = select(view, dim, item)
    return view, indices


def _gathered(view: Tensor, found: dict[int, Tensor]) -> tuple[Tensor, int, list[Tensor]]:
    """Integer indices for neighbouring dimensions. As in NumPy, scattered ones go first."""
    indices: dict[int, Tensor] = {}
    for dim, item in found.items():
        if item.device is not view.device and item.device is not CPU:
            raise RuntimeError(
                "indices should be either on cpu or on the same device as the indexed tensor "
                f"({view.device}), not on {item.device}"
            )
        columns = item.nonzero(as_tuple=True) if item.dtype is bool_ else (item,)
        indices |= {
            axis: column.to(view.device, non_blocking=True)
            for axis, column in enumerate(columns, dim)
        }
    dims = list(indices)
    if dims[-1] - dims[0] >= len(dims):
        return view.movedim(dims, list(range(len(dims)))), 0, list(indices.values())
    return view, dims[0], list(indices.values())


def getitem(self: Tensor, key: Any) -> Tensor:
    if type(key) is int and self._array.ndim:
        return select(self, 0, key)
    view, found = _apply_basic(self, key)
    if not found:
        return whole(self) if view is self else view
    arguments = _gathered(view, found)
    gathering.indexed_shape(*arguments)
    return gathering.index(*arguments)


def _without_leading_ones(value: Tensor) -> Tensor:
    extra = next((dim for dim, size in enumerate(value.shape) if size != 1), value.ndim)
    return value.view(value.shape[extra:]) if extra else value


def _assign(view: Tensor, found: dict[int, Tensor], value: Any, accumulate: bool) -> None:
    if not isinstance(value, Tensor):
        value = as_operand("tensor[...] = value", value)
    if not found:
        if isinstance(value, Tensor) and value.ndim:
            view.copy_(_without_leading_ones(value) if value.ndim > view.ndim else value)
        else:
            view.fill_(value)
        return
    (dim, first), *others = found.items()
    is_scalar = not isinstance(value, Tensor) or not value.ndim
    if first.dtype is bool_ and is_scalar and not (others or accumulate):  # spares a GPU the wait
        mask = first.to(view.device, non_blocking=True)
        view.masked_fill_(mask[(..., *[None] * (view.ndim - dim - first.ndim))], value)
        return
    values = (
        _without_leading_ones(value) if isinstance(value, Tensor) and value.numel() != 1 else value
    )
    if not isinstance(values, Tensor):
        values = view.new_full((), values)
    elif values.numel() == 1 and values.ndim:
        values = values.view(())
    gathering.put_at(*_gathered(view, found), values, accumulate)


def setitem(self: Tensor, key: Any, value: Any) -> None:
    if isinstance(value, np.ndarray) or is_cupy_array(value):
        value = as_tensor(value, self._dtype, self._device)
    _assign(*_apply_basic(self, key), value, False)


def index_put_(
    input: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Tensor:
    """``input[indices] = values``, or with ``accumulate`` a sum in which repeats all count."""
    check_tensors("index_put_", input)
    key = tuple([slice(None) if index is None else index for index in indices])
    view, found = _apply_basic(input, key)
    if accumulate and not found:
        view.add_(values)
    else:
        _assign(view, found, values, accumulate)
    return input


def index_put(
    input: Tensor, indices: Sequence[Tensor | None], values: Tensor, accumulate: bool = False
) -> Tensor:
    """Like ``index_put_``, on a copy."""
    input, values = autocast.promoted(input, values)
    check_tensors("index_put", input)
    return index_put_(input.clone(), indices, values, accumulate)


class Methods:
    __getitem__, __setitem__ = getitem, setitem
    index_put, index_put_ = index_put, index_put_
