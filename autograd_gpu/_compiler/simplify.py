"""Passes that remove work: copies, fills, repeated ops and unused ones."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Hashable

from .ir import Buffer, Graph, Op, Ref, blank
from .loops import Body, Loop

_LONGEST_FILL = 4  # values in a loop without loads that is repeated wherever its result is read


class Moves(dict[Buffer, tuple[Buffer, int]]):
    """Buffers whose contents are now elsewhere: in which buffer, and from which byte on."""

    def __call__(self, ref: Ref) -> Ref:
        if ref.buffer not in self:
            return ref
        buffer, start = self[ref.buffer]
        return Ref(buffer, ref.dtype, ref.shape, ref.strides, start + ref.offset)

    def applied(self, op: Op) -> Op:
        return op.remap(self) if any(ref.buffer in self for ref in op.reads + op.writes) else op

    def finish(self, graph: Graph, ops: list[Op]) -> Graph:
        return dataclasses.replace(graph, ops=ops, outputs=[self(ref) for ref in graph.outputs])


def rename_overwritten(graph: Graph) -> Graph:
    """Give a new buffer to each loop that overwrites a whole one, so most are written only once."""
    moves, ops, inputs = Moves(), [], set(graph.inputs)
    written: set[Buffer] = set()
    for original in graph.ops:
        op = moves.applied(original)
        if isinstance(op, Loop) and len(op.stores) == 1:
            ref = original.writes[0]
            if ref.buffer in written and ref.buffer not in inputs and ref.is_whole:
                moves[ref.buffer] = Buffer(ref.buffer.nbytes, ref.buffer.device), 0
                op = dataclasses.replace(op, stores=(op.stores[0]._replace(ref=moves(ref)),))
        written.update(ref.buffer for ref in original.writes)
        ops.append(op)
    return moves.finish(graph, ops)


def _with_fills(loop: Loop, fills: dict[Buffer, Loop]) -> Loop:
    body = Body()

    def load(ref: Ref) -> int:
        fill = fills.get(ref.buffer)
        if fill is None or fill.writes[0].dtype is not ref.dtype:
            return body.load(ref)
        return body.absorb(fill, body.load)[0].value

    return body.finish(body.absorb(loop, load), loop.sources, loop.region)


def forward_copies(graph: Graph) -> Graph:
    """Read a copy's source, or a fill's value, in place of a result that never changes."""
    moves, ops, writers = Moves(), [], graph.writers()
    inputs, external, alignments = set(graph.inputs), graph.external, graph.alignments()
    fills: dict[Buffer, Loop] = {}
    barrier = max(graph.barriers(), default=-1)
    for position, op in enumerate(graph.ops):
        op = moves.applied(op)
        if isinstance(op, Loop) and any(ref.buffer in fills for ref in op.reads):
            op = _with_fills(op, fills)
        ops.append(op)
        if not isinstance(op, Loop) or len(op.stores) > 1 or op.summed:
            continue
        (target,) = op.writes
        if target.buffer in inputs or len(writers[target.buffer]) > 1 or not target.is_whole:
            continue
        if not op.reads and len(op.values) <= _LONGEST_FILL:
            fills[target.buffer] = op
        elif len(op.values) == 1 and (source := op.reads[0]).strides == target.strides:
            last_change = writers.get(source.buffer, [-1])[-1]
            if max(last_change, barrier if source.buffer in inputs else -1) > position:
                continue
            if alignments[target.buffer] > source.dtype.itemsize:  # the source may be misaligned
                continue
            if target.buffer in external:  # then the source becomes the output
                if source.buffer in external or not source.is_whole:
                    continue
                external.add(source.buffer)
            moves[target.buffer] = source.buffer, source.offset
            ops.pop()
    return moves.finish(graph, ops)


def share_repeats(graph: Graph) -> Graph:
    """Drop an op that repeats an earlier one, if neither's results ever change."""
    moves, ops, writers = Moves(), [], graph.writers()
    inputs, external = set(graph.inputs), graph.external
    changes: collections.Counter[Buffer] = collections.Counter()
    seen: dict[Hashable, list[Buffer]] = {}
    for op in graph.ops:
        op = moves.applied(op)
        made = list(dict.fromkeys(ref.buffer for ref in op.writes))
        if op.is_barrier:
            seen.clear()
        elif made and all(len(writers[each]) == 1 and each not in inputs for each in made):
            blanks = Moves({each: (blank(at), 0) for at, each in enumerate(made)})
            versions = tuple([changes[ref.buffer] for ref in op.reads])
            sizes = tuple([(each.nbytes, each.device) for each in made])
            first = seen.setdefault((op.remap(blanks).key(), versions, sizes, op.region), made)
            if first is not made and external.isdisjoint(made):
                moves.update({each: (same, 0) for each, same in zip(made, first, strict=True)})
                continue
        changes.update(made)
        ops.append(op)
    return moves.finish(graph, ops)


def drop_unused(graph: Graph) -> Graph:
    """Drop the ops and stores whose results nobody reads. An op with no results is a check."""
    live, ops = graph.external, []
    for op in reversed(graph.ops):
        used = [ref.buffer in live for ref in op.writes]
        if used and not any(used) and not (op.is_barrier or op.can_fail):
            continue
        if isinstance(op, Loop) and not all(used):
            op = op.keeping([store for store in op.stores if store.ref.buffer in live]).normalized()
        live.update(ref.buffer for ref in op.reads)
        ops.append(op)
    return graph.with_ops(ops[::-1])


def simplify(graph: Graph) -> Graph:
    graph = drop_unused(rename_overwritten(graph))
    return drop_unused(share_repeats(forward_copies(graph)))
