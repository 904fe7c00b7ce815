"""The safetensors container: the length of a JSON header, the header, then the arrays' bytes.

It is read and written here, one array at a time, so that any file object will do and a GPU's
tensors never need to fit in host memory all at once.
"""

from __future__ import annotations

import json
import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .._backends.types import BFLOAT16, Array, ArrayType, Shape
from ._files import Source, Unreadable, counts, parsing, read_bytes, write_bytes

METADATA = "__metadata__"
_HEADER_LIMIT = 100_000_000  # that of the safetensors library
_TYPES: dict[str, ArrayType] = {
    **{
        f"{kind.upper()}{8 * size}": np.dtype(f"<{kind}{size}")
        for kind in "iu"
        for size in (1, 2, 4, 8)
    },
    **{f"F{8 * size}": np.dtype(f"<f{size}") for size in (2, 4, 8)},
    "BOOL": np.dtype(bool),
    "BF16": BFLOAT16,
    "C64": np.dtype("<c8"),
}
_NAMES = {dtype: name for name, dtype in _TYPES.items()}


class Blob(NamedTuple):
    """An array to write. ``fetch`` is called when its turn comes."""

    dtype: ArrayType
    shape: Shape
    fetch: Callable[[], Array]

    def storable(self) -> Blob:
        """The same bytes, described in a type that every reader of safetensors knows."""
        if self.dtype.kind == "c" and self.dtype.isnative:
            return Blob(np.finfo(self.dtype).dtype, (*self.shape, 2), self.fetch)
        if self.dtype not in _NAMES:
            return Blob(_TYPES["U8"], (*self.shape, self.dtype.itemsize), self.fetch)
        return self


def write(file: Any, blobs: dict[str, Blob], metadata: dict[str, str]) -> None:
    # With the widest types first and the header padded, every array is aligned.
    stored = [(name, blob.storable()) for name, blob in blobs.items()]
    stored.sort(key=lambda item: -item[1].dtype.itemsize)
    header: dict[str, Any] = {METADATA: metadata}
    end = 0
    for name, (dtype, shape, _) in stored:
        start, end = end, end + math.prod(shape) * dtype.itemsize
        header[name] = {"dtype": _NAMES[dtype], "shape": shape, "data_offsets": (start, end)}
    text = json.dumps(header, separators=(",", ":")).encode()
    text += b" " * (-len(text) % 8)
    if len(text) > _HEADER_LIMIT:
        raise ValueError(
            f"save: the values other than tensors and arrays take {len(text)} bytes, and the limit "
            f"is {_HEADER_LIMIT}. Put long lists of numbers in tensors."
        )
    write_bytes(file, len(text).to_bytes(8, "little") + text)
    for _, blob in stored:
        write_bytes(file, np.ascontiguousarray(blob.fetch()).reshape(-1).view(np.uint8))


class Entry(NamedTuple):
    dtype: ArrayType
    shape: Shape
    start: int
    end: int


def _entry(name: str, fields: dict[str, Any]) -> Entry:
    if fields["dtype"] not in _TYPES:
        raise Unreadable(f"{name!r} has the dtype {fields['dtype']}, which is not supported")
    entry = Entry(_TYPES[fields["dtype"]], counts(fields["shape"]), *counts(fields["data_offsets"]))
    if math.prod(entry.shape) * entry.dtype.itemsize != entry.end - entry.start:
        raise Unreadable(
            f"{name!r} has {entry.end - entry.start} bytes, which does not fit its shape "
            f"{list(entry.shape)} and dtype {fields['dtype']}"
        )
    return entry


def _header(source: Source) -> bytes:
    opening = source.peek(64)
    length = int.from_bytes(opening[:8], "little")
    if not opening and source.file.tell():
        raise Unreadable("its position is at its end. Call seek(0) to read from the start.")
    if len(opening) < 10:
        raise Unreadable("it is truncated" if opening else "it is empty")
    if not opening[8:].lstrip().startswith(b"{"):
        hint = (
            ", but a Git LFS pointer to one"
            if opening.startswith(b"version https://git-lfs")
            else ""
        )
        raise Unreadable(
            f"it is not a safetensors or PyTorch file{hint}; it begins {opening[:16]!r}"
        )
    if length > _HEADER_LIMIT:
        raise Unreadable(f"its header claims {length} bytes, and the limit is {_HEADER_LIMIT}")
    return source.read(8 + length)[8:]


class Reader:
    """A file whose header has been checked against its size."""

    def __init__(self, source: Source) -> None:
        with parsing("header"):
            header = json.loads(_header(source))
            self.metadata: dict[str, str] = dict(header.pop(METADATA, None) or {})
            self.entries = {name: _entry(name, fields) for name, fields in header.items()}
        self._size = 0
        for start, end in sorted(entry[2:] for entry in self.entries.values()):
            if start < self._size and start != end:
                raise Unreadable(f"two of its tensors overlap at byte {start}")
            self._size = max(self._size, end)
        source.expect(self._size)
        self._file, self._origin = source.file, source.file.tell()

    def position(self, name: str) -> tuple[int, int]:
        """The order in which to read: each seek back decompresses a gzip file from its start."""
        return self.entries[name][2:]

    def read(self, name: str) -> Array:
        """The bytes of an entry."""
        entry = self.entries[name]
        self._file.seek(self._origin + entry.start)
        return read_bytes(self._file, entry.end - entry.start)

    def finish(self) -> None:
        """Leave the file at whatever follows."""
        self._file.seek(self._origin + self._size)
