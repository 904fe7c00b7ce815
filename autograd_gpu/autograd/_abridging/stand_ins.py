"""Rehearsing code that works on tensors."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, TypeVar

from ..._backends.cuda.rehearsal import CannotRehearse, Rehearsal
from ..._core.devices import Device
from ..._core.node import Edges, Grads, Node
from ..._core.primitive import Compute, Primitive, tensors_in
from ..._core.state import ThreadState
from ..._core.tensor import Tensor

_Result = TypeVar("_Result")


class Exit(Node):
    """Stands in for the history of an argument, and keeps the gradient that reaches it."""

    grad: Tensor | None = None

    def __init__(self) -> None:
        super().__init__((), sys.maxsize)

    def _backward(self, grads: Grads, edges: Edges) -> Grads:
        self.grad = grads[0]
        return ()


def rehearse(
    device: Device, state: ThreadState, function: Callable[..., _Result], *args: Any
) -> _Result:
    """Call ``function(rehearsal, *args)`` on the current ``device``, in ``state``, unobserved."""

    def guard(op: Primitive[Any], given: tuple[Any, ...], compute: Compute) -> Any:
        places = [each._device for each in tensors_in(given)]
        places += [each for each in given if isinstance(each, Device)]
        if not op.can_rehearse or any(each is not device for each in places):
            raise CannotRehearse  # or it would use a stand-in's address
        return compute(*given)

    # With an interceptor, ops also pass by their shortcuts, whose launches cannot be rehearsed.
    guarded = state.unobserved(state.grad_enabled).replace(interceptors=(guard,))
    rehearsal = Rehearsal(device._index)
    try:
        result: _Result = rehearsal.run(guarded.run, (function, rehearsal, *args))
    except Exception:  # a plain call follows, and raises that of real tensors
        raise CannotRehearse from None
    return result
