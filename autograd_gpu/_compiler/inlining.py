"""Removes a temporary, by having each loop that reads it compute what it needs of it.

Fusion joins loops that visit the same elements in step. This pass takes what is left: values that
are read in another order, in part, or much later, and those that were written in pieces, as by
``cat``. A loop that reads several pieces is cut into as many.
"""

from __future__ import annotations

import bisect
import collections
import dataclasses
from collections.abc import Callable
from typing import NamedTuple

from .coverage import Apart, Cut, Finer, Within, coverage
from .fusion import LARGEST_COST, cost, fuse
from .ir import Buffer, Graph, Op, Ref
from .loops import Body, Loop, Store, Value
from .prices import Prices, calls_a_library

_MOST_LOOPS = 8  # that write a temporary, that read it, and into which one is cut
_ROUNDS = 2  # fusing again may leave a temporary with fewer users
_NEARBY = 8  # ops, over which a few times a temporary's memory may be kept
_MOST_WRITERS = 32  # of a source's buffer, to look through; more would take quadratic time


class _Source(NamedTuple):
    """How to compute what one store wrote."""

    loop: Loop  # with that store alone
    position: int
    results: frozenset[Ref]  # those of its loads that the same op stored


def _source(loop: Loop, store: Store, position: int) -> _Source:
    """It starts from the loop's other results, where those are on the way."""
    values, results = list(loop.values), set()
    for other in loop.stores:
        is_apart = other.ref.buffer is not store.ref.buffer and other.ref not in loop.reads
        if is_apart and not other.summed and values[other.value].operands:
            values[other.value] = Value("load", other.ref.dtype, ref=other.ref)
            results.add(other.ref)
    names = loop.sources if len(loop.stores) == 1 else ()
    alone = dataclasses.replace(loop, values=tuple(values), sources=names).keeping([store])
    return _Source(alone, position, frozenset(results))


def _substituted(loop: Loop, loaded: Ref, source: Loop) -> Loop:
    body = Body()
    (computed,) = body.absorb(source, body.load)
    stores = body.absorb(loop, lambda ref: computed.value if ref == loaded else body.load(ref))
    return body.finish(stores, [*dict.fromkeys(source.sources + loop.sources)], loop.region)


def _one_step(loop: Loop, loaded: Ref, sources: list[_Source]) -> list[Loop] | None:
    """Loops that do the same, and have that load no longer or are closer to losing it."""
    for source in reversed(sources):
        match coverage(loaded, source.loop.writes[0]):
            case Apart():
                continue
            case Within(remap):
                return [_substituted(loop, loaded, source.loop.remap(remap))]
            case Finer(shape):
                return [loop.split(shape)]
            case Cut(dim, index) if dim not in loop.summed:
                return loop.cut(dim, index)
        break
    return None


def _without_loads(buffer: Buffer, loops: list[Loop], sources: list[_Source]) -> list[Loop] | None:
    pending, done = loops[::-1], []
    while pending:
        loop = pending.pop()
        loaded = next((ref for ref in loop.reads if ref.buffer is buffer), None)
        if loaded is None:
            done.append(loop)
            continue
        parts = _one_step(loop, loaded, sources)
        if parts is None or len(done + pending + parts) > _MOST_LOOPS:
            return None
        if any(cost(each) > LARGEST_COST for each in parts):
            return None
        pending += parts[::-1]
    return done


def _without_stores(buffer: Buffer, loops: list[Loop]) -> list[Loop]:
    kept = [[each for each in loop.stores if each.ref.buffer is not buffer] for loop in loops]
    return [loop.keeping(own).normalized() for loop, own in zip(loops, kept, strict=True) if own]


class _Inliner:
    """Each op keeps its position, though a loop may become several, or none."""

    def __init__(self, graph: Graph, prices: Prices, allows: Callable[[Loop], bool]) -> None:
        self._ops, self._external = graph.ops, graph.external
        self._prices, self._allows = prices, allows
        self._loops = {at: [op] for at, op in enumerate(graph.ops) if isinstance(op, Loop)}
        self._barriers = graph.barriers()
        self._writers = graph.writers()
        self._readers: dict[Buffer, set[int]] = collections.defaultdict(set)
        self._readers.update({each: set(found) for each, found in graph.readers().items()})

    def run(self) -> list[Op]:
        for position, (loop,) in self._loops.copy().items():
            in_order = sorted(loop.stores, key=lambda store: store.value)
            for buffer in dict.fromkeys(store.ref.buffer for store in in_order):
                if self._writers[buffer][-1] == position and buffer not in self._external:
                    self._replace(self._rewritten(buffer))
        return [each for at, op in enumerate(self._ops) for each in self._loops.get(at, [op])]

    def _replace(self, changes: dict[int, list[Loop]]) -> None:
        for position, loops in changes.items():
            for ref in (ref for loop in self._loops[position] for ref in loop.reads):
                self._readers[ref.buffer].discard(position)
            for ref in (ref for loop in loops for ref in loop.reads):
                self._readers[ref.buffer].add(position)
        self._loops.update(changes)

    def _rewritten(self, buffer: Buffer) -> dict[int, list[Loop]]:
        """What becomes of the ops that use ``buffer``; nothing, if it is to stay."""
        writers, readers = self._writers[buffer], sorted(self._readers[buffer])
        if not (0 < len(readers) <= _MOST_LOOPS and len(writers) <= _MOST_LOOPS):
            return {}
        if readers[0] <= writers[-1] or any(at not in self._loops for at in writers + readers):
            return {}
        sources, end = self._sources(buffer), readers[-1]
        if (
            not sources
            or not self._can_wait(sources, end)
            or self._keeps_more(buffer, sources, end)
        ):
            return {}
        changes = {at: _without_stores(buffer, self._loops[at]) for at in writers}
        for at in readers:
            loops = _without_loads(buffer, self._loops[at], sources)
            if loops is None or not all(map(self._allows, loops)):
                return {}
            changes[at] = loops
        before, after = (
            self._prices.of([loop for at in changes for loop in each[at]])
            for each in (self._loops, changes)
        )
        return changes if after < before else {}

    def _sources(self, buffer: Buffer) -> list[_Source]:
        """One for each of its stores, in order; none, unless all can be repeated."""
        found = [
            _source(loop, store, at)
            for at in self._writers[buffer]
            for loop in self._loops[at]
            for store in loop.stores
            if store.ref.buffer is buffer
        ]
        # A library's function may end in a product, which would be fused into its reader's sum.
        return (
            [] if any(each.loop.summed or calls_a_library(each.loop) for each in found) else found
        )

    def _can_wait(self, sources: list[_Source], until: int) -> bool:
        """Whether what they read stays the same, up to the end of the op at ``until``."""
        if _between(self._barriers, sources[0].position, until):
            return False
        for loop, position, results in sources:
            for ref in loop.reads:
                first = position + (ref in results)
                writers = _between(self._writers.get(ref.buffer, []), first, until)
                written = (each for at in writers for each in self._ops[at].writes)
                if len(writers) > _MOST_WRITERS or any(map(ref.overlaps, written)):
                    return False
        return True

    def _keeps_more(self, buffer: Buffer, sources: list[_Source], until: int) -> bool:
        """Whether more memory would have to be kept than ``buffer`` takes, as for backward."""
        needed = {ref.buffer for source in sources for ref in source.loop.reads} - self._external
        last_reads = {each: max(self._readers[each], default=0) for each in needed}
        briefly, for_long = (
            sum(each.nbytes for each, at in last_reads.items() if at < end)
            for end in (until, until - _NEARBY)
        )
        return for_long > buffer.nbytes or briefly > 4 * buffer.nbytes


def _between(positions: list[int], first: int, last: int) -> list[int]:
    return positions[bisect.bisect_left(positions, first) : bisect.bisect(positions, last)]


def fuse_and_inline(
    graph: Graph, prices: Prices, allows: Callable[[Loop], bool] = lambda loop: True
) -> Graph:
    """Fusion comes first, to show which temporaries remain, and then joins what was cut."""
    graph = fuse(graph, allows)
    for _ in range(_ROUNDS):
        if (ops := _Inliner(graph, prices, allows).run()) == graph.ops:
            break
        graph = fuse(graph.with_ops(ops), allows)
    return graph
