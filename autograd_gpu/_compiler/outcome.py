"""What a recorded call left behind in Python, and how to leave the same behind after a replay.

That is its result, new ``grad``s, tensors stored in attributes, version counts, and histories. The
tensors are numbered: first the inputs, then each other one that outlives the call.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from typing import Any, NamedTuple

from .._core.history import gradient_edge, replace_edge
from .._core.node import Edge, Grads, Node
from .._core.record import Record
from .._core.state import ThreadState
from .._core.tensor import Tensor
from .._core.views import Ban, Step, replay
from .guards.inputs import Inputs
from .guards.tensors import in_words, looks, tags
from .ir import Remap, frozen
from .node import DifferentiableGraph
from .placement import Place, Placement, settle
from .stencil import Stencil
from .templates import Slot, Writer
from .tracer import Refusal, Tracer


class NeedsBases(Exception):
    """The call changed the history of a view's base, which was not among its inputs."""


class _ViewOf(NamedTuple):
    parent: int
    step: Step | None  # the last of those that lead there from the parent
    is_tracked: bool  # whether its history is that of the steps
    ban: Ban | None


class _ResultWriter(Writer):
    def __init__(self, world: list[Any], number: Callable[[Tensor], int]) -> None:
        super().__init__(world)
        self._number = number
        self.tensors: list[Tensor] = []

    def slot(self, value: Any) -> Slot | None:
        if isinstance(value, Node):
            raise Refusal("it returns a node of its autograd graph")
        if not isinstance(value, Tensor):
            return None
        self.tensors.append(value)
        return "tensor", self._number(value)


class _Survivors:
    """Numbers tensors, and works out how to make each again."""

    def __init__(self, tracer: Tracer, placement: Placement) -> None:
        self._placement = placement
        self.tensors = [before.tensor for before in tracer.inputs]
        self.recipes: dict[int, Place | _ViewOf] = {}
        self.named: set[int] = set()
        self._numbers = {id(tensor): at for at, tensor in reversed(list(enumerate(self.tensors)))}
        self._steps = {
            id(tensor._view.step): at
            for at, tensor in enumerate(self.tensors)
            if tensor._view is not None
        }

    def number(self, tensor: Tensor) -> int:
        if id(tensor) not in self._numbers:
            recipe = self._placement.place(tensor) if tensor._view is None else self._view(tensor)
            self._numbers[id(tensor)] = len(self.tensors)
            self.recipes[len(self.tensors)] = recipe
            self.tensors.append(tensor)
        self.named.add(self._numbers[id(tensor)])
        return self._numbers[id(tensor)]

    def _view(self, tensor: Tensor) -> _ViewOf:
        view = tensor._view
        assert view is not None
        steps: list[Step] = []
        step: Step | None = view.step
        while step is not None and id(step) not in self._steps:
            steps.append(step)
            step = step[0]
        own: Step | None = None
        for _, *rest in reversed(steps):
            own = (own, *rest)  # type: ignore[assignment]
        parent = self.number(view.base) if step is None else self._steps[id(step)]
        is_tracked = view.ban in (None, Ban.MULTI_OUTPUT) and not tensor._requires_grad
        return _ViewOf(parent, own, is_tracked, view.ban)


def _without_aliases(recipes: Iterable[Place | _ViewOf]) -> list[int | Place | _ViewOf]:
    """A replay's homes are new tensors, so each can be handed out once. An int stands for that."""
    taken: set[int] = set()
    found: list[int | Place | _ViewOf] = []
    for each in recipes:
        if isinstance(each, Place) and each[1:] == (None, Tensor) and each.home not in taken:
            taken.add(each.home)
            found.append(each.home)
        else:
            found.append(each)
    return found


class Outcome:
    def __init__(
        self, tracer: Tracer, result: Any, given: Inputs, stores: dict[int, Tensor]
    ) -> None:
        world = given.objects
        placement = Placement(tracer)
        survivors = _Survivors(tracer, placement)
        self._count = len(tracer.inputs)
        writer = _ResultWriter(world, survivors.number)
        writer.write(result, "its result")
        self._result, self._borrowed = writer.finish(), list(writer.borrowed)
        if not isinstance(result, Tensor):
            self._try_result(survivors.tensors, world)
        self.result_classes = self._result.classes
        self.result_looks = [in_words(looks(tensor)) for tensor in writer.tensors]
        self._only = survivors.number(result) if isinstance(result, Tensor) else None
        paths = given.residents.names
        self._stores = [(paths[at], survivors.number(tensor)) for at, tensor in stores.items()]
        self._read_inputs(tracer)
        self._grads: list[tuple[int, int | None]] = []
        self._leaves: dict[int, bool] = {}
        self._roots: list[int] = []
        self._detached: list[int] = []
        for number, tensor in enumerate(survivors.tensors):  # which grows meanwhile
            self._read_tensor(number, tensor, tracer, survivors)
        self._recipes = _without_aliases(survivors.recipes.values())
        self._output_of = {number: index for index, number in enumerate(self._roots)}
        roots: list[Any] = [survivors.tensors[number]._edge for number in self._roots]
        self.stencil = (
            Stencil(roots, tracer, placement, world, survivors.tensors) if roots else None
        )
        if self.stencil and not tracer.has_spent_graph:
            self._check_stores(self.stencil, survivors.tensors)
        self._homes, self.outputs = placement.homes, placement.outputs
        self.needed = self._find_needed(survivors)
        self.new_grads = {number for number, _ in self._grads}

    @property
    def user_classes(self) -> list[type]:
        """Those that the result or the autograd graph has instances of, or refers to."""
        code = self.stencil.code if self.stencil else ()
        return [*self._result.user_classes, *(each for each in code if isinstance(each, type))]

    def _check_stores(self, stencil: Stencil, tensors: list[Tensor]) -> None:
        """An intermediate result is often kept for the sake of its gradient."""
        inner = {id(tensors[self._roots[at]]) for at in stencil.inner_roots}
        for path, number in self._stores:
            if not inner.isdisjoint(map(id, (tensors[number], tensors[number]._base))):
                raise Refusal(f"it keeps an intermediate result in {path}. Detach that first")

    def _filled_result(self, tensors: list[Tensor], world: list[Any]) -> Any:
        def fill(kind: str, index: int) -> Any:
            return tensors[index] if kind == "tensor" else world[self._borrowed[index]]

        return self._result.reader(fill).load()

    def _try_result(self, tensors: list[Tensor], world: list[Any]) -> None:
        try:
            self._filled_result(tensors, world)
        except Exception as error:
            raise Refusal(f"its result holds an object that cannot be copied: {error!r}") from None

    def _find_needed(self, survivors: _Survivors) -> set[int]:
        """The tensors, by number, that ``restore`` looks at."""
        pairs = [*self._grads, *self._leaves.items(), *self._writes]
        needed = {*survivors.named, *self._roots, *self._detached, *(pair[0] for pair in pairs)}
        needed.update(each.parent for each in self._recipes if isinstance(each, _ViewOf))
        needed.update(at for home in self._homes for at in home[:2] if at is not None)
        if self.stencil:
            needed.update(source[0] for source in self.stencil.sources)
            needed.update(each for each in self.stencil.held if isinstance(each, int))
        return needed

    def _read_inputs(self, tracer: Tracer) -> None:
        given = {id(before.tensor) for before in tracer.inputs}
        writes = {}
        for number, before in enumerate(tracer.inputs):
            tensor, base = before.tensor, before.tensor._base
            if tensor._array is not before.array:
                raise Refusal("it changes an input's shape, strides or .data")
            if base is not None and base._edge is not before.base_history and id(base) not in given:
                raise NeedsBases
            if count := tensor._storage.version - before.version:
                writes[tensor._storage] = number, count
        self._writes = list(writes.values())

    def _read_tensor(
        self, number: int, tensor: Tensor, tracer: Tracer, survivors: _Survivors
    ) -> None:
        before = tracer.inputs[number] if number < self._count else None
        if before is None and tracer.wrapped and tracer.locate(tensor).buffer in tracer.wrapped:
            raise Refusal("a tensor that shares a NumPy array's memory outlives it. Clone that")
        if before is None and (tensor._leaf_hooks or tensor._retains_grad):
            raise Refusal("it registers a hook, or calls retain_grad")
        old, new = before.tags if before else {}, tags(tensor)
        if old.keys() != new.keys() or any(old[name] is not new[name] for name in new):
            raise Refusal("it sets an attribute of a tensor")
        if tensor._grad is not (before and before.grad):
            self._grads.append(
                (number, None if tensor._grad is None else survivors.number(tensor._grad))
            )
        if tensor._requires_grad != bool(before and before.requires_grad):
            self._leaves[number] = tensor._requires_grad
        # The history of a view follows from that of its base.
        is_custom = (
            before is None and tensor._view is not None and tensor._view.ban is Ban.CUSTOM_FUNCTION
        )
        if (tensor._view is None or is_custom) and tensor._edge is not (before and before.history):
            (self._detached if tensor._edge is None else self._roots).append(number)

    def outline(self, remap: Remap) -> Hashable:
        """Equal for two recordings that left the same behind."""

        def general(recipe: Any) -> Any:
            if isinstance(recipe, Place):
                return recipe._replace(ref=recipe.ref and remap(recipe.ref))
            return frozen(tuple(recipe)) if isinstance(recipe, _ViewOf) else recipe

        held = self.stencil.held if self.stencil else []
        lists: tuple[list[Any], ...] = (
            self._borrowed,
            self._stores,
            self._grads,
            [*self._leaves.items()],
            self._roots,
            self._detached,
            self._writes,
            self._homes,
        )
        return (
            *(self._result.data, self.stencil and self.stencil.outline, *map(tuple, lists)),
            tuple([general(each) for each in (*self._recipes, *held)]),
        )

    def early_edges(self, inputs: list[Tensor]) -> list[Edge | None]:
        """To be read before a replay changes anything."""
        sources = self.stencil.sources if self.stencil else ()
        return [gradient_edge(inputs[number]) if is_early else None for number, is_early in sources]

    def count_writes(self, inputs: list[Tensor]) -> None:
        for number, count in self._writes:
            inputs[number]._storage.version += count

    def restore(
        self,
        inputs: list[Tensor],
        outputs: list[Tensor],
        edges: list[Edge | None],
        given: Inputs,
        state: ThreadState,
        backward: Callable[..., Grads],
        span: Record | None,
    ) -> Any:
        """``span`` is the range that callbacks saw the replay in, if there are any."""
        homes = settle(self._homes, inputs, outputs)
        tensors: list[Any] = inputs[: self._count]
        views = []
        for recipe in self._recipes:
            if isinstance(recipe, int):
                tensors.append(homes[recipe])
            elif isinstance(recipe, Place):
                tensors.append(recipe.tensor(homes))
            else:
                views.append((len(tensors), recipe))
                tensors.append(None)
        for number in self._detached:
            replace_edge(tensors[number], None)
        node = self.stencil and DifferentiableGraph(edges, self.stencil, backward)
        if node and span:
            node._sequence, node._origin = span.sequence_nr, span._origin
        roots, leaves = self._output_of, self._leaves

        def finish(number: int) -> None:
            if number in leaves:
                tensors[number]._requires_grad = leaves[number]
            if node and number in roots:
                replace_edge(tensors[number], node._declare_output(roots[number], tensors[number]))

        for number in (*leaves, *roots):
            if tensors[number] is not None:
                finish(number)
        for number, recipe in views:
            tensors[number] = _replayed(tensors[recipe.parent], recipe, state)
            finish(number)
        if node and self.stencil:
            for position, (number, is_early) in enumerate(self.stencil.sources):
                if not is_early:
                    edges[position] = gradient_edge(tensors[number])
            held = [
                tensors[each] if isinstance(each, int) else each.tensor(homes)
                for each in self.stencil.held
            ]
            world = given.objects if self.stencil.borrowed else []
            node.keep(held, [world[position] for position in self.stencil.borrowed])
        for number, grad in self._grads:
            tensors[number]._grad = None if grad is None else tensors[grad]
        for path, number in self._stores:
            given.world.setters[path](tensors[number])
        if self._only is not None:
            return tensors[self._only]
        return self._filled_result(tensors, given.objects)


def _replayed(parent: Tensor, recipe: _ViewOf, state: ThreadState) -> Tensor:
    quiet = state.unobserved(recipe.is_tracked).replace(view_replay=True)
    tensor = quiet.run(replay, parent, recipe.step)
    assert tensor._view is not None
    tensor._view.ban = recipe.ban
    return tensor
