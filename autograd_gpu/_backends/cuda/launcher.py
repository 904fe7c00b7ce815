"""The one place where kernels are compiled and launched."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np

from ..types import ArrayType
from . import sources
from .arguments import C_TYPES, Converter, converter
from .runtime import api, cupy, install_advice

THREADS = 256
# Enough blocks to fill any GPU many times over; beyond that, kernels loop.
_MAX_BLOCKS = 2**16
_GRID_LIMITS = (2**31 - 1, 65535, 65535)

Extent = tuple[int, ...]
TemplateArgument = ArrayType | str | int | bool


def cover(count: int) -> tuple[Extent, Extent]:
    """The grid and block for a kernel that visits ``count`` items with a grid-stride loop."""
    threads = min(THREADS, -(-count // 32) * 32) or 32
    return (min(-(-count // threads), _MAX_BLOCKS),), (threads,)


def _split(declarations: str) -> list[tuple[str, str]]:
    """The ``(type, name)`` pairs in a C++ parameter list."""
    pieces = re.findall(r"(?:<[^>]*>|[^,])+", re.sub(r"//.*|/\*.*?\*/", "", declarations))
    matches = [re.fullmatch(r"\s*(.*?)\s*(\w+)\s*", piece, re.DOTALL) for piece in pieces]
    return [(match[1], match[2]) for match in matches if match]


def _spell(argument: TemplateArgument) -> str:
    if isinstance(argument, np.dtype):
        return C_TYPES[argument]
    return str(argument).lower() if isinstance(argument, bool) else str(argument)


class Kernel:
    """A ``__global__`` function, compiled for a device when it is first launched there.

    ``kernel[T, 4]`` is an instance of a template. ``kernel(grid, block, *args)`` launches on the
    current device and stream, after checking each argument against the declaration.
    """

    def __init__(self, source: str, name: str, template: tuple[str, ...] = ()) -> None:
        self._source = source
        self.name = name
        self._template = template
        self._instances: dict[Any, Kernel] = {}
        self._loaded: dict[int, tuple[Callable[..., None], list[str], list[Converter]]] = {}

    @classmethod
    def from_file(cls, file: str, name: str) -> "Kernel":
        return cls(f'#include "{file}"', name)

    def __getitem__(self, arguments: TemplateArgument | tuple[TemplateArgument, ...]) -> "Kernel":
        # NumPy would compare a dtype with a string by parsing it, so spell first.
        spelled = tuple(map(_spell, arguments if isinstance(arguments, tuple) else (arguments,)))
        if spelled not in self._instances:
            self._instances[spelled] = Kernel(self._source, self.name, spelled)
        return self._instances[spelled]

    @property
    def source(self) -> str:
        return sources.expand(self._source)

    @property
    def expression(self) -> str:
        return f"{self.name}<{', '.join(self._template)}>" if self._template else self.name

    def __call__(self, grid: Extent, block: Extent, *args: Any, shared_bytes: int = 0) -> None:
        if 0 in grid:  # CuPy would run one block, on null pointers
            return
        if any(size > limit for size, limit in zip(grid, _GRID_LIMITS, strict=False)):
            raise RuntimeError(f"{self.name}: a grid of {grid} blocks exceeds {_GRID_LIMITS}")
        device = api.getDevice()
        launch, names, converters = self._loaded.get(device) or self._load(device)
        if len(args) != len(names):
            raise TypeError(f"{self.name} takes {len(names)} arguments {names}, got {len(args)}")
        converted: list[Any] = []
        try:
            for convert, value in zip(converters, args, strict=False):
                converted.append(convert(value))
        except (TypeError, OverflowError) as error:
            raise type(error)(f"{self.name}: argument {names[len(converted)]!r}: {error}") from None
        launch(grid, block, tuple(converted), shared_bytes)

    def _parameters(self, source: str) -> list[tuple[str, str]]:
        """The declared parameters, with this instance's template arguments filled in."""
        template = r"(?:template\s*<([^>]*)>\s*)?"
        bounds = r"(?:__launch_bounds__\([^)]*\)\s*)?"
        found = re.search(
            rf"{template}__global__\s+void\s+{bounds}{self.name}\s*\((.*?)\)\s*{{",
            source,
            re.DOTALL,
        )
        if found is None:
            raise ValueError(f"the source defines no `__global__ void {self.name}(...)`")
        names = [name for _, name in _split(found[1] or "")]
        if len(names) != len(self._template):
            raise TypeError(f"{self.name} takes the template arguments {names}")
        values = dict(zip(names, self._template, strict=True))
        return [
            (re.sub(r"\w+", lambda word: values.get(word[0], word[0]), declared), name)
            for declared, name in _split(found[2])
        ]

    def _load(self, device: int) -> tuple[Callable[..., None], list[str], list[Converter]]:
        source = self.source
        parameters = self._parameters(source)
        try:
            module = cupy.RawModule(code=source, name_expressions=(self.expression,))
            # The Function behind a RawKernel launches without asking for the device again.
            launch = module.get_function(self.expression).kernel
        except (ImportError, OSError, RuntimeError) as error:
            if "nvrtc" in str(error).lower():
                error.add_note(f"To get NVRTC, the CUDA compiler library, {install_advice()}.")
            raise
        converters = [converter(declared, device) for declared, _ in parameters]
        self._loaded[device] = launch, [name for _, name in parameters], converters
        return self._loaded[device]
