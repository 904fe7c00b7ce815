"""Finding and choosing GPUs."""

from __future__ import annotations

from typing import NamedTuple

from .._backends.cuda import capture, faults, runtime
from .._core.devices import Device, DeviceLike


def index_of(device: DeviceLike | None) -> int:
    """The index of an existing GPU; None and plain ``"cuda"`` mean the current one."""
    named = Device("cuda" if device is None else device)
    if named.type != "cuda":
        raise ValueError(f"Expected a cuda device, but got: {named}")
    return runtime.check_device(named.index)


def is_available() -> bool:
    """Whether there is a GPU to use. If not, ``python -m autograd_gpu`` says why."""
    return runtime.device_count() > 0


def device_count() -> int:
    """The number of GPUs."""
    return runtime.device_count()


def current_device() -> int:
    """The index of this thread's current GPU."""
    return index_of(None)


def set_device(device: DeviceLike) -> None:
    """Make ``device`` this thread's current GPU. A negative index does nothing."""
    if not (isinstance(device, int) and device < 0):
        index = index_of(device)
        runtime.api.setDevice(index)


class device:
    """Make a GPU current for a block. None or a negative index does nothing."""

    def __init__(self, device: DeviceLike | None) -> None:
        skip = device is None or (isinstance(device, int) and device < 0)
        self._index = -1 if skip else index_of(device)
        self._previous: list[int] = []

    def __enter__(self) -> None:
        self._previous.append(current_device() if self._index >= 0 else -1)
        set_device(self._index)

    def __exit__(self, *exception: object) -> None:
        set_device(self._previous.pop())


def synchronize(device: DeviceLike | None = None) -> None:
    """Wait for all work on a GPU, and raise any error that a kernel has reported."""
    capture.refuse_wait()
    runtime.run_on(index_of(device), runtime.api.deviceSynchronize)
    faults.check()


class DeviceProperties(NamedTuple):
    name: str
    major: int
    minor: int
    total_memory: int
    multi_processor_count: int


def get_device_properties(device: DeviceLike | None = None) -> DeviceProperties:
    """A GPU's name, compute capability, bytes of memory and number of multiprocessors."""
    index = index_of(device)
    found = runtime.api.getDeviceProperties(index)
    numbers = (found[key] for key in ("major", "minor", "totalGlobalMem", "multiProcessorCount"))
    return DeviceProperties(found["name"].decode(), *numbers)


def get_device_name(device: DeviceLike | None = None) -> str:
    """A GPU's name."""
    return get_device_properties(device).name


def get_device_capability(device: DeviceLike | None = None) -> tuple[int, int]:
    """A GPU's compute capability, such as ``(9, 0)``."""
    properties = get_device_properties(device)
    return properties.major, properties.minor


def is_bf16_supported() -> bool:
    """Whether the current GPU has bfloat16 tensor cores."""
    return is_available() and get_device_capability() >= (8, 0)
