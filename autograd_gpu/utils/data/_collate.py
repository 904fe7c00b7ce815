"""Turning samples into a batch of tensors."""

from __future__ import annotations

import array
import collections
import contextlib
import copy
from collections.abc import Callable, Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from ..._core.dtypes import float64
from ..._core.size import Size
from ..._core.tensor import Tensor
from ..._ops.shapes.joining import stack
from ..._ops.tensors.creation import as_tensor, tensor

_PACKED = str, bytes, bytearray, memoryview, array.array  # sequences that can hold no tensor


def _rebuilt(model: Any, parts: Any) -> Any:
    """A container of the kind of ``model``. A tuple without fields becomes a list."""
    if isinstance(model, MutableMapping):
        result = copy.copy(model)
        result.update(parts)
        return result
    if isinstance(model, tuple) and hasattr(model, "_fields"):
        return type(model)(*parts)
    if type(model) is list or isinstance(model, (Mapping, tuple, *_PACKED)):
        return parts
    if isinstance(model, list | collections.deque | collections.UserList):
        twin = copy.copy(model)  # it keeps the attributes; another kind's might share the items
        for index, part in enumerate(parts):
            twin[index] = part
        return twin
    with contextlib.suppress(TypeError):  # not every sequence is made from its items
        return type(model)(parts)
    return parts


def _is_numeric(value: Any) -> bool:
    return isinstance(value, np.ndarray | np.generic) and value.dtype.kind not in "SUO"


def pinned(data: Any) -> Any:
    """A batch with its tensors, and anything else that has ``pin_memory``, in pinned memory."""
    if isinstance(data, Size):
        return data
    return data.pin_memory() if hasattr(data, "pin_memory") else _map_parts(pinned, data)


def _map_parts(function: Callable[[Any], Any], data: Any) -> Any:
    if isinstance(data, Mapping):
        return _rebuilt(data, {key: function(value) for key, value in data.items()})
    if isinstance(data, Sequence) and not isinstance(data, _PACKED):
        return _rebuilt(data, list(map(function, data)))
    return data


def default_convert(data: Any) -> Any:
    """Make tensors of the NumPy arrays and scalars in a sample, at any depth."""
    return as_tensor(data) if _is_numeric(data) else _map_parts(default_convert, data)


def default_collate(batch: Sequence[Any]) -> Any:
    """Stack the tensors, arrays and numbers of samples that are nested alike. Strings stay.

    >>> torch.utils.data.default_collate([{"id": 1, "name": "a"}, {"id": 2, "name": "b"}])
    {'id': tensor([1, 2]), 'name': ['a', 'b']}
    """
    first = batch[0]
    if isinstance(first, Tensor):
        return stack(list(batch))
    if isinstance(first, str | bytes):
        return batch
    if _is_numeric(first):
        return stack(list(map(as_tensor, batch))) if first.ndim else tensor(np.array(batch))
    if isinstance(first, int | float):
        return tensor(batch, dtype=float64 if isinstance(first, float) else None)
    if isinstance(first, Mapping):
        return _rebuilt(
            first, {key: default_collate([each[key] for each in batch]) for key in first}
        )
    if isinstance(first, Sequence):
        if len(lengths := set(map(len, batch))) > 1:
            raise RuntimeError(
                f"each element in list of batch should be of equal size, not {sorted(lengths)}"
            )
        return _rebuilt(first, list(map(default_collate, zip(*batch, strict=True))))
    raise TypeError(
        "default_collate: batch must contain tensors, numpy arrays, numbers, dicts or lists; "
        f"found {first.dtype if isinstance(first, np.ndarray) else type(first)}"
    )
