"""What runs a graph, and the plainest such thing: one primitive after another."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Protocol

from .._core.devices import Device
from .._core.primitive import tensors_in
from .._core.record import KERNEL, Range, start_range, within
from .._core.size import Size
from .._core.state import local
from .._core.tensor import Tensor, alias, restride
from .arena import last_uses
from .ir import Call, Graph, Op, Ref, map_refs
from .simplify import drop_unused, share_repeats


class Runner(Protocol):
    graph: Graph  # as it is run, after all passes

    @property
    def summary(self) -> str:
        """How it runs the graph, in a few words."""

    def run(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """Given for each input buffer a tensor whose first element starts it, return for each
        output a new tensor that owns new memory. Several threads may call this at once."""

    def run_by_kernel(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        """The same, with each launch made on its own, in a range for a profiler to time."""


def kernel_range(op: Op, *devices: Device) -> Range:
    """A launch has no tensors, so callbacks get the shapes that it reads and writes as inputs."""
    shapes = [Size(ref.shape) for ref in op.reads + op.writes]
    return start_range(local.state, op.name, KERNEL, -1, (*shapes, *devices))


def tensor_at(start: Tensor, ref: Ref) -> Tensor:
    """The elements ``ref``, of a buffer that begins with the first element of ``start``."""
    offset = (start._offset * start._dtype.itemsize + ref.offset) // ref.dtype.itemsize
    return restride(start, (ref.shape, ref.strides, offset), ref.dtype)


def run_call(call: Call, locate: Callable[[Ref], Tensor]) -> list[Tensor]:
    """Compute ``call`` as eager mode does, and return its results, which are new tensors."""
    returned = call.primitive.compute(*map_refs(call.args, locate))
    results = tensors_in(returned) if call.results else []
    if call.is_barrier:
        found = [(each._array.shape, each.stride(), each._dtype) for each in results]
        expected = [(ref.shape, ref.strides, ref.dtype) for ref in call.results]
        if found != expected:
            raise RuntimeError(
                f"{call.name} returned {found}, but {expected} when it was compiled. An op whose"
                " results' shapes depend on its inputs' values cannot be inside compile()."
            )
    return results


class Interpreter:
    """Needs no compiler, and spares a call only the work of autograd and of checking arguments."""

    summary = "replayed op by op"

    def __init__(self, graph: Graph) -> None:
        self.graph = drop_unused(share_repeats(graph))
        self._dying = last_uses(self.graph)

    def run_by_kernel(self, inputs: Sequence[Tensor]) -> list[Tensor]:
        def run_in_range(call: Call, locate: Callable[[Ref], Tensor]) -> list[Tensor]:
            return within(kernel_range(call, *call.devices), run_call, call, locate)

        return self.run(inputs, run_in_range)

    def run(
        self, inputs: Sequence[Tensor], run_call: Callable[..., list[Tensor]] = run_call
    ) -> list[Tensor]:
        starts = dict(zip(self.graph.inputs, inputs, strict=True))

        def locate(ref: Ref) -> Tensor:
            return tensor_at(starts[ref.buffer], ref)

        for call, dying in zip(self.graph.ops, self._dying, strict=True):
            assert isinstance(call, Call)
            for ref, result in zip(call.results, run_call(call, locate), strict=True):
                starts[ref.buffer] = result
            for buffer in dying:
                del starts[buffer]
        return [alias(starts[ref.buffer]) for ref in self.graph.outputs]
