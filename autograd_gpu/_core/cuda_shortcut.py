"""The shortcut of ``fastpath``, for contiguous floating-point tensors on a GPU.

Here Python is the cost of any op whose kernel takes under some ten microseconds. So each
combination of dtype, shapes and device is analysed once, by the primitive's own rules, and leaves a
``_Case`` that launches forward and backward with no check and no conversion.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from .._backends.cuda import pointwise as on_cuda
from .._backends.cuda.arguments import VECTOR_BYTES
from .._backends.cuda.runtime import api, cupy
from .._backends.types import Array, Shape
from .._codegen.formula import Formula
from .devices import Device
from .dtypes import DType
from .history import gradient_edge
from .node import Edges, Grads, Node, next_sequence_nr
from .record import OP, allows_backward_shortcuts, recorded
from .rules import RuleNode
from .state import local
from .storage import Storage
from .tensor import Tensor

if TYPE_CHECKING:
    from .fastpath import FastPointwise

_new = object.__new__
_MOST_CASES = 256  # for each op
_NUMBER, _ABSENT = "number", "absent"  # in place of an operand's shape


class _Case:
    """An op on operands of given shapes."""

    def __init__(
        self, op: FastPointwise, dtype: DType, device: Device, shape: Shape, operands: list[Any]
    ) -> None:
        self._op, self.dtype, self.device, self.shape = op, dtype, device, shape
        self.number_type = dtype._compute.type
        self._shapes = shape, *operands, shape  # of grad, a, b and the result
        self.forward = self._launcher(op.formula, operands[: len(op.parameters)])
        self.rules = list(enumerate(op.slopes[: len(op.parameters)]))
        self.slopes: list[Callable[..., Array] | None] = [None, None]

    def _launcher(self, formula: Formula, shapes: Any) -> Callable[..., Array]:
        arrays = [None if each is _NUMBER else each for each in shapes]
        return on_cuda.prepare(formula, self.dtype._numpy, self.shape, arrays)

    def slope(self, position: int) -> Callable[..., Array]:
        shapes = self._op.slopes[position][1](self._shapes)
        launch = self._launcher(self._op.derivatives[position].formula, shapes)
        self.slopes[position] = launch
        return launch

    def adopt(self, array: Array, inference: bool) -> Tensor:
        storage = _new(Storage)
        storage.buffer = array
        storage.inference = inference
        storage.version = 0
        storage.escaped = False
        tensor = _new(Tensor)
        tensor._array = array
        tensor._storage = storage
        tensor._offset = 0
        tensor._dtype = self.dtype
        tensor._device = self.device
        tensor._requires_grad = False
        tensor._edge = tensor._view = None
        return tensor


class _OnGpu(RuleNode):
    """Stands in front of an op's ShortcutNode, whose fields it uses."""

    _runs_on_arrays = False
    _case: _Case
    _arrays: tuple[Array, Array] | None  # of the saved operands, which ``.data =`` may replace

    @property
    def node(self) -> Node:
        return self

    def _backward(self: Any, grads: Grads, edges: Edges) -> Grads:
        state, grad, case = local.state, grads[0], self._case
        is_watched = state.watching.on
        if grad is None or state.grad_enabled or self._freed:
            return RuleNode._backward(self, grads, edges)
        if is_watched and not allows_backward_shortcuts(state):
            return RuleNode._backward(self, grads, edges)
        array, a, b, result = grad._array, self._a, self._b, self._result
        is_plain = array._c_contiguous and not array.data.ptr % VECTOR_BYTES
        if result is not None:
            is_plain, result = is_plain and not result.version, result.buffer
        if self._a_version is not None:
            is_plain &= a._storage.version == self._a_version and a._array is self._arrays[0]
            a = a._array
        if self._b_version is not None:
            is_plain &= b._storage.version == self._b_version and b._array is self._arrays[1]
            b = b._array
        if not is_plain:
            return RuleNode._backward(self, grads, edges)
        values = array, a, b, result
        results: list[Tensor | None] = [None] * len(edges)
        for position, (formula, pick) in case.rules:
            if edges[position] is not None:
                if formula is None:
                    results[position] = grad
                else:
                    launch = case.slopes[position] or case.slope(position)
                    if is_watched:
                        name = self._op.derivatives[position].formula.name
                        slope = recorded(name, OP, -1, grads, launch, *pick(values))
                    else:
                        slope = launch(*pick(values))
                    results[position] = case.adopt(slope, state.inference)
        return results

    def _release(self: Any) -> None:
        if not (self._a is None and self._b is None and self._result is None):
            self._freed = True
            self._a = self._b = self._result = self._arrays = None


def shortcut(op: FastPointwise, general: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """``op`` on one or two operands, of which a CUDA tensor is one. Nothing may be watching."""
    arity, cases = len(op.parameters), dict[tuple[Any, ...], _Case | None]()
    only_first, only_second, both = op.saves(0), op.saves(arity - 1), op.saves(0, arity - 1)
    node_type = type(op.node_type.__name__, (_OnGpu, op.shortcut_type), {})

    def analyse(key: tuple[Any, ...], operands: tuple[Any, ...]) -> _Case | None:
        dtype, device, *shapes = key
        outcome = op._analyse(operands)
        if len(cases) >= _MOST_CASES:
            cases.clear()
        is_usable = dtype.is_floating_point and outcome.dtype is dtype and 0 not in outcome.shape
        cases[key] = _Case(op, dtype, device, outcome.shape, shapes) if is_usable else None
        return cases[key]

    def call(tensor: Tensor, input: Any, other: Any = None) -> Tensor:
        dtype, device, a = tensor._dtype, tensor._device, tensor._array
        is_first = tensor is input
        partner, own_shape = other if is_first else input, a.shape
        is_plain = a._c_contiguous and not a.data.ptr % VECTOR_BYTES
        if is_pair := isinstance(partner, Tensor):
            b = partner._array
            shape = b.shape
            is_plain = is_plain and partner._device is device and partner._dtype is dtype
            is_plain = is_plain and b._c_contiguous and not b.data.ptr % VECTOR_BYTES
        elif arity == 1:
            b, shape = None, _ABSENT
        else:
            b, shape = partner, _NUMBER
            is_plain = is_plain and (type(b) is float or type(b) is int) and -1e18 < b < 1e18
        case = None
        if is_plain and api.getDevice() == device._index:
            key = (
                (dtype, device, own_shape, shape) if is_first else (dtype, device, shape, own_shape)
            )
            case = cases.get(key)
            if case is None and key not in cases:
                case = analyse(key, (input, other)[:arity])
        state = local.state
        is_inference = tensor._storage.inference or (is_pair and partner._storage.inference)
        if case is None or (is_inference and state.grad_enabled):  # saving that is an error
            return general(input) if arity == 1 else general(input, other)
        if shape is _NUMBER:
            b = case.number_type(b)
            if not is_first:
                a, b = b, a
        result = case.adopt(case.forward(a) if b is None else case.forward(a, b), state.inference)
        if not state.grad_enabled:
            return result
        first = gradient_edge(input) if is_first else None
        second = gradient_edge(other) if is_pair or not is_first else None
        if first is None and second is None:
            return result
        saves_a, saves_b, saves_result = (
            only_first if second is None else only_second if first is None else both
        )
        node: Any = _new(node_type)
        node._op, node._case, node._sequence, node._freed = op, case, next_sequence_nr(), False
        node.shape, node.dtype, node.device = case.shape, dtype, device
        node._streams = {device._index: cupy.cuda.get_current_stream()}
        node._first, node._second = first, second
        node._a = node._b = node._a_version = node._b_version = None
        if saves_a or saves_b:
            node._arrays = a if saves_a else None, b if saves_b else None
            if saves_a:
                node._a, node._a_version = (
                    (input, input._storage.version) if is_first else (a, None)
                )
            if saves_b:
                is_tensor = is_pair or not is_first
                node._b, node._b_version = (
                    (other, other._storage.version) if is_tensor else (b, None)
                )
        node._result = result._storage if saves_result else None
        result._edge = node
        return result

    return call
