"""Which ops use each buffer of a graph."""

import bisect

from .ir import Buffer, Graph, Ref


class Uses:
    """The positions of the ops that read each buffer, and of those that write it."""

    def __init__(self, graph: Graph) -> None:
        self.ops, self.external, self.writers = graph.ops, graph.external, graph.writers()
        self.alignments, self.readers = graph.alignments(), graph.readers()
        self._inputs = set(graph.inputs)
        self._barriers = graph.barriers()

    def is_temporary(self, buffer: Buffer) -> bool:
        return buffer not in self.external and len(self.writers.get(buffer, ())) == 1

    def is_new_at(self, ref: Ref, position: int) -> bool:
        """Whether ``ref`` is all of a buffer that holds nothing before that op writes it."""
        is_first = self.writers[ref.buffer][0] == position and ref.buffer not in self._inputs
        return is_first and ref.is_whole

    def only_reader(self, buffer: Buffer) -> int | None:
        readers = self.readers[buffer]
        return readers[0] if len(readers) == 1 and self.is_temporary(buffer) else None

    def may_change(self, refs: list[Ref], after: int, until: int) -> bool:
        changes = [self._barriers, *(self.writers.get(ref.buffer, []) for ref in refs)]
        return any(bisect.bisect(each, after) < bisect.bisect(each, until) for each in changes)
