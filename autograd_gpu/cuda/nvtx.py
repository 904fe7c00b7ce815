"""NVTX ranges and marks of your own, in the default domain. They need no ``emit_nvtx``."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Iterator
from typing import Any

import nvtx as _nvtx

from ..profiler._nvtx_names import Names

__all__ = ["mark", "range", "range_end", "range_pop", "range_push", "range_start"]


class _Nesting(threading.local):
    depth = 0


_names, _nesting = Names(), _Nesting()


def _attributes(msg: str) -> Any:
    if not isinstance(msg, str):
        raise TypeError(f"an NVTX message must be a str, not {type(msg).__name__}")
    name, payload = _names.bounded(msg)
    return _nvtx.get_domain().get_event_attributes(name, payload=payload)


def range_push(msg: str) -> int:
    """Start a range inside those that are open on this thread, and return their number."""
    _nvtx.get_domain().push_range(_attributes(msg))
    _nesting.depth += 1
    return _nesting.depth - 1


def range_pop() -> int:
    """End this thread's innermost range. Return how many are still open; -1 if none was."""
    if not _nesting.depth:
        return -1
    _nvtx.get_domain().pop_range()
    _nesting.depth -= 1
    return _nesting.depth


def range_start(msg: str) -> int:
    """Start a range that need not nest, and return the number that ``range_end`` takes."""
    return _nvtx.get_domain().start_range(_attributes(msg)) or 0


def range_end(range_id: int) -> None:
    """End a range of ``range_start``, on any thread."""
    _nvtx.get_domain().end_range(range_id)


def mark(msg: str) -> None:
    """Mark an instant."""
    _nvtx.get_domain().mark(_attributes(msg))


@contextlib.contextmanager
def range(msg: str, *args: Any, **kwargs: Any) -> Iterator[None]:
    """A range around a block or a decorated function. Further arguments go to ``msg.format``."""
    range_push(msg.format(*args, **kwargs) if args or kwargs else msg)
    try:
        yield
    finally:
        range_pop()
