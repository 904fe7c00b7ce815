"""Hollow copies of Python objects: all but their tensors, to be filled in with other tensors.

Pickle does the copying. What must stay itself, such as a class or a module that the function can
reach, travels beside the bytes.
"""

from __future__ import annotations

import io
import pickle
import threading
import types
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from .._codegen.formula import Formula
from .._core.devices import Device
from .._core.dtypes import DType
from .._core.primitive import Primitive
from .._core.rules import Plan, RuleSet
from .._ops.tensors.formats import memory_format
from .guards.code import Author, author_of, author_of_function
from .tracer import Refusal

Slot = tuple[str, int]  # a kind of object, and which one
_SHARED = (
    type,
    types.ModuleType,
    types.CodeType,
    DType,
    Device,
    Primitive,
    Formula,
    Plan,
    RuleSet,
    memory_format,
)
_ATOMS = frozenset({type(None), bool, int, float, str, bytes, tuple})
_LOCKS = {type(threading.Lock()): threading.Lock, type(threading.RLock()): threading.RLock}


class Template(NamedTuple):
    data: bytes
    shared: list[Any]

    def reader(self, fill: Callable[[str, int], Any]) -> pickle.Unpickler:
        """Its ``load`` returns a copy of each object that was dumped, in turn."""
        return _Reader(self, fill)

    @property
    def classes(self) -> list[type]:
        return [each for each in self.shared if isinstance(each, type)]

    @property
    def user_classes(self) -> list[type]:
        return [each for each in self.classes if author_of(each.__module__) is Author.USER]


class _Reader(pickle.Unpickler):
    def __init__(self, template: Template, fill: Callable[[str, int], Any]) -> None:
        super().__init__(io.BytesIO(template.data))
        self._shared, self._fill = template.shared, fill

    def persistent_load(self, slot: Slot) -> Any:
        kind, index = slot
        return self._shared[index] if kind == "shared" else self._fill(kind, index)


class _Scope:
    """A function's globals, which are shared although they are a dict."""

    def __init__(self, function: types.FunctionType) -> None:
        self.globals = function.__globals__


def _new_function(
    code: types.CodeType, scope: _Scope, cells: tuple[Any, ...]
) -> types.FunctionType:
    return types.FunctionType(code, scope.globals, None, None, cells)


def without_values(function: types.FunctionType) -> types.FunctionType:
    """With its code and globals, but none of what it has captured."""
    cells = tuple([types.CellType() for _ in function.__closure__ or ()])
    return _new_function(function.__code__, _Scope(function), cells)


def _set_attributes(owner: object, values: dict[str, Any]) -> None:
    for name, value in values.items():
        setattr(owner, name, value)


def _dead_reference() -> weakref.ref[Any]:
    return weakref.ref(set())


def _is_shared(value: Any) -> bool:
    if isinstance(value, types.FunctionType):
        holds_values = value.__closure__ or value.__defaults__ or value.__kwdefaults__
        may_be_new = "<locals>" in value.__qualname__ or author_of_function(value) is Author.USER
        return not (holds_values and may_be_new)
    if isinstance(value, types.BuiltinFunctionType):
        return isinstance(value.__self__, types.ModuleType | None)
    is_stream = type(value).__module__ == "cupy.cuda.stream"
    return is_stream or isinstance(value, (*_SHARED, _Scope))


class Writer(pickle.Pickler):
    """Objects in ``world`` become slots of the kind "world". A subclass gives slots to more."""

    def __init__(self, world: list[Any]) -> None:
        self._file = io.BytesIO()
        super().__init__(self._file, pickle.HIGHEST_PROTOCOL)
        self._world = {id(each): position for position, each in enumerate(world)}
        self._shared: dict[int, tuple[int, Any]] = {}
        self.copied_functions: list[types.FunctionType] = []
        self.borrowed: dict[int, int] = {}  # from positions in the world to slots

    def slot(self, value: Any) -> Slot | None:
        raise NotImplementedError

    def persistent_id(self, value: Any) -> Slot | None:
        if type(value) in _ATOMS:
            return None
        if id(value) in self._world:
            return "world", self.borrowed.setdefault(self._world[id(value)], len(self.borrowed))
        if _is_shared(value):
            return "shared", self._shared.setdefault(id(value), (len(self._shared), value))[0]
        return self.slot(value)

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.FunctionType):
            state = {
                name: getattr(value, name)
                for name in ("__defaults__", "__kwdefaults__", "__dict__")
            }
            self.copied_functions.append(value)
            parts = value.__code__, _Scope(value), value.__closure__
            return _new_function, parts, state, None, None, _set_attributes
        if isinstance(value, types.CellType):
            state = {} if value == types.CellType() else {"cell_contents": value.cell_contents}
            return types.CellType, (), state, None, None, _set_attributes
        if isinstance(value, types.MethodType):
            return types.MethodType, (value.__func__, value.__self__)
        if isinstance(value, weakref.ref):
            return (_dead_reference, ()) if value() is None else (weakref.ref, (value(),))
        if isinstance(value, weakref.WeakKeyDictionary):
            return weakref.WeakKeyDictionary, (dict(value),)
        return (_LOCKS[type(value)], ()) if type(value) in _LOCKS else NotImplemented

    def write(self, value: Any, what: str) -> None:
        try:
            self.dump(value)
        except Refusal:
            raise
        except Exception as error:  # an object's own way of being pickled may raise anything
            raise Refusal(f"{what} holds an object that cannot be copied: {error}") from None

    def finish(self) -> Template:
        return Template(self._file.getvalue(), [value for _, value in self._shared.values()])
