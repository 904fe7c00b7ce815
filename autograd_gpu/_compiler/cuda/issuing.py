"""Queues a graph's ops one by one, on given memory. That is what a capture records."""

from __future__ import annotations

from collections.abc import Mapping

from ..._backends.cuda.pointwise import assign, copy
from ..._backends.cuda.runtime import cupy
from ..._backends.types import Array
from ..._core.devices import Device
from ..._core.dtypes import uint8
from ..._core.tensor import Tensor, wrap
from ..._ops.tensors.creation import _empty
from ..interpreter import run_call, tensor_at
from ..ir import Buffer, Call, Op, Ref
from .launches import Launch
from .slots import Pointer

# Which result of a call each of its allocations becomes, by their positions.
Placement = dict[int, int]


def array_at(start: Pointer, ref: Ref) -> Array:
    """The elements ``ref`` of the buffer at ``start``."""
    itemsize = ref.dtype.itemsize
    if 0 in ref.shape:
        return cupy.ndarray(ref.shape, ref.dtype._numpy)
    strides = tuple([stride * itemsize for stride in ref.strides])
    return cupy.ndarray(
        ref.shape, ref.dtype._numpy, start + ref.offset if ref.offset else start, strides
    )


class _Placer:
    """An allocator that gives a primitive, for each result, the memory that the plan has for it.

    Until it has seen the call run, it guesses that a result is the first allocation of its size.
    """

    def __init__(
        self, call: Call, homes: Mapping[Buffer, Pointer], known: Placement | None
    ) -> None:
        self._outer, self._known = cupy.cuda.get_allocator(), known
        self._homes = {
            at: (ref.buffer.nbytes, homes[ref.buffer])
            for at, ref in enumerate(call.results)
            if ref.size and ref.buffer in homes
        }
        self.addresses: list[int] = []

    def __call__(self, nbytes: int) -> Pointer:
        fitting = [at for at, (size, _) in self._homes.items() if size == nbytes]
        if self._known is not None:
            fitting = [at for at in fitting if at == self._known.get(len(self.addresses))]
        pointer = self._homes.pop(fitting[0])[1] if fitting else self._outer(nbytes)
        self.addresses.append(pointer.ptr)
        return pointer


class Issuer:
    """``homes`` has the memory of each buffer on ``device``. The others are tensors in ``afar``."""

    def __init__(
        self,
        device: Device,
        homes: Mapping[Buffer, Pointer],
        afar: dict[Buffer, Tensor],
        placements: dict[Call, Placement],
    ) -> None:
        self._device, self._homes, self._afar = device, homes, afar
        self._placements = placements
        self.has_learned = False  # whether issuing the same ops again would need fewer copies

    def _array(self, ref: Ref) -> Array:
        return array_at(self._homes[ref.buffer], ref)

    def tensor(self, ref: Ref) -> Tensor:
        buffer = ref.buffer
        if buffer.device is self._device:
            memory = cupy.ndarray((buffer.nbytes,), uint8._numpy, self._homes[buffer])
            return tensor_at(wrap(memory, uint8, self._device), ref)
        if buffer not in self._afar:  # made by `empty`, which is no op of the graph
            self._afar[buffer] = _empty.compute((buffer.nbytes,), None, uint8, buffer.device)
        return tensor_at(self._afar[buffer], ref)

    def issue(self, op: Op, is_plain: bool) -> None:
        """An op ``is_plain`` if it is ours, and works only on this device."""
        if isinstance(op, Launch):
            op.issue(self._array)
            return
        assert isinstance(op, Call)
        results = self._run_in_place(op) if is_plain else run_call(op, self.tensor)
        astray = []
        for ref, result in zip(op.results, results, strict=True):
            if ref.buffer.device is not self._device:
                self._afar[ref.buffer] = result
            elif ref.size and result._array.data.ptr != self._homes[ref.buffer].ptr:
                astray.append((ref, result._array))
        taken = {self._homes[ref.buffer].ptr for ref, _ in astray}
        safe = [(ref, copy(array) if array.data.ptr in taken else array) for ref, array in astray]
        for ref, array in safe:
            assign(self._array(ref), array)

    def _run_in_place(self, call: Call) -> list[Tensor]:
        known = self._placements.get(call)
        placer = _Placer(call, self._homes, known)
        with cupy.cuda.using_allocator(placer):
            results = run_call(call, self.tensor)
        if known is None:
            last = {address: turn for turn, address in enumerate(placer.addresses)}
            found = self._placements[call] = {}
            for at, (ref, result) in enumerate(zip(call.results, results, strict=True)):
                address = result._array.data.ptr
                if ref.size and address in last:
                    found[last[address]] = at
                    self.has_learned |= address != self._homes[ref.buffer].ptr
        return results
