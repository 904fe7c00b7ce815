"""One pass over what a function can reach.

It starts at the function and follows closures, globals, containers and attributes. Of an
object's attributes it follows those whose names occur in the code that it has met, so a counter
that only the training loop uses does not matter. Objects are described by structure, not identity.
"""

from __future__ import annotations

import array
import collections
import contextvars
import copy
import dataclasses
import enum
import functools
import hashlib
import importlib.util
import io
import itertools
import operator
import pathlib
import sys
import threading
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
from ..._core.state import Opaque
from ..._core.tensor import Tensor
from ..._interop.user_ops import Op
from ..._library import registry
from ..._ops.tensors.gpu_arrays import is_cupy_array
from ...optim._first_order import FirstOrder, Settings
from ...optim.optimizer import Optimizer
from ..ir import frozen
from . import code as analysis
from .code import Author, author_of, author_of_function, inherited_names, names_in
from .facts import Fact, Same
from .places import Places
from .randomness import GENERATORS
from .settings import free_settings, kinds_of_settings
from .tensors import OWN_ATTRIBUTES, are_untagged, tags
from .vocabulary import Vocabulary
from .watch import MAPPINGS, Watch

PLAIN = frozenset(
    {type(None), bool, int, float, complex, str, bytes, range, type(...), Size, DType, Device}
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
_VIEWS: tuple[Any, ...] = (type({}.keys()), type({}.values()), type({}.items()))
_CONTAINERS = (*MAPPINGS, *_VIEWS, list, tuple, set, frozenset, collections.deque)
_RECORDS = ("SimpleNamespace", "Namespace", "UserDict", "UserList")  # of the standard library
_COPIERS: dict[Any, tuple[str, ...]] = {
    copy: ("copy", "deepcopy", "replace"),
    dataclasses: ("replace",),
}
# The attributes through which objects of built-in types hold others.
_HELD: dict[type, tuple[str, ...]] = {
    types.MethodType: ("__self__", "__func__"),
    functools.partial: ("func", "args", "keywords"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: ("fget", "fset"),
    functools.cached_property: ("func",),
    functools.partialmethod: ("func", "args", "keywords"),
    slice: ("start", "stop", "step"),
}


class Walk:
    """It is complete only if it did not add to ``vocabulary``."""

    def __init__(self, roots: dict[str, Any], arguments: list[Any], vocabulary: Vocabulary) -> None:
        self.watch, self.places = Watch(), Places()
        self.facts: list[Fact] = []
        self.tensors: dict[str, Tensor] = {}  # by the first path that leads to each
        self.objects: list[Any] = []  # all but tensors, plain values and arguments held weakly
        self.optimizers: list[FirstOrder] = []
        self.generators: list[Any] = []
        self.revisits: collections.Counter[int] = collections.Counter()
        self.problem: str | None = None  # why it cannot vouch for a recording
        self._vocabulary, self._roots, self._arguments = vocabulary, roots, set(map(id, arguments))
        self._paths: dict[int, str] = {}
        self._strings: set[str] = set()
        self._settings: dict[int, set[str]] = {}  # by parameter group, the keys to pass over
        named = [(f"the {type(each).__name__} argument", each) for each in arguments]
        self._pending = collections.deque([*roots.items(), *named, *self._operators()])
        if vocabulary.reads(analysis.OPTIONAL_ATTRIBUTE):
            self.watch.probe(functools.partial(are_untagged, self.tensors.values()))
        path = "it"
        try:
            for path, value in self._in_order():
                self.facts.append((path, self._visit(path, value)))
            for key in self._strings.intersection(itertools.chain(*self._settings.values())):
                vocabulary.add_key(key)
            self.watch.start()
        except Exception as error:  # looking at an object can run its code
            self.problem = f"{path} cannot be inspected: {error!r}"
            self.watch = Watch()
            self.watch.probe(object)  # which is never the same twice
            self.watch.start()

    def _in_order(self) -> Iterator[tuple[str, Any]]:
        """Optimizers wait for the rest, so that a parameter is named after its module."""
        waiting: collections.deque[tuple[str, Any]] = collections.deque()
        uses: collections.Counter[str] = collections.Counter()
        while queue := self._pending or waiting:
            path, value = queue.popleft()
            if len(self.facts) >= _MOST_FACTS:
                self.problem = f"it can reach over {_MOST_FACTS:,} values, such as {path}"
                return
            if queue is not waiting and issubclass(type(value), Optimizer):
                waiting.append((path, value))
                continue
            uses[path] += 1  # two variables, or two classes, may have one name
            yield path if uses[path] == 1 else f"{path} ({uses[path]})", value

    def _operators(self) -> Iterator[tuple[str, Any]]:
        """Those that ``ops.namespace.name`` may find, which no attribute leads to."""
        for qualified in registry._defined:
            if all(map(self._vocabulary.mentions, qualified.split("::"))):
                self.watch.item(registry._defined, qualified)
                yield qualified, registry._defined[qualified]

    def _visit(self, path: str, value: Any) -> Hashable:
        """Describe ``value`` without its parts, and queue those."""
        if type(value) in weakref.ProxyTypes:
            value = value.__repr__.__self__
        kind = type(value)
        if kind in PLAIN or isinstance(value, np.generic | enum.Enum | pathlib.PurePath):
            if kind not in PLAIN:
                self._class(kind, is_called=False)
            if isinstance(value, str) and not path.endswith("]"):  # a variable, not an item
                self._strings.add(value)
            plain: Hashable = frozen(value.item() if isinstance(value, np.floating) else value)
            return plain
        if kind in (tuple, frozenset):  # whether two equal ones are identical is chance
            return self._container(path, value)
        if id(value) in self._paths:
            self.revisits[id(value)] += 1
            if id(value) in self._settings:  # the code has a group at hand
                self._vocabulary.add_attribute("param_groups")
            return f"the same as {self._paths[id(value)]}"
        self._paths[id(value)] = path
        if isinstance(value, Tensor):
            return self._tensor(path, value)
        if not self._is_held_weakly(value):
            self.objects.append(value)
        return self._object(path, value)

    def _is_held_weakly(self, value: Any) -> bool:
        kind = type(value)
        return (
            id(value) in self._arguments
            and bool(kind.__weakrefoffset__)
            and _is_transparent(kind)
            and not isinstance(value, (*_CONTAINERS, type))
        )

    def _owner(self, value: Any) -> Any:
        return weakref.proxy(value) if self._is_held_weakly(value) else value

    def _tensor(self, path: str, tensor: Tensor) -> Hashable:
        self.tensors[path] = tensor
        self._class(type(tensor), is_called=False)
        has_defaults = author_of(type(tensor).__module__) is Author.USER
        if has_defaults or (tags(tensor) and self._vocabulary.reads(analysis.OPTIONAL_ATTRIBUTE)):
            self.watch.probe(functools.partial(operator.sub, vars(tensor).keys(), OWN_ATTRIBUTES))
        for name, value in tags(tensor).items():
            if self._vocabulary.uses(name, value):
                self._follow_item(f"{path}.{name}", vars(tensor), name)
        return "a tensor"

    def _object(self, path: str, value: Any) -> Hashable:
        kind = type(value)
        if isinstance(value, types.FunctionType):
            if value.__name__ in _COPIERS.get(sys.modules.get(value.__module__), ()):
                self._vocabulary.add_attribute(analysis.COPYING)
            return self._function(path, value)
        if isinstance(value, type):
            self._class(value, is_called=True)
            self._class(kind, is_called=False)
        elif isinstance(value, types.ModuleType):
            if author_of(value.__name__) is Author.USER:
                self._attributes(path, vars(value))
            elif any(map(self._vocabulary.mentions, _COPIERS.get(value, ()))):
                self._vocabulary.add_attribute(analysis.COPYING)
        elif kind is operator.attrgetter:
            for name in ".".join(value.__reduce__()[1]).split("."):
                self._vocabulary.add_attribute(name)
        elif isinstance(value, Opaque):
            self._follow_attribute(path, value, "__wrapped__")
            return "a compiled function"
        elif isinstance(value, Settings):  # its numbers are written before each replay
            self._follow_attribute(path, value, "vector")
            return Same(kind)
        elif isinstance(value, HookList):  # a recording that runs one is refused
            self.watch.length(value)
            return "some hooks" if value else "no hook"
        elif isinstance(value, np.ndarray | bytearray | array.array) or is_cupy_array(value):
            return self._array(path, value)
        elif isinstance(value, GENERATORS):
            self.generators.append(value)
        elif isinstance(value, weakref.ref):
            self._pending.append((f"{path}()", value()))
        elif isinstance(value, contextvars.ContextVar):
            self._follow_result(f"{path}.get()", functools.partial(_value_of, value))
        elif isinstance(value, types.BuiltinMethodType | types.MethodWrapperType):
            self._pending.append((f"{path}.__self__", value.__self__))
            return str(value.__qualname__)
        elif isinstance(value, Iterator) and not isinstance(value, io.IOBase):
            self.problem = f"it can reach the iterator {path}. Pass what it yields as an argument"
        elif isinstance(value, registry.Namespace):
            self._vocabulary.add_attribute(value._namespace)
        elif not isinstance(value, Primitive | Op | Node):
            return self._instance(path, value)
        return Same(value)

    def _follow_item(self, path: str, mapping: Any, key: Hashable) -> None:
        self.watch.item(mapping, key)
        self.places.note(mapping, key, mapping[key])
        self._pending.append((path, mapping[key]))

    def _follow_attribute(self, path: str, owner: object, name: str) -> None:
        self.watch.attribute(self._owner(owner), name)
        self._pending.append((f"{path}.{name}", getattr(owner, name)))

    def _follow_result(self, path: str, getter: Any) -> None:
        self.watch.result(getter)
        self._pending.append((path, getter()))

    def _attributes(
        self, path: str, namespace: Any, inherited: frozenset[str] = frozenset()
    ) -> None:
        self.watch.length(namespace)
        for name, value in list(namespace.items()):
            is_used = name in inherited or self._vocabulary.uses(name, value)
            if name == "__wrapped__" or (is_used and not str(name).startswith("__")):
                self._follow_item(f"{path}.{name}", namespace, name)

    def _function(self, path: str, function: types.FunctionType) -> Hashable:
        code, scope = function.__code__, function.__globals__
        if author_of_function(function) is Author.USER:
            self.watch.attribute(function, "__code__")
            self._attributes(path, vars(function))
            if not self._vocabulary.admits(code):
                return "a function that has not run", Same(code)
            self._globals(names_in(code), scope)
            for name in ("__defaults__", "__kwdefaults__"):
                self._follow_attribute(path, function, name)
        elif "<locals>" not in function.__qualname__ and not analysis.wraps_user_code(function):
            return Same(function)
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if name != "__class__" and cell != types.CellType():  # the latter is an empty one
                self.watch.attribute(cell, "cell_contents")
                self.places.note(cell, "cell_contents", cell.cell_contents)
                self._pending.append(
                    (name if path in self._roots else f"{path}.{name}", cell.cell_contents)
                )
        return Same(code)

    def _globals(self, names: analysis.Names, scope: dict[str, Any]) -> None:
        self._vocabulary.add(names)
        used = [*names.globals, *(sorted(names.attributes) if "globals" in names.globals else ())]
        if any(name not in scope for name in used):
            self.watch.length(scope)
        prefix = f"{scope.get('__name__')}.".removeprefix("__main__.")
        for name in filter(scope.__contains__, used):
            self._follow_item(prefix + name, scope, name)
        for name in names.imports:
            if scope.get("__package__") or not name.startswith("."):
                name = importlib.util.resolve_name(name, scope.get("__package__"))
            for each in dict.fromkeys([name, name.partition(".")[0]]):
                self._follow_result(each, functools.partial(sys.modules.get, each))

    def _class(self, cls: type, is_called: bool) -> None:
        if (-id(cls) - is_called) in self._paths:
            return
        self._paths[-id(cls) - is_called] = cls.__name__
        # A dataclass's comparison names all its fields, used or not.
        unused = _UNUSED | {"__eq__", "__hash__"} if dataclasses.is_dataclass(cls) else _UNUSED
        unused -= _CONSTRUCTORS if is_called else set()
        inherited, mentions = inherited_names(cls), self._vocabulary.mentions
        for base in cls.__mro__:
            author, members = author_of(base.__module__), vars(base)
            if author is Author.USER:
                self.watch.length(members)
            for name, member in members.items() if author is not Author.OTHER else ():
                if author is Author.OURS:  # only a patch can make it matter
                    is_used = name == "forward" or (
                        mentions(name) and analysis.is_user_code(member)
                    )
                elif name.startswith("__") and name.endswith("__"):
                    is_used = name not in unused and (
                        callable(member) or analysis.is_user_code(member)
                    )
                else:
                    is_used = name in inherited or self._vocabulary.uses(name, member)
                if is_used and not isinstance(member, types.MemberDescriptorType):
                    self._follow_item(f"{base.__name__}.{name}", members, name)

    def _instance(self, path: str, value: Any) -> Hashable:
        kind: Any = type(value)
        if kind in _HELD:
            for name in _HELD[kind]:
                self._follow_attribute(path, value, name)
            return Same(kind)
        if isinstance(value, FirstOrder):
            self._optimizer(value)
        self._class(kind, is_called=False)
        self._fields(path, value)
        if isinstance(value, _CONTAINERS):
            return self._container(path, value)
        if isinstance(value, int | float | complex | str | bytes):
            return Same(kind), Same(value)
        return Same(kind if _is_transparent(kind) else value)

    def _fields(self, path: str, value: Any) -> None:
        kind, owner = type(value), self._owner(value)
        inherited = inherited_names(kind)
        # A class of ours may list attributes that nothing in a plan can read.
        if unread := getattr(kind, "_never_replayed", None):
            inherited = inherited.difference(unread)
        if kind in self._vocabulary.copied:
            inherited = inherited.union(dir(value))
        if isinstance(value, threading.local):  # each thread has a namespace of its own
            self.watch.result(functools.partial(vars, owner))
        if kind.__dictoffset__ or isinstance(value, threading.local):
            self.watch.attribute(owner, "__class__")
            if vars(value) is not value:
                self._attributes(path, vars(value), inherited)
        for base in kind.__mro__:
            for name, slot in vars(base).items() if "__slots__" in vars(base) else ():
                if not isinstance(slot, types.MemberDescriptorType):
                    continue
                if not hasattr(value, name):
                    self.watch.probe(functools.partial(hasattr, owner, name))
                elif name in inherited or self._vocabulary.uses(name, getattr(value, name)):
                    self._follow_attribute(path, value, name)

    def _container(self, path: str, value: Any) -> Hashable:
        if id(value) in self._settings:
            self.watch.length(value)
            for key in sorted(value.keys() - self._settings[id(value)], key=str):
                self._follow_item(f"{path}[{key!r}]", value, key)
            return "a group of parameters"
        if isinstance(value, _VIEWS):
            self._pending.append((path, value.mapping))
            return Same(type(value))
        if not isinstance(value, tuple | frozenset):
            self.watch.contents(value)
        if isinstance(value, collections.defaultdict):
            self._follow_attribute(path, value, "default_factory")
        if isinstance(value, MAPPINGS):
            owner, _, table = path.rpartition(".")
            is_table = table in ("_modules", "_parameters", "_buffers")
            for position, (key, item) in enumerate(value.items()):
                self.places.note(value, key, item)
                if type(key) not in PLAIN:
                    self._pending.append((f"{path}.key({position})", key))
                    self._pending.append((f"{path}.value({position})", item))
                else:
                    place = f"{owner}.{key}" if is_table else f"{path}[{key!r}]"
                    self._pending.append((place, item))
        else:
            for position, item in enumerate(itertools.islice(value, _MOST_FACTS)):
                self.places.note(value, position, item)
                self._pending.append((f"{path}[{position}]", item))
        return Same(type(value)), len(value)

    def _array(self, path: str, value: Any) -> Hashable:
        seen = value if is_cupy_array(value) or isinstance(value, np.ndarray) else np.array(value)
        if is_cupy_array(seen) or seen.nbytes > _LARGEST_ARRAY or seen.dtype.hasobject:
            self.problem = f"it can reach the array {path}. Make a tensor of that outside it"
            return "an array"
        self.watch.probe(seen.tobytes if seen is value else functools.partial(bytes, value))
        self.watch.probe(functools.partial(getattr, seen, "shape"))
        digest = hashlib.blake2b(seen.tobytes(), digest_size=16).hexdigest()
        return f"an array of {seen.dtype} {seen.shape} with the hash {digest}"

    def _optimizer(self, optimizer: FirstOrder) -> None:
        _ = optimizer._settings  # made on first use, which would look like a change
        self.optimizers.append(self._owner(optimizer))
        for group in optimizer.param_groups:
            keys = self._settings[id(group)] = free_settings(group, self._vocabulary)
            probe = functools.partial(
                kinds_of_settings, group, sorted(keys & optimizer.defaults.keys())
            )
            self.watch.probe(probe)
            self.facts.append(
                (f"the kinds of settings in group {len(self._settings)}", str(probe()))
            )


def _is_transparent(kind: type) -> bool:
    """Whether the attributes of its instances are all that there is to them."""
    has_fields = bool(kind.__dictoffset__) or hasattr(kind, "__slots__")
    is_known = author_of(kind.__module__) is not Author.OTHER or kind.__name__ in _RECORDS
    return has_fields and is_known


def _value_of(variable: contextvars.ContextVar[Any]) -> Any:
    try:
        return variable.get()
    except LookupError:
        return LookupError
