"""Descriptions that serve as keys, and that can say how they differ."""

from __future__ import annotations

import itertools
import reprlib
import weakref
from collections.abc import Hashable
from typing import Any, ClassVar

Fact = tuple[str, Hashable]  # where, and what is there


class Facts:
    """Equal lists of facts give the same instance, so comparing two costs nothing."""

    _instances: ClassVar[weakref.WeakValueDictionary[Any, Facts]] = weakref.WeakValueDictionary()
    entries: tuple[Fact, ...]

    def __new__(cls, entries: list[Fact]) -> Facts:
        facts = super().__new__(cls)
        facts.entries = tuple(entries)
        return cls._instances.setdefault(facts.entries, facts)


class Same:
    """Stands for an object that cannot be looked into, and keeps its ``id`` from being reused."""

    def __init__(self, value: object) -> None:
        self._value = value

    def __hash__(self) -> int:
        return id(self._value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Same) and other._value is self._value

    def __repr__(self) -> str:
        name = getattr(self._value, "__name__", None) or getattr(self._value, "co_name", None)
        return name if isinstance(name, str) else f"a {type(self._value).__name__}"


def _shown(value: Any) -> str:
    if type(value) is tuple and len(value) == 2 and isinstance(value[0], type):
        return str(value[1]) if value[0] in (float, complex) else reprlib.repr(value[1])
    if type(value) is tuple and len(value) == 2 and isinstance(value[0], Same):
        return f"a {value[0]} of {value[1]}"
    return str(value)[:200]


def differences(before: list[Fact], after: list[Fact]) -> list[str]:
    """In words, the places that hold something else."""
    old, new = dict(before), dict(after)
    return [
        f"{place} was {_shown(old.get(place, 'absent'))} and is {_shown(new.get(place, 'absent'))}"
        for place in dict.fromkeys(itertools.chain(old, new))
        if old.get(place, Same) != new.get(place, Same)
    ]
