"""Everything in Python that a function can read, other than its arguments' tensors."""

from __future__ import annotations

from typing import Any

from ..._core.tensor import Tensor
from ...nn.parameter import Parameter
from .facts import Facts
from .tensors import tags
from .vocabulary import Vocabulary
from .walk import Walk


class World:
    """Of the objects among the ``arguments`` it keeps only ``held_arguments`` alive."""

    def __init__(self, roots: dict[str, Any], arguments: list[Any], vocabulary: Vocabulary) -> None:
        while True:
            known, walk = len(vocabulary), Walk(roots, arguments, vocabulary)
            if len(vocabulary) == known:
                break
        self.watch, self.problem = walk.watch, walk.problem
        self.facts = Facts([*walk.facts, ("the obstacle", walk.problem)])
        self.tensors, self.objects = walk.tensors, walk.objects
        self.optimizers, self.generators = walk.optimizers, walk.generators
        self.positions = {id(each): position for position, each in enumerate(walk.objects)}
        held = {*self.positions, *walk.revisits}
        self.held_arguments = [each for each in arguments if id(each) in held]
        # For each tensor that is in just one variable, attribute or item: how to put another there.
        self.setters = {
            path: setter
            for path, tensor in walk.tensors.items()
            if (setter := walk.places.setter(tensor, 1 + walk.revisits[id(tensor)]))
        }

    def follow_swaps(self) -> bool:
        """If nothing has changed but that tensors took the places of others, catch up with that."""
        swaps, seen = self.watch.changes()
        if not swaps:
            return False
        paths = {id(self.tensors[path]): path for path in self.setters}
        if not all(id(old) in paths and _are_alike(old, new) for old, new in swaps):
            return False
        tensors = self.tensors | {paths[id(old)]: new for old, new in swaps}
        if len(set(map(id, tensors.values()))) < len(tensors):
            return False
        self.tensors.update(tensors)
        self.watch.accept(seen)
        return True


def _are_alike(old: Tensor, new: Any) -> bool:
    is_plain = type(old) in (Tensor, Parameter)  # a walk watches the attributes of others
    return is_plain and type(old) is type(new) and not tags(old) and not tags(new)
