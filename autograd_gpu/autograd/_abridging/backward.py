"""What the last node of an abridged call keeps, and its backward."""

from __future__ import annotations

from typing import Any, NamedTuple

from ..._backends import determinism, precision
from ..._backends.cuda.recipes import Recipe, Slots
from ..._backends.cuda.rehearsal import ALIGNMENT, CannotRehearse, Rehearsal
from ..._backends.cuda.streams import current_by_device
from ..._backends.types import Array
from ..._core.node import Edge, Grads, expanding, next_sequence_nr
from ..._core.rules import RuleNode
from ..._core.state import ThreadState, local
from ..._core.storage import Storage
from ..._core.tensor import Tensor, wrap
from .._task import GraphTask
from .sketches import GraphSketch, SavedSketch, Sketcher, Storages, TensorSketch
from .stand_ins import Exit, rehearse


class _Backward(NamedTuple):
    recipe: Recipe  # its slots are those of the forward, and then the gradient's
    results: list[TensorSketch | None]  # for each exit


class History:
    """All that the calls of one case have in common after their forward."""

    def __init__(self, graph: GraphSketch, arguments: int, result: TensorSketch) -> None:
        self.graph, self.backwards = graph, dict[Any, _Backward | None]()
        self._slots = sorted({each.tensor.array.slot for each in graph.saved})
        self._arguments = {each.argument for each in graph.saved if each.argument is not None}
        # Those of temporaries are made when they are needed, since nobody else can write to them.
        storages = {each.tensor.storage for each in graph.saved}
        self._storages = [each for each in storages if each < arguments or each == result.storage]

    def record(self, result: Tensor, tensors: list[Tensor], edges: list[Any], slots: Slots) -> None:
        """Give ``result`` the one node of a call on ``tensors``, which had those ``edges``."""
        graph, call, count = self.graph, AbridgedCall(), len(tensors)
        call.history, call.sequence = self, [next_sequence_nr() for _ in graph.nodes]
        call.exits = [edges[position] for position in graph.exits]
        held, storages, arguments = [None] * len(slots), [], {}
        for slot in self._slots:
            held[slot] = slots[slot]
        for number in self._storages:
            owner = tensors[number] if number < count else result
            storage = owner._storage
            storages.append((number, storage, owner._offset * (number < count), storage.version))
        for position in self._arguments:
            arguments[position] = tensors[position], tensors[position]._array
        call.saved, call.parts = (held, storages, arguments), None
        last = graph.nodes[-1]
        node, (shape, dtype, device) = object.__new__(last.type), last.declared[0]
        node._edges, node._sequence, node._declared = call.exits, call.sequence[-1], last.declared
        node._streams, node._abridged = current_by_device(device._index), call
        result._edge = Edge(node, 0, shape, dtype, device)


_Saved = tuple[
    Slots,
    list[tuple[int, Storage, int, int]],  # a number, its storage, an offset in that, its version
    dict[int, tuple[Tensor, Array]],  # arguments, with the arrays that ``.data =`` may replace
]


class AbridgedCall:
    __slots__ = ("exits", "history", "parts", "saved", "sequence")
    history: History
    exits: list[Edge]
    sequence: list[int]  # of each node
    saved: _Saved | None  # None once it is released or expanded
    parts: list[RuleNode] | None  # once it is expanded: the other nodes, oldest first

    def expand(self, node: RuleNode) -> None:
        with expanding:
            if self.parts is not None:
                return
            restore = None if self.saved is None else _restorer(self.saved)
            self.parts = self.history.graph.build(node, self.exits, self.sequence, restore)
            self.saved = None

    def backward(self, grad: Tensor | None, state: ThreadState, keep_graph: bool) -> Grads | None:
        """The gradient for each exit, or None if the nodes have to run one by one."""
        saved, history = self.saved, self.history
        if saved is None or grad is None:
            return None
        held, storages, arguments = saved
        for _, storage, _, version in storages:
            if storage.version != version:
                return None
        for tensor, array in arguments.values():
            if tensor._array is not array:
                return None
        array, memory = grad._array, grad._array.data
        settings = determinism.is_required(), precision.of_float32, state.autocast_cuda
        case = array.strides, memory.ptr % ALIGNMENT, settings
        if case not in history.backwards:
            try:
                history.backwards[case] = rehearse(grad._device, state, _rehearse, self, held, grad)
            except CannotRehearse:
                history.backwards[case] = None
        if (backward := history.backwards[case]) is None:
            return None
        slots, known = [*held, memory], {0: (grad._storage, grad._offset)}
        backward.recipe.follow(slots)
        if not keep_graph:
            self.saved = None
        return [each and each.build(slots, known, state.inference) for each in backward.results]


def _restorer(saved: _Saved) -> Any:
    slots, kept, arguments = saved
    storages: Storages = {number: (storage, offset) for number, storage, offset, _ in kept}
    versions = {number: version for number, _, _, version in kept}

    def restore(sketch: SavedSketch) -> tuple[Tensor, int]:
        version = versions.get(sketch.tensor.storage, 0)
        if sketch.argument in arguments:
            return arguments[sketch.argument][0], version
        return sketch.tensor.build(slots, storages, inference=False), version

    return restore


def _rehearse(rehearsal: Rehearsal, call: AbridgedCall, held: Slots, real: Tensor) -> _Backward:
    """The engine runs the call's nodes, on stand-ins."""
    slots = [rehearsal.slot_for(0 if each is None else each.ptr) for each in held]
    grad = wrap(rehearsal.stand_in(real._array), real._dtype, real._device)
    grad._storage.escaped = True  # it may not be ours to overwrite
    graph, ends = call.history.graph, [Exit() for _ in call.exits]
    exits = [
        Edge(end, 0, edge.shape, edge.dtype, edge.device)
        for end, edge in zip(ends, call.exits, strict=True)
    ]
    last = object.__new__(graph.nodes[-1].type)
    graph.build(last, exits, call.sequence, _restorer((slots, [], {})))
    task = GraphTask([last._edge_to(0)], None, True, False, local.state)
    ready = task.start([grad])
    while ready:
        ready.sort(key=lambda each: each[0]._sequence)
        ready += task.run(*ready.pop())
    sketcher = Sketcher([grad])
    results = [None if end.grad is None else sketcher.tensor(end.grad) for end in ends]
    if any(each and each.array.slot < len(held) for each in results):
        raise CannotRehearse  # the engine would take a saved tensor for its own
    return _Backward(Recipe(rehearsal), results)
