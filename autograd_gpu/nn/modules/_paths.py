"""Naming each call of a module for the profilers, as ``named_modules`` of the outermost would.

Modules do not know their parents, and nothing is stored on them: a call finds its module among the
descendants of the calls that it is inside. The outermost is named by its class.
"""

from __future__ import annotations

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from ..._core.origin import Origin
from ..._core.record import MODULE, start_range
from ..._core.state import ThreadState, local
from ._members import Members, joined


@dataclass(slots=True)
class _Place:
    path: str  # what its children's paths begin with
    origin: Origin  # of its ops
    caller: Origin | None  # where the call came from, if ``names`` lead from there to the module
    names: tuple[str, ...]


# By id, where each module was last found. That is checked faster than it is found, and it names a
# module that is later called alone, as a checkpoint's is in backward.
_places: dict[int, _Place] = {}


def _names_leading_to(module: Members, ancestor: Members) -> tuple[str, ...] | None:
    """The shortest way, so that a shared module is named after the parent that calls it."""
    queue: list[tuple[tuple[str, ...], Members]] = [((), ancestor)]
    seen = {id(ancestor)}
    for names, parent in queue:
        for name, child in list(parent._modules.items()):
            if child is not None and id(child) not in seen:
                if vars(child) is vars(module):  # which a compiled twin shares
                    return *names, name
                seen.add(id(child))
                queue.append(((*names, name), child))
    return None


def _search(module: Members, calls: list[tuple[Members, str]], caller: Origin) -> _Place:
    known = _places.get(id(module))
    for ancestor, prefix in reversed(calls):
        if (names := _names_leading_to(module, ancestor)) is not None:
            path, is_direct = joined(prefix, ".".join(names)), ancestor is calls[-1][0]
            origin = Origin((*caller.modules, path))
            place = _Place(path, origin, caller if is_direct else None, names)
            break
    else:
        if known is not None and (known.path or not calls):
            return known
        if calls:  # it is nobody's child
            path = joined(calls[-1][1], module._get_name())
            return _Place(path, Origin((*caller.modules, path)), None, ())
        place = _Place("", Origin((module._get_name(),)), None, ())
    if known is None:
        weakref.finalize(module, _places.pop, id(module), None).atexit = False
    _places[id(module)] = place
    return place


def call_in_range(
    state: ThreadState,
    module: Members,
    forward: Callable[..., Any],
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
) -> Any:
    here = local.here
    calls, caller = here.calls, here.origin
    place = _places.get(id(module))
    found: Any = None
    if place is not None and place.caller is caller and calls:
        found = calls[-1][0]
        for name in place.names:
            found = None if found is None else found._modules.get(name)
    if place is None or found is not module:
        place = _search(module, calls, caller)
    calls.append((module, place.path))
    here.origin = origin = place.origin
    span, result = None, ()
    try:
        span = start_range(state, origin.modules[-1], MODULE, -1, args)
        result = forward(*args, **kwargs)
        return result
    finally:
        calls.pop()
        here.origin = caller
        if span is not None:
            span.end(result)
