"""Reading what ``torch.save`` writes: a zip archive, or before PyTorch 1.6 a row of pickles."""

from __future__ import annotations

import collections
import contextlib
import io
import pickle
import zipfile
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from .._backends.types import Array
from .._core import dtypes
from .._core.devices import Device
from .._core.dtypes import DType
from .._core.size import Size
from .._core.tensor import Tensor
from ._files import Source, Unreadable, counts, parsing, read_bytes
from ._placement import Place, view_of
from ._tensors import as_leaf
from ._unpickler import Forbidden, as_keys, unpickle

_STREAM_MAGIC = (0x1950A86A20F9469CFC6C).to_bytes(10, "little")
_STORAGE_TYPES = {
    "Bool": "bool",
    "Byte": "uint8",
    "Char": "int8",
    "Short": "int16",
    "Int": "int32",
    "Long": "int64",
    "Half": "float16",
    "BFloat16": "bfloat16",
    "Float": "float32",
    "Double": "float64",
    "ComplexFloat": "complex64",
    "ComplexDouble": "complex128",
}


class _Storage(NamedTuple):
    memory: Tensor | None  # None while a stream is only being measured
    dtype: DType


def _tensor(
    storage: _Storage,
    offset: int,
    shape: Any,
    strides: Any,
    requires_grad: bool = False,
    hooks: object = None,
    flags: dict[str, bool] | None = None,
) -> Tensor | None:
    if storage.memory is None:
        return None
    tensor = view_of(storage.memory, storage.dtype, shape, strides, offset)
    if flags:  # PyTorch can put off a conjugation or a negation, and saves it undone
        if tensor.nbytes > storage.memory.numel():
            raise Unreadable("it has an expanded tensor that is conjugated or negated")
        tensor = tensor.conj() if flags.get("conj") else tensor
        tensor = -tensor if flags.get("neg") else tensor
    return as_leaf(tensor, requires_grad, parameter=False)


def _parameter(
    data: Tensor | None, requires_grad: bool, *hooks_and_attributes: object
) -> Tensor | None:
    return None if data is None else as_leaf(data, requires_grad, parameter=True)


def _without_attributes(rebuild: Any, kind: object, arguments: Any, attributes: object) -> Any:
    """A tensor that had Python attributes, as every ``nn.Buffer`` does."""
    return rebuild(*tuple.__iter__(arguments))


def _ordered_dict(pairs: Any = ()) -> dict[Any, Any]:
    keys = as_keys(key for key, _ in list.__iter__(pairs or []))
    return collections.OrderedDict(zip(keys, [value for _, value in pairs], strict=True))


_ALLOWED: dict[str, Any] = {
    "torch._utils._rebuild_tensor": _tensor,
    "torch._utils._rebuild_tensor_v2": _tensor,
    "torch._utils._rebuild_parameter": _parameter,
    "torch._utils._rebuild_parameter_with_state": _parameter,
    "torch._tensor._rebuild_from_type_v2": _without_attributes,
    "torch.Tensor": None,  # only ever the `kind` that the above is given
    "torch.Size": lambda sizes: Size(counts(sizes)),
    "torch.device": lambda kind, index=None: Device(
        str.__str__(kind), None if index is None else int(index)
    ),
    **{f"torch.{name}": dtype for name, dtype in dtypes.BY_NAME.items()},
    **{f"torch.{kind}Storage": dtypes.BY_NAME[name] for kind, name in _STORAGE_TYPES.items()},
    "collections.OrderedDict": _ordered_dict,
    "collections.Counter": lambda items: collections.Counter(dict.copy(items)),
    "builtins.set": lambda items: set(as_keys(list.copy(items))),
    "builtins.frozenset": lambda items: frozenset(as_keys(list.copy(items))),
    "builtins.complex": lambda real, imag: complex(real, imag),
    "builtins.bytes": lambda: b"",
    "builtins.bytearray": lambda data=b"": bytearray(bytes.__bytes__(data)),
    "_codecs.encode": lambda text, encoding: str.encode(text, "latin1"),
}
_UNSUPPORTED = {
    "_rebuild_tensor_v3": "an 8-bit float or a wide unsigned type",
    "_rebuild_sparse_tensor": "a sparse layout",
    "_rebuild_qtensor": "a quantized type",
    "_rebuild_meta_tensor_no_storage": "the meta device",
}


def _find(module: str, name: str) -> Any:
    module = {"__builtin__": "builtins", "torch.cuda": "torch"}.get(module, module)
    if module == "torch._utils" and name in _UNSUPPORTED:
        raise Unreadable(f"it has a tensor with {_UNSUPPORTED[name]}, which is not supported")
    if f"{module}.{name}" not in _ALLOWED:
        raise Forbidden(f"Unsupported global: {module}.{name}")
    return _ALLOWED[f"{module}.{name}"]


def _unpickle(source: Source, fetch: Callable[[str, int, str], Tensor | None]) -> Any:
    """``fetch(key, size in bytes, device)`` is asked once for each storage."""
    memories: dict[str, Tensor | None] = {}

    def storage(identity: Any) -> _Storage:
        _, dtype, key, location, count, *view = tuple.__iter__(identity)
        if type(key) is not str or type(location) is not str or view not in ([], [None]):
            raise Unreadable("it has a kind of storage that is not supported")
        if key not in memories:
            memories[key] = fetch(key, counts([count])[0] * dtype.itemsize, location)
        return _Storage(memories[key], dtype)

    return unpickle(source, _find, storage)


@contextlib.contextmanager
def _only_plain_data(weights_only: bool | None) -> Iterator[None]:
    try:
        with parsing("pickle"):
            yield
    except Forbidden as error:
        always = ", even with weights_only=False" if weights_only is False else ""
        raise pickle.UnpicklingError(
            f"Weights only load failed: {error}. Only tensors and plain containers are loaded"
            f"{always}. In PyTorch, save a state_dict() instead of the object."
        ) from None


def is_archive(source: Source) -> bool:
    opening = source.peek(9)  # a safetensors header could have a length that reads as the magic
    return opening.startswith(b"PK\x03\x04") and opening[4:] != b"\0\0\0\0{"


def is_stream(source: Source) -> bool:
    return source.peek(1) == pickle.PROTO and _STREAM_MAGIC in source.peek(24)


def load_archive(source: Source, place: Place, weights_only: bool | None) -> Any:
    size = source.left
    try:
        with _only_plain_data(weights_only), zipfile.ZipFile(source.file) as archive:
            return _read_archive(archive, size, place)
    except (zipfile.BadZipFile, EOFError, NotImplementedError) as error:
        raise Unreadable(f"it is a truncated or damaged zip archive ({error})") from error


def _read_archive(archive: zipfile.ZipFile, size: int, place: Place) -> Any:
    members = {member.filename.partition("/")[2]: member for member in archive.infolist()}
    if "data.pkl" not in members or "constants.pkl" in members:
        raise Unreadable("it is a zip archive, but not one written by torch.save")
    if any(each.compress_type or each.flag_bits & 1 for each in members.values()):
        raise Unreadable("it has been compressed or encrypted, which torch.save never does")
    claimed = sum(member.file_size for member in members.values())
    if claimed > size or any(member.header_offset < 0 for member in members.values()):
        raise Unreadable(f"it is damaged: its directory lists {claimed} bytes in {size}")
    if not any(member.CRC for member in members.values()):  # PyTorch can be told to leave them out
        for member in members.values():
            del member.CRC  # so that zipfile checks none

    def read(name: str) -> Array:
        with archive.open(members[name]) as file:
            return read_bytes(file, members[name].file_size)

    def fetch(key: str, count: int, location: str) -> Tensor:
        if (present := members[f"data/{key}"].file_size) != count:
            raise Unreadable(f"its storage {key} should have {count} bytes, but has {present}")
        return place(read(f"data/{key}"), location)

    if "byteorder" in members and read("byteorder").tobytes() != b"little":
        raise Unreadable("it was written on a big-endian machine")
    return _unpickle(Source(io.BytesIO(read("data.pkl").tobytes())), fetch)


def load_stream(source: Source, place: Place, weights_only: bool | None) -> Any:
    """The storages follow the pickle that gives their sizes, so that pickle is read twice."""
    storages: dict[str, tuple[int, str]] = {}
    memories: dict[str, Tensor] = {}
    file = source.file

    def measure(key: str, count: int, location: str) -> None:
        storages[key] = count, location

    with _only_plain_data(weights_only):
        _, _, machine = (_unpickle(source, measure) for _ in range(3))
        if not machine["little_endian"]:
            raise Unreadable("it was written on a big-endian machine")
        beginning = file.tell()
        _unpickle(source, measure)
        for key in as_keys(_unpickle(source, measure)):
            count, location = storages[key]
            source.read(8)  # each begins with its length
            source.expect(count)
            memories[key] = place(read_bytes(file, count), location)
        end = file.tell()
        file.seek(beginning)
        state = _unpickle(source, lambda key, count, location: memories[key])
        file.seek(end)
        return state
