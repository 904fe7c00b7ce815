"""From bytes that were read to tensors on the device that the caller wants."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

from .._backends import layout
from .._backends.layout import Geometry
from .._backends.types import Array
from .._core import devices
from .._core.dtypes import DType
from .._core.tensor import Tensor, restride
from .._ops.tensors.creation import from_numpy
from ._files import Unreadable, counts

# Takes bytes and the name of the device that they were saved from, and gives a tensor of bytes.
Place: TypeAlias = Callable[[Array, str], Tensor]


def _saved_device(location: str) -> devices.Device:
    try:
        return devices.resolve(location)
    except RuntimeError as error:
        kind = "a CUDA device" if location.startswith("cuda") else "a device"
        raise RuntimeError(
            f"load: Attempting to deserialize object on {kind}, {location}, that this machine "
            "does not have. Pass map_location='cpu' to load it on the CPU."
        ) from error


def _ask(choose: Callable[[Tensor, str], Any], memory: Tensor, location: str) -> Tensor | None:
    try:
        moved = choose(memory, location)
    except Exception as error:  # it must not pass for a fault of the file
        raise RuntimeError(f"load: map_location raised {error!r}") from error
    if moved is None:
        return None
    if not (
        isinstance(moved, Tensor) and (moved.dtype, moved.shape) == (memory.dtype, memory.shape)
    ):
        raise RuntimeError(
            "load: map_location must return None, or its first argument on any device"
        )
    return moved.clone() if moved.storage_offset() else moved.contiguous()


def placer(map_location: Any) -> Place:
    if map_location is None or isinstance(map_location, Mapping):
        renamed = {str(old): devices.Device(new) for old, new in (map_location or {}).items()}
        return lambda data, location: from_numpy(data).to(
            renamed.get(location) or _saved_device(location)
        )
    if not callable(map_location):
        device = devices.resolve(map_location)
        return lambda data, location: from_numpy(data).to(device)

    def place(data: Array, location: str) -> Tensor:
        moved = _ask(map_location, from_numpy(data), location)
        return from_numpy(data).to(_saved_device(location)) if moved is None else moved

    return place


def view_of(memory: Tensor, dtype: DType, shape: Any, strides: Any, offset: Any) -> Tensor:
    """A tensor over the bytes ``memory``, with a geometry from a file, which must stay inside."""
    geometry = Geometry(counts(shape), counts(strides), *counts([offset]))
    reach = layout.span(geometry.shape, geometry.strides)
    if reach and (offset + reach) * dtype.itemsize > memory.numel():
        raise Unreadable(
            f"a tensor of shape {list(shape)}, strides {list(strides)} and offset {offset} does "
            f"not fit in its {memory.numel()} bytes"
        )
    return restride(memory, geometry if reach else geometry._replace(offset=0), dtype)
