"""Running a function on stand-ins for its arrays, to learn what it would allocate and launch.

A stand-in is a CuPy array over no memory. Its address tells which *slot* it lies in, and where:
each array that was given has a slot, and so has each allocation. Views of it need no special care.
"""

import contextlib
import gc
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

from ..types import Array, ArrayType, Shape
from .runtime import cupy

ALIGNMENT = 256  # a stand-in has its array's address modulo this, and no plan may ask for more
_SLOT_BYTES = 1 << 48
_MOST_STEPS = 1024

Work = Callable[[tuple[Any, ...]], object]  # queues something on the current stream


class Allocation(NamedTuple):
    nbytes: int  # for the next slot


class Release(NamedTuple):
    slot: int


class Call(NamedTuple):
    work: Work
    arguments: list[Any]
    addresses: list[tuple[int, int, int]]  # that go into those: the position, slot and offset
    pointers: list[tuple[int, int]]  # likewise, where ``work`` is given a slot's memory itself


Step = Allocation | Release | Call


class CannotRehearse(Exception):
    """The function needs real memory, or does too much to be worth remembering."""


class _Occupant:
    """Lives as long as any array in its slot."""

    def __init__(self, steps: list[Step], slot: int) -> None:
        self._steps, self._slot = steps, slot

    def __del__(self) -> None:
        self._steps.append(Release(self._slot))


def place_of(stand_in: Array) -> tuple[int, int]:
    """Its slot, and its distance in bytes from the array that the slot was made for."""
    memory = stand_in.data.mem
    if type(memory) is not cupy.cuda.UnownedMemory or memory.size != _SLOT_BYTES // 2:
        raise CannotRehearse  # a real array that was not given, and may be gone next time
    return memory.ptr // _SLOT_BYTES - 1, stand_in.data.ptr - memory.ptr


def _refuse_memory(_size: int) -> NoReturn:
    raise CannotRehearse  # CuPy is about to compute by itself, as when a reshape has to copy


class Rehearsal:
    """While one runs, ``empty``, each ``Kernel`` and ``perform`` only add to its ``steps``."""

    def __init__(self, device: int) -> None:
        self.steps: list[Step] = []
        self._device, self._slots = device, 0

    def slot_for(self, address: int, owned: bool) -> Any:
        """The memory of the next slot. If it is ``owned``, its release is among the steps."""
        occupant = _Occupant(self.steps, self._slots) if owned else None
        self._slots += 1
        start = self._slots * _SLOT_BYTES + address % ALIGNMENT
        memory = cupy.cuda.UnownedMemory(start, _SLOT_BYTES // 2, occupant, self._device)
        return cupy.cuda.MemoryPointer(memory, 0)

    def _note(self, step: Step) -> None:
        if len(self.steps) >= _MOST_STEPS:
            raise CannotRehearse
        self.steps.append(step)

    def stand_in(self, array: Array, owned: bool = False) -> Array:
        memory = self.slot_for(array.data.ptr, owned)
        return cupy.ndarray(array.shape, array.dtype, memory, array.strides)

    def run(self, function: Callable[..., Any], args: Sequence[Any]) -> Any:
        given = [self.stand_in(each) if isinstance(each, cupy.ndarray) else each for each in args]
        collects = gc.isenabled()
        try:
            gc.disable()  # or what a finalizer computes would be part of the rehearsal
            local.rehearsal = self
            with cupy.cuda.using_allocator(_refuse_memory):
                return function(*given)
        except BaseException as error:
            # A tool that prints locals would read a stand-in, and that destroys the CUDA context.
            given.clear()
            traceback.clear_frames(error.__traceback__)
            raise
        finally:
            local.rehearsal = None
            if collects:
                gc.enable()

    def empty(self, shape: Shape, dtype: ArrayType) -> Array:
        array = cupy.ndarray(shape, dtype, self.slot_for(0, owned=True))
        if array.nbytes > _SLOT_BYTES // 2:
            raise CannotRehearse
        self._note(Allocation(array.nbytes))
        return array

    def call(self, work: Work, args: Sequence[Any], is_launch: bool = False) -> None:
        """CuPy passes its own pointers to a kernel faster than integers."""
        call = Call(work, list(args), [], [])
        for position, each in enumerate(args):
            if isinstance(each, cupy.ndarray):
                call.arguments[position], (slot, offset) = None, place_of(each)
                if is_launch and not offset:
                    call.pointers.append((position, slot))
                else:
                    call.addresses.append((position, slot, offset))
        self._note(call)


class _Local(threading.local):
    rehearsal: Rehearsal | None = None


local = _Local()


def perform(work: Work, *arrays: Array) -> None:
    """Call ``work`` with the addresses of ``arrays``, or note that for later. It must hold none."""
    if local.rehearsal is None:
        work(tuple([array.data.ptr for array in arrays]))
    else:
        local.rehearsal.call(work, arrays)


@contextlib.contextmanager
def under_lock(lock: threading.RLock) -> Iterator[None]:
    """Queue a block's work while holding ``lock``, now or as one step. It may not allocate."""
    if local.rehearsal is None:
        with lock:
            yield
        return
    steps = local.rehearsal.steps
    first = len(steps)
    yield
    parts: list[tuple[Work, slice]] = []

    def work(arguments: tuple[Any, ...]) -> None:
        with lock:
            for part, own in parts:
                part(arguments[own])

    whole = Call(work, [], [], [])
    for call in steps[first:]:
        if not isinstance(call, Call):
            raise CannotRehearse
        start = len(whole.arguments)
        whole.arguments.extend(call.arguments)
        whole.addresses.extend((start + at, slot, offset) for at, slot, offset in call.addresses)
        whole.pointers.extend((start + at, slot) for at, slot in call.pointers)
        parts.append((call.work, slice(start, len(whole.arguments))))
    steps[first:] = [whole]
