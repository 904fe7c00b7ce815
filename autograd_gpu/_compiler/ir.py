"""A recording as data: ops that read and write memory, in order.

There are no tensors and no views here, only buffers and ways of looking at them. Each result of
an op starts a new buffer, and a later op may overwrite any part of it.
"""

from __future__ import annotations

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

import numpy as np

from .._backends import layout
from .._backends.types import Shape
from .._core.devices import CPU, Device
from .._core.dtypes import DType, int32, int64
from .._core.primitive import Primitive


@dataclass(eq=False)
class Buffer:
    nbytes: int
    device: Device


@functools.cache
def blank(number: int) -> Buffer:
    """Stands for the buffer of that number, when ops on different buffers are compared."""
    return Buffer(0, CPU)


class Ref(NamedTuple):
    """Some elements of a buffer. Strides count elements, and the offset counts bytes."""

    buffer: Buffer
    dtype: DType
    shape: Shape
    strides: Shape
    offset: int = 0

    @staticmethod
    def new(shape: Shape, dtype: DType, device: Device) -> Ref:
        """All of a new, contiguous buffer."""
        buffer = Buffer(math.prod(shape) * dtype.itemsize, device)
        return Ref(buffer, dtype, shape, layout.contiguous_strides(shape))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def end(self) -> int:
        """The offset of the byte after the last element."""
        return self.offset + layout.span(self.shape, self.strides) * self.dtype.itemsize

    @property
    def is_contiguous(self) -> bool:
        expected = layout.contiguous_strides(self.shape)
        steps = zip(self.shape, self.strides, expected, strict=True)
        return all(size == 1 or stride == wanted for size, stride, wanted in steps)

    @property
    def is_whole(self) -> bool:
        """Whether it shows each byte of its buffer, once."""
        fills = self.size * self.dtype.itemsize == self.buffer.nbytes
        return fills and layout.is_dense(self.shape, self.strides)

    def restride(self, shape: Shape, strides: Shape, shift: int = 0) -> Ref:
        offset = self.offset + shift * self.dtype.itemsize
        return Ref(self.buffer, self.dtype, shape, strides, offset)

    def expand(self, shape: Shape) -> Ref:
        return self.restride(shape, layout.broadcast_strides(self.shape, self.strides, shape))

    def permute(self, *dims: int) -> Ref:
        shape, strides = self.shape, self.strides
        return self.restride(tuple([shape[d] for d in dims]), tuple([strides[d] for d in dims]))

    def narrow(self, dim: int, start: int, length: int) -> Ref:
        shape = (*self.shape[:dim], length, *self.shape[dim + 1 :])
        return self.restride(shape, self.strides, start * self.strides[dim])

    def view(self, shape: Shape) -> Ref | None:
        """The same elements in another shape, if strides can show them so."""
        strides = layout.reshaped_strides(self.shape, self.strides, shape)
        return None if strides is None else self.restride(shape, strides)

    def overlaps(self, other: Ref) -> bool:
        """False guarantees that the two have no byte in common."""
        if self.buffer is not other.buffer or self.end <= other.offset or other.end <= self.offset:
            return False
        for stride in filter(None, self.strides):  # blocks of columns interleave without meeting
            period = stride * self.dtype.itemsize
            (start, end), (other_start, other_end) = self.within(period), other.within(period)
            if max(end, other_end) <= period and (end <= other_start or other_end <= start):
                return False
        return True

    def within(self, period: int) -> tuple[int, int]:
        """The range of its bytes' offsets, modulo ``period``."""
        itemsize, start = self.dtype.itemsize, self.offset % period
        strides = tuple([step if step * itemsize % period else 0 for step in self.strides])
        return start, start + layout.span(self.shape, strides) * itemsize


Remap = Callable[[Ref], Ref]


def refs_in(values: Any) -> Iterator[Ref]:
    if isinstance(values, Ref):
        yield values
    elif type(values) in (list, tuple):
        for value in values:
            yield from refs_in(value)


def map_refs(values: Any, function: Callable[[Ref], Any]) -> Any:
    if isinstance(values, Ref):
        return function(values)
    if type(values) in (list, tuple):
        return type(values)([map_refs(value, function) for value in values])
    return values


def frozen(value: Any) -> Any:
    """A key that tells 1 from 1.0, and 0.0 from -0.0, and under which NaN equals itself."""
    if type(value) in (list, tuple):
        return tuple([frozen(each) for each in value])
    if isinstance(value, float | complex | np.inexact):
        return type(value), repr(value)
    return type(value), value if isinstance(value, Hashable) else repr(value)


@dataclass(eq=False)
class Op:
    """One step of a graph. It never changes once it is made."""

    # Nonzero inside a checkpoint's recomputation, which must not be merged with its forward.
    region: int = field(default=0, kw_only=True)

    @property
    def name(self) -> str:
        raise NotImplementedError

    @property
    def reads(self) -> list[Ref]:
        raise NotImplementedError

    @property
    def writes(self) -> list[Ref]:
        raise NotImplementedError

    @property
    def is_barrier(self) -> bool:
        """Whether it may do more than it declares, so that it stays, and stays in its place."""
        return False

    @property
    def can_fail(self) -> bool:
        """Whether it may check indices, so that it runs even if nobody reads its results."""
        return False

    def remap(self, function: Remap) -> Self:
        """The same op on other memory."""
        raise NotImplementedError

    def key(self) -> Hashable:
        """Equal for two ops that do the same to the same memory."""
        raise NotImplementedError


@dataclass(eq=False)
class Call(Op):
    """A primitive, with a Ref for each tensor among its arguments and results."""

    primitive: Primitive[Any]
    args: tuple[Any, ...]
    results: tuple[Ref, ...]
    common: DType | None = None  # of a pointwise op: the dtype to which operands are promoted

    @property
    def name(self) -> str:
        return self.primitive.name

    @functools.cached_property
    def reads(self) -> list[Ref]:
        return list(refs_in(self.args))

    @functools.cached_property
    def writes(self) -> list[Ref]:
        return [*self.results, *refs_in([self.args[at] for at in self.primitive.writes])]

    @property
    def is_barrier(self) -> bool:
        return self.primitive.is_foreign

    @property
    def can_fail(self) -> bool:
        takes_indices = any(ref.dtype in (int32, int64) for ref in self.reads)
        return takes_indices and self.common is None and not self.name.endswith("backward")

    @functools.cached_property
    def devices(self) -> set[Device]:
        return {ref.buffer.device for ref in self.reads + self.writes}

    def remap(self, function: Remap) -> Self:
        args, results = map_refs((self.args, self.results), function)
        return dataclasses.replace(self, args=args, results=results)

    def key(self) -> Hashable:
        return self.primitive, frozen(self.args), self.results, self.common


@dataclass
class Graph:
    """Any buffer that is neither an input nor an output is scratch."""

    inputs: list[Buffer]  # the caller's memory, which ops may write to. No two overlap.
    outputs: list[Ref]  # whole buffers, made anew by each run
    ops: list[Op]
    # The inputs that are usually at the same address each time, such as parameters.
    resident: frozenset[Buffer] = frozenset()
    # Shared by the graphs of one function, which seldom need their outputs at the same time.
    family: object = dataclasses.field(default_factory=object)

    @property
    def external(self) -> set[Buffer]:
        return {*self.inputs, *(ref.buffer for ref in self.outputs)}

    @property
    def devices(self) -> set[Device]:
        refs = [ref for op in self.ops for ref in op.reads + op.writes]
        return {ref.buffer.device for ref in refs + self.outputs}

    def with_ops(self, ops: list[Op]) -> Graph:
        return dataclasses.replace(self, ops=ops)

    def barriers(self) -> list[int]:
        return [position for position, op in enumerate(self.ops) if op.is_barrier]

    def readers(self) -> dict[Buffer, list[int]]:
        """For any buffer, the positions of the ops that read it."""
        found: dict[Buffer, list[int]] = collections.defaultdict(list)
        for position, op in enumerate(self.ops):
            for buffer in {ref.buffer for ref in op.reads}:
                found[buffer].append(position)
        return found

    def writers(self) -> dict[Buffer, list[int]]:
        """For each buffer that is written, the positions of the ops that do so."""
        found: dict[Buffer, list[int]] = {}
        for position, op in enumerate(self.ops):
            for buffer in {ref.buffer for ref in op.writes}:
                found.setdefault(buffer, []).append(position)
        return found

    def alignments(self) -> dict[Buffer, int]:
        """For each buffer that is used, the bytes of the widest element that it is seen to hold."""
        found: dict[Buffer, int] = {}
        for refs in [self.outputs, *(op.reads + op.writes for op in self.ops)]:
            for ref in refs:
                found[ref.buffer] = max(found.get(ref.buffer, 1), ref.dtype.itemsize)
        return found
