"""Runs a call eagerly under the tracer, and sums up what it did."""

from __future__ import annotations

from collections.abc import Callable, Container, Hashable
from typing import Any

import numpy as np

from .._core.state import local
from .._core.tensor import Tensor
from .guards.classes import may_be_stale
from .guards.inputs import Inputs
from .guards.randomness import random_states
from .guards.tensors import has_hooks
from .ir import Buffer, Graph, Ref, blank
from .outcome import Outcome
from .tracer import Refusal, Tracer, memory_owner


def trace(
    call: Callable[[], Any], inputs: Inputs, on_refusal: Callable[[str], None]
) -> tuple[Any, Tracer]:
    tracer, outer = Tracer(inputs.tensors, on_refusal), local.state
    randomness = random_states(inputs.world.generators)
    # On one thread, the ops of backward come in the same order each time.
    local.state = inner = outer.replace(interceptors=(tracer,), tracer=tracer, multithreading=False)
    try:
        result = call()
    finally:
        left = local.state
        others = tuple(each for each in left.interceptors if each is not tracer)
        local.state = left.replace(
            interceptors=others, tracer=None, multithreading=outer.multithreading
        )
    if left != inner:
        tracer.refuse("it leaves a mode switched, such as grad mode")
    if random_states(inputs.world.generators) != randomness:
        tracer.refuse("it draws random numbers from Python or NumPy")
    hooked = [at for at, each in enumerate(inputs.tensors[: inputs.first_grad]) if has_hooks(each)]
    if tuple(hooked) != inputs.key.hooked:
        tracer.refuse("it registers a hook, or calls retain_grad")
    return result, tracer


def _spent_grads(tracer: Tracer, outcome: Outcome, inputs: Inputs) -> dict[int, int]:
    """The positions of the grads that the call replaced unread, each with that of its owner."""
    used = {ref.buffer for call in tracer.calls for ref in call.reads + call.writes}
    return {
        at: owner
        for at, owner in enumerate(inputs.key.grad_owners, inputs.first_grad)
        if owner in outcome.new_grads
        and at not in outcome.needed
        and tracer.locate(inputs.tensors[at]).buffer not in used
    }


def _check_writes(tracer: Tracer, written: Container[Buffer]) -> None:
    changed = {
        each.tensor._storage
        for each in tracer.inputs
        if each.tensor._storage.version != each.version
    }
    changed.difference_update(
        each.tensor._storage
        for each in tracer.inputs
        if tracer.locate(each.tensor).buffer in written
    )
    if changed:
        raise Refusal("one of its tensors was changed by no op of its own, perhaps by a thread")


class Recording:
    """Holds no tensor of the call but its extras."""

    def __init__(
        self, tracer: Tracer, result: Any, inputs: Inputs, stores: dict[int, Tensor]
    ) -> None:
        self.outcome = Outcome(tracer, result, inputs, stores)
        self.spent_grads = _spent_grads(tracer, self.outcome, inputs)
        used = {ref.buffer for call in tracer.calls for ref in call.reads}
        starts = {buffer: at for buffer, at in tracer.starts.items() if buffer in used}
        self.starts = list(starts.values())
        self.extras = [before.tensor for before in tracer.inputs[len(inputs.tensors) :]]
        self._identities, self._arguments = tracer.extras, set(map(id, inputs.arguments.objects))
        arrays = [each for each in inputs.world.objects if isinstance(each, np.ndarray)]
        guarded = {id(memory_owner(each)) for each in arrays}
        self._unguarded = [each for each in tracer.owners if id(each()) not in guarded]
        passing = {*range(len(inputs.residents.tensors), len(inputs.tensors)), *stores}
        resident = frozenset(buffer for buffer, at in starts.items() if at not in passing)
        self.graph = Graph(list(starts), self.outcome.outputs, list(tracer.calls), resident)
        written = self.graph.writers()
        self.written = {
            at
            for at, tensor in enumerate(inputs.tensors)
            if tracer.locate(tensor).buffer in written
        }
        _check_writes(tracer, written)
        names = inputs.names
        self.names = [
            names[at] if at < len(names) else f"constant{at - len(names)}" for at in self.starts
        ]
        self._steps, self._outline = self._generalized(list(tracer.starts))

    def _generalized(self, inputs: list[Buffer]) -> tuple[list[Hashable], Hashable]:
        numbers = {buffer: number for number, buffer in enumerate(inputs)}

        def remap(ref: Ref) -> Ref:
            return ref._replace(buffer=blank(numbers.setdefault(ref.buffer, len(numbers))))

        steps = [op.remap(remap).key() for op in self.graph.ops]
        return steps, (tuple(map(remap, self.graph.outputs)), self.outcome.outline(remap))

    def disagreement(self, earlier: Recording) -> str | None:
        """How this differs from a recording that the guards could not tell from it."""
        for op, step, before in zip(self.graph.ops, self._steps, earlier._steps, strict=False):
            if step != before:
                return f"two calls differed at {op.name}"
        if len(self._steps) != len(earlier._steps):
            return "two calls ran different numbers of ops"
        if self._identities != earlier._identities:
            return "two calls took different data from outside their arguments"
        lasting = {id(each()) for each in earlier._unguarded if each() is not None}
        if any(id(each()) in lasting for each in self._unguarded):
            return "two calls wrapped one NumPy array, which may change"
        for cls, other in zip(
            self.outcome.user_classes, earlier.outcome.user_classes, strict=False
        ):
            if may_be_stale(cls, other, self._arguments):
                return f"two calls each defined {cls.__name__}, around objects of their own"
        return None if self._outline == earlier._outline else "two calls had different results"
