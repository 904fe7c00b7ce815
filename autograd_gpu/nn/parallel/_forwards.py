"""Which backward passes come from a forward that wants its gradients averaged."""

import bisect
from collections.abc import Iterable

from ..._core.node import Node, next_sequence_nr

_MOST_BOUNDS = 1024


class Forwards:
    """A forward opens this, and the end of a pass or a forward under no_sync closes it.

    While it is closed, a pass takes part only if one of its nodes was made in such a forward.
    Those are known by their sequence numbers. A compiled forward has no exact ones, and nor has
    one that raised: there, all count that were made since the last close.
    """

    def __init__(self) -> None:
        self._closed_at = next_sequence_nr()
        self._is_open = False
        self._unmeasured = 0
        self._bounds: list[int] = []  # a start and an end by turns, in order

    def open(self) -> None:
        self._is_open = True
        self._unmeasured += 1

    def measured(self, start: int) -> None:
        """A forward that began at that sequence number, and opened this, has ended."""
        self._unmeasured = max(self._unmeasured - 1, 0)
        self._add(start, next_sequence_nr())

    def close(self) -> None:
        if self._is_open:
            now = next_sequence_nr()
            if self._unmeasured:
                self._add(self._closed_at, now)
            self._closed_at, self._is_open, self._unmeasured = now, False, 0

    def _add(self, start: int, end: int) -> None:
        bounds = self._bounds
        kept = bisect.bisect_left(bounds, start)
        bounds[kept:] = [end] if kept % 2 else [start, end]
        if len(bounds) > _MOST_BOUNDS:
            del bounds[1:3]  # the oldest two become one

    def lead_to(self, nodes: Iterable[Node]) -> bool:
        return self._is_open or any(
            bisect.bisect(self._bounds, node._sequence) % 2 for node in list(nodes)
        )
