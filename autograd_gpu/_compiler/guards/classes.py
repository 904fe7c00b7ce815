"""Whether a class that each call defines anew can stand for the later ones. It is never copied."""

from __future__ import annotations

import enum
import functools
import types
from collections.abc import Container, Iterator
from typing import Any

import numpy as np

from ..._core.tensor import Tensor
from .code import Author, author_of, author_of_function, functions_of
from .walk import PLAIN


def _captured(function: types.FunctionType, seen: set[int]) -> Iterator[Any]:
    if author_of_function(function) is Author.USER and id(function) not in seen:
        seen.add(id(function))
        cells = [each for each in function.__closure__ or () if each != types.CellType()]
        defaults = *(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()
        for value in (*[each.cell_contents for each in cells], *defaults):
            yield from _parts(value, seen)


def _parts(value: Any, seen: set[int]) -> Iterator[Any]:
    if functions := list(functions_of(value)):
        for function in functions:
            yield from _captured(function, seen)
    elif isinstance(value, functools.partial):
        yield from _parts((value.func, *value.args, *value.keywords.values()), seen)
    elif type(value) in (tuple, list, dict):
        if type(value) is tuple or id(value) not in seen:
            seen.add(id(value))
            for item in value.values() if type(value) is dict else value:
                yield from _parts(item, seen)
    elif type(value) not in PLAIN and not isinstance(value, type | np.generic | enum.Enum):
        yield value


def _held_by(cls: type) -> list[Any]:
    """Its attributes, and what its methods have captured. Plain values follow from the guards."""
    members = [
        member
        for base in cls.__mro__
        if author_of(base.__module__) is Author.USER
        for name, member in vars(base).items()
        if callable(member) or not name.startswith(("__", "_abc_"))
        if isinstance(member, property) or not hasattr(member, "__set__")  # not a slot
    ]
    return list(_parts(members, set()))


def may_be_stale(cls: type, earlier: type, arguments: Container[int]) -> bool:
    """``earlier`` had its place in another recording. ``arguments`` has the ids of this call's."""
    if cls is earlier:
        return False
    held = _held_by(cls)
    are_same = [*map(id, held)] == [*map(id, _held_by(earlier))]
    return not are_same or any(isinstance(each, Tensor) or id(each) in arguments for each in held)
