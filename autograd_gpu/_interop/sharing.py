"""Lending a tensor's memory to other libraries, which know nothing of its gradient."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from .._backends.cuda import memory
from .._backends.cuda.runtime import run_on
from .._backends.types import Array
from .._core.devices import CPU
from .._core.dtypes import bfloat16
from .._core.primitive import Primitive
from .._core.state import local
from .._core.tensor import Tensor
from .._ops.tensors.host import only_value
from ..autograd._tangents import Level

# A primitive, so that interceptors learn that other code can read and write the values.
_share: Primitive[Array] = Primitive("share", lambda input: input._array, ("input",))

ADVICE = "make your own op with autograd_gpu.kernels, or call detach() if you need no gradient."


def has_tangent(tensor: Tensor) -> bool:
    level = local.state.duals
    return isinstance(level, Level) and level.tangent(tensor) is not None


def is_tracked(tensor: Tensor) -> bool:
    """Whether an op on ``tensor`` would be differentiated now, in either mode."""
    return (tensor.requires_grad and local.state.grad_enabled) or has_tangent(tensor)


def why_tracked(tensor: Tensor) -> str:
    return "has a forward-mode tangent" if has_tangent(tensor) else "requires grad"


def array_of(tensor: Tensor) -> Array:
    """A NumPy or CuPy array over the memory of ``tensor``, which the caller may reshape."""
    array = _share(tensor)
    if tensor._device is CPU:
        return array.view()
    if tensor._storage.is_lent():  # the loan ends with the storage
        array = memory.holding(array, tensor._storage)
    return memory.view(array, array.dtype, tensor._geometry._replace(offset=0))


def cupy(self: Tensor) -> Array:
    """A CuPy array that shares this CUDA tensor's memory. Nothing is copied or waited for.

    Like ``numpy``, it refuses a tensor whose gradient would be lost: call ``detach`` first.
    """
    if self._device is CPU:
        raise TypeError(
            "can't convert cpu device type tensor to cupy. Use Tensor.cuda() to copy the tensor to "
            "a GPU first."
        )
    if is_tracked(self):
        raise RuntimeError(
            f"Can't call cupy() on Tensor that {why_tracked(self)}. Use tensor.detach().cupy() "
            "instead."
        )
    return array_of(self)


def _refuse_conversion(tensor: Tensor) -> None:
    if is_tracked(tensor):
        raise RuntimeError(
            f"Can't convert a Tensor that {why_tracked(tensor)} to an array, which would drop its "
            "gradient. Where a CuPy function asked for this, call NumPy's of the same name, which "
            f"takes tensors on any device. Otherwise {ADVICE}"
        )


def for_cupy(self: Tensor) -> Array:
    """What CuPy asks for when there is no array interface, and so the place to say why."""
    _refuse_conversion(self)
    return cupy(self)


def for_numpy(self: Tensor, dtype: Any = None, copy: bool | None = None) -> np.ndarray[Any, Any]:
    if self._device is not CPU or has_tangent(self):
        _refuse_conversion(self)
    return np.array(self.numpy(), dtype, copy=copy)


def _number(tensor: Tensor) -> Any:
    """``math.sin(t)`` and ``array[0] = t`` come here just as ``float(t)`` does, so only warn."""
    value = only_value(tensor)
    if is_tracked(tensor):
        kind = "a forward-mode tangent" if has_tangent(tensor) else "requires_grad=True"
        warnings.warn(
            f"Converting a tensor with {kind} to a scalar may lead to unexpected behavior: no "
            "gradient flows through a Python number. Use item() or detach() if that is intended.",
            stacklevel=3,
        )
    return value


def to_float(self: Tensor) -> float:
    return float(_number(self))


def to_complex(self: Tensor) -> complex:
    return complex(_number(self))


def cuda_array_interface(self: Tensor) -> dict[str, Any]:
    # Consumers probe for this attribute, and take an AttributeError to mean "not such an array".
    if self._device is CPU:
        raise AttributeError(
            "Can't get __cuda_array_interface__ on non-CUDA tensor. Use Tensor.cuda() first."
        )
    if self.requires_grad or has_tangent(self):
        raise AttributeError(
            f"Can't get __cuda_array_interface__ on Variable that {why_tracked(self)}. If "
            "gradients aren't required, use var.detach()."
        )
    if self._dtype is bfloat16:
        raise AttributeError("__cuda_array_interface__ cannot describe bfloat16. Use DLPack.")
    # It names the current stream of the current device.
    return run_on(self._device._index, lambda: dict(array_of(self).__cuda_array_interface__))
