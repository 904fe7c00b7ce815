"""Tells, quickly, that some places in memory still hold the objects that they held."""

from __future__ import annotations

import itertools
import operator
import types
from collections.abc import Callable, Hashable, Iterable, Sized
from typing import Any

_GONE = (LookupError, AttributeError, ValueError, RuntimeError, ReferenceError)
MAPPINGS = (dict, types.MappingProxyType)


class Watch:
    """Each kind of place is read by one ``map``, so that no Python code runs for an entry."""

    def __init__(self) -> None:
        self._mappings: list[Any] = []
        self._keys: list[Any] = []
        self._owners: list[Any] = []
        self._names: list[str] = []
        self._iterables: list[Iterable[Any]] = []
        self._containers: list[Sized] = []
        self._getters: list[Callable[[], Any]] = []
        self._probes: list[Callable[[], Any]] = []
        self._objects: list[Any] = []
        self._values: list[Any] = []

    def item(self, mapping: Any, key: Hashable) -> None:
        self._mappings.append(mapping)
        self._keys.append(key)

    def attribute(self, owner: object, name: str) -> None:
        self._owners.append(owner)
        self._names.append(name)

    def length(self, container: Sized) -> None:
        self._containers.append(container)

    def contents(self, container: Any) -> None:
        self.length(container)
        if container:
            self._iterables += [
                container,
                *([container.values()] if isinstance(container, MAPPINGS) else []),
            ]

    def result(self, getter: Callable[[], Any]) -> None:
        self._getters.append(getter)

    def probe(self, function: Callable[[], Any]) -> None:
        """Its results are compared by value."""
        self._probes.append(function)

    def _read_objects(self) -> Iterable[Any]:
        return itertools.chain(
            map(operator.getitem, self._mappings, self._keys),
            map(getattr, self._owners, self._names),
            map(operator.call, self._getters),
            *self._iterables,
        )

    def _read_values(self) -> list[Any]:
        return [*map(len, self._containers), *map(operator.call, self._probes)]

    def start(self) -> None:
        self._objects, self._values = list(self._read_objects()), self._read_values()

    def changes(self) -> tuple[list[tuple[Any, Any]], list[Any]]:
        """The old and new object of each place, if only objects changed, and all that is there."""
        try:
            seen = list(self._read_objects()) if self._read_values() == self._values else []
        except _GONE:
            seen = []
        pairs = zip(self._objects, seen, strict=False)
        return list(itertools.compress(pairs, map(operator.is_not, self._objects, seen))), seen

    def accept(self, seen: list[Any]) -> None:
        self._objects = seen

    def is_unchanged(self) -> bool:
        try:
            return self._read_values() == self._values and all(
                map(operator.is_, self._read_objects(), self._objects)
            )
        except _GONE:
            return False
