"""The tensors that go into a call, and the key under which its plan is kept."""

from __future__ import annotations

import collections
import dataclasses
import operator
import types
from collections.abc import Hashable
from typing import Any, NamedTuple

import numpy as np

from ..._backends import determinism, precision
from ..._backends.cuda import runtime, streams
from ..._core import dtypes
from ..._core.state import ThreadState
from ..._core.tensor import Tensor
from ...nn.parameter import Parameter
from ..ir import frozen
from .facts import Fact, Facts
from .surveyor import Surveyor
from .tensors import OWN_ATTRIBUTES, has_hooks, in_words, looks, sharing, tags
from .vocabulary import Vocabulary
from .walk import PLAIN

_DICTS = (dict, collections.OrderedDict)
_get_grad = operator.attrgetter("_grad")
_MODES = (
    *("grad mode", "inference mode", "view replay", "autocast on the CPU", "autocast on CUDA"),
    "the dtypes that an autocast would inherit",
    *("the default dtype", "matmul precision", "determinism", "the current GPU and stream"),
)


def _modes(state: ThreadState) -> tuple[Any, ...]:
    gpu = runtime.api.getDevice() if runtime.is_initialized() else None
    return (
        state.grad_enabled,
        state.inference,
        state.view_replay,
        state.autocast_cpu,
        state.autocast_cuda,
        (state.autocast_cpu_dtype, state.autocast_cuda_dtype),
        dtypes.get_default_dtype(),
        precision.of_float32,
        determinism.is_required() + determinism.only_warns(),
        (gpu, streams.current(gpu).ptr) if gpu is not None else (0, 0),
    )


def _is_batch(value: Any) -> bool:
    """Whether it is a dataclass, or the like, with nothing but tensors in it."""
    if not (dataclasses.is_dataclass(type(value)) or type(value) is types.SimpleNamespace):
        return False
    fields = getattr(value, "__dict__", None)
    return bool(fields) and all(
        each is None or isinstance(each, Tensor) for each in vars(value).values()
    )


class Arguments:
    """A call's arguments, taken apart."""

    __slots__ = ("holders", "objects", "structure", "tagged", "tensors")

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.tensors: list[Tensor] = []
        self.tagged: list[int] = []  # the tensors that have attributes from the user
        self.objects: list[Any] = []  # such as modules, which are part of the world
        self.holders: list[Any] = []  # the lists, dicts and batches
        self.structure = self._take(args), self._take_items(dict, kwargs) if kwargs else None

    def _take(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, Tensor):
            if not OWN_ATTRIBUTES.issuperset(value.__dict__):
                self.tagged.append(len(self.tensors))
            if kind is not Tensor and kind is not Parameter:
                self.objects.append(kind)
            self.tensors.append(value)
            return "a tensor"
        if kind is tuple or kind is list:
            if kind is list:
                self.holders.append(value)
            return kind, tuple([self._take(each) for each in value])
        if kind in PLAIN or isinstance(value, np.number | np.bool_):
            return frozen(value if kind in PLAIN else (value.dtype, value.item()))
        if kind in _DICTS and all(type(key) in (str, int) for key in value):
            self.holders.append(value)
            return self._take_items(kind, value)
        if isinstance(value, tuple) and hasattr(value, "_fields"):
            self.objects.append(kind)  # for its methods
            return kind, tuple([self._take(each) for each in value])
        if _is_batch(value):
            self.holders.append(value)
            self.objects.append(kind)
            return self._take_items(kind, vars(value))
        self.objects.append(value)
        return "an object"

    def _take_items(self, kind: type, items: dict[Any, Any]) -> Any:
        return kind, tuple([self._take(each) for each in items.values()]), tuple(items)

    def tags(self, vocabulary: Vocabulary) -> tuple[tuple[int, str, Hashable], ...]:
        """Those that the code uses. What is not a plain value is None."""
        return tuple(
            (position, name, frozen(value) if type(value) in PLAIN else None)
            for position in self.tagged
            for name, value in tags(self.tensors[position]).items()
            if vocabulary.uses(name, value)
        )


def _structure_facts(path: str, structure: Any) -> list[Fact]:
    if type(structure) is not tuple or structure[0] in PLAIN:
        return [(path, structure)]
    if not isinstance(structure[0], type):  # a NumPy scalar
        return [(path, structure[1])]
    kind, parts, *keys = structure
    pairs = zip(keys[0], parts, strict=True) if keys else enumerate(parts)
    inner = [fact for key, part in pairs for fact in _structure_facts(f"{path}[{key!r}]", part)]
    return [(path, f"a {kind.__name__} of {len(parts)}"), *inner]


class Key(NamedTuple):
    modes: tuple[Any, ...]
    structure: Hashable
    world: Facts
    residents: Facts
    looks: tuple[Any, ...]  # of the tensors that are not residents
    grad_owners: tuple[int, ...]
    hooked: tuple[int, ...]
    sharing: tuple[tuple[int, ...], Hashable] | None
    holders: tuple[int, ...]  # for each list or dict among the arguments, where else it is
    tags: tuple[tuple[int, str, Hashable], ...]  # of the arguments


class Inputs:
    """In order: the residents, the arguments, with ``bases`` their views' bases, and all grads."""

    __slots__ = ("arguments", "first_grad", "key", "residents", "tensors", "world")

    def __init__(
        self, arguments: Arguments, surveyor: Surveyor, state: ThreadState, bases: bool
    ) -> None:
        world, residents, _ = surveyor.survey(arguments.objects)
        self.arguments, self.world, self.residents = arguments, world, residents
        self.tensors = tensors = residents.tensors + arguments.tensors
        count = len(residents.tensors)
        if bases:
            tensors += [tensor._view.base for tensor in tensors if tensor._view is not None]
        candidates = [*residents.trained, *range(count, len(tensors))]
        hooked = [position for position in candidates if has_hooks(tensors[position])]
        grads = list(map(_get_grad, tensors))
        owners = [position for position, grad in enumerate(grads) if grad is not None]
        self.first_grad = len(tensors)
        tensors += map(grads.__getitem__, owners)
        self.key = Key(
            _modes(state),
            arguments.structure,
            world.facts,
            residents.facts,
            tuple(map(looks, tensors[count:])),
            tuple(owners),
            tuple(hooked),
            self._sharing(count),
            self._repeated_holders() if arguments.holders else (),
            arguments.tags(surveyor.vocabulary) if arguments.tagged else (),
        )

    @property
    def objects(self) -> list[Any]:
        """What the call may hand on. Under one key, a position has one meaning."""
        return [*self.world.objects, *self.arguments.objects, *self.arguments.holders]

    @property
    def problem(self) -> str | None:
        """Why the key cannot vouch for a recording."""
        for _, name, value in self.key.tags:
            if value is None:
                return f"the attribute {name} of a tensor argument is no plain value"
        return self.world.problem

    def _repeated_holders(self) -> tuple[int, ...]:
        in_world, first = self.world.positions, dict[int, int]()
        ids = enumerate(map(id, self.arguments.holders))
        return tuple([in_world.get(each, first.setdefault(each, ~at)) for at, each in ids])

    def _sharing(self, count: int) -> tuple[tuple[int, ...], Hashable] | None:
        buffers = [id(tensor._storage.buffer) for tensor in self.tensors[count:]]
        known = self.residents.by_buffer
        if len(set(buffers)) == len(buffers) and known.keys().isdisjoint(buffers):
            return None
        groups: dict[int, list[int]] = {}
        for position, buffer in enumerate(buffers, count):
            groups.setdefault(buffer, list(known.get(buffer, ()))).append(position)
        shared = sorted(position for group in groups.values() if group[1:] for position in group)
        return tuple(shared), sharing(self.tensors, shared)

    def twins(self) -> set[int]:
        """A grad is left out: it overlaps another storage only if someone has assigned it."""
        return self.residents.twins(self.tensors[len(self.residents.tensors) : self.first_grad])

    @property
    def names(self) -> list[str]:
        paths = [path for path, what in self._argument_facts() if what == "a tensor"]
        names = self.residents.names + paths
        names += [f"the base of a view ({at})" for at in range(self.first_grad - len(names))]
        return names + [f"{names[owner]}.grad" for owner in self.key.grad_owners]

    def _argument_facts(self) -> list[Fact]:
        args, kwargs = self.arguments.structure
        return _structure_facts("args", args) + (
            _structure_facts("kwargs", kwargs) if kwargs else []
        )

    def facts(self) -> list[Fact]:
        """The key, for people."""
        key, names = self.key, self.names
        others = names[len(self.residents.names) :]
        return [
            *zip(_MODES, key.modes, strict=True),
            *self._argument_facts(),
            *key.world.entries,
            *key.residents.entries,
            *zip(others, map(in_words, key.looks), strict=True),
            *[(f"a hook on {names[position]}", "present") for position in key.hooked],
            *[(f"{others[position]}.{name}", value) for position, name, value in key.tags],
            ("the identity of the lists and dicts among the arguments", key.holders),
            ("the memory that arguments share", key.sharing and key.sharing[1]),
        ]
