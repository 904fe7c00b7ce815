"""Gets the addresses of kernels, and builds those that this process has not yet loaded."""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from . import toolchain
from .builder import Launch

_PER_FILE = 12_000  # characters of generated source, so that several cores can share a build


class _Kernel(NamedTuple):
    header: str
    definition: str
    function: str


_lock = threading.Lock()
_addresses: dict[_Kernel, int] = {}
_runtime: list[Any] = []


def _source(kernels: list[_Kernel]) -> str:
    definitions = "\n".join(dict.fromkeys(kernel.definition for kernel in kernels))
    entries = ",\n".join(f"entry<{kernel.function}>" for kernel in kernels)
    return (
        f'#include "{kernels[0].header}"\n#include "entry.h"\n{definitions}\n'
        f"EXPORT const Entry entries[] = {{\n{entries}}};\n"
    )


def _files(kernels: Iterable[_Kernel]) -> list[list[_Kernel]]:
    files: list[list[_Kernel]] = []
    for kernel in sorted(kernels):
        last = files[-1] if files and files[-1][0].header == kernel.header else None
        if last is None or sum(len(each.definition) for each in last) > _PER_FILE:
            files.append(last := [])
        last.append(kernel)
    return files


def load(launches: list[Launch]) -> tuple[Callable[..., int], list[int]]:
    """The function ``run`` of ``kernels/cpu/runtime.cpp``, and the entry point of each launch."""
    kernels = [_Kernel(each.header, each.definition, each.function) for each in launches]
    with _lock:
        files = _files(set(kernels) - _addresses.keys())
        sources = [*map(_source, files), *['#include "runtime.cpp"\n'] * (not _runtime)]
        libraries = toolchain.build(sources) if sources else []
        if not _runtime:
            run = libraries.pop().run
            run.restype = ctypes.c_long
            run.argtypes = [ctypes.c_void_p, ctypes.c_long, ctypes.py_object, *[ctypes.c_long] * 4]
            _runtime.append(run)
        for file, library in zip(files, libraries, strict=True):
            entries = (ctypes.c_void_p * len(file)).in_dll(library, "entries")
            _addresses.update(zip(file, entries, strict=True))
    return _runtime[0], [_addresses[kernel] for kernel in kernels]
