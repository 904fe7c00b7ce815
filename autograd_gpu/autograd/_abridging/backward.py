"""What the last node of an abridged call keeps, and its backward."""

from __future__ import annotations

import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from ..._backends.cuda.recipes import Recipe, Slots, settings
from ..._backends.cuda.rehearsal import ALIGNMENT, CannotRehearse, Rehearsal, Release
from ..._backends.cuda.streams import current_by_device
from ..._backends.types import Array
from ..._core.node import Edge, Grads, expanding, next_sequence_nr
from ..._core.rules import RuleNode
from ..._core.state import ThreadState, local
from ..._core.storage import Storage
from ..._core.tensor import Tensor, wrap
from .._engine import run_on_this_thread
from .._task import GraphTask, Ready
from .sketches import GraphSketch, SavedSketch, Sketcher, Storages, TensorSketch
from .stand_ins import Exit, rehearse

_GRADIENT = -1  # the number of its storage
# All that the nodes would have saved, and no more. A named tuple takes too long to make.
_Saved = tuple[
    Slots,
    dict[int, tuple[Storage, int, int]],  # of views and the result: with an offset and a version
    dict[int, tuple[Tensor, weakref.ref[Array], int]],  # arguments: with an array and a version
]


class _Backward(NamedTuple):
    """Its slots are those of the forward, and then the gradient's."""

    start: Recipe  # until a saved tensor is freed; if that runs out of memory, nothing is lost
    rest: Recipe
    results: list[TensorSketch | None]  # for each exit
    shows_gradient: bool  # whether one of those is a view of it


class SharedGraph:
    """All that the calls of one case have in common after their forward."""

    def __init__(self, graph: GraphSketch, arguments: int, result: TensorSketch) -> None:
        self.sketch = graph
        self.backwards: dict[Any, _Backward | None] = {}  # None: it cannot be rehearsed
        self._arguments = {each.argument for each in graph.saved if each.argument is not None}
        others = [each.tensor for each in graph.saved if each.argument is None]
        # An argument brings its own memory, so that ``.data =`` frees that.
        self._slots = (graph.saved_slots - self._arguments) | {each.array.slot for each in others}
        # Temporaries get storages when they need them, since nobody else can write to them.
        storages = {each.storage for each in others}
        self._storages = [each for each in storages if each < arguments or each == result.storage]

    def record(self, result: Tensor, tensors: list[Tensor], edges: list[Any], slots: Slots) -> None:
        """Give ``result`` the one node of a call on ``tensors``, which had those ``edges``."""
        held, storages, arguments = [None] * len(slots), {}, {}
        for slot in self._slots:
            held[slot] = slots[slot]
        for number in self._storages:
            if number < len(tensors):
                tensor = tensors[number]
                storages[number] = tensor._storage, tensor._offset, tensor._storage.version
            else:
                storages[number] = result._storage, 0, 0
        for position in self._arguments:
            tensor = tensors[position]
            arguments[position] = tensor, weakref.ref(tensor._array), tensor._storage.version
        graph, call = self.sketch, AbridgedCall()
        call.shared, call.saved, call.parts = self, (held, storages, arguments), None
        call.exits, call.sequence = [], []
        for position in graph.exits:  # a comprehension would cost a call
            call.exits.append(edges[position])
        for _ in graph.nodes:
            call.sequence.append(next_sequence_nr())
        last = graph.nodes[-1]
        node, (shape, dtype, device) = object.__new__(last.type), last.declared[0]
        node._edges, node._sequence, node._declared = call.exits, call.sequence[-1], last.declared
        node._streams, node._abridged = current_by_device(device._index), call
        result._edge = Edge(node, 0, shape, dtype, device)


class AbridgedCall:
    """A node's ``Abridged``."""

    __slots__ = ("exits", "parts", "saved", "sequence", "shared")
    shared: SharedGraph
    exits: list[Edge]
    sequence: list[int]  # of each node
    saved: _Saved | None  # None once it is released or expanded
    parts: list[RuleNode] | None  # once it is expanded: the other nodes, oldest first

    def expand(self, node: RuleNode) -> list[RuleNode]:
        with expanding:
            if self.parts is None:
                restore = None if (saved := self.saved) is None else _restorer(saved)
                self.parts = self.shared.sketch.build(node, self.exits, self.sequence, restore)
                self.saved = None
            return self.parts

    def backward(self, grads: list[Any], state: ThreadState, keep_graph: bool) -> Grads | None:
        """It empties ``grads``, so that memory is freed as early as the nodes would free it."""
        lent: list[Storage] = []  # these must outlive the launches
        if grads[0] is None or (slots := self._intact_memory(lent)) is None:
            return None
        if (backward := self._backward_from(grads[0], state, slots)) is None:
            return None
        storages: Storages = {}
        if backward.shows_gradient or grads[0]._storage.is_lent():
            storages[_GRADIENT] = grads[0]._storage, grads[0]._offset
        slots.append(grads.pop()._array.data)
        backward.start.follow(slots)
        if not keep_graph:
            self.saved = None
        backward.rest.follow(slots)
        return [each and each.build(slots, storages, state.inference) for each in backward.results]

    def _intact_memory(self, lent: list[Storage]) -> Slots | None:
        """That of all saved tensors, unless one has changed or is gone. Adds to ``lent``."""
        if (saved := self.saved) is None:
            return None
        held, storages, arguments = saved
        slots = held.copy()
        for storage, _, version in storages.values():
            if storage.version != version:
                return None
            if storage.is_lent():
                lent.append(storage)
        for position, (tensor, saved_array, version) in arguments.items():
            slots[position] = tensor._array.data
            if tensor._storage.version != version or tensor._array is not saved_array():
                return None
            if tensor._storage.is_lent():
                lent.append(tensor._storage)
        return slots

    def _backward_from(self, grad: Tensor, state: ThreadState, slots: Slots) -> _Backward | None:
        array, known = grad._array, self.shared.backwards
        case = array.strides, array.data.ptr % ALIGNMENT, settings(), state.autocast_cuda
        if case not in known:
            try:
                known[case] = rehearse(grad._device, state, _rehearse_backward, self, slots, grad)
            except CannotRehearse:
                known[case] = None
        return known[case]


def _restorer(saved: _Saved) -> Callable[[SavedSketch], tuple[Tensor, int]]:
    slots, kept, arguments = saved
    storages: Storages = {number: each[:2] for number, each in kept.items()}

    def restore(sketch: SavedSketch) -> tuple[Tensor, int]:
        if sketch.argument in arguments:
            tensor, _, version = arguments[sketch.argument]
            return tensor, version
        version = kept[sketch.tensor.storage][2] if sketch.tensor.storage in kept else 0
        return sketch.tensor.build(slots, storages, inference=False), version

    return restore


def _start(
    rehearsal: Rehearsal, call: AbridgedCall, exits: list[Edge], slots: Slots, grad: Tensor
) -> tuple[GraphTask, list[Ready]]:
    """A pass over the call's nodes, which alone holds the stand-ins for their tensors."""
    slots = [rehearsal.slot_for(0 if each is None else each.ptr, owned=True) for each in slots]
    grad = wrap(rehearsal.stand_in(grad._array, owned=True), grad._dtype, grad._device)
    grad._storage.escaped = True  # it may not be ours to overwrite
    graph = call.shared.sketch
    last = object.__new__(graph.nodes[-1].type)
    only_memory: _Saved = slots, {}, {}  # so that every tensor is built anew
    graph.build(last, exits, call.sequence, _restorer(only_memory))
    task = GraphTask([last._edge_to(0)], None, True, False, local.state)
    return task, task.start([grad])


def _rehearse_backward(
    rehearsal: Rehearsal, call: AbridgedCall, slots: Slots, grad: Tensor
) -> _Backward:
    graph, ends = call.shared.sketch, [Exit() for _ in call.exits]
    exits = [Edge(end, 0, *looks) for end, looks in zip(ends, graph.exit_looks, strict=True)]
    run_on_this_thread(*_start(rehearsal, call, exits, slots, grad))
    sketcher = Sketcher([])
    results = [None if end.grad is None else sketcher.tensor(end.grad) for end in ends]
    places = [each.array.slot for each in results if each]
    if any(slot < len(slots) for slot in places):
        raise CannotRehearse  # the engine would take a saved tensor for its own
    results = [
        each._replace(storage=_GRADIENT) if each and each.array.slot == len(slots) else each
        for each in results
    ]
    steps, saved = rehearsal.steps, graph.saved_slots
    frees = (at for at, step in enumerate(steps) if type(step) is Release and step.slot in saved)
    middle = next(frees, len(steps))
    recipes = Recipe(steps[:middle]), Recipe(steps[middle:])
    return _Backward(*recipes, results, len(slots) in places)
