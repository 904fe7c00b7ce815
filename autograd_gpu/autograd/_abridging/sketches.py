"""Describing the tensors and nodes of a rehearsal, so that real ones can be made like them.

The tensors that a call is given have *positions* from zero, which are also the numbers of their
slots and storages. Whatever it allocates has later numbers.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from ..._backends import layout
from ..._backends.cuda.recipes import ArraySketch, Slots
from ..._backends.cuda.rehearsal import CannotRehearse
from ..._core.devices import Device
from ..._core.dtypes import DType
from ..._core.node import Edge, Node, Outputs
from ..._core.rules import Plan, RuleNode
from ..._core.saved import SavedTensor
from ..._core.storage import Storage
from ..._core.tensor import Tensor, assemble

# By the number that sketches know it by: a storage, and the offset from which they count.
Storages = dict[int, tuple[Storage, int]]


class TensorSketch(NamedTuple):
    array: ArraySketch
    dtype: DType
    device: Device
    storage: int
    offset: int
    buffer: ArraySketch | None  # None if the array will do

    def build(self, slots: Slots, storages: Storages, inference: bool) -> Tensor:
        """Its storage is added to ``storages``, unless it is there."""
        sketch, dtype, device, number, offset, buffer = self
        array = sketch.over(slots)
        if number in storages:
            storage, origin = storages[number]
            return assemble(array, storage, origin + offset, dtype, device)
        storage = Storage(array if buffer is None else buffer.over(slots), inference)
        storages[number] = storage, 0
        return assemble(array, storage, offset, dtype, device)


class Sketcher:
    """The storage of a ``given`` stand-in has the position of the first that lies in it."""

    def __init__(self, given: Sequence[Tensor]) -> None:
        self.given = given
        self._storages = [each._storage for each in given]

    def tensor(self, tensor: Tensor) -> TensorSketch:
        array, storage = tensor._array, tensor._storage
        if storage not in self._storages:
            if storage.version:
                raise CannotRehearse
            self._storages.append(storage)
        number, buffer = self._storages.index(storage), storage.buffer
        is_whole = array.nbytes == buffer.nbytes and layout.is_dense(*tensor._geometry[:2])
        around = None if is_whole and not tensor._offset else ArraySketch.of(buffer)
        own = ArraySketch.of(array), tensor._dtype, tensor._device
        return TensorSketch(*own, number, tensor._offset, around)


class SavedSketch(NamedTuple):
    tensor: TensorSketch
    output: int | None
    argument: int | None  # its position, if it is one of the given tensors itself
    edge: int | None  # of any other tensor


class NodeSketch(NamedTuple):
    """An edge is a position in the graph's exits, followed by the outputs of its nodes."""

    type: type[RuleNode]
    edges: list[int | None]
    declared: Outputs
    plan: Plan | None
    holds_tensors: bool
    values: dict[str, Any]


def _tree_under(root: Edge, arguments: Sequence[Edge | None]) -> list[RuleNode]:
    """Its nodes, oldest first. Each must have one consumer, as ``GraphTask`` will assume."""
    nodes: list[RuleNode] = []
    pending: list[Edge | None] = [root]
    while pending:
        if (edge := pending.pop()) is not None and edge not in arguments:
            node = edge.node
            if not isinstance(node, RuleNode) or node._arity != 1 or node in nodes:
                raise CannotRehearse
            nodes.append(node)
            pending += node._edges
    return sorted(nodes, key=lambda node: node._sequence)


class GraphSketch:
    """The nodes between a result and the arguments of its call."""

    def __init__(self, root: Edge, sketcher: Sketcher) -> None:
        arguments = [each._edge for each in sketcher.given]
        nodes = _tree_under(root, arguments)
        # In the order in which backward reaches them, which decides how their sums are rounded.
        leaving = [
            (node, at, arguments.index(edge))
            for node in reversed(nodes)
            for at, edge in enumerate(node._edges)
            if edge is not None and edge in arguments
        ]
        self.exits = [argument for _, _, argument in leaving]
        ends = [sketcher.given[position] for position in self.exits]
        self.exit_looks = [(each._array.shape, each._dtype, each._device) for each in ends]
        exits = {(node, at): number for number, (node, at, _) in enumerate(leaving)}
        outputs: dict[Node | None, int] = dict(zip(nodes, itertools.count(len(exits))))
        self.saved: list[SavedSketch] = []

        def sketch_value(value: Any) -> Any:
            if type(value) is list:  # as of tensors
                raise CannotRehearse
            if not isinstance(value, SavedTensor):
                return value
            tensor = value.tensor
            argument = next((at for at, each in enumerate(sketcher.given) if each is tensor), None)
            source = None if argument is not None or tensor._edge is None else tensor._edge.node
            if tensor._storage.version or (source and source not in outputs):
                raise CannotRehearse
            edge = outputs.get(source)
            self.saved.append(SavedSketch(sketcher.tensor(tensor), value.output, argument, edge))
            return self.saved[-1]

        self.nodes: list[NodeSketch] = []
        for node in nodes:
            edges = [
                None if edge is None else exits.get((node, at), outputs.get(edge.node))
                for at, edge in enumerate(node._edges)
            ]
            values = {name: sketch_value(each) for name, each in (node._values or {}).items()}
            fields = node._declared, node._plan, node._holds_tensors
            self.nodes.append(NodeSketch(type(node), edges, *fields, values))
        self.saved_slots = {each.tensor.array.slot for each in self.saved}

    def build(
        self,
        last: RuleNode,
        exits: Sequence[Edge],
        sequence: Sequence[int],
        restore: Callable[[SavedSketch], tuple[Tensor, int]] | None,
    ) -> list[RuleNode]:
        """Fill in the node ``last``, and return the others, oldest first.

        ``restore`` gives a saved tensor and its version. Without it they have been released.
        """
        edges = list(exits)

        def build_value(value: Any) -> Any:
            if type(value) is not SavedSketch:
                return value
            assert restore is not None
            saved = object.__new__(SavedTensor)
            (saved.tensor, saved.version), saved.output = restore(value), value.output
            if value.edge is not None:
                saved.tensor._edge = edges[value.edge]
            return saved

        nodes = [*[object.__new__(each.type) for each in self.nodes[:-1]], last]
        for node, sketch, number in zip(nodes, self.nodes, sequence, strict=True):
            if restore is not None or not sketch.holds_tensors:
                node._values = {name: build_value(each) for name, each in sketch.values.items()}
            node._plan, node._holds_tensors = sketch.plan, sketch.holds_tensors
            node._declared, node._sequence, node._streams = sketch.declared, number, last._streams
            node._edges = [None if at is None else edges[at] for at in sketch.edges]
            edges.append(Edge(node, 0, *sketch.declared[0]))
        return nodes[:-1]
