"""Finds again, after a replay, the tensors that outlived the recorded call."""

from __future__ import annotations

from typing import NamedTuple

from .._core.tensor import Tensor, alias
from .interpreter import tensor_at
from .ir import Buffer, Ref
from .tracer import Tracer


class Home(NamedTuple):
    """A buffer of the graph, under one version counter."""

    start: int  # an input tensor, or if negative the output ``~start``
    owner: int | None  # the input tensor whose counter that is
    is_twin: bool  # whether it needs a counter beside the buffer's own, as after ``.data``
    version: int
    escaped: bool
    inference: bool


class Place(NamedTuple):
    home: int
    ref: Ref | None  # None: all of an output, as it is made
    cls: type[Tensor]

    def tensor(self, homes: list[Tensor]) -> Tensor:
        """A new tensor without history."""
        home = homes[self.home]
        if self.ref is None:
            return alias(home, self.cls)
        found = tensor_at(home, self.ref)
        return found if self.cls is Tensor else alias(found, self.cls)


class Placement:
    """Each buffer in which a tensor is placed becomes an output of the graph."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self._starts: dict[Buffer, int] = {}
        self._owners: dict[object, int] = {}
        self._homes: dict[tuple[Buffer, object], int] = {}
        self.homes: list[Home] = []
        self.outputs: list[Ref] = []

    def place(self, tensor: Tensor) -> Place:
        tracer, storage = self._tracer, tensor._storage
        ref = tracer.locate(tensor)
        if ref.buffer in tracer.starts and ref.buffer not in self._starts:
            self._starts |= tracer.starts
            self._owners = {each.tensor._storage: at for at, each in enumerate(tracer.inputs)}
        is_new = ref.buffer not in self._starts
        if is_new:
            self._starts[ref.buffer] = ~len(self.outputs)
            self.outputs.append(tracer.made[ref.buffer])
        home = self._homes.setdefault((ref.buffer, storage), len(self.homes))
        if home == len(self.homes):
            owner = self._owners.get(storage)
            state = (
                (storage.version, storage.escaped, storage.inference)
                if owner is None
                else (0, True, False)
            )
            self.homes.append(
                Home(self._starts[ref.buffer], owner, not is_new and owner is None, *state)
            )
        return Place(home, None if ref == tracer.made.get(ref.buffer) else ref, type(tensor))


def settle(homes: list[Home], inputs: list[Tensor], outputs: list[Tensor]) -> list[Tensor]:
    """For each home, a tensor that starts it and has its storage."""
    found = []
    for start, owner, is_twin, version, escaped, inference in homes:
        tensor = inputs[start] if start >= 0 else outputs[~start]
        if owner is not None:
            tensor = alias(tensor)
            tensor._storage = inputs[owner]._storage
            tensor._storage.escaped = True  # see Note [Owning a gradient]
        elif is_twin:
            tensor = alias(tensor)
            tensor._storage = tensor._storage.with_version(version)
        else:
            storage = tensor._storage
            storage.version, storage.escaped, storage.inference = version, escaped, inference
        found.append(tensor)
    return found
