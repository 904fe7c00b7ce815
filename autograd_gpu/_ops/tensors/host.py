"""Reading a tensor's values in Python. For a CUDA tensor, each of these waits for the GPU."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._backends.cpu.arrays import widen
from ..._backends.cuda import transfer
from ..._backends.types import Array
from ..._core.devices import CPU
from ..._core.primitive import Primitive
from ..._core.state import local
from ..._core.tensor import Tensor


def _host_array(input: Tensor) -> Array:
    return input._array if input._device is CPU else transfer.download(input._array)


# A primitive, so that interceptors learn that Python has seen the values.
read: Primitive[Array] = Primitive("read", _host_array, ("input",))


def item(self: Tensor) -> Any:
    """The value of a tensor with one element, as a Python number."""
    if self._array.size != 1:
        raise RuntimeError(
            f"item: a Tensor with {self.numel()} elements cannot be converted to Scalar"
        )
    return widen(read(self)).item()


def tolist(self: Tensor) -> Any:
    """The values as nested lists of Python numbers."""
    return widen(read(self)).tolist()


def numpy(self: Tensor, *, force: bool = False) -> np.ndarray[Any, Any]:
    """A NumPy array that shares this tensor's memory; with ``force``, detach and copy as needed.

    bfloat16 gives an array of ``ml_dtypes.bfloat16``.
    """
    if not force and self._device is not CPU:
        raise TypeError(
            f"can't convert {self.device} device type tensor to numpy. Use Tensor.cpu() to copy "
            "the tensor to host memory first."
        )
    if not force and self.requires_grad and local.state.grad_enabled:
        raise RuntimeError(
            "Can't call numpy() on Tensor that requires grad. Use tensor.detach().numpy() instead."
        )
    array: np.ndarray[Any, Any] = read(self).view()  # the caller may reshape it in place
    return array


def _truth(self: Tensor) -> bool:
    if self._array.size != 1:
        count = "more than one value" if self._array.size else "no values"
        raise RuntimeError(f"Boolean value of Tensor with {count} is ambiguous")
    return bool(item(self))


def only_value(self: Tensor) -> Any:
    if self._array.size != 1:
        raise ValueError("only one element tensors can be converted to Python scalars")
    return item(self)


def _as_index(self: Tensor) -> int:
    if self._array.size != 1 or self._dtype._differentiable:
        raise TypeError("only integer tensors of a single element can be converted to an index")
    return int(item(self))


class Methods:
    item, tolist, numpy = item, tolist, numpy
    __bool__, __index__ = _truth, _as_index

    def __int__(self: Any) -> int:
        return int(only_value(self))

    def __format__(self: Any, spec: str) -> str:
        return format(item(self), spec) if not self.ndim else object.__format__(self, spec)

    def __contains__(self: Any, element: Any) -> bool:
        return bool((self == element).any())
