"""Memory in use as ranges start and end.

On a GPU that is what CuPy's pools have handed out. NumPy has no such count, so on the CPU it is the
memory of the tensors that ops have made since profiling began, and that are still alive.
"""

from __future__ import annotations

import functools
import time
import weakref
from typing import Any, NamedTuple

from .._backends.cuda import memory
from .._backends.cuda.runtime import run_on
from .._core.devices import CPU
from .._core.primitive import tensors_in
from .._core.record import MODULE, NODE, Range, Record


class Sample(NamedTuple):
    time: int  # nanoseconds
    device: str
    nbytes: int


class MemoryMeter:
    def __init__(self) -> None:
        self.samples: list[Sample] = []  # one for each change
        self.growth: dict[Record, tuple[int, int]] = {}  # on the CPU, and on all GPUs
        self._before: dict[Range, tuple[int, int]] = {}
        self._alive: dict[int, weakref.ref[Any]] = {}
        self._on_cpu = 0
        self._on_gpus: dict[int, int] = {}

    def _levels(self) -> tuple[int, int]:
        for index in list(memory.peak_reserved):  # the GPUs that have held a tensor
            used = run_on(index, memory.usage)[0]
            if used != self._on_gpus.get(index):
                self._on_gpus[index] = used
                self.samples.append(Sample(time.perf_counter_ns(), f"cuda:{index}", used))
        return self._on_cpu, sum(self._on_gpus.values())

    def _change(self, nbytes: int) -> None:
        self._on_cpu += nbytes
        self.samples.append(Sample(time.perf_counter_ns(), "cpu", self._on_cpu))

    def _freed(self, key: int, nbytes: int, reference: object) -> None:
        self._alive.pop(key, None)
        self._change(-nbytes)

    def _track_outputs(self, span: Range) -> None:
        given = {id(tensor._storage.buffer) for tensor in tensors_in(span.inputs)}
        for tensor in tensors_in(span.outputs):
            buffer = tensor._storage.buffer
            if (
                tensor._device is CPU
                and (key := id(buffer)) not in given
                and key not in self._alive
            ):
                freed = functools.partial(self._freed, key, buffer.nbytes)
                self._alive[key] = weakref.ref(buffer, freed)
                self._change(buffer.nbytes)

    def start(self, span: Range) -> None:
        self._before[span] = self._levels()

    def end(self, span: Range) -> None:
        if span.scope is not MODULE and span.scope is not NODE:  # these may return a parameter
            self._track_outputs(span)
        on_cpu, on_gpus = self._levels()
        before = self._before.pop(span, (on_cpu, on_gpus))
        self.growth[span] = on_cpu - before[0], on_gpus - before[1]

    def close(self) -> None:
        self._alive.clear()
