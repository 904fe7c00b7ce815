"""The ranges of a backward pass: each node's, inside those of the modules that made it."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from .._core.history import AccumulateGrad
from .._core.node import Grads, Node
from .._core.origin import BACKWARD, NOWHERE, Origin
from .._core.record import MODULE, NODE, Range, start_range
from .._core.state import local

_inside = functools.lru_cache(maxsize=4096)(Origin)  # found faster than it is made


class ModuleRanges:
    """Those that are open on one thread. Nodes in a row that one module made share its range."""

    def __init__(self) -> None:
        self.paths: tuple[str, ...] = ()
        self._open: list[Range] = []

    def move_to(self, paths: tuple[str, ...]) -> None:
        spans, here, state = self._open, local.here, local.state
        depth = min(len(spans), len(paths))
        while depth and self.paths[:depth] != paths[:depth]:
            depth -= 1
        while len(spans) > depth:
            spans.pop().end()
        self.paths = paths
        for path in paths[depth:]:
            depth += 1
            here.origin = _inside(paths[:depth])
            spans.append(start_range(state, path, MODULE, -1, ()))


def run_nodes(run: Callable[..., None], *args: Any) -> None:
    """Call ``run``, which runs some nodes on this thread, and leave no module's range open."""
    here = local.here
    outer, ranges = (here.origin, here.phase, here.module_ranges), ModuleRanges()
    here.origin, here.phase, here.module_ranges = NOWHERE, BACKWARD, ranges
    try:
        run(*args)
    finally:
        try:
            ranges.move_to(())
        finally:
            here.origin, here.phase, here.module_ranges = outer


def start_node(node: Node, name: str, grads: Grads) -> Range:
    if type(node) is AccumulateGrad:  # it stays with the node that has just fed it
        return start_range(local.state, name, NODE, -1, grads, node)
    origin, here = node._origin or NOWHERE, local.here
    if origin is not here.origin and (ranges := here.module_ranges) is not None:
        if origin.modules != ranges.paths:
            ranges.move_to(origin.modules)
        here.origin = origin
    return start_range(local.state, name, NODE, node._sequence, grads, node)
