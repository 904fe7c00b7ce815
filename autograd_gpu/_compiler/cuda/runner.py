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
from collections.abc import Sequence
from typing import Any, NamedTuple

from ..._backends.cuda import capture
from ..._backends.cuda.arguments import VECTOR_BYTES
from ..._backends.cuda.runtime import run_on
from ..._core.devices import CPU, Device
from ..._core.primitive import Primitive
from ..._core.tensor import Tensor, wrap
from ..arena import plan_arena
from ..ir import Buffer, Call, Graph, Op
from .issuing import Issuer, Placement, array_at
from .launches import Launch
from .memory import Copy, Pointer, Slots, Workspace, allocate, copy_all, is_leased
from .passes import as_launches, optimize

_ALIGNMENT = 512  # as in CuPy's pool
_LARGE = 1 << 18  # bytes that are worth a capture to avoid copying
_MOST_CAPTURES = 16
_MOST_ADDRESSES = 3  # of one input; at any other it is copied
_BYTES_PER_LAUNCH = 4 << 20  # a GPU copies this much while the host queues one op


class _Recording(NamedTuple):
    steps: list[capture.Graph | Call]
    homes: dict[Buffer, Pointer]  # without the caller's, which it must not keep alive


def _main_device(graph: Graph) -> Device:
    uses = collections.Counter(
        ref.buffer.device for op in graph.ops for ref in op.writes + op.reads
    )
    return max(graph.devices - {CPU}, key=lambda device: (uses[device], -device._index))


def _padded(nbytes: int) -> int:
    return -(-max(nbytes, 1) // _ALIGNMENT) * _ALIGNMENT


class GraphRunner:
    def __init__(self, graph: Graph) -> None:
        self._device = device = _main_device(graph)
        self.graph = optimize(graph, device)
        self._final = final = as_launches(self.graph)
        self._arena = plan_arena(final, device, _padded)
        self._written = {ref.buffer for op in final.ops for ref in op.writes}
        self._used = self._written | {ref.buffer for op in final.ops for ref in op.reads}
        self._external = [*final.inputs, *(ref.buffer for ref in final.outputs)]
        self._moves = {  # the addresses seen so far
            each: set[int]()
            for each in final.inputs
            if each in final.resident or each.nbytes >= _LARGE
        }
        self._statics: dict[Buffer, Pointer] = {}  # what inputs and outputs are copied through
        self._slots = {
            ref.buffer: Slots(ref.buffer.nbytes)
            for ref in final.outputs
            if ref.buffer.device is device and ref.buffer.nbytes >= _LARGE
        }
        self._placements: dict[Call, Placement] = {}
        self._refused: set[Primitive[Any]] = set()  # by a capture
        self._recordings: dict[tuple[int, ...], _Recording] = {}  # the oldest first
        # A foreign op may itself call a compiled function, which would overwrite shared scratch.
        is_closed = not any(op.is_barrier for op in final.ops)
        self._workspace = Workspace.shared(device._index) if is_closed else Workspace(device._index)
        with self._workspace.lock:
            self._workspace.users.add(self)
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

    def _run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        afar: dict[Buffer, Tensor] = {}
        homes: dict[Buffer, Pointer] = {}
        moving: dict[Buffer, Pointer] = {}
        for buffer, tensor in zip(self._final.inputs, inputs, strict=True):
            if buffer.device is not self._device:
                afar[buffer] = tensor
            elif buffer in self._used:
                pointer = tensor._array.data
                (homes if self._stays(buffer, pointer.ptr) else moving)[buffer] = pointer
        to_copy = sum([buffer.nbytes for buffer in moving])
        if to_copy > _BYTES_PER_LAUNCH * len(self._final.ops):
            return self._run_directly(homes | moving, afar)
        with self._workspace.lock:
            self._workspace.claim(self._arena.nbytes)
            return self._replay(homes, moving, afar)

    def _stays(self, buffer: Buffer, address: int) -> bool:
        seen = self._moves.get(buffer)
        if address % VECTOR_BYTES:
            return False
        if seen is None:
            return False
        if len(seen) < _MOST_ADDRESSES:
            seen.add(address)
        return address in seen or is_leased(address)

    def _static(self, buffer: Buffer) -> Pointer:
        if buffer not in self._statics:
            self._statics[buffer] = allocate(buffer.nbytes)
        return self._statics[buffer]

    def _replay(
        self,
        homes: dict[Buffer, Pointer],
        moving: dict[Buffer, Pointer],
        afar: dict[Buffer, Tensor],
    ) -> list[Tensor]:
        before: list[Copy] = []
        after: list[Copy] = []
        for buffer, pointer in moving.items():
            homes[buffer] = home = self._static(buffer)
            before.append((home.ptr, pointer.ptr, buffer.nbytes))
            if buffer in self._written:
                after.append((pointer.ptr, home.ptr, buffer.nbytes))
        results: dict[Buffer, Pointer] = {}
        for ref in self._final.outputs:
            buffer = ref.buffer
            if buffer.device is self._device:
                slots = self._slots.get(buffer)
                home, result = (self._static(buffer), None) if slots is None else slots.take()
                if result is None:
                    result = allocate(buffer.nbytes)
                    after.append((result.ptr, home.ptr, buffer.nbytes))
                homes[buffer], results[buffer] = home, result
        steps, scratch = self._recording(homes, afar)
        copy_all(before)
        for step in steps:
            if isinstance(step, Call):
                self._issuer(collections.ChainMap(homes, scratch), afar).issue(step, is_plain=False)
            else:
                step.launch()
        copy_all(after)
        return self._outputs(results, afar)

    def _issuer(self, homes: Any, afar: dict[Buffer, Tensor]) -> Issuer:
        return Issuer(self._device, homes, afar, self._placements)

    def _scratch(self, arena: Pointer) -> dict[Buffer, Pointer]:
        return {buffer: arena + offset for buffer, offset in self._arena.offsets.items()}

    def _recording(self, homes: dict[Buffer, Pointer], afar: dict[Buffer, Tensor]) -> _Recording:
        key = tuple([homes[each].ptr if each in homes else 0 for each in self._external])
        recording = self._recordings.pop(key, None)
        if recording is None:
            scratch, steps = self._scratch(self._workspace.arena), None
            while steps is None:
                steps = self._capture(self._issuer(homes | scratch, afar))
            recording = _Recording(steps, scratch)
            if len(self._recordings) == _MOST_CAPTURES:
                self._workspace.let_go(self._recordings.pop(next(iter(self._recordings))))
        self._recordings[key] = recording
        return recording

    def _capture(self, issuer: Issuer) -> list[capture.Graph | Call] | None:
        """None if it has learned something, and must be tried again."""
        steps: list[Any] = []
        for is_plain, ops in itertools.groupby(self._final.ops, self._is_plain):
            if not is_plain:
                steps += ops
                continue
            with capture.capturing(self._workspace.pool) as segment:
                for op in ops:
                    try:
                        issuer.issue(op, is_plain=True)
                    except capture.CaptureError:
                        assert isinstance(op, Call)
                        self._refused.add(op.primitive)
                        return None
            steps.append(segment)
        return None if issuer.has_learned else steps

    def _run_directly(
        self, given: dict[Buffer, Pointer], afar: dict[Buffer, Tensor]
    ) -> list[Tensor]:
        """Op by op, for inputs that would take longer to copy than a graph saves."""
        moved = {
            b: allocate(b.nbytes) for b, pointer in given.items() if pointer.ptr % VECTOR_BYTES
        }
        results = {
            ref.buffer: allocate(ref.buffer.nbytes)
            for ref in self._final.outputs
            if ref.buffer.device is self._device
        }
        scratch = self._scratch(allocate(self._arena.nbytes))
        issuer = self._issuer(given | moved | results | scratch, afar)
        copy_all([(home.ptr, given[b].ptr, b.nbytes) for b, home in moved.items()])
        for op in self._final.ops:
            issuer.issue(op, self._is_plain(op))
        copy_all(
            [(given[b].ptr, home.ptr, b.nbytes) for b, home in moved.items() if b in self._written]
        )
        return self._outputs(results, afar)

    def _outputs(self, results: dict[Buffer, Pointer], afar: dict[Buffer, Tensor]) -> list[Tensor]:
        return [
            wrap(array_at(results[ref.buffer], ref), ref.dtype, self._device)
            if ref.buffer in results
            else self._issuer({}, afar).tensor(ref)
            for ref in self._final.outputs
        ]
