"""The one node that a replay leaves in the autograd graph."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from .._core.hooks import NodeHooks
from .._core.node import Edges, Grads, Node, next_sequence_nr
from .._core.saved import already_freed
from .._core.state import local
from .._core.tensor import Tensor
from ..autograd._task import running
from .notices import warn
from .stencil import Stencil


class DifferentiableGraph(Node):
    """It owns what its replay saved, so any number of forwards may precede a backward."""

    def __init__(
        self, edges: Edges, stencil: Stencil, compiled_backward: Callable[..., Grads]
    ) -> None:
        super().__init__(edges, next_sequence_nr(), len(stencil.saving))
        self._may_hide_leaves = stencil.may_hide_leaves
        self._replayed_at = self._sequence  # which a profiler replaces with an earlier one
        self._stencil, self._compiled_backward = stencil, compiled_backward
        # Outputs may have separate graphs, and backward through one leaves the others whole.
        self._running = self._emptied = 0

    def keep(self, held: list[Tensor], borrowed: list[Any]) -> None:
        """Take the tensors, and the objects of the world, that fill the stencil."""
        self._held: list[Tensor] | None = held
        self._borrowed = borrowed
        self._versions = [tensor._storage.version for tensor in held]

    def _backward(self, grads: Grads, edges: Edges) -> Grads:
        stencil, held = self._stencil, self._held
        self._running = 0
        for grad, saving in zip(grads, stencil.saving, strict=True):
            self._running |= 0 if grad is None else saving
        if all(grad is None for grad in grads) or not any(edges):
            return [None] * len(edges)
        if held is None or self._running & self._emptied:
            raise already_freed(self)
        if self._hooks is not None:
            self._check_hooks(self._hooks)
        is_partial = running.task is not None and running.task.is_partial
        wanted = tuple([edge is not None for edge in edges]) if is_partial else None
        drifts = [
            t._storage.version - version for t, version in zip(held, self._versions, strict=True)
        ]
        if local.state.grad_enabled or any(drifts):
            return stencil.backward(held, self._borrowed, grads, wanted, drifts, self._edges)
        return self._compiled_backward(held, self._borrowed, list(grads), wanted)

    def _check_hooks(self, hooks: NodeHooks) -> None:
        if any(at in hooks.retained or hooks.tensor.get(at) for at in self._stencil.inner_roots):
            warn(
                "compile: a hook or retain_grad on an output misses the gradient that comes "
                "through other outputs, which were computed from it. Compile the two parts apart."
            )

    def _release(self) -> None:
        self._emptied |= self._running
        saving = self._stencil.saving
        if self._emptied and all(each | self._emptied == self._emptied and each for each in saving):
            self._held, self._borrowed = None, []
