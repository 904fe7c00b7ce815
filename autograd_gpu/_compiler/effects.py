"""What a recorded call did to Python's state. A replay repeats only the storing of tensors."""

from __future__ import annotations

from .._core.tensor import Tensor
from .guards.facts import differences
from .guards.inputs import Arguments, Inputs
from .guards.surveyor import Surveyor
from .guards.world import World


class SideEffect(Exception):
    """The message says what changed."""


class Effects:
    """To be made just before the call."""

    def __init__(self, inputs: Inputs) -> None:
        self._inputs = inputs
        for optimizer in inputs.world.optimizers:  # as a replay does
            optimizer._refresh_settings()
        self._revisions = self._count_revisions()

    def _count_revisions(self) -> int:
        optimizers = self._inputs.world.optimizers
        return sum(each.revisions for owner in optimizers for each in owner._settings.values())

    def stores(self, arguments: Arguments, surveyor: Surveyor) -> dict[int, Tensor]:
        """By the position of each resident that has lost its place, the tensor that has it now."""
        before, world = self._inputs.arguments, self._inputs.world
        are_same = [*map(id, arguments.tensors)] == [*map(id, before.tensors)]
        if arguments.structure != before.structure or not are_same:
            raise SideEffect("a list or dict among its arguments")
        after = surveyor.walk(before.objects)
        if after.facts is not world.facts:
            changes = differences(list(world.facts.entries), list(after.facts.entries))
            raise SideEffect(changes[0] if changes else "the order of a dict")
        if self._count_revisions() != self._revisions:
            raise SideEffect("the settings of an optimizer, such as its learning rate")
        stores, residents = {}, self._inputs.residents
        for position, (path, old) in enumerate(
            zip(residents.names, residents.tensors, strict=True)
        ):
            if after.tensors[path] is not old:
                # Storing into the old list would not repeat the making of a new one.
                if path not in world.setters or not _is_same_place(world, after, path):
                    raise SideEffect(f"{path} is another tensor")
                stores[position] = after.tensors[path]
        return stores


def _is_same_place(before: World, after: World, path: str) -> bool:
    return path in after.setters and before.setters[path].args[0] is after.setters[path].args[0]
