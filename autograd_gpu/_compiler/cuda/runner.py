"""Replays a graph as one CUDA graph.

Note [Addresses]
A CUDA graph works on fixed addresses. Scratch buffers lie in one arena. A parameter, or a large
input, is used where it is, unless it keeps moving. Other inputs are copied in. Small outputs are
copied out, and large ones leased. So a loop meets only a few combinations of addresses, and each
gets a capture of its own.
"""

from __future__ import annotations

import collections
import itertools
import weakref
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

from ..._backends.cuda import capture
from ..._backends.cuda.arguments import VECTOR_BYTES
from ..._backends.cuda.memory import empty
from ..._backends.cuda.runtime import cupy, run_on
from ..._backends.layout import contiguous_strides
from ..._backends.rounding import round_up
from ..._backends.types import Array
from ..._core.devices import CPU, Device
from ..._core.primitive import Primitive
from ..._core.record import within
from ..._core.tensor import Tensor, wrap
from ..arena import plan_arena
from ..interpreter import kernel_range
from ..ir import Buffer, Call, Graph, Op
from . import branches
from .issuing import Issuer, Placement, array_at
from .launches import Launch
from .memory import Copy, Workspace, allocate, copy_all
from .passes import as_launches, optimize
from .slots import Pointer, is_leased

_ALIGNMENT = 512  # as in CuPy's pool
_LARGE = 1 << 18  # bytes that are worth a capture to avoid copying
_MOST_CAPTURES = 16
_MOST_ADDRESSES = 3  # of one input; at any other it is copied
_BYTES_PER_LAUNCH = 4 << 20  # a GPU copies this much while the host queues one op


class _Recording(NamedTuple):
    steps: list[capture.Graph | Call]
    scratch: dict[Buffer, Pointer]
    is_one_graph: bool


class _Binding(NamedTuple):
    """Which inputs are used where they are, while the watched ones have these addresses."""

    addresses: list[int]
    key: Hashable
    staying: list[int]  # positions, as is the next
    moving: list[int]
    bytes_to_copy: int


def _stays(address: int, seen: set[int]) -> bool:
    if address % VECTOR_BYTES:
        return False
    if len(seen) < _MOST_ADDRESSES:
        seen.add(address)
    return address in seen or is_leased(address)


def _main_device(graph: Graph) -> Device:
    uses = collections.Counter(
        ref.buffer.device for op in graph.ops for ref in op.writes + op.reads
    )
    return max(graph.devices - {CPU}, key=lambda device: (uses[device], -device._index))


def _padded(nbytes: int) -> int:
    return round_up(max(nbytes, 1), _ALIGNMENT)


class GraphRunner:
    def __init__(self, graph: Graph) -> None:
        self._device = device = _main_device(graph)
        self.graph = optimize(graph, device)
        self._final = final = as_launches(self.graph)
        self._arena = plan_arena(final, device, _padded, branches.resting(final.ops))
        self._written = {ref.buffer for op in final.ops for ref in op.writes}
        touched = self._written | {ref.buffer for op in final.ops for ref in op.reads}
        inputs = list(enumerate(final.inputs))
        self._elsewhere = [at for at, each in inputs if each.device is not device]
        self._used = [at for at, each in inputs if each.device is device and each in touched]
        self._watched = {  # those that may be used where they are, and the addresses seen so far
            at: set[int]()
            for at in self._used
            if final.inputs[at] in final.resident or final.inputs[at].nbytes >= _LARGE
        }
        self._binding: _Binding | None = None
        self._statics: dict[Buffer, Pointer] = {}  # what inputs and outputs are copied through
        self._results = {
            ref.buffer: (ref, None if ref.strides == contiguous_strides(ref.shape) else ref.strides)
            for ref in final.outputs
            if ref.buffer.device is device
        }
        self._placements: dict[Call, Placement] = {}
        self._refused: set[Primitive[Any]] = set()  # by a capture
        self._recordings: dict[Hashable, _Recording] = {}  # the oldest first
        # A foreign op may itself call a compiled function, which would overwrite shared scratch.
        is_closed = not any(op.is_barrier for op in final.ops)
        self._workspace = Workspace.shared(device._index) if is_closed else Workspace(device._index)
        with self._workspace.lock:
            self._workspace.users.add(self)
            self._slots = {
                buffer: self._workspace.slots((graph.family, position))
                for position, buffer in enumerate(self._results)
                if buffer.nbytes >= _LARGE
            }
        held = self._statics, self._slots, self._recordings
        weakref.finalize(self, self._workspace.let_go, *held).atexit = False

    @property
    def summary(self) -> str:
        ops = self._final.ops
        segments = sum(is_plain for is_plain, _ in itertools.groupby(ops, self._is_plain))
        launches = [op for op in ops if isinstance(op, Launch)]
        text = (
            f"{segments} CUDA graph(s) with {len(launches)} launches of"
            f" {len({each.kernel for each in launches})} generated kernels and"
            f" {sum(map(self._is_plain, ops)) - len(launches)} other ops,"
            f" {self._arena.nbytes:,} bytes of scratch"
        )
        outside = dict.fromkeys(op.name for op in ops if not self._is_plain(op))
        return f"{text}; outside the graphs: {', '.join(outside)}" if outside else text

    def _is_plain(self, op: Op) -> bool:
        if not isinstance(op, Call):
            return True
        return op.devices == {self._device} and not (op.is_barrier or op.primitive in self._refused)

    def forget_captures(self) -> None:
        self._recordings.clear()

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        return run_on(self._device._index, self._run, inputs)

    def run_by_kernel(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        afar = {self._final.inputs[at]: inputs[at] for at in self._elsewhere}
        given = self._pointers(inputs, self._used)
        return run_on(self._device._index, self._run_directly, given, afar, True)

    def _run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        afar = {self._final.inputs[at]: inputs[at] for at in self._elsewhere}
        addresses = [inputs[at]._array.data.ptr for at in self._watched]
        binding = self._binding
        if binding is None or binding.addresses != addresses:
            binding = self._binding = self._bind(addresses)
        if binding.bytes_to_copy > _BYTES_PER_LAUNCH * len(self._final.ops):
            return self._run_directly(self._pointers(inputs, self._used), afar)
        with self._workspace.lock:
            try:
                self._workspace.claim(self._arena.nbytes)
                return self._replay(inputs, binding, afar)
            finally:
                self._workspace.finish()

    def _pointers(self, inputs: Sequence[Tensor], positions: list[int]) -> dict[Buffer, Pointer]:
        return {self._final.inputs[at]: inputs[at]._array.data for at in positions}

    def _bind(self, addresses: list[int]) -> _Binding:
        buffers = self._final.inputs
        staying = {
            at: address
            for at, address in zip(self._watched, addresses, strict=True)
            if _stays(address, self._watched[at])
        }
        moving = [at for at in self._used if at not in staying]
        key = frozenset(staying.items())  # which remembers its hash
        return _Binding(
            addresses, key, [*staying], moving, sum(buffers[at].nbytes for at in moving)
        )

    def _static(self, buffer: Buffer) -> Pointer:
        if buffer not in self._statics:
            self._statics[buffer] = allocate(buffer.nbytes)
        return self._statics[buffer]

    def _replay(
        self, inputs: Sequence[Tensor], binding: _Binding, afar: dict[Buffer, Tensor]
    ) -> list[Tensor]:
        before: list[Copy] = []
        after: list[Copy] = []
        homes: dict[Buffer, Pointer] = {}
        for at in binding.moving:
            buffer, address = self._final.inputs[at], inputs[at]._array.data.ptr
            home = homes[buffer] = self._static(buffer)
            before.append((home.ptr, address, buffer.nbytes))
            if buffer in self._written:
                after.append((address, home.ptr, buffer.nbytes))
        arrays, slotted, stream = {}, [], cupy.cuda.get_current_stream().ptr
        for buffer, (ref, strides) in self._results.items():
            if buffer in self._slots:
                home, lease = self._slots[buffer].take(stream, buffer.nbytes)
                slotted.append(home.ptr)
            else:
                home, lease = self._static(buffer), None
            homes[buffer] = home
            if lease is None:
                arrays[buffer] = array = empty(ref.shape, ref.dtype._numpy, strides)
                after.append((array.data.ptr, home.ptr, buffer.nbytes))
            else:
                arrays[buffer] = array_at(lease, ref)
        key = binding.key, *slotted
        recording = self._recordings.get(key)
        if recording is None or not recording.is_one_graph:
            homes |= self._pointers(inputs, binding.staying)
            recording = recording or self._record(key, homes, afar)
        copy_all(before)
        for step in recording.steps:
            if isinstance(step, Call):
                issuer = self._issuer(collections.ChainMap(homes, recording.scratch), afar)
                issuer.issue(step, is_plain=False)
            else:
                step.launch()
        copy_all(after)
        return self._outputs(arrays, afar)

    def _issuer(self, homes: Mapping[Buffer, Pointer], afar: dict[Buffer, Tensor]) -> Issuer:
        return Issuer(self._device, homes, afar, self._placements)

    def _scratch(self, arena: Pointer) -> dict[Buffer, Pointer]:
        return {buffer: arena + offset for buffer, offset in self._arena.offsets.items()}

    def _record(
        self, key: Hashable, homes: dict[Buffer, Pointer], afar: dict[Buffer, Tensor]
    ) -> _Recording:
        scratch, steps = self._scratch(self._workspace.arena), None
        while steps is None:
            steps = self._capture(self._issuer(homes | scratch, afar))
        if len(self._recordings) == _MOST_CAPTURES:
            self._workspace.let_go(self._recordings.pop(next(iter(self._recordings))))
        is_one_graph = not any(isinstance(step, Call) for step in steps)
        self._recordings[key] = _Recording(steps, scratch, is_one_graph)
        return self._recordings[key]

    def _capture(self, issuer: Issuer) -> list[capture.Graph | Call] | None:
        """None if it has learned something, and must be tried again."""

        def issue(op: Op) -> None:
            try:
                issuer.issue(op, is_plain=True)
            except capture.CaptureError:
                assert isinstance(op, Call)
                self._refused.add(op.primitive)
                raise

        steps: list[Any] = []
        for is_plain, ops in itertools.groupby(self._final.ops, self._is_plain):
            if not is_plain:
                steps += ops
                continue
            turns = branches.schedule(list(ops), self._arena.offsets)
            with capture.capturing(self._workspace.pool) as segment:
                try:
                    branches.issue_all(turns, self._device._index, self._workspace.branches, issue)
                except capture.CaptureError:
                    return None
            steps.append(segment)
        return None if issuer.has_learned else steps

    def _run_directly(
        self, given: dict[Buffer, Pointer], afar: dict[Buffer, Tensor], in_ranges: bool = False
    ) -> list[Tensor]:
        """Op by op: for a profiler, or for inputs that take longer to copy than a graph saves."""
        moved = {
            b: allocate(b.nbytes) for b, pointer in given.items() if pointer.ptr % VECTOR_BYTES
        }
        arrays = {
            buffer: empty(ref.shape, ref.dtype._numpy, strides)
            for buffer, (ref, strides) in self._results.items()
        }
        results = {buffer: array.data for buffer, array in arrays.items()}
        scratch = self._scratch(allocate(self._arena.nbytes))
        issuer = self._issuer(given | moved | results | scratch, afar)
        copy_all([(home.ptr, given[b].ptr, b.nbytes) for b, home in moved.items()])
        for op in self._final.ops:
            if in_ranges:
                within(kernel_range(op, self._device), issuer.issue, op, self._is_plain(op))
            else:
                issuer.issue(op, self._is_plain(op))
        copy_all(
            [(given[b].ptr, home.ptr, b.nbytes) for b, home in moved.items() if b in self._written]
        )
        return self._outputs(arrays, afar)

    def _outputs(self, arrays: dict[Buffer, Array], afar: dict[Buffer, Tensor]) -> list[Tensor]:
        device = self._device
        return [
            wrap(arrays[ref.buffer], ref.dtype, device)
            if ref.buffer.device is device
            else self._issuer({}, afar).tensor(ref)
            for ref in self._final.outputs
        ]
