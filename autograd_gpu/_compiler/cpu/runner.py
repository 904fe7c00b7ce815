"""Turns a graph into a table of C++ kernels, which one call from Python runs."""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import os
import struct
from collections.abc import Callable, Generator, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._backends.types import Array
from ..._core.devices import CPU
from ..._core.dtypes import uint8
from ..._core.tensor import Tensor, wrap
from ..arena import plan_arena
from ..inlining import fuse_and_inline
from ..interpreter import kernel_range, run_call, tensor_at
from ..ir import Call, Graph, Op, Ref
from ..loops import Loop
from ..lowering import lower
from ..prices import Prices
from ..products import rewrite_products
from ..simplify import drop_unused, share_repeats, simplify
from . import forms, library, loops  # noqa: F401 (importing forms declares them)
from .builder import FORMS, Argument, Builder, Launch, Out
from .products import attach_epilogues, lower_products
from .toolchain import usable_cores

_LINE = 64  # bytes
_WORK_PER_THREAD = 100_000  # with less, handing it over takes longer than doing it
_ALIGNED_OUTPUT = 1 << 14  # bytes; aligning a smaller one costs more than it saves
_PRICES = Prices(loop=4096, instruction=1, lanes=16)  # most bytes come from a cache
# The kinds of argument in a table: these two, and then one for each array of a run.
_INTEGER, _REAL, _ARENA = range(3)

# Scratch memory is shared by all graphs, since it holds nothing from one run to the next.
_spare_arenas: list[Array] = []


@functools.cache
def thread_count() -> int:
    chosen = os.environ.get("OMP_NUM_THREADS", "").partition(",")[0]
    return int(chosen) if chosen.isdecimal() and int(chosen) else usable_cores()


def release_arenas() -> None:
    _spare_arenas.clear()


def _aligned(nbytes: int) -> Array:
    block = np.empty(nbytes + _LINE, np.uint8)
    start = -ctypes.addressof(ctypes.c_char.from_buffer(block.data)) % _LINE
    return block[start : start + nbytes]


def _take_arena(nbytes: int) -> Array:
    try:
        arena = _spare_arenas.pop()
    except IndexError:
        return _aligned(nbytes)
    return arena if len(arena) >= nbytes else _aligned(nbytes)


def _padded(nbytes: int) -> int:
    """Large arrays are staggered, or a loop over several would use few of the cache's sets."""
    return (nbytes // _LINE + (5 if nbytes >= 4096 else 1)) * _LINE


def _allocator(ref: Ref) -> Callable[[], Array]:
    dtype, nbytes = ref.dtype._numpy, ref.buffer.nbytes
    strides = [stride * dtype.itemsize for stride in ref.strides]
    if nbytes < _ALIGNED_OUTPUT:
        return lambda: np.ndarray(ref.shape, dtype, None, 0, strides if nbytes else None)
    return lambda: np.ndarray(ref.shape, dtype, _aligned(nbytes), 0, strides)


def _with_forms(graph: Graph) -> Graph:
    ops: list[Op] = []
    for op in graph.ops:
        form = None if isinstance(op, Loop) or op.is_barrier else FORMS.get(op.name)
        builder = Builder(op)
        is_native = form and all(ref.size for ref in op.reads + op.writes) and form(builder, op)
        ops += builder.ops if is_native else [op]
    graph = drop_unused(share_repeats(graph.with_ops(ops)))
    printed = [loops.launches(op) if isinstance(op, Loop) else [op] for op in graph.ops]
    return graph.with_ops([op for each in printed for op in each])


class _Segment(NamedTuple):
    """Launches in a row, and their table. ``kernels/cpu/runtime.cpp`` describes it."""

    launches: list[Launch]
    table: Array
    address: int


class NativeRunner:
    def __init__(self, graph: Graph) -> None:
        graph = rewrite_products(simplify(lower(graph, loops.supports)))
        self.graph = attach_epilogues(fuse_and_inline(lower_products(graph), _PRICES))
        final = _with_forms(self.graph)
        self._arena = plan_arena(final, CPU, _padded)
        self._allocators = [(_allocator(ref), ref.dtype) for ref in final.outputs]
        external = [*final.inputs, *(ref.buffer for ref in final.outputs)]
        self._positions = {buffer: at for at, buffer in enumerate(external)}
        self._tuples: list[Array] = []
        launches = [op for op in final.ops if isinstance(op, Launch)]
        self._run, addresses = library.load(launches)
        self._addresses = dict(zip(launches, addresses, strict=True))
        self._steps: list[_Segment | Call] = []
        for is_native, ops in itertools.groupby(final.ops, lambda op: isinstance(op, Launch)):
            group: list[Any] = list(ops)
            self._steps += [self._segment(group)] if is_native else group
        self.summary = self._summary(len(launches), len(set(addresses)))

    def _summary(self, launches: int, kernels: int) -> str:
        names = [step.name for step in self._steps if isinstance(step, Call)]
        text = (
            f"{len(self._steps) - len(names)} native call(s) with {launches} launches of {kernels}"
            f" kernels, {self._arena.nbytes:,} bytes of scratch"
        )
        return f"{text}; through NumPy: {', '.join(dict.fromkeys(names))}" if names else text

    def _encoded(self, value: Argument) -> tuple[int, int]:
        value = value.ref if isinstance(value, Out) else value
        if isinstance(value, Ref):
            if value.buffer in self._positions:
                return _ARENA + 1 + self._positions[value.buffer], value.offset
            return _ARENA, self._arena.offsets[value.buffer] + value.offset
        if isinstance(value, tuple):
            self._tuples.append(np.array(value, np.int64))
            return _INTEGER, self._tuples[-1].ctypes.data
        if isinstance(value, float):
            return _REAL, struct.unpack("q", struct.pack("d", value))[0]
        return _INTEGER, int(value or 0)

    def _segment(self, launches: list[Launch]) -> _Segment:
        words: list[int] = []
        for launch in launches:
            threads = max(1, min(launch.tasks, int(launch.work // _WORK_PER_THREAD)))
            words += self._addresses[launch], launch.tasks, threads, len(launch.args)
            words += [word for value in launch.args for word in self._encoded(value)]
        table = np.array(words, np.int64)
        return _Segment(launches, table, table.ctypes.data)

    @functools.cached_property
    def _single_steps(self) -> list[_Segment | Call]:
        steps: list[_Segment | Call] = []
        for step in self._steps:
            if isinstance(step, Call):
                steps.append(step)
            else:
                steps += [self._segment([each]) for each in step.launches]
        return steps

    def _each_in_a_range(self) -> Generator[_Segment | Call, None, None]:
        for step in self._single_steps:
            span = kernel_range(step if isinstance(step, Call) else step.launches[0])
            try:
                yield step
            finally:
                span.end()

    def run_by_kernel(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        with contextlib.closing(self._each_in_a_range()) as steps:
            return self.run(inputs, steps)

    def run(
        self, inputs: Sequence[Tensor], steps: Iterable[_Segment | Call] | None = None
    ) -> list[Tensor]:
        outputs = [wrap(allocate(), dtype, CPU) for allocate, dtype in self._allocators]
        tensors = [*inputs, *outputs]
        arena = _take_arena(self._arena.nbytes)
        arrays = (arena, *[tensor._array for tensor in tensors])
        try:
            for step in steps or self._steps:
                if isinstance(step, Call):
                    self._through_numpy(step, tensors, arena)
                    continue
                failed = self._run(
                    step.address, len(step.launches), arrays, len(arrays), *_OFFSETS, thread_count()
                )
                if failed >= 0:
                    launch = step.launches[failed]
                    if launch.checks is not None:
                        self._through_numpy(launch.checks, tensors, arena)  # which raises
                    raise RuntimeError(f"{launch.name}: an input is invalid")
        finally:
            _spare_arenas.append(arena)
        return outputs

    def _through_numpy(self, call: Call, tensors: list[Tensor], arena: Array) -> None:
        scratch = wrap(arena, uint8, CPU)

        def locate(ref: Ref) -> Tensor:
            if ref.buffer in self._positions:
                return tensor_at(tensors[self._positions[ref.buffer]], ref)
            return tensor_at(
                scratch, ref._replace(offset=self._arena.offsets[ref.buffer] + ref.offset)
            )

        for ref, result in zip(call.results, run_call(call, locate), strict=True):
            np.copyto(locate(ref)._array, result._array)


# Where a tuple keeps its items and an ndarray its address. Reading them in C saves 1 µs an array.
_OFFSETS = tuple.__basicsize__, object.__basicsize__
