"""The autograd graph of a recorded call, without its tensors.

Filled in with the tensors of a replay, it is the graph that eager mode would have made. Running
that is the backward of the replay, so custom Functions, checkpoints, errors and ``create_graph``
need no second implementation.
"""

from __future__ import annotations

import itertools
import types
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from .._core.history import AccumulateGrad
from .._core.node import Edge, Edges, Grads, Node, next_sequence_nr
from .._core.saved import SavedTensor
from .._core.state import local
from .._core.tensor import Tensor, alias
from ..autograd._context import FunctionCtx
from ..autograd._engine import execute
from ..autograd._task import GraphTask
from .guards.code import Author, author_of_function
from .guards.tensors import node_has_hooks
from .placement import Place, Placement
from .templates import Slot, Template, Writer, without_values
from .tracer import Refusal, Tracer


class Source(NamedTuple):
    """A tensor whose gradient leaves the graph."""

    tensor: int  # its position among the call's tensors
    is_early: bool  # whether by the history that it had before the call


class Sink(Node):
    """Keeps the gradient of a source. In a graph for ``create_graph`` it later passes it on."""

    def __init__(self) -> None:
        super().__init__((), next_sequence_nr())
        self.grad: Tensor | None = None

    def _backward(self, grads: Grads, edges: Edges) -> Grads:
        if edges:
            return grads
        self.grad = grads[0]
        return ()


class _Reference(NamedTuple):
    slot: Slot


def _set_history(tensor: Tensor, history: tuple[bool, Edge | None]) -> None:
    tensor._requires_grad, tensor._edge = history


def _saved(tensor: Tensor, output: int | None, lag: int, drift: int) -> SavedTensor:
    saved = object.__new__(SavedTensor)
    saved.tensor, saved.output = tensor, output
    saved.version = tensor._storage.version - drift - lag
    return saved


def _holds_tensors(node: Node) -> bool:
    return bool(
        getattr(node, "_holds_tensors", False) or getattr(node, "_saved_for_backward", None)
    )


class _GraphWriter(Writer):
    def __init__(
        self, tracer: Tracer, placement: Placement, world: list[Any], tensors: list[Tensor]
    ) -> None:
        super().__init__(world)
        self._tracer, self._placement = tracer, placement
        self._positions = {id(tensor): at for at, tensor in reversed(list(enumerate(tensors)))}
        self._early = {
            (before.edge.node, before.edge.index): at
            for at, before in reversed(list(enumerate(tracer.inputs)))
            if before.edge is not None
        }
        self.nodes: dict[Node, int] = {}
        self.met: list[Node] = []  # the same, in a list that can be read while it grows
        self.sinks: dict[Source | Node, int] = {}  # a Node: of a leaf that nobody outside has
        self.held: dict[int | Place, int] = {}  # an int: one of the call's own tensors

    def _held(self, tensor: Tensor) -> tuple[int, bool]:
        """Its slot, and whether that is filled with the very tensor, history and all."""
        position = self._positions.get(id(tensor), -1)
        inputs = self._tracer.inputs
        is_itself = position >= 0 and (
            tensor._requires_grad
            or (position < len(inputs) and tensor._edge is inputs[position].history)
        )
        key = position if is_itself else self._placement.place(tensor)
        return self.held.setdefault(key, len(self.held)), is_itself

    def slot(self, value: Any) -> Slot | None:
        if isinstance(value, _Reference):
            return value.slot
        if isinstance(value, Tensor):
            index, is_itself = self._held(value)
            return ("held", index) if is_itself else None
        if isinstance(value, Node) and self._tracer.is_inner(value):
            if value not in self.nodes:
                self.nodes[value] = len(self.met)
                self.met.append(value)
            return "node", self.nodes[value]
        return None

    def sink(self, edge: Edge) -> int:
        node = edge.node
        key: Source | Node = node
        if (node, edge.index) in self._early:
            key = Source(self._early[node, edge.index], True)
        elif not isinstance(node, AccumulateGrad):
            raise Refusal(
                "it uses a tensor with a history, and the guards cannot see where that comes from"
            )
        elif id(node.variable) in self._positions:
            key = Source(self._positions[id(node.variable)], False)
        else:
            self._tracer.locate(node.variable)  # which refuses a stranger
        return self.sinks.setdefault(key, len(self.sinks))

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            parts = _Reference(("held", self._held(value)[0])), type(value)
            history = value.requires_grad and value._edge is None, value._edge
            return alias, parts, history, None, None, _set_history
        if type(value) is SavedTensor:
            tensor = value.tensor
            drift = _Reference(("drift", self._held(tensor)[0]))
            return _saved, (tensor, value.output, tensor._storage.version - value.version, drift)
        if isinstance(value, Edge | Node):  # the node of a shortcut is its own edge
            if not hasattr(value, "node"):
                raise Refusal("its graph holds a node that was made before the call")
            edge: Any = value
            looks = edge.shape, edge.dtype, edge.device
            if self._tracer.is_inner(edge.node):
                return Edge, (edge.node, edge.index, *looks)
            return Edge, (_Reference(("sink", self.sink(edge))), 0, *looks)
        return super().reducer_override(value)


class Stencil:
    """``tensors`` are those of the call that outlive it, the inputs first."""

    def __init__(
        self,
        roots: list[Edge],
        tracer: Tracer,
        placement: Placement,
        world: list[Any],
        tensors: list[Tensor],
    ) -> None:
        writer = _GraphWriter(tracer, placement, world, tensors)
        what = "its autograd graph"
        writer.write(roots, what)
        nodes = writer.met
        # One node at a time, so that a deep graph needs no deep recursion.
        for node in nodes:
            if node_has_hooks(node):
                raise Refusal("it registers a hook, or calls retain_grad")
            writer.write(node.__getstate__(), what)
        self._template: Template = writer.finish()
        self._types = [type(node) for node in nodes]
        self.may_hide_leaves = any(node._may_hide_leaves for node in nodes)
        self._order = sorted(range(len(nodes)), key=lambda index: nodes[index]._sequence)
        self._sinks = [isinstance(key, Source) for key in writer.sinks]
        self.sources = [key for key in writer.sinks if isinstance(key, Source)]
        self.held = list(writer.held)
        self.borrowed = list(writer.borrowed)  # positions among the world's objects
        self.code = self._user_code(writer.copied_functions)
        used = {(edge.node, edge.index) for node in nodes for edge in filter(None, node._edges)}
        # The roots from which others were computed. Gradients pass those unseen.
        self.inner_roots = {at for at, root in enumerate(roots) if (root.node, root.index) in used}
        self.saving = self._saving(roots, writer.nodes)
        self.outline: Hashable = (
            tuple(
                [
                    (cls.__name__, len(node._edges))
                    for cls, node in zip(self._types, nodes, strict=True)
                ]
            ),
            tuple(self.sources),
            tuple(self.borrowed),
        )

    def _user_code(self, copied: list[types.FunctionType]) -> tuple[Any, ...]:
        """What backward runs that the user wrote, so that its globals can be guarded."""
        functions = [
            each
            for each in (*self._template.shared, *map(without_values, copied))
            if isinstance(each, types.FunctionType) and author_of_function(each) is Author.USER
        ]
        classes = [cls._function_class for cls in self._types if issubclass(cls, FunctionCtx)]
        return tuple(dict.fromkeys([*functions, *classes, *self._template.user_classes]))

    @staticmethod
    def _saving(roots: list[Edge], nodes: dict[Node, int]) -> list[int]:
        """For each root, as bits, the nodes below it that backward would empty."""
        below: dict[Node, int] = {}
        for node in sorted(nodes, key=lambda node: node._sequence):
            below[node] = _holds_tensors(node) << nodes[node]
            for edge in filter(None, node._edges):
                below[node] |= below.get(edge.node, 0)
        return [below.get(root.node, 0) for root in roots]

    def _filled(
        self, held: Sequence[Tensor], drifts: Sequence[int], borrowed: Sequence[Any]
    ) -> tuple[list[Edge], list[Sink]]:
        sinks = [Sink() for _ in self._sinks]
        nodes = [object.__new__(cls) for cls in self._types]
        slots: dict[str, Sequence[Any]] = {
            "held": held,
            "drift": drifts,
            "world": borrowed,
            "sink": sinks,
            "node": nodes,
        }
        reader = self._template.reader(lambda kind, index: slots[kind][index])
        roots = reader.load()
        for node in nodes:
            vars(node).update(reader.load())
        for index in self._order:
            nodes[index]._sequence = next_sequence_nr()
        return roots, list(itertools.compress(sinks, self._sinks))

    def backward(
        self,
        held: Sequence[Tensor],
        borrowed: Sequence[Any],
        grads: Grads,
        wanted: Sequence[bool] | None,
        drifts: Sequence[int] | None = None,
        edges: Edges = (),
    ) -> Grads:
        """The gradient of each source, or only of those ``wanted``.

        ``drifts`` counts the writes to each held tensor since the forward. With grad enabled, the
        gradients' history leads on to ``edges``.
        """
        roots, sinks = self._filled(held, drifts or [0] * len(held), borrowed)
        given = [(root, grad) for root, grad in zip(roots, grads, strict=True) if grad is not None]
        targets = None if wanted is None else [(s, 0) for s in itertools.compress(sinks, wanted)]
        state = local.state.replace(multithreading=False)
        task = GraphTask([root for root, _ in given], targets, True, state.grad_enabled, state)
        execute(task, [grad for _, grad in given])
        results = [sink.grad for sink in sinks]
        for sink, edge in zip(sinks, edges, strict=False):
            sink.grad, sink._edges = None, (edge,)
        return (
            results
            if state.grad_enabled
            else [each if each is None else alias(each) for each in results]
        )
