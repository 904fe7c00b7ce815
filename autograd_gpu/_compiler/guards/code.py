"""What a piece of Python code can reach, judged by the names in it."""

from __future__ import annotations

import dis
import enum
import functools
import sys
import sysconfig
import types
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

_PACKAGE = Path(__file__).parents[2]
_STANDARD_LIBRARY = sysconfig.get_path("stdlib")
_ARRAY_LIBRARIES = frozenset({"numpy", "scipy", "cupy", "cupyx", "ml_dtypes", "nvtx", "mpi4py"})


class Author(enum.Enum):
    USER = enum.auto()  # or a library that is built on ours; this code is analysed
    OURS = enum.auto()
    OTHER = enum.auto()  # the standard library, NumPy and the like


@functools.cache
def author_of(module: str | None) -> Author:
    top = (module or "").partition(".")[0]
    if top == _PACKAGE.name:
        return Author.OURS
    file = getattr(sys.modules.get(top), "__file__", None)
    is_standard = top in sys.stdlib_module_names and (file or _STANDARD_LIBRARY).startswith(
        _STANDARD_LIBRARY
    )
    return Author.OTHER if is_standard or top in _ARRAY_LIBRARIES else Author.USER


def author_of_function(function: types.FunctionType) -> Author:
    return author_of(function.__globals__.get("__name__"))  # `wraps` overwrites __module__


class Names(NamedTuple):
    attributes: frozenset[str]  # with its strings, which getattr may be given
    globals: tuple[str, ...]
    imports: tuple[str, ...]


ANY_ATTRIBUTE = "<any attribute>"  # among the attributes of code that computes their names
_REFLECTIVE = frozenset({"vars", "dir", "__dict__", "asdict", "astuple", "attrgetter", "eval"})


def _computes_names(instructions: list[dis.Instruction]) -> bool:
    """Whether there is any ``getattr`` but ``getattr(a.b, "name", ...)``."""
    for position, instruction in enumerate(instructions):
        if instruction.opname == "LOAD_GLOBAL" and instruction.argval in ("getattr", "hasattr"):
            rest = (each for each in instructions[position + 2 :] if each.opname != "LOAD_ATTR")
            name, after = next(rest, instruction), next(rest, instruction)
            is_whole = after.opname.endswith("CALL") or (
                after.opname == "LOAD_CONST" and next(rest, after).opname.endswith("CALL")
            )
            if not (name.opname == "LOAD_CONST" and isinstance(name.argval, str) and is_whole):
                return True
    return False


@functools.lru_cache(maxsize=4096)
def names_in(code: types.CodeType) -> Names:
    """Those of nested functions are included."""
    attributes = {*code.co_names, *(each for each in code.co_consts if isinstance(each, str))}
    found: dict[str, list[str]] = {"GLOBAL": [], "NAME": []}
    instructions = list(dis.get_instructions(code))
    if _computes_names(instructions) or not _REFLECTIVE.isdisjoint(code.co_names):
        attributes.add(ANY_ATTRIBUTE)
    for instruction in instructions:
        if instruction.opname == "IMPORT_NAME":
            found["NAME"].append(instruction.argval)
        elif instruction.opname.endswith(("_GLOBAL", "_NAME")):
            found["GLOBAL"].append(instruction.argval)
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            inner = names_in(constant)
            attributes |= inner.attributes
            found["GLOBAL"] += inner.globals
            found["NAME"] += inner.imports
        elif isinstance(constant, tuple | frozenset):
            attributes.update(each for each in constant if isinstance(each, str))
    return Names(frozenset(attributes), *(tuple(dict.fromkeys(each)) for each in found.values()))


def functions_of(member: Any) -> Iterator[types.FunctionType]:
    """The Python functions behind an entry of a class."""
    if isinstance(member, types.FunctionType):
        yield member
    for name in ("__func__", "__wrapped__", "fget", "fset", "func"):
        if isinstance(member, _WRAPPERS) and (inner := getattr(member, name, None)) is not None:
            yield from functions_of(inner)


_WRAPPERS = (types.FunctionType, staticmethod, classmethod, property, functools.cached_property)


@functools.lru_cache(maxsize=1024)
def inherited_names(cls: type) -> frozenset[str]:
    """The attributes that the methods which ``cls`` has from libraries may use."""
    is_container = hasattr(cls, "__getitem__") or hasattr(cls, "__iter__")
    authors = {Author.OURS, Author.OTHER} if is_container else {Author.OURS}
    return frozenset().union(
        *(
            names_in(function.__code__).attributes
            for base in cls.__mro__
            if author_of(base.__module__) in authors
            for member in vars(base).values()
            for function in functions_of(member)
        )
    )
