"""The graph that backward walks.

A tensor points at its node, and a node at the nodes of its inputs. Nothing points the other way,
so reference counting frees a graph of any depth.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias

from .._backends.cuda import streams
from .._backends.types import Shape
from .devices import CPU, Device
from .dtypes import DType
from .hooks import NodeHooks, RemovableHandle
from .locks import process_lock

if TYPE_CHECKING:
    from .origin import Origin
    from .state import ThreadState
    from .tensor import Tensor

Grads: TypeAlias = Sequence["Tensor | None"]
Outputs: TypeAlias = dict[int, tuple[Shape, DType, Device]]
Edges: TypeAlias = Sequence["Edge | None"]
# take(node, edge) hands ``node`` the gradient that has so far gone down ``edge``, if that is like
# its own result, contiguous, aligned and free to be added to. The node returns the sum instead.
TakeTotal: TypeAlias = Callable[[Any, "Edge"], "Tensor | None"]

next_sequence_nr = itertools.count().__next__
expanding = process_lock()  # whoever holds it sees no node's edges change


@functools.lru_cache(maxsize=1024)
def _only_output(shape: Shape, dtype: DType, device: Device) -> Outputs:
    """Nodes share it, since the garbage collector's time grows with the objects in a graph."""
    return {0: (shape, dtype, device)}


class Abridged(Protocol):
    """Several nodes that may run as one. See Note [Abridged calls]."""

    @property
    def exits(self) -> Edges:
        """The edges that leave them."""

    def backward(self, grads: list[Any], state: ThreadState, keep_graph: bool) -> Grads | None:
        """The gradient for each exit, or None if the nodes have to run one by one."""

    def expand(self, node: Any) -> Sequence[Node]:
        """Make ``node`` an ordinary one, unless it is. Return the others, oldest first."""


class Node:
    """One step of backward: it turns gradients of an op's outputs into gradients of its inputs."""

    _arity = 1  # the number of outputs
    _takes_all_grads = False  # whether its rules get a list, with a gradient or None per output
    _runs_on_arrays = False  # whether ``autograd._arrays`` can run it
    _takes_products = False  # whether it may there be given a ThinProduct
    _adds_to_totals = False  # whether ``_backward`` takes a TakeTotal as well
    _streams: dict[int, streams.CupyStream] | None = None  # the forward's, by device
    _abridged: Abridged | None = None  # of which it is the last; it stays after expanding
    _may_hide_leaves = False  # whether it can run a backward to leaves that it has no edges to
    _replayed_at: int | None = None  # of a compiled call: a sequence number from after its run
    _hooks: NodeHooks | None = None
    _origin: Origin | None = None  # of the forward, if a callback was watching it
    _metadata: dict[Any, Any] | None = None

    def __init__(self, edges: Edges, sequence_nr: int, arity: int = 1) -> None:
        self._edges = edges  # one per input; None where no gradient is wanted
        self._sequence = sequence_nr  # of the ready nodes, the highest runs first
        self._arity = arity
        self._declared: Outputs = {}  # its Edges would be a cycle

    def _backward(self, grads: Grads, edges: Edges) -> Grads:
        """One gradient per input. ``edges`` is ``_edges`` without those this pass does not need."""
        raise NotImplementedError

    def _release(self) -> None:
        """Drop the saved tensors."""

    def _expand(self) -> None:
        """Give it its own edges and saved values, if it stands for all the nodes of a call."""
        if self._abridged is not None:
            self._abridged.expand(self)

    def _declare_output(self, index: int, tensor: Tensor) -> Edge:
        """Declare ``tensor``, just computed on the current stream, to be output ``index``."""
        shape, dtype, device = tensor._array.shape, tensor._dtype, tensor._device
        if device is not CPU:
            known, own = self._streams, streams.current_by_device(device._index)
            self._streams = own if known is None or known is own else known | own
        if self._arity == 1:
            self._declared = _only_output(shape, dtype, device)
        else:
            self._declared[index] = shape, dtype, device
        return Edge(self, index, shape, dtype, device)

    def _edge_to(self, index: int) -> Edge:
        if index not in self._declared:
            raise RuntimeError(f"{type(self).__name__} has no differentiable output {index}")
        return Edge(self, index, *self._declared[index])

    def _ensure_hooks(self) -> NodeHooks:
        if self._hooks is None:
            self._hooks = NodeHooks()
        return self._hooks

    def name(self) -> str:
        """The name that errors and profiles use, such as ``MulBackward0``."""
        return type(self).__name__

    @property
    def next_functions(self) -> tuple[tuple[Node | None, int], ...]:
        """For each input, the node that gets its gradient and which output of that node it is."""
        self._expand()
        return tuple((None, 0) if edge is None else (edge.node, edge.index) for edge in self._edges)

    @property
    def metadata(self) -> dict[Any, Any]:
        """A dictionary for your own use. Anomaly mode keeps the forward stack in it."""
        if self._metadata is None:
            self._metadata = {}
        return self._metadata

    def _sequence_nr(self) -> int:
        return self._sequence

    def register_prehook(self, fn: Callable[..., Any]) -> RemovableHandle:
        """Call ``fn(grad_outputs)`` before the node. It may return a new ``grad_outputs``."""
        return self._ensure_hooks().pre.add(fn)

    def register_hook(self, fn: Callable[..., Any]) -> RemovableHandle:
        """Call ``fn(grad_inputs, grad_outputs)`` after the node. It may replace the former."""
        return self._ensure_hooks().post.add(fn)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} object at {id(self):#x}>"


class Edge:
    """One output of a node, and what a gradient for it must look like."""

    __slots__ = ("__weakref__", "device", "dtype", "index", "node", "shape")

    def __init__(self, node: Node, index: int, shape: Shape, dtype: DType, device: Device) -> None:
        self.node = node
        self.index = index
        self.shape = shape
        self.dtype = dtype
        self.device = device

    @classmethod
    def like(cls, tensor: Tensor, node: Node, index: int) -> Edge:
        return cls(node, index, tensor._array.shape, tensor._dtype, tensor._device)
