"""Everything in Python that a function can read, other than its arguments' tensors.

The walk starts at the function and follows closures, globals, containers and attributes. Of an
object's attributes it follows those whose names occur in the code that it has met, so a counter
that only the training loop uses does not matter. Objects are described by structure, not identity.
"""

from __future__ import annotations

import collections
import dataclasses
import enum
import functools
import hashlib
import io
import itertools
import pathlib
import pickle
import random
import sys
import types
import weakref
from collections.abc import Hashable, Iterator
from typing import Any

import numpy as np

from ..._core.devices import Device
from ..._core.dtypes import DType
from ..._core.hooks import HookList
from ..._core.node import Node
from ..._core.primitive import Primitive
from ..._core.size import Size
from ..._core.tensor import Tensor
from ..._interop.user_ops import Op
from ..._ops.tensors.gpu_arrays import is_cupy_array
from ...optim._first_order import FirstOrder, Settings
from ..ir import frozen
from .code import ANY_ATTRIBUTE, Author, author_of, author_of_function, inherited_names, names_in
from .facts import Fact, Facts, Same
from .watch import Watch

PLAIN = frozenset(
    {
        type(None),
        bool,
        int,
        float,
        complex,
        str,
        bytes,
        range,
        Size,
        DType,
        Device,
        types.EllipsisType,
    }
)
_MOST_FACTS = 200_000
_LARGEST_ARRAY = 1 << 20  # bytes, which each call compares
_CONSTRUCTORS = frozenset({"__init__", "__new__", "__post_init__"})
_UNUSED = _CONSTRUCTORS | {
    "__repr__",
    "__str__",
    "__init_subclass__",
    "__setstate__",
    "__getstate__",
    "__annotate_func__",
}
_RANDOM = (random.Random, np.random.Generator, np.random.RandomState)
_ZERO_MATTERS = ("momentum", "weight_decay")  # see Note [Settings on the device]
# The attributes through which objects of built-in types hold others.
_HELD: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__self__", "__func__"),
    functools.partial: ("func", "args", "keywords"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
    functools.cached_property: ("func",),
    slice: ("start", "stop", "step"),
}


class Opaque:
    """A base class for objects of which the walk sees only ``__wrapped__``."""

    __wrapped__: Any


class World:
    """``vocabulary`` holds the names in the user's code, and grows as more of it is met."""

    def __init__(self, roots: dict[str, Any], vocabulary: set[str]) -> None:
        self._roots, self._vocabulary = roots, vocabulary
        known = -1
        while known != len(vocabulary):
            known = len(vocabulary)
            self._walk()
        self.facts = Facts(self._facts)
        self.watch.start()

    def _walk(self) -> None:
        self.watch = Watch()
        self.tensors: dict[str, Tensor] = {}  # by the first path that leads to each
        self.objects: list[Any] = []  # all but tensors and plain values
        self.optimizers: list[FirstOrder] = []
        self.generators: list[Any] = []
        self.problem: str | None = None  # why the walk cannot vouch for a recording
        self._facts: list[Fact] = []
        self._paths: dict[int, str] = {}
        self._settings: dict[int, set[str]] = {}  # by parameter group, the keys to pass over
        self._pending = collections.deque(self._roots.items())
        while self._pending and len(self._facts) < _MOST_FACTS:
            path, value = self._pending.popleft()
            self._facts.append((path, self._visit(path, value)))
        if self._pending:
            self.problem = (
                f"it can reach over {_MOST_FACTS:,} values, such as {self._pending[0][0]}"
            )

    def _visit(self, path: str, value: Any) -> Hashable:
        """Describe ``value`` without its parts, and queue those."""
        kind = type(value)
        if kind in PLAIN or isinstance(value, np.generic | enum.Enum | pathlib.PurePath):
            return frozen(value.item() if isinstance(value, np.floating) else value)
        if kind in (tuple, frozenset):  # whether two equal ones are identical is chance
            return self._container(path, value)
        if id(value) in self._paths:
            return f"the same as {self._paths[id(value)]}"
        self._paths[id(value)] = path
        if isinstance(value, Tensor):
            self.tensors[path] = value
            for name in vars(value):
                if not name.startswith("_") and name in self._vocabulary:
                    self._follow_item(f"{path}.{name}", vars(value), name)
            return "a tensor"
        self.objects.append(value)
        return self._object(path, value)

    def _object(self, path: str, value: Any) -> Hashable:
        kind = type(value)
        if isinstance(value, types.FunctionType):
            return self._function(path, value)
        if isinstance(value, type):
            self._class(value, is_called=True)
        elif isinstance(value, types.ModuleType):
            if author_of(value.__name__) is Author.USER:
                self._attributes(path, vars(value), self._vocabulary)
        elif isinstance(value, Opaque):
            self._follow_attribute(path, value, "__wrapped__")
            return Same(kind)
        elif isinstance(value, Settings):  # its numbers are written before each replay
            self._follow_attribute(path, value, "vector")
            return Same(kind)
        elif isinstance(value, np.ndarray) or is_cupy_array(value):
            return self._array(path, value)
        elif isinstance(value, _RANDOM):
            self.generators.append(value)
        elif isinstance(value, weakref.ref):
            self._pending.append((f"{path}()", value()))
        elif isinstance(value, types.BuiltinMethodType):
            self._pending.append((f"{path}.__self__", value.__self__))
            return value.__qualname__
        elif isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            self.problem = f"it can reach the iterator {path}. Pass what it yields as an argument"
        elif not isinstance(value, Primitive | Op | Node):
            return self._instance(path, value)
        return Same(value)

    def _follow_item(self, path: str, mapping: Any, key: Hashable) -> None:
        self.watch.item(mapping, key)
        self._pending.append((path, mapping[key]))

    def _follow_attribute(self, path: str, owner: object, name: str) -> None:
        self.watch.attribute(owner, name)
        self._pending.append((f"{path}.{name}", getattr(owner, name)))

    def _attributes(self, path: str, namespace: Any, *names: set[str] | frozenset[str]) -> None:
        self.watch.length(namespace)
        for name in list(namespace):
            if any(name in each for each in names) and not str(name).startswith("__"):
                self._follow_item(f"{path}.{name}", namespace, name)

    def _function(self, path: str, function: types.FunctionType) -> Hashable:
        code = function.__code__
        if author_of_function(function) is Author.USER:
            names, scope = names_in(code), function.__globals__
            self._vocabulary |= names.attributes
            self.watch.attribute(function, "__code__")
            if any(name not in scope for name in names.globals):
                self.watch.length(scope)
            for name in filter(scope.__contains__, names.globals):
                self._follow_item(
                    f"{scope.get('__name__')}.{name}".removeprefix("__main__."), scope, name
                )
            if any(name not in sys.modules for name in names.imports):
                self.watch.length(sys.modules)
            self._pending += [
                (name, sys.modules[name]) for name in names.imports if name in sys.modules
            ]
            self._attributes(path, vars(function), self._vocabulary)
            for name in ("__defaults__", "__kwdefaults__"):
                self._follow_attribute(path, function, name)
        elif "<locals>" not in function.__qualname__ and not _wraps_user_code(function):
            return Same(function)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if name != "__class__" and cell != types.CellType():  # the latter is an empty one
                self.watch.attribute(cell, "cell_contents")
                self._pending.append(
                    (name if path in self._roots else f"{path}.{name}", cell.cell_contents)
                )
        return Same(code)

    def _class(self, cls: type, is_called: bool) -> None:
        # A dataclass's comparison names all its fields, used or not.
        unused = _UNUSED | {"__eq__", "__hash__"} if dataclasses.is_dataclass(cls) else _UNUSED
        inherited, is_reflective = (
            inherited_names(cls),
            ANY_ATTRIBUTE in self._vocabulary,
        )
        for base in cls.__mro__:
            mark = -id(base) - is_called
            if author_of(base.__module__) is not Author.USER or mark in self._paths:
                continue
            self._paths[mark] = base.__name__
            members = vars(base)
            self.watch.length(members)
            for name, member in members.items():
                if name.startswith("__") and name.endswith("__"):
                    is_used = callable(member) and (
                        name not in unused or (is_called and name in _CONSTRUCTORS)
                    )
                else:
                    is_used = is_reflective or name in self._vocabulary or name in inherited
                if is_used and not isinstance(member, types.MemberDescriptorType):
                    self._follow_item(f"{base.__name__}.{name}", members, name)

    def _instance(self, path: str, value: Any) -> Hashable:
        kind: Any = type(value)
        if kind in _HELD:
            for name in _HELD[kind]:
                self._follow_attribute(path, value, name)
            return Same(kind)
        if isinstance(value, HookList) and value:
            self.problem = f"{path} holds a hook"
        if isinstance(value, FirstOrder):
            self._optimizer(value)
        self._class(kind, is_called=False)
        is_container = isinstance(value, dict | list | tuple | set | frozenset | collections.deque)
        slots = [
            name
            for base in kind.__mro__
            if hasattr(base, "__slots__")
            for name, member in vars(base).items()
            if isinstance(member, types.MemberDescriptorType) and hasattr(value, name)
        ]
        namespace = vars(value) if kind.__dictoffset__ and kind is not HookList else {}
        is_reflective = ANY_ATTRIBUTE in self._vocabulary
        used = (
            [{*namespace, *slots}] if is_reflective else [self._vocabulary, inherited_names(kind)]
        )
        if namespace is not value and (namespace or kind.__dictoffset__):
            self._attributes(path, namespace, *used)
        if "__wrapped__" in namespace:
            self._follow_item(f"{path}.__wrapped__", namespace, "__wrapped__")
        for name in slots:
            if any(name in each for each in used):
                self._follow_attribute(path, value, name)
        if is_container:
            return self._container(path, value)
        is_transparent = (
            author_of(kind.__module__) is not Author.OTHER or kind is types.SimpleNamespace
        )
        return Same(kind if is_transparent and (slots or kind.__dictoffset__) else value)

    def _container(self, path: str, value: Any) -> Hashable:
        if id(value) in self._settings:
            self.watch.length(value)
            for key in sorted(value, key=str):
                if key not in self._settings[id(value)]:
                    self._follow_item(f"{path}[{key!r}]", value, key)
            return "a group of parameters"
        if not isinstance(value, tuple | frozenset):
            self.watch.contents(value)
        if isinstance(value, dict):
            owner = (
                path.removesuffix("._modules")
                .removesuffix("._parameters")
                .removesuffix("._buffers")
            )
            for position, (key, item) in enumerate(value.items()):
                if type(key) in PLAIN:
                    self._pending.append(
                        (f"{path}[{key!r}]" if owner == path else f"{owner}.{key}", item)
                    )
                else:
                    self._pending += [
                        (f"{path}.key({position})", key),
                        (f"{path}.value({position})", item),
                    ]
        else:
            items = itertools.islice(value, _MOST_FACTS)
            self._pending += [(f"{path}[{position}]", item) for position, item in enumerate(items)]
        return Same(type(value)), len(value)

    def _array(self, path: str, array: Any) -> Hashable:
        if is_cupy_array(array) or array.nbytes > _LARGEST_ARRAY or array.dtype.hasobject:
            self.problem = f"it can reach the array {path}. Make a tensor of that outside it"
            return "an array"
        self.watch.probe(array.tobytes)
        self.watch.probe(functools.partial(getattr, array, "shape"))
        digest = hashlib.blake2b(array.tobytes(), digest_size=16).hexdigest()
        return f"an array of {array.dtype} {array.shape} with the hash {digest}"

    def _optimizer(self, optimizer: FirstOrder) -> None:
        """Numbers such as the learning rate are inputs of a replay, unless user code reads them."""
        self.optimizers.append(optimizer)
        read = self._vocabulary if "param_groups" in self._vocabulary else ()
        for group in optimizer.param_groups:
            keys = {key for key, value in group.items() if _is_numeric(value) and key not in read}
            self._settings[id(group)] = keys
            probe = functools.partial(
                _kinds_of_settings, group, sorted(keys & optimizer.defaults.keys())
            )
            self.watch.probe(probe)
            self._facts.append(
                (f"the kinds of settings in group {len(self._settings)}", str(probe()))
            )


def _wraps_user_code(function: Any) -> bool:
    inner = getattr(function, "__wrapped__", None)
    if isinstance(inner, types.FunctionType):
        return (
            author_of_function(inner) is Author.USER
            or "<locals>" in inner.__qualname__
            or _wraps_user_code(inner)
        )
    return inner is not None


def _is_numeric(value: Any) -> bool:
    if type(value) is float:
        return True
    if isinstance(value, tuple | list):
        return bool(value) and all(map(_is_numeric, value))
    return isinstance(value, int | float | np.number) and not isinstance(value, bool)


def _kinds_of_settings(group: dict[str, Any], keys: list[str]) -> list[Any]:
    kinds: list[Any] = [key for key in keys if not _is_numeric(group[key])]
    return kinds + [(key, bool(group[key])) for key in _ZERO_MATTERS if key in keys]


def random_states(world: World) -> list[Any]:
    """Of the generators of Python and NumPy, whose numbers a replay would not draw again."""
    states: list[Any] = [random.getstate()]
    for generator in (np.random, *world.generators):
        if isinstance(generator, random.Random):
            states.append(
                object() if isinstance(generator, random.SystemRandom) else generator.getstate()
            )
        elif isinstance(generator, np.random.Generator):
            states.append(pickle.dumps(generator.bit_generator.state))
        else:
            states.append(pickle.dumps(generator.get_state(legacy=False)))
    return states
