"""Where tensors are kept, so that a replay can repeat ``self.last = y``."""

from __future__ import annotations

import collections
import functools
import operator
import types
from collections.abc import Hashable
from typing import Any

from ..._core.tensor import Tensor

# Storing into one of these runs none of the user's code.
_PLAIN_HOLDERS = (dict, list, collections.OrderedDict, collections.defaultdict, types.CellType)


class Places:
    def __init__(self) -> None:
        self._found: dict[int, list[tuple[Any, Hashable]]] = {}

    def note(self, holder: Any, key: Hashable, value: Any) -> None:
        if type(holder) in _PLAIN_HOLDERS and issubclass(type(value), Tensor):
            self._found.setdefault(id(value), []).append((holder, key))

    def setter(self, tensor: Tensor, visits: int) -> functools.partial[None] | None:
        """None unless all of a walk's ``visits`` to it came through one place."""
        places = self._found.get(id(tensor), [])
        if len(places) != visits or len({(id(holder), key) for holder, key in places}) != 1:
            return None
        holder, key = places[0]
        store: Any = setattr if type(holder) is types.CellType else operator.setitem
        return functools.partial(store, holder, key)
