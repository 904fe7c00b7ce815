"""Tensors that a node keeps for backward."""

from __future__ import annotations

from typing import Any

from .history import gradient_edge
from .node import Edge, Node
from .origin import ANOMALY_HINT
from .state import SavedTensorHooks, ThreadState, local, process
from .tensor import Tensor, alias


class SavedTensor:
    """A tensor, with the version that it must still have when backward reads it."""

    __slots__ = ("output", "tensor", "version")

    def __init__(self, tensor: Tensor, output: int | None) -> None:
        # The node's own output is kept without its history, which would lead back to the node.
        self.tensor = tensor if output is None else alias(tensor)
        self.output = output
        self.version = tensor._storage.version

    def unpack(self, node: Node) -> Tensor:
        tensor = self.tensor
        if tensor._storage.version != self.version:
            raise self._changed(node)
        if self.output is None:
            return tensor
        return _with_history(tensor, Edge.like(tensor, node, self.output), tensor._tangent)

    def _changed(self, node: Node) -> RuntimeError:
        tensor = self.tensor
        role = "an input" if self.output is None else f"output {self.output}"
        hint = (
            "The forward stack shown with this error made that node"
            if process.anomaly
            else f"To see the forward call that saved it, {ANOMALY_HINT}"
        )
        return RuntimeError(
            "one of the variables needed for gradient computation has been modified by an inplace "
            f"operation: [{tensor.dtype} {list(tensor.shape)}], which {type(node).__name__} saved "
            f"as {role}, is at version {tensor._storage.version}; expected version {self.version} "
            f"instead. {hint}."
        )


class PackedTensor(SavedTensor):
    """Whatever a pack hook made of a tensor. The hooks answer for its staying unchanged."""

    __slots__ = ("_edge", "_packed", "_tangent", "_unpack")

    def __init__(self, tensor: Tensor, output: int | None, hooks: SavedTensorHooks) -> None:
        pack, self._unpack = hooks
        self.output = output
        self._edge = gradient_edge(tensor) if output is None else None
        state, carrier = local.state, alias(tensor)
        if state.duals is not None:
            state.duals.share(tensor, carrier)
        self._tangent = carrier._tangent
        version = tensor._storage.version
        self._packed = state.replace(grad_enabled=False, saved_tensor_hooks=None).run(pack, tensor)
        if tensor._storage.version != version:
            raise RuntimeError("A saved tensor pack hook is modifying its input in place.")
        if self._packed is tensor and output is not None:
            self._packed = carrier

    def unpack(self, node: Node) -> Tensor:
        tensor = self._unpack(self._packed)
        if not isinstance(tensor, Tensor):
            raise TypeError(
                "Output of saved tensor unpack_hook expected to be a Tensor but got result of "
                f"type {type(tensor).__name__}"
            )
        edge = self._edge if self.output is None else Edge.like(tensor, node, self.output)
        return _with_history(tensor, edge, self._tangent)


def _with_history(data: Tensor, edge: Edge | None, tangent: Any) -> Tensor:
    tensor = alias(data)
    tensor._edge = edge
    if tangent is not None:
        tensor._tangent = tangent
    return tensor


def save(tensor: Tensor, output: int | None, state: ThreadState) -> SavedTensor:
    """Keep ``tensor``, which is the saving node's output number ``output`` or else an input."""
    if tensor._storage.inference:
        raise RuntimeError(
            "Inference tensors cannot be saved for backward. To work around you can make a clone "
            "to get a normal tensor and use it in autograd."
        )
    if state.saved_tensor_hooks is not None:
        return PackedTensor(tensor, output, state.saved_tensor_hooks)
    saved = SavedTensor(tensor, output)
    if output is not None and state.duals is not None:
        state.duals.share(tensor, saved.tensor)
    return saved


def already_freed(node: Node) -> RuntimeError:
    return RuntimeError(
        "Trying to backward through the graph a second time (or directly access saved tensors "
        f"after they have already been freed): {type(node).__name__} has released what it saved. "
        "Specify retain_graph=True in the first call to backward() or autograd.grad()."
    )
