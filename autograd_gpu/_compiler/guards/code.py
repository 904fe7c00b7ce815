"""What a piece of Python code can reach, judged by the names in it."""

from __future__ import annotations

import dis
import enum
import functools
import sys
import sysconfig
import types
from collections.abc import Iterable, Iterator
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
    methods: frozenset[str]  # the attributes that it calls at once
    globals: tuple[str, ...]
    imports: tuple[str, ...]  # a relative one starts with dots


ANY_ATTRIBUTE = "<any attribute>"  # among the attributes of code that computes their names
COPYING = "<copying>"  # among those of code that may copy an object, with all its attributes
OPTIONAL_ATTRIBUTE = "<optional attribute>"  # among those of code that copes with an absent one
_BY_NAME = frozenset({"getattr", "hasattr", "setattr", "delattr"})
_REFLECTIVE = frozenset(
    {"vars", "dir", "__dict__", "asdict", "astuple", "attrgetter", "eval", "__getattribute__"}
)


def _computes_names(instructions: list[dis.Instruction]) -> bool:
    """Whether there is any ``getattr`` or the like but ``getattr(a.b, "name", ...)``."""
    for position, instruction in enumerate(instructions):
        if instruction.argval == "eval" and instruction.opname != "LOAD_GLOBAL":
            continue  # a module's method
        if instruction.opcode in dis.hasname and instruction.argval in _REFLECTIVE:
            return True
        if instruction.opname == "LOAD_GLOBAL" and instruction.argval in _BY_NAME:
            rest = (each for each in instructions[position + 2 :] if each.opname != "LOAD_ATTR")
            name, after = next(rest, instruction), next(rest, instruction)
            has_third = after.opname.startswith(("LOAD_CONST", "LOAD_FAST"))
            call = next(rest, after) if has_third else after
            is_whole = call.opname.endswith("CALL") and call.arg == 2 + has_third
            if not (name.opname == "LOAD_CONST" and isinstance(name.argval, str) and is_whole):
                return True
    return False


def _loads_method(instruction: dis.Instruction) -> bool:
    if sys.version_info < (3, 12):
        return instruction.opname == "LOAD_METHOD"
    return instruction.opname == "LOAD_ATTR" and bool((instruction.arg or 0) & 1)


def _strings(constants: Iterable[Any]) -> Iterator[str]:
    for constant in constants:
        if isinstance(constant, str):
            yield constant
        elif isinstance(constant, tuple | frozenset):
            yield from _strings(constant)


@functools.lru_cache(maxsize=4096)
def names_in(code: types.CodeType) -> Names:
    """Those of nested functions are included."""
    instructions = list(dis.get_instructions(code))
    attributes, methods, variables, imports = set(_strings(code.co_consts)), set[str](), [], []
    if _computes_names(instructions):
        attributes.add(ANY_ATTRIBUTE)
    for position, instruction in enumerate(instructions):
        name = instruction.argval
        if instruction.opname == "IMPORT_NAME":
            loads = (each for each in instructions[position - 1 :: -1] if "LOAD" in each.opname)
            _, level = next(loads), next(loads).argval
            imports.append("." * level + name)
        elif instruction.opname.endswith(("_GLOBAL", "_NAME")):
            variables.append(name)
        elif instruction.opcode in dis.hasname:
            (methods if _loads_method(instruction) else attributes).add(name)
    if not _BY_NAME.isdisjoint(variables):
        attributes.add(OPTIONAL_ATTRIBUTE)
    for inner in (names_in(each) for each in code.co_consts if isinstance(each, types.CodeType)):
        attributes |= inner.attributes
        methods |= inner.methods
        variables += inner.globals
        imports += inner.imports
    in_order = tuple(dict.fromkeys(variables)), tuple(dict.fromkeys(imports))
    return Names(frozenset(attributes), frozenset(methods), *in_order)


def is_user_code(member: Any) -> bool:
    return any(author_of_function(each) is Author.USER for each in functions_of(member))


def wraps_user_code(function: Any) -> bool:
    inner = getattr(function, "__wrapped__", None)
    if isinstance(inner, types.FunctionType):
        return (
            author_of_function(inner) is Author.USER
            or "<locals>" in inner.__qualname__
            or wraps_user_code(inner)
        )
    return inner is not None


def functions_of(member: Any) -> Iterator[types.FunctionType]:
    """The Python functions behind an entry of a class."""
    if isinstance(member, types.FunctionType):
        yield member
    for name in ("__func__", "__wrapped__", "fget", "fset", "func"):
        if isinstance(member, _WRAPPERS) and (inner := getattr(member, name, None)) is not None:
            yield from functions_of(inner)


_WRAPPERS = (types.FunctionType, staticmethod, classmethod, property, functools.cached_property)


@functools.lru_cache(maxsize=256)
def _names_of_library_class(cls: type) -> frozenset[str]:
    found = set(vars(cls))  # a subclass may override any of these
    for member in vars(cls).values():
        for function in functions_of(member):
            names = names_in(function.__code__)
            found |= names.attributes | names.methods
    return frozenset(found)


@functools.lru_cache(maxsize=1024)
def _names_of_library_classes(classes: tuple[type, ...]) -> frozenset[str]:
    return frozenset().union(*map(_names_of_library_class, classes))


def inherited_names(cls: type) -> frozenset[str]:
    """The attributes that the methods which ``cls`` has from libraries may use.

    Logging is left out: like printing, it is neither replayed nor an obstacle.
    """
    return _names_of_library_classes(
        tuple(
            [
                base
                for base in cls.__mro__
                if author_of(base.__module__) is not Author.USER
                and not base.__module__.startswith("logging")
            ]
        )
    )
