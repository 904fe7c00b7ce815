"""Saving and loading nested state. ``docs/file-format.md`` describes the file format.

Every program imports this module, so it leaves the others until they are needed.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import IO, Any, TypeAlias

from .._core.devices import DeviceLike
from .._core.tensor import Tensor

__all__ = ["load", "save"]

_File: TypeAlias = str | os.PathLike[str] | IO[bytes]
_MapLocation: TypeAlias = (
    DeviceLike | Mapping[Any, Any] | Callable[[Tensor, str], Tensor | None] | None
)


def save(obj: Any, f: _File) -> None:
    """Write tensors and plain values, nested in any way, to a path or a binary file.

    The file is in the safetensors format. A path is replaced only once the new file is whole.

    >>> import io
    >>> file = io.BytesIO()
    >>> torch.save({"step": 3, "weights": torch.ones(2)}, file)
    >>> torch.load(io.BytesIO(file.getvalue()))
    {'step': 3, 'weights': tensor([1., 1.])}
    """
    from . import _files, _format, _safetensors

    blobs, metadata = _format.encode(obj)
    with _files.writing(f) as file:
        _safetensors.write(file, blobs, metadata)


def load(f: _File, map_location: _MapLocation = None, *, weights_only: bool | None = None) -> Any:
    """Read a file written by ``save``, any safetensors file, or a state dict saved by PyTorch.

    Tensors return to the devices from which they were saved, unless ``map_location`` gives one
    device for all, a dict from old to new devices, or a function of their bytes and old device.
    No code in a file is ever run: where ``weights_only=False`` would allow that, this raises.
    """
    from . import _files, _format, _placement, _pytorch, _safetensors

    place = _placement.placer(map_location)
    with _files.reading(f) as source:
        if _pytorch.is_archive(source):
            return _pytorch.load_archive(source, place, weights_only)
        if _pytorch.is_stream(source):
            return _pytorch.load_stream(source, place, weights_only)
        return _format.decode(_safetensors.Reader(source), place)
