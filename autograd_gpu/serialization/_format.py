"""Nested state as JSON and arrays. ``docs/file-format.md`` is the specification.

Files last for ever: a change to what any of this means needs a new VERSION, and a reader for both.
"""

from __future__ import annotations

import argparse
import collections
import json
import math
import pathlib
import re
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from .._backends.types import BFLOAT16, ArrayType
from .._core import dtypes
from .._core.devices import Device
from .._core.size import Size
from .._core.tensor import Tensor
from .._ops.tensors.gpu_arrays import is_cupy_array
from . import _tensors
from ._files import Unreadable, counts, parsing
from ._placement import Place
from ._safetensors import METADATA, Blob, Reader

VERSION = 1
_VERSION_KEY, _STATE_KEY = "autograd_gpu.version", "autograd_gpu.state"
_DEPTH_LIMIT = 100  # so that what is saved can be loaded, however deep the caller's stack

_COLLECTIONS: dict[str, type] = {"tuple": tuple, "set": set, "frozenset": frozenset, "size": Size}
_MAPPINGS: dict[str, type] = {
    "dict": dict,
    "ordered_dict": collections.OrderedDict,
    "counter": collections.Counter,
}
_NAMESPACES: dict[str, type] = {
    "namespace": argparse.Namespace,
    "simple_namespace": types.SimpleNamespace,
}
_BYTES: dict[str, type] = {"bytes": bytes, "bytearray": bytearray}
_TAGS = {kind: tag for tag, kind in (_COLLECTIONS | _MAPPINGS | _NAMESPACES | _BYTES).items()}
_FACTORIES = {kind.__name__: kind for kind in (list, dict, set, int, float)}
_FROM_TEXT: dict[str, Callable[[str], Any]] = {
    "int": lambda text: int(text, 16),
    "float": float,
    "complex": complex,
    "dtype": dtypes.BY_NAME.__getitem__,
    "device": Device,
    "path": pathlib.Path,
}
# No objects, no fields, and no long doubles, whose bytes differ between machines.
_ARRAY_TYPE = re.compile(
    r"[<>|](b1|[iu][1248]|f[248]|c8|c16|[SU][1-9]\d*|[Mm]8(\[\w+\])?)|bfloat16"
)


def _array_type_name(dtype: ArrayType) -> str:
    return "bfloat16" if dtype == BFLOAT16 else dtype.str


def _array_type(name: str) -> ArrayType:
    if not _ARRAY_TYPE.fullmatch(name):
        raise Unreadable(f"it has an array of the unsupported dtype {name!r}")
    return BFLOAT16 if name == "bfloat16" else np.dtype(name)


def _as_text(value: Any) -> tuple[str, str] | None:
    if type(value) is int:
        return "int", hex(value)
    if type(value) in (float, complex):
        return type(value).__name__, repr(value)
    if isinstance(value, dtypes.DType):
        return "dtype", value._name
    if isinstance(value, Device):
        return "device", str(value)
    return ("path", value.as_posix()) if isinstance(value, pathlib.PurePath) else None


def _is_json(value: Any) -> bool:
    if type(value) is int:
        return abs(value) < 2**53
    return (
        value is None
        or type(value) in (bool, str)
        or (type(value) is float and math.isfinite(value))
    )


def _name(path: tuple[Any, ...]) -> str:
    steps = [str(step) if isinstance(step, str | int) else "item" for step in path]
    return ".".join(steps).encode(errors="replace").decode() or "value"


def _advice(value: Any) -> str:
    if hasattr(value, "state_dict"):
        return "Save its state_dict() instead."
    if is_cupy_array(value):
        return "It is a CuPy array: make it a tensor with as_tensor()."
    return "Convert it to tensors, numbers, strings, lists and dicts."


class _Encoder:
    def __init__(self) -> None:
        self.blobs: dict[str, Blob] = {}
        self.tensors: list[Tensor] = []
        self.names: list[str] = []
        self._numbers: dict[Tensor, int] = {}
        self._repeats = collections.Counter[str]()

    def store(self, name: str, blob: Blob) -> str:
        unique = name
        while unique in self.blobs or unique == METADATA:
            self._repeats[name] += 1
            unique = f"{name}#{self._repeats[name]}"
        self.blobs[unique] = blob
        return unique

    def encode(self, value: Any, path: tuple[Any, ...]) -> Any:
        if _is_json(value):
            return value
        if len(path) > _DEPTH_LIMIT:
            raise ValueError(
                f"save: {_name(path[:3])} contains itself, or is nested over {_DEPTH_LIMIT} deep"
            )
        kind, tag = type(value), _TAGS.get(type(value))
        if isinstance(value, Tensor):
            return {"type": "tensor", "index": self._number(value, path)}
        if kind is list or tag in _COLLECTIONS:
            items = [self.encode(item, (*path, index)) for index, item in enumerate(value)]
            return items if kind is list else {"type": tag, "items": items}
        if tag in _MAPPINGS or tag in _NAMESPACES:
            return {
                "type": tag,
                "items": self._pairs(value if tag in _MAPPINGS else vars(value), path),
            }
        if kind is collections.defaultdict and value.default_factory in _FACTORIES.values():
            factory = value.default_factory.__name__
            return {"type": "default_dict", "factory": factory, "items": self._pairs(value, path)}
        if tag in _BYTES:
            return {"type": tag, "entry": self._store_array(np.frombuffer(value, np.uint8), path)}
        if kind in (np.str_, np.bytes_):
            return self.encode(value.item(), path)
        if kind in (np.ndarray, np.memmap) or isinstance(value, np.generic):
            return self._numpy(value, path)
        if described := _as_text(value):
            return {"type": described[0], "text": described[1]}
        raise TypeError(
            f"save: cannot store {_name(path)}, of type {kind.__qualname__}. {_advice(value)}"
        )

    def _number(self, tensor: Tensor, path: tuple[Any, ...]) -> int:
        if tensor not in self._numbers:
            self._numbers[tensor] = len(self.tensors)
            self.tensors.append(tensor)
            self.names.append(_name(path))
        return self._numbers[tensor]

    def _pairs(self, mapping: dict[Any, Any], path: tuple[Any, ...]) -> list[Any]:
        return [
            [self.encode(key, (*path, "key")), self.encode(item, (*path, key))]
            for key, item in mapping.items()
        ]

    def _store_array(self, array: np.ndarray[Any, Any], path: tuple[Any, ...]) -> str:
        return self.store(_name(path), Blob(array.dtype, array.shape, lambda: array))

    def _numpy(self, value: Any, path: tuple[Any, ...]) -> dict[str, Any]:
        dtype = _array_type_name(value.dtype)
        if not _ARRAY_TYPE.fullmatch(dtype):
            raise TypeError(f"save: cannot store {_name(path)}, of NumPy's dtype {value.dtype}")
        if isinstance(value, np.generic):
            return {
                "type": "numpy_scalar",
                "dtype": dtype,
                "hex": np.asarray(value).tobytes().hex(),
            }
        entry = self._store_array(value, path)
        return {"type": "numpy_array", "dtype": dtype, "shape": value.shape, "entry": entry}


def encode(state: Any) -> tuple[dict[str, Blob], dict[str, str]]:
    """The entries and the metadata of the file that holds ``state``."""
    encoder = _Encoder()
    root = encoder.encode(state, ())
    records = _tensors.encode(encoder.tensors, encoder.names, encoder.store)
    text = json.dumps({"root": root, "tensors": records}, separators=(",", ":"), allow_nan=False)
    # Hugging Face's libraries refuse a file that does not name a format that they know.
    return encoder.blobs, {"format": "pt", _VERSION_KEY: str(VERSION), _STATE_KEY: text}


class _Decoder:
    def __init__(self, reader: Reader, records: list[dict[str, Any]], place: Place) -> None:
        self._tensors = _tensors.decode(records, reader, place)
        others = reader.entries.keys() - {record["entry"] for record in records}
        self._arrays = {name: reader.read(name) for name in sorted(others, key=reader.position)}

    def decode(self, node: Any) -> Any:
        if not isinstance(node, dict):
            return list(map(self.decode, node)) if isinstance(node, list) else node
        tag = node["type"]
        if tag == "tensor":
            return self._tensors[node["index"]]
        if tag in _COLLECTIONS:
            return _COLLECTIONS[tag](self.decode(node["items"]))
        if tag in _MAPPINGS:
            return _MAPPINGS[tag](self._dict(node))
        if tag in _NAMESPACES:
            namespace = _NAMESPACES[tag]()
            vars(namespace).update(self._dict(node))
            return namespace
        if tag == "default_dict":
            return collections.defaultdict(_FACTORIES[node["factory"]], self._dict(node))
        if tag in _FROM_TEXT:
            return _FROM_TEXT[tag](node["text"])
        if tag in _BYTES:
            return _BYTES[tag](self._bytes(node).data)
        if tag == "numpy_array":
            return self._bytes(node).view(_array_type(node["dtype"])).reshape(counts(node["shape"]))
        if tag == "numpy_scalar":
            return np.frombuffer(bytes.fromhex(node["hex"]), _array_type(node["dtype"]))[0]
        raise Unreadable(f"it has a value of the unknown type {tag!r}")

    def _dict(self, node: dict[str, Any]) -> dict[Any, Any]:
        return dict(self.decode(node["items"]))

    def _bytes(self, node: dict[str, Any]) -> Any:
        return self._arrays.pop(node["entry"])  # once only, or a small file could fill the memory


def decode(reader: Reader, place: Place) -> Any:
    with parsing("description of the state"):
        if _VERSION_KEY not in reader.metadata:
            state: Any = _tensors.decode_plain(reader, place)
        elif not 1 <= (version := int(reader.metadata[_VERSION_KEY])) <= VERSION:
            raise Unreadable(
                f"it has format version {version}, and this autograd_gpu reads up to version "
                f"{VERSION}. Upgrade autograd_gpu."
            )
        else:
            document = json.loads(reader.metadata[_STATE_KEY])
            state = _Decoder(reader, document["tensors"], place).decode(document["root"])
    reader.finish()
    return state
