"""Finding CuPy and the GPUs, and choosing the current device."""

import ctypes
import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any, TypeVar

_Result = TypeVar("_Result")


class LazyModule:
    """Imports a module when one of its attributes is first needed."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        if attribute.startswith("__"):  # inspection tools probe these
            raise AttributeError(attribute)
        value = getattr(importlib.import_module(self._name), attribute)
        setattr(self, attribute, value)
        return value


cupy: Any = LazyModule("cupy")
api: Any = LazyModule("cupy.cuda.runtime")


def driver_version() -> int | None:
    """The newest major version of CUDA that the NVIDIA driver runs; None without a driver."""
    try:
        driver = ctypes.CDLL("nvcuda.dll" if sys.platform == "win32" else "libcuda.so.1")
    except OSError:
        return None
    version = ctypes.c_int()
    return None if driver.cuDriverGetVersion(ctypes.byref(version)) else version.value // 1000


def matching_extra() -> str | None:
    """The package extra that suits the driver. The Makefile asks too, before any install."""
    version = driver_version()
    return None if version is None else "cuda13" if version >= 13 else "cuda12"


def install_advice() -> str:
    extra = matching_extra()
    command = f'run `pip install ".[{extra or "cuda12"}]"` in the autograd_gpu checkout'
    return command if extra else f"{command} (or cuda13, for a driver that supports CUDA 13)"


@functools.cache
def _probe() -> tuple[int, str]:
    """The number of GPUs, and the reason if there are none."""
    if driver_version() is None:
        return (
            0,
            (
                "no NVIDIA driver was found. On a machine with an NVIDIA GPU, install the driver "
                f"(`nvidia-smi` should then work) and {install_advice()}"
            ),
        )
    try:
        version = importlib.import_module("cupy").__version__
    except ImportError as error:
        missing = isinstance(error, ModuleNotFoundError) and error.name == "cupy"
        problem = "is not installed" if missing else f"failed to import ({error})"
        return 0, f"CuPy {problem}: {install_advice()}"
    if tuple(map(int, version.split(".")[:2])) < (14, 2):
        return 0, f"CuPy {version} is older than 14.2: {install_advice()}"
    try:
        count = api.getDeviceCount()
    except RuntimeError as error:
        return (
            0,
            (
                f"CUDA did not start ({error}). Check `nvidia-smi` and CUDA_VISIBLE_DEVICES; for a "
                f"CuPy that matches the driver, {install_advice()}"
            ),
        )
    return count, "the driver reports no GPU. Check `nvidia-smi` and CUDA_VISIBLE_DEVICES"


def device_count() -> int:
    return _probe()[0]


def is_initialized() -> bool:
    """Whether this process has looked for GPUs, and found one."""
    return _probe.cache_info().currsize > 0 and device_count() > 0


def check_device(index: int | None = None) -> int:
    """Return ``index``, or the current device for None. Raise if there is no such GPU."""
    count, reason = _probe()
    if not count:
        raise RuntimeError(f"CUDA is not available: {reason}.")
    if index is None:
        return int(api.getDevice())
    if not 0 <= index < count:
        raise RuntimeError(f"invalid device ordinal: asked for cuda:{index}, found {count} GPUs")
    return index


def run_on(index: int, function: Callable[..., _Result], *args: Any) -> _Result:
    """Call ``function`` with device ``index`` current."""
    previous = api.getDevice()
    if previous == index:
        return function(*args)
    api.setDevice(index)
    try:
        return function(*args)
    finally:
        api.setDevice(previous)
