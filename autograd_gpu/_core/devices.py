"""Where a tensor lives."""

from __future__ import annotations

import re
from typing import Any, ClassVar, TypeAlias

from .._backends.cuda import runtime


class Device:
    """The CPU or a GPU: ``device("cuda:1")``, ``device("cuda", 1)`` or ``device(1)``.

    ``device("cuda")`` stands for whichever GPU is current when it is used.
    """

    __slots__ = ("_index", "_type")
    _instances: ClassVar[dict[tuple[str, int | None], Device]] = {}  # equal means identical
    _type: str
    _index: Any

    def __new__(cls, type: DeviceLike, index: int | None = None) -> Device:
        key = _parse(type, index)
        if key not in cls._instances:
            device = super().__new__(cls)
            device._type, device._index = key
            cls._instances.setdefault(key, device)
        return cls._instances[key]

    @property
    def type(self) -> str:
        return self._type

    @property
    def index(self) -> int | None:
        return self._index  # type: ignore[no-any-return]

    def __str__(self) -> str:
        return self._type if self._index is None else f"{self._type}:{self._index}"

    def __repr__(self) -> str:
        index = "" if self._index is None else f", index={self._index}"
        return f"device(type={self._type!r}{index})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Device, (self._type, self._index)


DeviceLike: TypeAlias = Device | str | int


def _parse(name: DeviceLike, index: int | None) -> tuple[str, int | None]:
    if isinstance(name, int) and not isinstance(name, bool):
        name = f"cuda:{name}"
    if not isinstance(name, str | Device):
        raise TypeError(f"a device is a device, a string or an index, not {name!r}")
    text = f"{name}" if index is None else f"{name}:{index}"
    match = re.fullmatch(r"(cpu|cuda)(?::(0|[1-9]\d*))?", text)
    if match is None:
        raise RuntimeError(f"Invalid device string: {text!r}. Expected cpu, cuda or cuda:<index>")
    return match[1], None if match[2] is None else int(match[2])


CPU = Device("cpu")


def resolve(device: DeviceLike | None, default: Device = CPU) -> Device:
    """The device that a ``device=`` argument names now. Raises if it does not exist."""
    if device is None:
        return default
    if not isinstance(device, Device):
        device = Device(device)
    if device._type == "cpu":
        return CPU
    index = runtime.check_device(device._index)
    return device if device._index is not None else Device("cuda", index)


def mismatch(name: str, first: Device, second: Device) -> RuntimeError:
    return RuntimeError(
        f"{name}: Expected all tensors to be on the same device, but found at least two devices, "
        f"{first} and {second}!"
    )
