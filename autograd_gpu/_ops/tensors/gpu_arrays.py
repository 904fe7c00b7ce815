"""Tensors over the memory of CuPy arrays, and of whatever has ``__cuda_array_interface__``."""

from __future__ import annotations

import sys
import warnings
from typing import Any

from ..._backends import layout
from ..._backends.cuda import memory
from ..._backends.cuda import pointwise as on_cuda
from ..._backends.cuda.runtime import api, check_device, cupy, run_on
from ..._backends.layout import Geometry
from ..._backends.types import Array
from ..._core import devices, dtypes
from ..._core.dtypes import DType
from ..._core.origin import user_frame_depth
from ..._core.state import local
from ..._core.storage import Storage
from ..._core.tensor import Tensor, assemble


def is_cupy_array(value: Any) -> bool:
    """Nothing is a CuPy array until someone has imported CuPy, so this does not."""
    return isinstance(value, getattr(sys.modules.get("cupy"), "ndarray", ()))


def is_gpu_array(value: Any) -> bool:
    return not isinstance(value, Tensor) and (
        is_cupy_array(value) or hasattr(value, "__cuda_array_interface__")
    )


def warn_if_sharing_read_only(data: Any, tensor: Tensor) -> None:
    if is_cupy_array(data):
        return
    address, is_read_only = data.__cuda_array_interface__["data"]
    if is_read_only and address and address == tensor.data_ptr():
        warnings.warn(
            "The given GPU array is read-only, but nothing stops a write to the tensor that shares"
            " it. Copy it with tensor() if you will change it.",
            stacklevel=user_frame_depth(),
        )


def has_tensor_strides(array: Array) -> bool:
    return all(stride >= 0 and not stride % array.itemsize for stride in array.strides)


def from_cupy(array: Array) -> Tensor:
    """A CUDA tensor that shares the memory of a CuPy array. Nothing is copied or waited for.

    Autograd does not notice writes through ``array``: leave it unchanged until backward has run.
    """
    if not is_cupy_array(array):
        raise TypeError(f"from_cupy: expected cupy.ndarray (got {type(array).__name__})")
    dtype = dtypes.from_array_type(array.dtype)
    if not has_tensor_strides(array) or array.data.ptr % array.itemsize:
        raise ValueError(
            f"from_cupy: the array has strides {array.strides} and starts at {array.data.ptr:#x}; "
            "one of these is negative or not a multiple of the element size. You can work around "
            "this with array.copy()."
        )
    strides = layout.element_strides(array)
    buffer = cupy.ndarray((layout.span(array.shape, strides),), array.dtype, array.data)
    storage = Storage(buffer, local.state.inference)
    storage.escaped = True  # see Note [Owning a gradient]
    # An array of our own, since the caller may reshape theirs in place.
    own = memory.view(buffer, array.dtype, Geometry(array.shape, strides, 0))
    return assemble(own, storage, 0, dtype, devices.resolve(array.data.device_id))


def from_gpu_array(data: Any, dtype: DType | None = None) -> Tensor:
    """Share the memory of ``data`` if a tensor can, else copy it; foreign types into ``dtype``."""
    array = data if is_cupy_array(data) else _through_interface(data)
    device = array.data.device_id
    if dtype is not None and array.dtype not in dtypes.BY_ARRAY_TYPE:
        array = run_on(device, array.astype, dtypes.as_dtype(dtype)._numpy)
    dtypes.from_array_type(array.dtype)
    if any(stride < 0 for stride in array.strides):
        array = run_on(device, on_cuda.copy, array)
    return from_cupy(array)


def _through_interface(data: Any) -> Array:
    current = check_device()
    address = data.__cuda_array_interface__["data"][0]
    # On any other device than the memory's own, CuPy would copy.
    device = api.pointerGetAttributes(address).device if address else current
    return run_on(device, cupy.asarray, data)
