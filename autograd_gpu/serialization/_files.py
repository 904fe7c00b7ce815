"""Opening files: atomically to write, and with distrust to read."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import reprlib
import secrets
import shutil
from collections.abc import Iterator
from typing import Any

import numpy as np

from .._backends.types import Array, Shape

_CHUNK = 1 << 24  # compressed files and archives copy what they read or write


class Unreadable(Exception):
    """What is wrong with a file. ``reading`` adds the file's name."""


@contextlib.contextmanager
def parsing(what: str) -> Iterator[None]:
    """Blame the file for the errors that come of values of the wrong type or shape."""
    try:
        yield
    except (
        ArithmeticError,
        AttributeError,
        LookupError,
        RecursionError,
        TypeError,
        ValueError,
    ) as error:
        raise Unreadable(f"its {what} is damaged ({type(error).__name__}: {error})") from error


def counts(values: Any) -> Shape:
    """Sizes, strides or offsets from a file, checked."""
    result = tuple(values)
    if len(result) > 64 or not all(type(each) is int and 0 <= each < 2**63 for each in result):
        raise Unreadable(f"it has impossible sizes {reprlib.repr(values)}")
    return result


def read_bytes(file: Any, count: int) -> Array:
    """Read into new memory, which is aligned whatever the position in the file."""
    result = np.empty(count, np.uint8)
    unfilled = result.data
    while unfilled:
        received = file.readinto(unfilled[:_CHUNK])
        if not received:
            raise Unreadable(f"it is truncated: {len(unfilled)} more bytes were expected")
        unfilled = unfilled[received:]
    return result


def write_bytes(file: Any, data: Any) -> None:
    unwritten = memoryview(data)
    while unwritten:
        chunk = unwritten[:_CHUNK]
        written = file.write(chunk)  # a raw file may take only a part
        unwritten = unwritten[len(chunk) if written is None else written :]


class Source:
    """The rest of a file. No size that the file claims is believed until it is seen to fit."""

    def __init__(self, file: Any) -> None:
        self.file = file
        start = file.tell()
        file.seek(0, io.SEEK_END)
        self._end = file.tell()
        file.seek(start)

    @property
    def left(self) -> int:
        return int(self._end - self.file.tell())

    def expect(self, count: int) -> None:
        if count > self.left:
            raise Unreadable(f"it is truncated: it promises {count} more bytes but has {self.left}")

    def peek(self, count: int) -> bytes:
        start, data = self.file.tell(), self.file.read(count)
        self.file.seek(start)
        return bytes(data)

    def read(self, count: int) -> bytes:
        self.expect(count)
        return read_bytes(self.file, count).tobytes()  # type: ignore[no-any-return]

    def readline(self) -> bytes:
        return bytes(self.file.readline(1024))


class _Completed(io.RawIOBase):
    """The methods of a file, for an object that has only ``readinto`` and perhaps can seek."""

    def __init__(self, file: Any) -> None:
        self._file = file

    def readinto(self, room: Any) -> Any:
        return self._file.readinto(room)

    def seekable(self) -> bool:
        return hasattr(self._file, "seek") and hasattr(self._file, "tell")

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._file.seek(offset, whence)
        return self.tell()

    def tell(self) -> int:
        return int(self._file.tell())


def _check_file_object(name: str, file: Any, method: str) -> None:
    if not hasattr(file, method) or isinstance(file, io.TextIOBase):
        raise TypeError(f"{name}: expected a path or a binary file, not {type(file).__name__}")


@contextlib.contextmanager
def reading(origin: Any) -> Iterator[Source]:
    is_path = isinstance(origin, str | os.PathLike)
    if not is_path:
        _check_file_object("load", origin, "readinto")
    with open(origin, "rb") if is_path else contextlib.nullcontext(origin) as file:
        whole: Any = file if hasattr(file, "seekable") else _Completed(file)
        try:
            yield Source(whole if whole.seekable() else io.BytesIO(whole.read()))
        except Unreadable as error:
            name = os.fspath(origin) if is_path else getattr(origin, "name", "the file")
            raise RuntimeError(f"load: cannot read {name}: {error}") from error.__cause__


def _is_replaceable(path: str | os.PathLike[str]) -> bool:
    """Not a device or a pipe, a folder's name, or a descriptor's link to a file without a name."""
    if not os.path.exists(path):
        return bool(os.path.basename(path))
    real = os.path.realpath(path)
    return os.path.isfile(real) and os.path.samefile(path, real)


@contextlib.contextmanager
def writing(target: Any) -> Iterator[Any]:
    if not isinstance(target, str | os.PathLike):
        _check_file_object("save", target, "write")
        yield target
        if hasattr(target, "flush"):
            target.flush()
    elif not _is_replaceable(target):
        with open(target, "wb") as file:
            yield file
    else:
        with _replacing(os.path.realpath(target)) as file:
            yield file


@contextlib.contextmanager
def _replacing(path: str) -> Iterator[Any]:
    """A new file that takes the place of ``path`` when it is complete and on the disk."""
    folder, name = os.path.split(path)
    if not os.path.isdir(folder):
        raise RuntimeError(f"save: Parent directory {folder} does not exist.")
    exists = os.path.exists(path)
    if exists and not os.access(path, os.W_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), path)
    draft = os.path.join(folder, f".{name[:48]}.{secrets.token_hex(4)}.tmp")
    try:
        with open(draft, "xb") as file:
            if exists:
                with contextlib.suppress(OSError):  # not every file system has modes
                    shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, path)
    except BaseException as error:
        with contextlib.suppress(OSError):
            os.remove(draft)
        if isinstance(error, OSError) and error.errno:
            error.filename = path  # a failed write names no file, and the rest name the draft
        raise
    with contextlib.suppress(OSError):  # nor can every one sync a folder
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
