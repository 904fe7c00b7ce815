"""Fuses loops, so that the values between them stay in registers.

One sweep moves each loop up into the last op that it depends on, if that is a loop too. A second
sweep does the same backwards, and so moves each loop down into the first op that depends on it.
"""

from __future__ import annotations

import collections
import itertools
import math
import operator
from collections.abc import Callable

from .._backends.types import Shape
from .ir import Buffer, Graph, Op, Ref
from .loops import Body, Loop, Store
from .simplify import drop_unused

# A long chain becomes several loops of this cost. They compile faster, and tend to be identical.
LARGEST_COST = 128
_COSTLY = frozenset(
    {"exp", "expm1", "log", "log1p", "sin", "cos", "tanh", "erf", "logistic", "power"}
)
_NEIGHBOURS = 8  # how far a loop looks for another that only reads the same memory
_REMEMBERED = 32  # parts of one buffer. Comparing each with all others would take quadratic time.


def cost(loop: Loop) -> int:
    """Roughly, instructions for each index."""
    return sum(8 if value.function in _COSTLY else 1 for value in loop.values if not value.bits)


def common_shape(first: Shape, second: Shape) -> Shape | None:
    """The shape of which both are a coarser form, if there is one."""
    if first == second:
        return first
    if math.prod(first) != math.prod(second):
        return None
    cuts = sorted(
        {1, *itertools.accumulate(first, operator.mul), *itertools.accumulate(second, operator.mul)}
    )
    if any(after % before for before, after in itertools.pairwise(cuts)):
        return None
    return tuple([after // before for before, after in itertools.pairwise(cuts)])


def _meet_only_in_step(stores: tuple[Store, ...], refs: list[Ref]) -> bool:
    """Whether each element that is stored and is also in ``refs`` belongs to a single index."""
    return all(
        not store.summed if store.ref == ref else not store.ref.overlaps(ref)
        for store in stores
        for ref in refs
        if ref.buffer is store.ref.buffer
    )


def merge(first: Loop, second: Loop) -> Loop | None:
    """One loop that does what the two do in turn, if there is one."""
    shape = common_shape(first.shape, second.shape)
    if shape is None or first.device is not second.device:
        return None
    if cost(first) + cost(second) > LARGEST_COST:
        return None
    first, second = first.split(shape), second.split(shape)
    if first.summed and second.summed and first.summed != second.summed:
        return None
    if not (
        _meet_only_in_step(first.stores, second.reads + second.writes)
        and _meet_only_in_step(second.stores, first.reads)
    ):
        return None
    body = Body.continuing(first)
    stores = {store.ref: store for store in first.stores}
    later = body.absorb(second, lambda ref: stores[ref].value if ref in stores else body.load(ref))
    stores.update({store.ref: store for store in later})
    sources = first.sources + second.sources
    return Loop(shape, tuple(body.values), tuple(stores.values()), sources, region=second.region)


class _Accesses:
    """The reads, or the writes, of one buffer."""

    def __init__(self) -> None:
        self._recent: dict[Ref, int] = {}  # the last position for each Ref
        self._forgotten = -1  # the last for all others, which count as the whole buffer

    def add(self, ref: Ref, position: int) -> None:
        self._recent[ref] = max(self._recent.pop(ref, -1), position)
        if len(self._recent) > _REMEMBERED:
            self._forgotten = max(self._forgotten, self._recent.pop(next(iter(self._recent))))

    def last(self, ref: Ref, least: int) -> int:
        """The last position of one that may overlap ``ref``, or ``least`` if that is later."""
        last = max(least, self._forgotten)
        for other, position in reversed(self._recent.items()):
            if position > last and ref.overlaps(other):
                last = position
        return last


class Schedule:
    """Ops in order, and for each buffer which of them use it."""

    def __init__(self) -> None:
        self.ops: list[Op] = []
        self._barrier = -1
        self._reads: dict[Buffer, _Accesses] = collections.defaultdict(_Accesses)
        self._writes: dict[Buffer, _Accesses] = collections.defaultdict(_Accesses)

    def last_conflict(self, op: Op) -> int:
        """The position of the last op that must come before ``op``, or -1."""
        last = self._barrier
        for refs, accesses in ((op.reads + op.writes, self._writes), (op.writes, self._reads)):
            for ref in refs:
                last = accesses[ref.buffer].last(ref, last)
        return last

    def place(self, position: int, op: Op, part: Op) -> None:
        """Put ``op`` at the end, or in the place of an op that it extends by ``part``."""
        self.ops[position : position + 1] = [op]
        if op.is_barrier:
            self._barrier = position
        for refs, accesses in ((part.reads, self._reads), (part.writes, self._writes)):
            for ref in refs:
                accesses[ref.buffer].add(ref, position)


def _shares_a_read(first: Loop, second: Loop) -> bool:
    size = math.prod(first.shape)
    large = {ref.buffer for ref in first.reads if ref.end - ref.offset >= size}
    return any(ref.buffer in large for ref in second.reads)


def _sweep(ops: list[Op], upwards: bool, allows: Callable[[Loop], bool]) -> list[Op]:
    schedule = Schedule()
    for op in ops if upwards else reversed(ops):
        end = len(schedule.ops)
        position, placed = end, op
        if isinstance(op, Loop):
            last = schedule.last_conflict(op)
            nearby = range(end - 1, max(last, end - 1 - _NEIGHBOURS), -1)
            for candidate in [last] * (last >= 0) + list(nearby):
                other = schedule.ops[candidate]
                if not isinstance(other, Loop) or (upwards and other.region != op.region):
                    continue
                if candidate != last and not _shares_a_read(op, other):
                    continue
                merged = merge(other, op) if upwards else merge(op, other)
                if merged is not None and allows(merged):
                    position, placed = candidate, merged
                    break
        schedule.place(position, placed, op)
    return schedule.ops if upwards else schedule.ops[::-1]


def fuse(graph: Graph, allows: Callable[[Loop], bool] = lambda loop: True) -> Graph:
    """A backend ``allows`` the merged loops that make good kernels."""
    for upwards in (True, False):
        graph = drop_unused(graph.with_ops(_sweep(graph.ops, upwards, allows)))
    return graph
