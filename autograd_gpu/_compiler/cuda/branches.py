"""Lets small ops that do not depend on each other run side by side in a CUDA graph.

A small model's kernels each fill a fraction of the GPU, so a weight's gradient can be computed
while backward goes on. A capture learns of that from its streams: each branch has one.
"""

from __future__ import annotations

import bisect
import collections
import functools
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from operator import or_
from typing import NamedTuple

from ..._backends.cuda import streams
from ..ir import Buffer, Op

BRANCHES = 4
# An op on more fills the GPU, and its temporaries are best kept in one stream's pool.
_SMALL_BYTES = 16 << 20
_RESTING_BYTES, _RESTING_OPS = 2 << 20, 6


class Turn(NamedTuple):
    op: Op
    branch: int
    waits: tuple[int, ...]  # the positions of ops on other branches


def predecessors(ops: Sequence[Op], offsets: Mapping[Buffer, int]) -> list[set[int]]:
    """For each op, the latest ones that used its memory, where one of the two writes.

    Buffers with ``offsets`` lie in one arena, in which they may take each other's place.
    """
    cuts = sorted(
        {edge for each, start in offsets.items() for edge in (start, start + each.nbytes)}
    )

    def pieces(buffer: Buffer) -> Iterable[Hashable]:
        if (start := offsets.get(buffer)) is None:
            return (buffer,)
        return range(*(bisect.bisect_left(cuts, edge) for edge in (start, start + buffer.nbytes)))

    writer: dict[Hashable, int] = {}
    readers = collections.defaultdict[Hashable, list[int]](list)
    found = []
    for position, op in enumerate(ops):
        read, written = (
            {piece for ref in refs for piece in pieces(ref.buffer)}
            for refs in (op.reads, op.writes)
        )
        earlier = {writer[piece] for piece in read | written if piece in writer}
        for piece in written:
            earlier.update(readers.pop(piece, ()))
            writer[piece] = position
        for piece in read - written:
            readers[piece].append(position)
        found.append(earlier)
    return found


def resting(ops: Sequence[Op]) -> dict[Buffer, int]:
    """For how many ops after its last use a small buffer should keep its room in the arena.

    An op that took the room sooner would have to wait for users that it could have run beside.
    """
    ancestors: list[int] = []  # a bit for each op
    for earlier in predecessors(ops, {}):
        ancestors.append(functools.reduce(or_, [ancestors[at] | 1 << at for at in earlier], 0))
    users = collections.defaultdict[Buffer, int](int)
    for position, op in enumerate(ops):
        for ref in op.reads + op.writes:
            users[ref.buffer] |= 1 << position
    return {
        buffer: _RESTING_OPS
        for buffer, bits in users.items()
        for end in [bits.bit_length()]
        if buffer.nbytes <= _RESTING_BYTES
        and any(bits & each != bits for each in ancestors[end : end + _RESTING_OPS])
    }


def _is_small(op: Op) -> bool:
    return sum(each.nbytes for each in {ref.buffer for ref in op.reads + op.writes}) <= _SMALL_BYTES


def schedule(ops: Sequence[Op], offsets: Mapping[Buffer, int]) -> list[Turn]:
    """An op takes a branch whose last op it must follow anyway, or else the longest idle one."""
    turns: list[Turn] = []
    # For each op, and for each branch's end: the last op of every branch that is known to be done.
    behind: list[list[int]] = []
    ends = [[-1] * BRANCHES for _ in range(BRANCHES)]
    for position, (op, earlier) in enumerate(zip(ops, predecessors(ops, offsets), strict=True)):
        needed = [max((behind[at][each] for at in earlier), default=-1) for each in range(BRANCHES)]
        free = [each for each in range(BRANCHES) if 0 <= ends[each][each] <= needed[each]]
        branch = 0
        if _is_small(op):
            branch = min(free) if free else min(range(BRANCHES), key=lambda each: ends[each][each])
        done, waits = ends[branch], []
        for at in sorted(earlier, reverse=True):
            if at > done[turns[at].branch]:
                waits.append(at)
                done = list(map(max, done, behind[at]))
        ends[branch] = [position if each == branch else done[each] for each in range(BRANCHES)]
        behind.append(ends[branch])
        turns.append(Turn(op, branch, tuple(waits)))
    return turns


def issue_all(
    turns: Sequence[Turn],
    device: int,
    others: Sequence[streams.CupyStream],
    issue: Callable[[Op], None],
) -> None:
    """Branch 0 is the current stream. ``others`` fork from it, and join it even after an error."""
    main = streams.current(device)
    lanes, awaited = [main, *others], {at for turn in turns for at in turn.waits}
    forked = [lanes[branch] for branch in sorted({turn.branch for turn in turns} - {0})]
    for stream in forked:
        streams.order(device, main, stream)
    events: dict[int, streams.CupyEvent] = {}
    try:
        for position, (op, branch, waits) in enumerate(turns):
            streams.swap(device, lanes[branch])
            for at in waits:
                streams.wait(device, lanes[branch], events[at])
            issue(op)
            if position in awaited:
                events[position] = streams.mark(device, lanes[branch])
    finally:
        streams.swap(device, main)
        for stream in forked:
            streams.order(device, stream, main)
