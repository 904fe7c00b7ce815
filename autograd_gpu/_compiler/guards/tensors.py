"""What a recording depends on in its input tensors: their looks, and the memory that they share."""

from __future__ import annotations

import bisect
import functools
import itertools
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NamedTuple

from ..._backends import layout
from ..._backends.types import Array
from ..._core.devices import CPU
from ..._core.node import Edge, Node
from ..._core.tensor import Tensor
from .facts import Fact, Facts

OWN_ATTRIBUTES = frozenset(vars(Tensor))


def tags(tensor: Tensor) -> dict[str, Any]:
    """The attributes that a user has given it."""
    return {name: value for name, value in vars(tensor).items() if name not in OWN_ATTRIBUTES}


def are_untagged(tensors: Iterable[Tensor]) -> list[bool]:
    return list(map(OWN_ATTRIBUTES.issuperset, map(vars, tensors)))


def looks(tensor: Tensor) -> tuple[Any, ...]:
    array, view = tensor._array, tensor._view
    return (
        tensor._dtype,
        array.shape,
        array.strides,
        tensor._device,
        tensor._requires_grad,
        tensor.requires_grad,
        tensor._storage.inference,
        type(tensor),
        view and (view.ban, view.base._requires_grad),
    )


@functools.lru_cache(maxsize=1024)
def in_words(seen: tuple[Any, ...]) -> str:
    dtype, shape, in_bytes, device, is_leaf, requires_grad, inference, cls, view = seen
    strides = tuple([stride // dtype.itemsize for stride in in_bytes])
    notes = [
        f"{dtype._name}{list(shape)}",
        f"strides {list(strides)}"
        * (strides != layout.contiguous_strides(shape) and 0 not in shape),
        str(device) * (device is not CPU),
        "requires_grad" * requires_grad,
        "with history" * (requires_grad and not is_leaf),
        "inference" * inference,
        cls.__name__ * (cls is not Tensor),
        f"view ({view[0].name.lower()})" if view and view[0] else "view" * bool(view),
    ]
    return " ".join(filter(None, notes))


def node_has_hooks(node: Node | None) -> bool:
    hooks = node and node._hooks
    return bool(hooks and (hooks.retained or hooks.pre or hooks.post or any(hooks.tensor.values())))


def has_hooks(tensor: Tensor) -> bool:
    if tensor._edge is not None:
        return node_has_hooks(tensor._edge.node)
    own = tensor._leaf_hooks
    if own is not None and (own.tensor or own.post_accumulate):
        return True
    return tensor._accumulator is not None and node_has_hooks(tensor._accumulator())


def byte_range(tensor: Tensor) -> tuple[int, int]:
    """Within its storage."""
    shape, strides, offset = tensor._geometry
    return offset * tensor.itemsize, (offset + layout.span(shape, strides)) * tensor.itemsize


class Window(NamedTuple):
    """The part of a storage that some overlapping tensors cover. The first one starts it."""

    members: list[int]
    start: int
    end: int


def windows(tensors: Sequence[Tensor], positions: Iterable[int]) -> list[Window]:
    """Slices of a dataset are each a window of their own, so where they lie does not matter."""
    by_buffer: dict[int, list[tuple[int, int, int]]] = {}
    for position in positions:
        start, end = byte_range(tensors[position])
        by_buffer.setdefault(id(tensors[position]._storage.buffer), []).append(
            (start, position, end)
        )
    found: list[Window] = []
    for ranges in by_buffer.values():
        first = len(found)
        for start, position, end in sorted(ranges):
            if len(found) > first and start < found[-1].end:
                found[-1].members.append(position)
                found[-1] = found[-1]._replace(end=max(end, found[-1].end))
            else:
                found.append(Window([position], start, end))
    return sorted(found, key=lambda window: window.members[0])


class Sharing(NamedTuple):
    relations: tuple[Any, ...]  # which are one tensor, or have one storage, history or base
    overlaps: tuple[tuple[int, int, int], ...]  # a tensor, its window, and its offset there

    def __str__(self) -> str:
        offsets = [offset for *_, offset in self.overlaps]
        overlaps = f", which overlap at the bytes {offsets}" * bool(offsets)
        return f"that of {len(self.relations)} tensors{overlaps}"


def sharing(tensors: Sequence[Tensor], positions: list[int]) -> Hashable:
    """How the tensors at ``positions``, each of which shares its buffer, are related."""
    first: dict[int, int] = {}
    for position in positions:
        tensor = tensors[position]
        for part in (tensor, tensor._storage, tensor._edge):
            first.setdefault(id(part), position)
    first.pop(id(None), None)
    relations = [
        tuple([first.get(id(part)) for part in (each, each._storage, each._edge, each._base)])
        for each in map(tensors.__getitem__, positions)
    ]
    places = [
        (position, window.members[0], byte_range(tensors[position])[0] - window.start)
        for window in windows(tensors, positions)
        for position in window.members[1:]
    ]
    return Sharing(tuple(relations), tuple(places))


class _Extent(NamedTuple):
    start: int
    end: int
    buffer: int
    position: int


def _extent(position: int, tensor: Tensor) -> _Extent:
    """Hosts and GPUs share one address space."""
    array = tensor._array
    address = array.ctypes.data if tensor._device is CPU else array.data.ptr
    start, end = byte_range(tensor)
    return _Extent(address, address + end - start, id(tensor._storage.buffer), position)


def _twins(extents: list[_Extent]) -> set[int]:
    found: set[int] = set()
    open_ones: list[_Extent] = []
    for extent in sorted(extents):
        open_ones = [each for each in open_ones if each.end > extent.start]
        for other in open_ones:
            if other.buffer != extent.buffer and extent.end > extent.start:
                found |= {other.position, extent.position}
        open_ones.append(extent)
    return found


class Residents:
    """The tensors that a function reaches by itself. They seldom change, so they are watched."""

    def __init__(self, named: dict[str, Tensor]) -> None:
        self.names, self.tensors = list(named), list(named.values())
        self.by_buffer: dict[int, list[int]] = {}
        self._seen: list[tuple[Tensor, Array, bool, Edge | None]] = []
        for position, tensor in enumerate(self.tensors):
            self.by_buffer.setdefault(id(tensor._storage.buffer), []).append(position)
            for each in (tensor, tensor._view.base) if tensor._view else (tensor,):
                self._seen.append((each, each._array, each._requires_grad, each._edge))
        self.trained = [at for at, tensor in enumerate(self.tensors) if tensor.requires_grad]
        shared = sorted(at for group in self.by_buffer.values() if group[1:] for at in group)
        facts: list[Fact] = [(name, in_words(looks(tensor))) for name, tensor in named.items()]
        self.facts = Facts(
            [*facts, ("the memory that tensors share", sharing(self.tensors, shared))]
        )

    def is_unchanged(self) -> bool:
        for each, array, flag, edge in self._seen:
            if (
                each._array is not array
                or each._requires_grad is not flag
                or each._edge is not edge
            ):
                return False
        return True

    @functools.cached_property
    def _extents(self) -> tuple[list[_Extent], list[int], set[int]]:
        extents = sorted(itertools.starmap(_extent, enumerate(self.tensors)))
        return (
            extents,
            list(itertools.accumulate((each.end for each in extents), max)),
            _twins(extents),
        )

    def twins(self, others: Sequence[Tensor]) -> set[int]:
        """Which of these and ``others`` overlap although their storages differ.

        Wrapping one array twice does that. The others' positions follow those of the residents.
        """
        own, reach, found = self._extents
        if not others:
            return found
        extents = list(itertools.starmap(_extent, enumerate(others, len(own))))
        for extent in extents[:]:
            extents += own[bisect.bisect(reach, extent.start) : bisect.bisect(own, (extent.end,))]
        return found | _twins(extents) if extents[1:] else found
