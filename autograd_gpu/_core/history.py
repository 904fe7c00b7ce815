"""A tensor's link into the graph, and the node that ends the graph at a leaf."""

from __future__ import annotations

import sys
import weakref

from .._backends import layout
from .._backends.cuda import streams
from .devices import CPU
from .locks import process_lock
from .node import Edge, Edges, Grads, Node
from .state import local
from .tensor import Tensor, alias

_accumulator_lock = process_lock()
_RLock = type(_accumulator_lock)


def gradient_edge(tensor: Tensor) -> Edge | None:
    """Where the gradient of ``tensor`` goes, or None if it does not require one."""
    view = tensor._view
    if view is not None and view.version != tensor._storage.version:
        view.refresh(tensor)
    if tensor._edge is not None:
        return tensor._edge
    if not (tensor._requires_grad or (view is not None and view.base.requires_grad)):
        return None
    edge = None if tensor._leaf_edge is None else tensor._leaf_edge()
    shape = tensor._array.shape
    if edge is None or edge.dtype is not tensor._dtype or edge.shape != shape:
        with _accumulator_lock:  # two nodes for one leaf would race on its gradient
            node = None if tensor._accumulator is None else tensor._accumulator()
            node = node or AccumulateGrad(tensor)
            edge = Edge(node, 0, shape, tensor._dtype, tensor._device)
            tensor._accumulator, tensor._leaf_edge = weakref.ref(node), weakref.ref(edge)
    return edge


def replace_edge(tensor: Tensor, edge: Edge | None) -> None:
    """Give ``tensor`` a new history. Its hooks stay with the old one; ``retain_grad`` follows."""
    old, tensor._edge = tensor._edge, edge
    if tensor._retains_grad:
        if old is not None:
            old.node._ensure_hooks().retained.pop(old.index, None)
        if edge is not None:
            edge.node._ensure_hooks().retained[edge.index] = weakref.ref(tensor)


def is_disposable(grad: Tensor) -> bool:
    """Whether the engine may keep ``grad`` or add to it in place.

    Note [Owning a gradient]
    A built-in node returns new tensors, or views of the gradient that it was given. So nobody else
    holds a gradient unless it came from user code, was shown to user code, or went down two edges.
    The engine marks the storage as ``escaped`` in each of those cases.
    """
    state, storage = local.state, grad._storage
    return (
        not (storage.escaped or state.grad_enabled or state.duals)
        and storage.buffer.nbytes == grad._array.nbytes
        and (grad._array.flags.c_contiguous or layout.is_dense(*grad._geometry[:2]))
    )


def _as_first_gradient(grad: Tensor, leaf: Tensor) -> Tensor:
    """``grad`` in memory of its own, laid out like ``leaf`` so that optimizers are fast."""
    if leaf._array.flags.c_contiguous and grad._array.flags.c_contiguous and is_disposable(grad):
        return alias(grad)
    shape, strides, _ = leaf._geometry
    if not layout.is_dense(shape, strides):
        strides = layout.contiguous_strides(shape)
    if grad.stride() == strides and is_disposable(grad):
        return alias(grad)
    return grad.new_empty_strided(shape, strides).copy_(grad)


class AccumulateGrad(Node):
    """Adds a gradient to the ``grad`` of the leaf ``variable``."""

    _edges = ()
    _sequence = sys.maxsize  # runs as soon as it can, to free the gradient

    def __init__(self, variable: Tensor) -> None:
        # Each step makes one for every parameter, so Node's methods are written out.
        self.variable, self._lock, device = variable, _RLock(), variable._device
        if device is not CPU:
            self._streams = streams.current_by_device(device._index)
        if variable._leaf_hooks is not None:
            self._adopt_hooks()

    def _edge_to(self, index: int) -> Edge:
        leaf = self.variable
        self._declared = {0: (leaf._array.shape, leaf._dtype, leaf._device)}
        return super()._edge_to(index)

    def _adopt_hooks(self) -> None:
        if self.variable._leaf_hooks is not None:
            self._ensure_hooks().tensor[0] = self.variable._leaf_hooks.tensor

    def name(self) -> str:
        return "torch::autograd::AccumulateGrad"

    def _backward(self, grads: Grads, edges: Edges) -> Grads:
        (grad,), leaf = grads, self.variable
        if not leaf.requires_grad:
            return ()
        if leaf._edge is not None:
            raise RuntimeError("leaf variable has been moved into the graph interior")
        if grad is not None:
            with self._lock:
                if leaf._grad is None:
                    leaf._grad = _as_first_gradient(grad, leaf)
                elif local.state.grad_enabled:
                    leaf._grad = leaf._grad + grad
                else:
                    leaf._grad.add_(grad)
        if leaf._leaf_hooks is not None:
            for hook in leaf._leaf_hooks.post_accumulate.snapshot():
                if hook(leaf) is not None:
                    raise RuntimeError("Tensor post accumulate grad hooks should return None.")
            for observer in list(leaf._leaf_hooks.observers.values()):
                observer()
        return ()


def is_differentiated(input: Tensor) -> bool:
    """Whether an op on ``input`` may need its gradient rule, in backward or in forward mode."""
    state = local.state
    return (state.grad_enabled and input.requires_grad) or state.duals is not None


def is_constant(tensor: Tensor) -> bool:
    """Whether it neither requires grad nor has a tangent."""
    duals = local.state.duals
    return not tensor.requires_grad and (duals is None or duals.tangent(tensor) is None)
