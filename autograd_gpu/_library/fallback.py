"""What autograd does about an operator that has no autograd kernel."""

from __future__ import annotations

import warnings
from collections.abc import Callable
from typing import Any

from .._core.history import gradient_edge
from .._core.node import Edges, Grads, Node, next_sequence_nr
from .._core.primitive import tensors_in
from .._core.tensor import Tensor
from .._core.views import check_writable, rebase

_MODES = ("nothing", "warn", "error")
_mode = "warn"


def set_autograd_fallback_mode(mode: str) -> None:
    """Choose, for all threads, what backward does at an operator with no autograd kernel.

    With ``"warn"`` and ``"error"`` the results require grad, and backward warns or raises. With
    ``"nothing"`` they have only such history as the kernel itself recorded.
    """
    global _mode
    if mode not in _MODES:
        raise ValueError(f"Unsupported autograd fallback mode {mode!r}: expected one of {_MODES}")
    _mode = mode


def get_autograd_fallback_mode() -> str:
    """The mode that ``set_autograd_fallback_mode`` chose; ``"warn"`` at first."""
    return _mode


class WarnNotImplemented(Node):
    """Complains. Its first inputs are the histories that the kernel gave its results, if any."""

    def __init__(self, operator: str, edges: Edges, arity: int, is_error: bool) -> None:
        super().__init__(edges, next_sequence_nr(), arity)
        self._operator, self._is_error = operator, is_error

    def _backward(self, grads: Grads, edges: Edges) -> Grads:
        problem = (
            f"{self._operator}: an autograd kernel was not registered but we are trying to backprop"
            " through it. Give it one with library.register_autograd, or register its kernel for"
            " CompositeImplicitAutograd if that is written in differentiable ops."
        )
        if self._is_error:
            raise RuntimeError(problem)
        warnings.warn(f"{problem} The gradients may be incorrect.", stacklevel=1)
        return [*grads, *[None] * (len(edges) - len(grads))]


def call_without_autograd_kernel(
    name: str,
    run: Callable[[], Any],
    inputs: list[Tensor],
    written: list[Tensor],
    always_error: bool,
) -> Any:
    """Call ``run``, and put a complaining node behind each floating or complex result."""
    mode = "error" if always_error else _mode
    if mode == "nothing":
        return run()
    sources = [gradient_edge(each) for each in inputs]
    for tensor in written:
        check_writable(name, tensor, True)
    returned = run()

    def own(value: Any) -> Any:
        if type(value) in (list, tuple):
            return type(value)(map(own, value))
        is_foreign = isinstance(value, Tensor) and (
            value._requires_grad or any(value is each for each in inputs)
        )
        return (
            value._alias() if is_foreign and not any(value is each for each in written) else value
        )

    returned = own(returned)
    outputs = {
        id(each): each for each in (*tensors_in(returned), *written) if each.dtype._differentiable
    }
    histories = [gradient_edge(each) for each in outputs.values()]
    node = WarnNotImplemented(name, [*histories, *sources], len(outputs), mode == "error")
    for index, output in enumerate(outputs.values()):
        if any(output is each for each in written):
            rebase(output, node._declare_output(index, output))
        else:
            output._edge = node._declare_output(index, output)
    return returned
