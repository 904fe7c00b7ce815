"""The interceptor that writes down each primitive of an eager call."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

import numpy as np

from .._backends import layout
from .._backends.cuda import streams
from .._core import dtypes
from .._core.devices import CPU
from .._core.history import AccumulateGrad, gradient_edge
from .._core.node import Edge, Node, next_sequence_nr
from .._core.origin import user_line
from .._core.primitive import Compute, InplacePrimitive, Primitive, tensors_in
from .._core.state import local
from .._core.tensor import Tensor, assemble, wrap
from .._ops.tensors.copies import _clone
from ..autograd._task import GraphTask
from .guards.tensors import byte_range, has_hooks, node_has_hooks, tags, windows
from .ir import Buffer, Call, Ref
from .lowering import pointwise_op

_NOT_REPLAYABLE = {
    "read": "it reads a tensor's values in Python",
    "share": "it hands a tensor's memory to other code. Wrap that code in kernels.op",
    "flat_nonzero": "it makes a tensor whose shape depends on values, as nonzero and masks do",
    "pin_memory": "it pins memory",
}


class Refusal(Exception):
    """The call that was recorded cannot be replayed. The message says why."""


class Before(NamedTuple):
    """An input tensor as the call found it."""

    tensor: Tensor
    array: Any
    version: int
    requires_grad: bool
    history: Edge | None  # its own
    edge: Edge | None  # where its gradient went, for a leaf too
    base_history: Edge | None
    grad: Tensor | None
    tags: dict[str, Any]

    @staticmethod
    def of(tensor: Tensor) -> Before:
        view, version = tensor._view, tensor._storage.version
        is_broken = view is not None and view.ban is not None and view.version != version
        edge = None if is_broken else gradient_edge(tensor)
        base_history = None if view is None else view.base._edge
        state = tensor._requires_grad, tensor._edge, edge, base_history, tensor._grad
        return Before(tensor, tensor._array, version, *state, tags(tensor))


class _Part(NamedTuple):
    """The bytes of an array that a buffer stands for."""

    array: weakref.ref[Any]  # weak, so that recording holds no more memory than eager mode
    start: int
    buffer: Buffer


def memory_owner(array: Any) -> Any:
    """The last array among the bases of a NumPy array."""
    owner = array
    while (array := getattr(array, "base", None)) is not None:
        owner = array if isinstance(array, np.ndarray) else owner
    return owner


class Tracer:
    """``inputs`` grows by each constant, and each tensor that turns up unannounced: the extras."""

    def __init__(self, tensors: list[Tensor], on_refusal: Callable[[str], None]) -> None:
        self.inputs = [Before.of(tensor) for tensor in tensors]
        self.extras: list[Hashable] = []  # what another recording must agree on, for each
        self.starts: dict[Buffer, int] = {}  # for each input buffer, the input that starts it
        self.calls: list[Call] = []
        self.made: dict[Buffer, Ref] = {}  # how each other buffer looked when it was made
        self.refusal: str | None = None
        self.has_spent_graph = False  # whether a backward pass has freed what it went through
        self._on_refusal = on_refusal
        self._parts: dict[int, list[_Part]] = {}
        self.wrapped: dict[Buffer, bytes] = {}  # NumPy's memory, and what was in it
        self.owners: list[weakref.ref[Any]] = []  # of that memory
        self._regions: dict[object, int] = {None: 0}
        self._streams = {index: stream.ptr for index, stream in streams.all_current().items()}
        for window in windows(tensors, range(len(tensors))):
            buffer = self._register(tensors[window.members[0]], window.start, window.end)
            self.starts[buffer] = window.members[0]
        self.first_node = next_sequence_nr()

    def refuse(self, reason: str) -> None:
        if self.refusal is None:
            line = user_line()
            self.refusal = f"{reason} ({line})" if line else reason
            self._on_refusal(self.refusal)

    def _known(self, tensor: Tensor) -> list[_Part]:
        array = tensor._storage.buffer
        parts = self._parts.get(id(array), [])
        return parts if parts and parts[0].array() is array else []

    def has_made(self, tensor: Tensor) -> bool:
        return any(part.buffer in self.made for part in self._known(tensor))

    def _register(self, tensor: Tensor, start: int, end: int) -> Buffer:
        array, buffer = tensor._storage.buffer, Buffer(end - start, tensor._device)
        self._parts[id(array)] = [*self._known(tensor), _Part(weakref.ref(array), start, buffer)]
        return buffer

    def _add_extra(self, whole: Tensor, identity: Hashable) -> None:
        self.starts[self._register(whole, 0, whole._storage.buffer.nbytes)] = len(self.inputs)
        self.inputs.append(Before.of(whole))
        self.extras.append(identity)

    def note_wrapped(self, tensor: Tensor) -> None:
        """It counts as a constant, for as long as nothing writes to it."""
        array = tensor._storage.buffer
        owner = memory_owner(array)
        if self.refusal is None and owner.flags.owndata and not self._known(tensor):
            self.owners.append(weakref.ref(owner))
            contents = array.tobytes()
            self._add_extra(wrap(array.copy(), tensor._dtype, CPU), (array.dtype, contents))
            buffer = next(reversed(self.starts))
            self._parts[id(array)] = [_Part(weakref.ref(array), 0, buffer)]
            self.wrapped[buffer] = contents

    def _check_wrapped(self, call: Call, args: tuple[Any, ...]) -> None:
        for tensor in tensors_in(args):
            buffer = self.locate(tensor).buffer
            if buffer in self.wrapped and (
                any(ref.buffer is buffer for ref in call.writes)
                or tensor._storage.buffer.tobytes() != self.wrapped[buffer]
            ):
                raise Refusal("it changes a NumPy array that it has made a tensor around")

    def locate(self, tensor: Tensor) -> Ref:
        if not self._known(tensor):
            if tensor.requires_grad:
                raise Refusal(
                    "it uses a tensor that requires grad, from a place that the guards miss"
                )
            array = tensor._storage.buffer
            dtype = dtypes.from_array_type(array.dtype)
            self._add_extra(assemble(array, tensor._storage, 0, dtype, tensor._device), id(array))
        (start, end), (shape, strides, _) = byte_range(tensor), tensor._geometry
        for _, first, buffer in self._known(tensor):
            if start == end or first <= start <= end <= first + buffer.nbytes:
                if end > start and (start - first) % tensor.itemsize and tensor.is_cuda:
                    raise Refusal("two inputs overlap, from a place where the wider is not aligned")
                return Ref(
                    buffer, tensor._dtype, shape, strides, start - first if end > start else 0
                )
        raise Refusal("it looks at memory beyond an input's own elements")

    def _located(self, value: Any) -> Any:
        if isinstance(value, Tensor):
            return self.locate(value)
        if type(value) in (list, tuple):
            return type(value)([self._located(each) for each in value])
        return value

    def _define(self, name: str, tensor: Tensor) -> Ref:
        size = tensor._storage.buffer.nbytes
        if (
            self._known(tensor)
            or size != tensor.nbytes
            or not layout.is_dense(*tensor._geometry[:2])
        ):
            raise Refusal(f"{name} returns a tensor that is not in new memory of its own")
        buffer = self._register(tensor, 0, size)
        self.made[buffer] = self.locate(tensor)
        return self.made[buffer]

    def __call__(self, primitive: Primitive[Any], args: tuple[Any, ...], compute: Compute) -> Any:
        if self.refusal is None and not primitive.is_foreign and primitive.name in _NOT_REPLAYABLE:
            self.refuse(_NOT_REPLAYABLE[primitive.name])
        try:
            result = compute(*args)
        except Exception as error:  # this matters only if the call goes on to catch it
            if not primitive.views:
                caught = f"it catches the {type(error).__name__} of {primitive.name}"
                self.refusal = self.refusal or caught
            raise
        if self.refusal is None and not primitive.views:
            try:
                self._record(primitive, args, result)
            except Refusal as refusal:
                self.refuse(str(refusal))
        return result

    def _record(self, primitive: Primitive[Any], args: tuple[Any, ...], result: Any) -> None:
        if primitive.name == "constant" and not primitive.is_foreign:
            array, device = args
            kept = _clone.compute(result, None)  # the call may go on to change its result
            self._add_extra(kept, (array.dtype, array.shape, array.tobytes(), device))
            primitive, args = _clone, (kept, None)
        located = self._located(args)
        returned = result if isinstance(result, tuple | list) else (result,)
        if any(not isinstance(each, Tensor | list | None) for each in returned):
            raise Refusal(f"{primitive.name} returns a value to Python")
        is_in_place = isinstance(primitive, InplacePrimitive)
        results = (
            []
            if is_in_place
            else [self._define(primitive.name, each) for each in tensors_in(result)]
        )
        op = pointwise_op(primitive)
        common = op._prepare(args)[1].common if op else None
        region = self._regions.setdefault(local.state.recomputation, len(self._regions))
        call = Call(primitive, located, tuple(results), common, region=region)
        for device in call.devices - {CPU}:
            stream = streams.current(device._index).ptr
            if self._streams.setdefault(device._index, stream) != stream:
                raise Refusal("it switches streams")
        if self.wrapped:
            self._check_wrapped(call, args)
        self.calls.append(call)

    def is_inner(self, node: Node) -> bool:
        return node._sequence > self.first_node and not isinstance(node, AccumulateGrad)

    def check_backward(self, task: GraphTask) -> None:
        """A replay repeats only the arithmetic of a backward pass."""
        nodes = list(task.waiting)
        self.has_spent_graph |= not task.keep_graph
        leaves = [node for node in nodes if isinstance(node, AccumulateGrad)]
        if any(node_has_hooks(node) for node in nodes if task.will_reach(node)) or any(
            has_hooks(node.variable) for node in leaves if task.will_reach(node)
        ):
            self.refuse("its backward pass meets a hook")
        older = {node for node in nodes if not self.is_inner(node)} - set(leaves)
        histories = {before.history.node for before in self.inputs if before.history is not None}
        outer_targets = {node for node in task.targets if not self.is_inner(node)}
        # With other targets, what runs would depend on a history that the guards do not see.
        stays_inside = task.is_partial and (
            not outer_targets
            or (outer_targets == histories and len(histories) == 1 and not task.accumulate)
        )
        if older and not stays_inside:
            self.refuse("its backward pass goes on into the history of an input")
