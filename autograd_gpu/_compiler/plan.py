"""A recording that is ready to be replayed."""

from __future__ import annotations

import textwrap
from collections.abc import Callable
from typing import Any

from .._core.devices import CPU
from .._core.node import next_sequence_nr
from .._core.origin import COMPILED, FORWARD
from .._core.record import KERNEL, USER_RANGE, Range, current_callbacks, start_range, within
from .._core.state import ThreadState, local, process
from .._core.tensor import Tensor
from .cpu.runner import NativeRunner
from .cpu.toolchain import BuildError
from .cuda.runner import GraphRunner
from .guards.inputs import Inputs
from .interpreter import Interpreter, Runner
from .ir import Graph
from .notices import warn_once
from .printing import as_text
from .recording import Recording


def native_runner(graph: Graph) -> Runner:
    if graph.devices - {CPU}:
        return GraphRunner(graph)
    try:
        return NativeRunner(graph)
    except BuildError as error:
        warn_once(f"compile: replaying through NumPy, which is slower, because {error}")
        return Interpreter(graph)


class Plan:
    def __init__(
        self, name: str, recording: Recording, make_runner: Callable[[Graph], Runner], backward: Any
    ) -> None:
        """``backward`` is the compiled backward of its outcome's stencil, if there is one."""
        self.name, self.backward = name, backward
        self.runner = make_runner(recording.graph)
        self.written, self._spent_grads = recording.written, recording.spent_grads
        self.steps_optimizer = False  # for a profiler that counts steps
        self._outcome, self._extras = recording.outcome, recording.extras
        self._starts, self._names = recording.starts, recording.names

    def replay(self, inputs: Inputs, state: ThreadState) -> Any:
        for optimizer in inputs.world.optimizers:
            optimizer._refresh_settings()
        for at, owner in self._spent_grads.items():  # so that the new ones can have their memory
            inputs.tensors[owner]._grad = None
            inputs.tensors[at] = inputs.tensors[owner]  # to keep the positions of the others
        tensors = inputs.tensors + self._extras
        edges = self._outcome.early_edges(tensors)
        starts = list(map(tensors.__getitem__, self._starts))
        self._outcome.count_writes(tensors)  # first, since the run may raise after some of them
        if state.callbacks or process.callbacks:
            self.steps_optimizer = bool(inputs.world.optimizers and self.written)
            outputs, span = self._run_in_range(starts)
        else:
            outputs, span = self.runner.run(starts), None
        return self._outcome.restore(tensors, outputs, edges, inputs, state, self.backward, span)

    def _run_in_range(self, starts: list[Tensor]) -> tuple[list[Tensor], Range]:
        is_split = any(KERNEL in each.scopes for each in current_callbacks())
        run = self.runner.run_by_kernel if is_split else self.runner.run
        number = next_sequence_nr() if self._outcome.stencil else -1
        here = local.here
        phase, here.phase = here.phase, COMPILED if here.phase is FORWARD else here.phase
        try:
            span = start_range(local.state, self.name, USER_RANGE, number, starts, self)
            return within(span, run, starts), span
        finally:
            here.phase = phase

    def as_text(self) -> str:
        kind = "DifferentiableGraph" if self._outcome.stencil else "Graph"
        results = ", ".join(self._outcome.result_looks)
        body = as_text(self.runner.graph, self._names)
        return f"{kind} -> ({results}):\n{textwrap.indent(body, '  ')}"
