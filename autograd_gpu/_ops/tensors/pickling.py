"""Tensors under ``pickle`` and ``copy``."""

from __future__ import annotations

import copy
from typing import Any

import numpy as np

from ..._backends import layout
from ..._backends.layout import Geometry
from ..._backends.types import Shape
from ..._core.dtypes import DType, uint8
from ..._core.tensor import Tensor, alias, restride
from .creation import empty_strided, from_numpy, leaf
from .host import read


def _rebuild(
    cls: type[Tensor],
    data: bytes,
    dtype: DType,
    shape: Shape,
    strides: Shape,
    device: str,
    requires_grad: bool,
) -> Tensor:
    # Pickles name this function and its arguments, so neither may change.
    values = from_numpy(np.frombuffer(bytearray(data), dtype._numpy).reshape(shape))
    tensor = empty_strided(shape, strides, dtype=dtype, device=device).copy_(values)
    return leaf(alias(tensor, cls), requires_grad)


def _reduce(self: Any) -> tuple[Any, ...]:
    shape, strides, _ = self._geometry
    layout_of_copy = shape, layout.dense_strides(shape, strides)
    elements = read(self).tobytes(), self.dtype, *layout_of_copy
    arguments = type(self), *elements, str(self.device), self.requires_grad
    return _rebuild, arguments, user_attributes(self) or None


def user_attributes(tensor: Tensor) -> dict[str, Any]:
    return {name: value for name, value in vars(tensor).items() if name not in vars(Tensor)}


def _shallow_copy(self: Any) -> Tensor:
    result = leaf(alias(self, type(self)), self.requires_grad)
    vars(result).update(user_attributes(self))
    return result


def _deep_copy(self: Any, memo: dict[Any, Any]) -> Tensor:
    """Tensors that are copied together, and shared memory, share it afterwards too."""
    if not self.is_leaf:
        raise RuntimeError(
            "Only Tensors created explicitly by the user (graph leaves) support the deepcopy "
            "protocol. To copy the values of this one, use detach() first."
        )
    buffer = self._storage.buffer
    key = id(buffer), Tensor  # apart from the memo's own entry for the buffer
    if key not in memo:
        memory = restride(self, Geometry((buffer.nbytes,), (1,), 0), uint8)
        memo[key] = memory.clone(), buffer  # the buffer is held so that its id is not reused
    whole_elements = memo[key][0][: buffer.nbytes - buffer.nbytes % self.itemsize]
    values = whole_elements.view(self.dtype).as_strided(*self._geometry)
    result = memo[id(self)] = leaf(alias(values, type(self)), self.requires_grad)
    if self._grad is not None:
        result._grad = copy.deepcopy(self._grad, memo)
    vars(result).update(copy.deepcopy(user_attributes(self), memo))
    return result


class Methods:
    __reduce__, __copy__, __deepcopy__ = _reduce, _shallow_copy, _deep_copy
