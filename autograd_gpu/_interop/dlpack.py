"""DLPack. NumPy and CuPy make and own the capsules; this file only relabels bfloat16 for NumPy."""

from __future__ import annotations

import ctypes
import enum
import types
from typing import Any

import numpy as np

from .._backends.cuda import memory, streams
from .._backends.cuda.runtime import check_device, cupy, run_on
from .._backends.types import BFLOAT16
from .._core import devices
from .._core.devices import CPU, DeviceLike
from .._core.dtypes import bfloat16
from .._core.tensor import Tensor
from .._ops.tensors.creation import from_numpy
from .._ops.tensors.gpu_arrays import from_cupy
from .sharing import array_of, has_tangent


class DLDeviceType(enum.IntEnum):
    """The kinds of memory that tensors can share, with DLPack's numbers."""

    kDLCPU = 1
    kDLCUDA = 2
    kDLCUDAHost = 3
    kDLCUDAManaged = 13


_ON_HOST = DLDeviceType.kDLCPU, DLDeviceType.kDLCUDAHost
_ON_GPU = DLDeviceType.kDLCUDA, DLDeviceType.kDLCUDAManaged
_UNSIGNED, _BRAIN_FLOAT = 1, 4  # type codes
_LEGACY_STREAM = 1  # DLPack's name for the default stream
_VERSION = (1, 0)
# Where the DLTensor starts in each kind of capsule.
_OFFSETS = {b"dltensor": 0, b"dltensor_versioned": 16 + 2 * ctypes.sizeof(ctypes.c_void_p)}


class _Header(ctypes.Structure):
    """The first fields of a DLTensor."""

    _fields_ = (
        ("data", ctypes.c_void_p),
        ("device_type", ctypes.c_int32),
        ("device_id", ctypes.c_int32),
        ("ndim", ctypes.c_int32),
        ("code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
    )


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def _header(capsule: Any) -> _Header:
    name = _capsule_name(capsule) if type(capsule).__name__ == "PyCapsule" else None
    if name not in _OFFSETS:
        raise RuntimeError(
            f"from_dlpack received an invalid capsule, {capsule!r}. Pass an object with "
            "__dlpack__, or a DLPack capsule, which can be consumed only once."
        )
    return _Header.from_address(_capsule_pointer(capsule, name) + _OFFSETS[name])


def dlpack_device(self: Tensor) -> tuple[DLDeviceType, int]:
    if self._device is CPU:
        return DLDeviceType.kDLCPU, 0
    return DLDeviceType.kDLCUDA, self._device._index


def export(
    self: Tensor,
    *,
    stream: int | None = None,
    max_version: tuple[int, int] | None = None,
    dl_device: tuple[int, int] | None = None,
    copy: bool | None = None,
) -> Any:
    """A DLPack capsule. The consumer's ``stream`` waits for the current one, unless it is -1."""
    if self.requires_grad or has_tangent(self):
        reason = "require gradient" if self.requires_grad else "have a forward-mode tangent"
        raise BufferError(f"Can't export tensors that {reason}, use tensor.detach()")
    if not isinstance(stream, int | None):
        raise TypeError(f"stream must be an int or None, not {type(stream).__name__}")
    kind, index = dl_device or dlpack_device(self)
    if kind not in (DLDeviceType.kDLCPU, DLDeviceType.kDLCUDA):
        raise BufferError(f"Can't export a tensor to the DLPack device {dl_device}")
    source = _placed(self, CPU if kind == DLDeviceType.kDLCPU else index, copy)
    array = array_of(source)
    if source._device is not CPU:
        array = memory.holding(array, source._storage)  # which may yet be lent to a stream
        return run_on(index, lambda: array.__dlpack__(stream=stream, max_version=max_version))
    if stream not in (None, -1):
        raise BufferError(f"stream should be None on cpu, not {stream}")
    if source._dtype is not bfloat16:
        return array.__dlpack__(max_version=max_version)
    capsule = array.view(np.uint16).__dlpack__(max_version=max_version)
    _header(capsule).code = _BRAIN_FLOAT
    return capsule


def _placed(tensor: Tensor, device: DeviceLike | None, copy: bool | None) -> Tensor:
    target = devices.resolve(device, tensor._device)
    if copy is False and target is not tensor._device:
        raise ValueError(f"cannot move a tensor from {tensor.device} to {target} with copy=False")
    return tensor.to(target, copy=bool(copy))


def to_dlpack(tensor: Tensor) -> Any:
    """A DLPack capsule that shares the memory of ``tensor`` and can be consumed once.

    It orders no streams. Where the consumer takes the tensor itself, prefer that.
    """
    if not isinstance(tensor, Tensor):
        raise TypeError(f"to_dlpack: expected a Tensor, not {type(tensor).__name__}")
    return export(tensor, stream=-1)


def from_dlpack(
    ext_tensor: Any, *, device: DeviceLike | None = None, copy: bool | None = None
) -> Tensor:
    """A tensor that shares the memory of a DLPack capsule, or of any array with ``__dlpack__``.

    The current stream waits for the producer's. The result is a copy if ``copy`` is true or
    ``device`` is another one.

    >>> import numpy
    >>> torch.from_dlpack(numpy.arange(3))
    tensor([0, 1, 2])
    """
    capsule = _request(ext_tensor) if hasattr(ext_tensor, "__dlpack__") else ext_tensor
    header = _header(capsule)
    kind, index = header.device_type, header.device_id
    producer = types.SimpleNamespace(
        __dlpack__=lambda **_: capsule, __dlpack_device__=lambda: (kind, index)
    )
    if kind in _ON_GPU:
        tensor = from_cupy(run_on(check_device(index), cupy.from_dlpack, producer))
    elif kind in _ON_HOST:
        tensor = from_numpy(_on_host(producer, capsule, header))
    else:
        raise BufferError(f"from_dlpack: DLPack device type {kind} is neither the CPU nor CUDA")
    return _placed(tensor, device, copy)


def _request(producer: Any) -> Any:
    kind, index = producer.__dlpack_device__()
    options = {}
    if kind in _ON_GPU:
        index = check_device(index)
        options["stream"] = streams.current(index).ptr or _LEGACY_STREAM

    def request() -> Any:
        try:
            return producer.__dlpack__(max_version=_VERSION, **options)
        except TypeError:  # it predates versions
            return producer.__dlpack__(**options)

    return run_on(index, request) if kind in _ON_GPU else request()


def _on_host(producer: Any, capsule: Any, header: _Header) -> np.ndarray[Any, Any]:
    is_bfloat16 = (header.code, header.bits) == (_BRAIN_FLOAT, 16)
    is_versioned = _capsule_name(capsule) != b"dltensor"
    if is_bfloat16:
        header.code = _UNSIGNED
    array = np.from_dlpack(producer)
    if not is_versioned:  # those have no read-only flag, so NumPy assumes that it is set
        interface = array.__array_interface__ | {"data": (array.ctypes.data, False)}
        array = np.asarray(types.SimpleNamespace(__array_interface__=interface, owner=array))
    return array.view(BFLOAT16) if is_bfloat16 else array
