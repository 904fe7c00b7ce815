"""Tensors in page-locked host memory, which a GPU can read directly."""

from __future__ import annotations

from typing import Any

import numpy as np

from ..._backends import layout
from ..._backends.cpu import arrays
from ..._backends.cuda.runtime import cupy, run_on
from ..._backends.layout import Geometry
from ..._core import devices
from ..._core.devices import CPU
from ..._core.state import local
from ..._core.storage import Storage
from ..._core.structured import tensor_primitive
from ..._core.tensor import Tensor, assemble


class _PinnedBuffer(np.ndarray[Any, Any]):
    """Marks a storage whose memory came from CuPy's pinned pool."""


@tensor_primitive()
def _pin_memory(input: Tensor) -> Tensor:
    gpu, dtype = devices.resolve("cuda"), input._array.dtype
    memory = run_on(gpu._index, cupy.cuda.alloc_pinned_memory, max(input.nbytes, 1))
    buffer = _PinnedBuffer(input.numel(), dtype, memory)
    shape, strides, _ = input._geometry
    array = arrays.view(buffer, dtype, Geometry(shape, layout.dense_strides(shape, strides), 0))
    array[...] = input._array
    return assemble(array, Storage(buffer, local.state.inference), 0, input._dtype, CPU)


@_pin_memory.gradient("input")
def _pin_memory_gradient(grad: Tensor) -> Tensor:
    return grad


def is_pinned(self: Tensor) -> bool:
    """Whether this is the result of ``pin_memory``, or a view of one."""
    return type(self._storage.buffer) is _PinnedBuffer


def pin_memory(self: Tensor) -> Tensor:
    """A copy in page-locked memory, unless this tensor is there already. It needs a GPU.

    ``to`` does not need it: a copy to a GPU never makes the host wait, whatever the memory.
    """
    if self._device is not CPU:
        raise RuntimeError(f"cannot pin a tensor on {self.device}: only CPU tensors can be pinned")
    return self if is_pinned(self) else _pin_memory(self)


class Methods:
    is_pinned, pin_memory = is_pinned, pin_memory
