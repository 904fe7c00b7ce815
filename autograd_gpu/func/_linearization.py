"""One evaluation of a function, kept for products with its Jacobian.

Note [Nested transforms]
Each evaluation passes its inputs through nodes of its own, so nested ones never confuse their
derivatives. A seed, a hidden leaf, makes those nodes part of the graph. Once the function has
returned the seed is spent, and a result that depends on spent seeds alone is of no use to anyone:
it is computed and returned without history. Any other leaf belongs to the user or to an enclosing
transform, and so the result keeps its history.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from .. import autograd
from .._core.modes import switched
from .._core.state import local
from .._core.tensor import Tensor, alias
from .._ops.tensors.creation import zeros
from ..autograd._backward import get_gradient_edge
from . import _trees


class _Seed(Tensor):
    spent = False


class TransformInput(autograd.Function):
    """The identity, with a node whether or not ``tensor`` requires grad."""

    @staticmethod
    def forward(ctx: Any, seed: Tensor, tensor: Tensor) -> Tensor:
        ctx.set_materialize_grads(False)
        return tensor

    @staticmethod
    def backward(ctx: Any, *grads: Any) -> Any:
        return None, grads[0]

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        return tangents[1]


def _tracked(seed: Tensor, tensor: Tensor) -> Tensor:
    tracked: Tensor = TransformInput.apply(
        seed, tensor.clone() if tensor.is_inference() else tensor
    )
    return tracked


def needs_history(tensors: Sequence[Tensor]) -> bool:
    """Whether anyone can differentiate what is computed from ``tensors``."""
    if local.state.duals is not None:
        return True  # detaching would drop the tangents
    if not local.state.grad_enabled:
        return False
    pending = [get_gradient_edge(each).node for each in tensors if each.requires_grad]
    seen = set(pending)
    while pending:
        node = pending.pop()
        leaf = getattr(node, "variable", None)
        if leaf is not None and not (isinstance(leaf, _Seed) and leaf.spent):
            return True
        fresh = {each for each, _ in node.next_functions if each is not None} - seen
        pending += fresh
        seen |= fresh
    return False


def released(tree: Any) -> Any:
    """``tree`` without the history that only the transform needed."""

    def release(leaf: Any) -> Any:
        return leaf.detach() if isinstance(leaf, Tensor) and not needs_history([leaf]) else leaf

    return _trees.mapped(release, tree)


def split_aux(name: str, returned: Any, has_aux: bool) -> tuple[Any, Any]:
    if not has_aux:
        return returned, None
    if not (isinstance(returned, tuple) and len(returned) == 2):
        raise RuntimeError(
            f"{name}: output of function f should be a tuple: (output, aux) if has_aux is True"
        )
    return returned


def _product(
    outputs: Sequence[Tensor],
    inputs: Sequence[Tensor],
    vectors: Sequence[Tensor],
    retain_graph: bool,
    create_graph: bool,
) -> list[Tensor]:
    """``autograd.grad``, where what is not connected counts as zero."""
    pairs = [pair for pair in zip(outputs, vectors, strict=True) if pair[0].requires_grad]
    grads: Sequence[Tensor | None] = [None] * len(inputs)
    if pairs:
        roots, given = zip(*pairs, strict=True)
        grads = autograd.grad(roots, inputs, given, retain_graph, create_graph, allow_unused=True)
    return [
        input.new_zeros(input.shape) if grad is None else grad
        for input, grad in zip(inputs, grads, strict=True)
    ]


class Linearization:
    """``func(*primals)``, with the graph from the tensors in ``primals`` to those in its result."""

    def __init__(
        self, name: str, func: Callable[..., Any], primals: tuple[Any, ...], has_aux: bool
    ) -> None:
        given = _trees.tensors_of(name, "the inputs", primals)
        with switched(grad_enabled=True, inference=False):
            self._seed = alias(zeros(()), _Seed).requires_grad_()
            self.inputs = [_tracked(self._seed, each) for each in given]
            returned = func(*_trees.rebuilt(primals, self.inputs))
        vars(self._seed)["spent"] = True
        self.result, self.aux = split_aux(name, returned, has_aux)
        self.outputs = _trees.tensors_of(name, "the output of f", self.result)
        self._is_observed: bool | None = None

    def _needs_history(self, vectors: Sequence[Tensor]) -> bool:
        if self._is_observed is None and local.state.grad_enabled:
            self._is_observed = needs_history(self.outputs)
        return (local.state.grad_enabled and bool(self._is_observed)) or needs_history(vectors)

    def pull(
        self,
        cotangents: Sequence[Tensor],
        retain_graph: bool = True,
        create_graph: bool | None = None,
    ) -> list[Tensor]:
        """The vector-Jacobian product."""
        observed = self._needs_history(cotangents)
        create_graph = observed if create_graph is None else create_graph
        retain_graph = retain_graph or observed or create_graph
        return _product(self.outputs, self.inputs, cotangents, retain_graph, create_graph)

    def push(self, tangents: Sequence[Tensor]) -> list[Tensor]:
        """The Jacobian-vector product: ``pull`` is linear, and this is its transpose."""
        with switched(grad_enabled=True, inference=False):
            probes = [_tracked(self._seed, each.new_zeros(each.shape)) for each in self.outputs]
        pulled = self.pull(probes, create_graph=True)
        return _product(pulled, probes, tangents, True, self._needs_history(tangents))
