"""The one place where kernels are compiled and launched."""

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ..rounding import ceil_div, round_up
from ..types import ArrayType
from . import sources
from .arguments import C_TYPES, Converter, converter, for_many_launches
from .declarations import Parameter, declared_parameters
from .rehearsal import local
from .runtime import api, cupy, install_advice

THREADS = 256
# Enough blocks to fill any GPU many times over; beyond that, kernels loop.
MAX_BLOCKS = 2**16
ENOUGH_BLOCKS = 2 * 132  # for the multiprocessors of a large GPU to share evenly
ENOUGH_THREADS = 32 * 132
WORTH_COMPILING = 4096  # elements; fewer do not repay a kernel for packs or unrolled loops
_GRID_LIMITS = (2**31 - 1, 65535, 65535)

Extent = tuple[int, ...]
TemplateArgument = ArrayType | str | int | bool
# On one device: the RawKernel, what launches it, and each parameter's name and converter.
_Loaded = tuple[Any, Callable[..., None], list[str], list[Converter]]


def cover(count: int) -> tuple[Extent, Extent]:
    """The grid and block for a kernel that visits ``count`` items with a grid-stride loop."""
    threads = min(THREADS, round_up(count, 32)) or 32
    while count >= ENOUGH_THREADS and threads > 32 and count < threads * ENOUGH_BLOCKS:
        threads //= 2
    return (min(ceil_div(count, threads), MAX_BLOCKS),), (threads,)


def _spell(argument: TemplateArgument) -> str:
    if isinstance(argument, np.dtype):
        return C_TYPES[argument]
    return str(argument).lower() if isinstance(argument, bool) else str(argument)


@functools.lru_cache(maxsize=4096, typed=True)  # typed, since True equals 1
def _spell_all(*arguments: TemplateArgument) -> tuple[str, ...]:
    return tuple(map(_spell, arguments))


class Kernel:
    """A ``__global__`` function, compiled for a device when it is first launched there.

    ``kernel[T, 4]`` is an instance of a template. ``kernel(grid, block, *args)`` launches on the
    current device and stream, after checking each argument against the declaration.
    """

    def __init__(
        self, source: str, name: str, template: tuple[str, ...] = (), options: tuple[str, ...] = ()
    ) -> None:
        self._options = options
        self._source = source
        self.name = name
        self._template = template
        self._instances: dict[Any, Kernel] = {}
        self._loaded: dict[int, _Loaded] = {}

    @classmethod
    def from_file(cls, file: str, name: str) -> "Kernel":
        return cls(f'#include "{file}"', name)

    def __getitem__(self, arguments: TemplateArgument | tuple[TemplateArgument, ...]) -> "Kernel":
        spelled = _spell_all(*arguments) if isinstance(arguments, tuple) else _spell_all(arguments)
        instance = self._instances.get(spelled)
        if instance is None:
            instance = type(self)(self._source, self.name, spelled, self._options)
            self._instances[spelled] = instance
        return instance

    def in_clusters(self, blocks: int) -> "Kernel":
        """A ``CLUSTERED`` kernel, for a grid with that many ``blocks`` along y."""
        if blocks <= 1:
            return self
        instance = self._instances.get(blocks)
        if instance is None:
            source = f"#define CLUSTER_BLOCKS {blocks}\n{self._source}"
            instance = type(self)(source, self.name, self._template, self._options)
            self._instances[blocks] = instance
        return instance

    @property
    def source(self) -> str:
        return sources.expand(self._source)

    @property
    def expression(self) -> str:
        return f"{self.name}<{', '.join(self._template)}>" if self._template else self.name

    def __call__(self, grid: Extent, block: Extent, *args: Any, shared_bytes: int = 0) -> None:
        if 0 in grid:  # CuPy would run one block, on null pointers
            return
        if max(grid) > _GRID_LIMITS[1] and any(map(operator.gt, grid, _GRID_LIMITS)):
            raise RuntimeError(f"{self.name}: a grid of {grid} blocks exceeds {_GRID_LIMITS}")
        device = api.getDevice()
        raw, launch, names, converters = self._loaded.get(device) or self._load(device)
        if len(args) != len(names):
            raise TypeError(f"{self.name} takes {len(names)} arguments {names}, got {len(args)}")
        converted: list[Any] = []
        try:
            converted.extend(map(operator.call, converters, args))
        except (TypeError, OverflowError) as error:
            raise type(error)(f"{self.name}: argument {names[len(converted)]!r}: {error}") from None
        if shared_bytes and shared_bytes > raw.max_dynamic_shared_size_bytes:
            self._allow_shared(raw, shared_bytes)
        if local.rehearsal is None:
            launch(grid, block, tuple(converted), shared_bytes)
        else:
            kept = [*map(for_many_launches, args, converted)]
            local.rehearsal.call(
                lambda given: launch(grid, block, given, shared_bytes), kept, is_launch=True
            )

    def unchecked(self, last: Sequence[Any]) -> tuple[Callable[..., None], tuple[Any, ...]]:
        """CuPy's ``launch(grid, block, args)`` on the current device, and ``last`` converted."""
        device = api.getDevice()
        _, launch, _, converters = self._loaded.get(device) or self._load(device)
        return launch, tuple(map(operator.call, converters[len(converters) - len(last) :], last))

    def _allow_shared(self, raw: Any, wanted: int) -> None:
        """A kernel gets more than 48 KB only if it asks, on each device."""
        limit = cupy.cuda.Device().attributes["MaxSharedMemoryPerBlockOptin"]
        if wanted + raw.shared_size_bytes > limit:
            raise RuntimeError(
                f"{self.name}: {wanted} bytes of dynamic shared memory, and "
                f"{raw.shared_size_bytes} of static, exceed this GPU's {limit} for a block"
            )
        # All of it, so that a thread which wants less cannot lower it before another's launch.
        raw.max_dynamic_shared_size_bytes = limit - raw.shared_size_bytes

    @functools.cached_property
    def parameters(self) -> list[Parameter]:
        is_generated = "__global__" in self._source  # its headers then need no search
        text = self._source if is_generated else self.source
        return declared_parameters(text, self.name, self._template)

    def _load(self, device: int) -> _Loaded:
        parameters = self.parameters
        try:
            module = cupy.RawModule(
                code=self.source, options=self._options, name_expressions=(self.expression,)
            )
            raw = module.get_function(self.expression)
            launch = raw.kernel  # unlike a RawKernel, it does not ask for the device again
        except (ImportError, OSError, RuntimeError) as error:
            if "nvrtc" in str(error).lower():
                error.add_note(f"To get NVRTC, the CUDA compiler library, {install_advice()}.")
            raise
        converters = [converter(each.c_type, device) for each in parameters]
        self._loaded[device] = raw, launch, [each.name for each in parameters], converters
        return self._loaded[device]
