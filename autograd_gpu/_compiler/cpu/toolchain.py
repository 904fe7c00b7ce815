"""Builds C++ with the system's compiler, and keeps the libraries on disk.

A cached file ends with its own checksum and appears by a rename. So a damaged one is rebuilt, and
processes that build the same file at once do not disturb each other.
"""

from __future__ import annotations

import concurrent.futures
import contextlib
import ctypes
import functools
import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Sequence
from pathlib import Path

from ..._backends.cuda.sources import FOLDER

_FLAGS = (
    *("-std=c++17", "-O2", "-fopenmp-simd", "-fno-math-errno", "-fno-trapping-math"),
    *("-fno-exceptions", "-fno-rtti", "-fvisibility=hidden", "-fPIC", "-pthread"),
    *(
        ("-march=native", "-mprefer-vector-width=512")
        if platform.machine().lower() in ("x86_64", "amd64")
        else ("-mcpu=native",)
    ),
)
_CHECKSUM_BYTES = 32


class BuildError(RuntimeError):
    """There is no C++ compiler, or it failed."""


def cache_folder() -> Path:
    chosen = os.environ.get("AUTOGRAD_GPU_CACHE")
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    return Path(chosen) if chosen else Path(caches, "autograd_gpu")


def _compiler() -> tuple[str, ...]:
    named = shlex.split(os.environ.get("CXX", ""))
    for command, *options in [named] if named else [["c++"], ["g++"], ["clang++"]]:
        if path := shutil.which(command):
            return path, *options
    if named:
        raise BuildError(f"CXX={named[0]} was not found")
    raise BuildError("no C++ compiler was found. Install GCC or Clang, or set CXX")


def _run(*command: str) -> str:
    try:
        done = subprocess.run(command, input="", capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise BuildError(f"{command[0]} could not be run: {error}") from error
    if done.returncode:
        raise BuildError(f"{command[0]} failed:\n{done.stderr[:4000]}")
    return done.stdout


@functools.cache
def _fingerprint(compiler: tuple[str, ...]) -> bytes:
    """Of all but the source. The macros tell the compiler's version and the processor."""
    macros = sorted(_run(*compiler, *_FLAGS, "-dM", "-E", "-x", "c++", "-").splitlines())
    return repr((compiler, _FLAGS, macros)).encode()


def _with_includes(source: str, folder: Path, seen: set[Path]) -> str:
    """A text that changes whenever ``source`` or a header that it reaches does."""
    texts = [source]
    for name in re.findall(r'^#include "(.+)"', source, re.MULTILINE):
        if (path := (folder / name).resolve()) not in seen:
            seen.add(path)
            texts.append(_with_includes(path.read_text(encoding="utf-8"), path.parent, seen))
    return "".join(texts)


def _load_cached(path: Path) -> ctypes.CDLL | None:
    with contextlib.suppress(OSError):
        data = path.read_bytes()
        if hashlib.sha256(data[:-_CHECKSUM_BYTES]).digest() == data[-_CHECKSUM_BYTES:]:
            return ctypes.CDLL(str(path))
    return None


def _keep(data: bytes, path: Path) -> None:
    with contextlib.suppress(OSError):  # a cache that cannot be written only costs time
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=path.parent) as folder:
            draft = Path(folder, path.name)
            draft.write_bytes(data + hashlib.sha256(data).digest())
            draft.replace(path)


def _library(compiler: tuple[str, ...], source: str) -> ctypes.CDLL:
    text = _with_includes(source, FOLDER / "cpu", set())
    name = hashlib.sha256(_fingerprint(compiler) + text.encode()).hexdigest()[:32]
    cached = cache_folder().absolute() / f"{name}.so"
    if library := _load_cached(cached):
        return library
    try:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as folder:
            code, built = Path(folder, "kernels.cpp"), Path(folder, cached.name)
            code.write_text(source, encoding="utf-8")
            files = f"-I{FOLDER / 'cpu'}", str(code), "-o", str(built)
            _run(*compiler, *_FLAGS, "-pipe", "-shared", *files)
            _keep(built.read_bytes(), cached)
            return _load_cached(cached) or ctypes.CDLL(str(built))
    except OSError as error:
        raise BuildError(f"a library could not be built and loaded: {error}") from error


def build(sources: Sequence[str]) -> list[ctypes.CDLL]:
    """One library for each source, side by side. A source may include ``kernels/cpu``'s files."""
    compiler = _compiler()
    _fingerprint(compiler)
    with concurrent.futures.ThreadPoolExecutor(usable_cores()) as pool:
        return list(pool.map(functools.partial(_library, compiler), sources))


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
