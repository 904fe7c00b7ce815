"""The shortcut for the commonest call: a pointwise op on row-major float tensors on the CPU.

With small tensors Python is the whole cost, and each object made or function called is a few
percent of it. So this file is written for speed: each arity gets a closure that skips promotion
and dispatch, and history is a single object that the engine can run on raw arrays. Anything else
goes to the Pointwise primitive, which gives the same results.
"""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from .._backends.cpu.arrays import silent
from .._backends.cpu.pointwise import PIECE, is_long
from .._backends.layout import is_row_major
from .._backends.types import Array, Shape
from . import cuda_shortcut
from .devices import CPU
from .dtypes import DType, float32, float64
from .history import gradient_edge
from .node import Edge, Edges, Node, next_sequence_nr
from .pointwise import Pointwise
from .promotion import OPERAND_TYPES, Operand
from .record import OP, start_range
from .rules import RuleNode
from .saved import SavedTensor, already_freed
from .state import ThreadState, local, process
from .storage import Storage
from .tensor import Tensor, assemble

_new, _ndarray, _as_array = object.__new__, np.ndarray, np.array
_USUAL_OPERANDS = Tensor, float, int
# A gradient formula, or None if the gradient passes through, and what picks its arguments out of
# (grad, a, b, result).
Slope = tuple[Callable[..., Array] | None, Callable[[tuple[Any, ...]], tuple[Any, ...]]]


class ShortcutNode(RuleNode):
    """A node, its saved tensors and the Edge of its output, all in one.

    It takes its op's class, and so its name, when it is first reached through ``node``. Until then
    it has no hooks, and all such nodes are of one class, whose attributes Python reads faster.
    """

    __slots__ = (
        "_a",
        "_a_version",
        "_b",
        "_b_version",
        "_first",
        "_freed",
        "_op",
        "_result",
        "_second",
        "_sequence",
        "dtype",
        "shape",
    )
    _op: FastPointwise
    _first: Any  # the edges of the two operands
    _second: Any
    _a: Any  # what backward needs of them: a tensor, a number as an array, or None
    _b: Any
    _a_version: int | None  # None unless that is a tensor
    _b_version: int | None
    _result: Storage | None  # if backward needs it; its buffer is the whole result
    _freed: bool
    shape: Shape
    dtype: DType
    index = 0
    device = CPU
    _runs_on_arrays = True
    __init__ = object.__init__  # the shortcut fills the slots

    @property
    def node(self) -> Node:
        self.__class__ = self._op.shortcut_type
        return self

    @property
    def _edges(self) -> Edges:  # type: ignore[override]
        return (self._first, self._second) if len(self._op.parameters) == 2 else (self._first,)

    def _edge_to(self, index: int) -> Edge:
        self._declared = {0: (self.shape, self.dtype, self.device)}
        return super()._edge_to(index)

    def _load(self, name: str) -> Any:
        a, a_version, b, b_version, result = (
            self._a,
            self._a_version,
            self._b,
            self._b_version,
            self._result,
        )
        if self._freed:
            raise already_freed(self)
        value: Any
        version: Any
        if name == "result":
            value = result and assemble(result.buffer, result, 0, self.dtype, self.device)
            version = 0
        else:
            value, version = (a, a_version) if name == self._op.parameters[0] else (b, b_version)
        if not isinstance(value, Tensor):
            return None if value is None else value.item()
        if name != "result" and value._storage.version == version:
            return value
        saved = SavedTensor(value, 0 if name == "result" else None)
        saved.version = version
        return saved.unpack(self)

    def _release(self) -> None:
        if not (self._a is None and self._b is None and self._result is None):
            self._freed = True
            self._a = self._b = self._result = None


class FastPointwise(Pointwise):
    shortcut_type: type[ShortcutNode]
    slopes: tuple[Slope, Slope]
    _in_place_on_gpu: Callable[..., Tensor] | None = None

    def inplace(self, input: Tensor, *others: Operand) -> Tensor:
        state, on_gpu = local.state, self._in_place_on_gpu
        if input._device is CPU or on_gpu is None or state.watching.on:
            return Pointwise.inplace(self, input, *others)
        return on_gpu((input, *others), state)

    def shortcut(self, as_operator: bool = False) -> Callable[..., Tensor]:
        """A plain function that computes this op. Ask for it once the derivatives are declared."""
        arity = len(self.parameters)
        general: Callable[..., Tensor] = python_operator(self) if as_operator else self
        usable = [each.uses_grad for each in self.derivatives.values()]  # else it has another shape
        if arity > 2 or any(self.formula.booleans) or usable != [True] * arity:
            if arity == 1:
                return lambda input: general(input)
            return (lambda input, other: general(input, other)) if arity == 2 else self.__call__
        if not hasattr(self, "slopes"):
            self.slopes = self._slope(0), self._slope(arity - 1)
            self.shortcut_type = type(self.node_type.__name__, (ShortcutNode, self.node_type), {})
            self._in_place_on_gpu = cuda_shortcut.in_place(self)
        return _unary(self) if arity == 1 else _binary(self, general)

    def _slope(self, position: int) -> Slope:
        derivative = self.derivatives[position]
        function = None if derivative.passes_through else derivative.formula.function
        return function, self.picker(derivative.names)

    def picker(self, names: Sequence[str]) -> Any:
        """What picks ``grad`` and the values called ``names`` out of (grad, a, b, result)."""
        places = {"result": 3} | {name: place for place, name in enumerate(self.parameters, 1)}
        picked = [0, *(places[name] for name in names)]
        return operator.itemgetter(*picked) if names else operator.itemgetter(slice(1))

    def is_long(self) -> bool:
        """Whether large arrays are better left to the primitive, which takes them in pieces."""
        return any(
            map(is_long, [self.formula, *(each.formula for each in self.derivatives.values())])
        )

    def saves(self, *positions: int) -> tuple[bool, bool, bool]:
        """Whether the gradients of these operands read the first, the second and the result."""
        names = {name for position in positions for name in self.derivatives[position].names}
        first, second = (*self.parameters, "")[:2]
        return first in names, second in names, "result" in names


def python_operator(function: Callable[..., Tensor]) -> Callable[[Any, Any], Tensor]:
    """``function`` as an operator, which also takes arrays and leaves other types to decide."""

    def method(input: Any, other: Any) -> Any:
        if isinstance(other, OPERAND_TYPES) and isinstance(input, OPERAND_TYPES):
            return function(input, other)
        tensor = input if isinstance(input, Tensor) else other
        return tensor._operate_with_array(function, input, other)

    return method


def adopt(array: Array, dtype: DType, inference: bool) -> Tensor:
    """``wrap`` for the CPU, with its calls written out."""
    if type(array) is not _ndarray or array.dtype is not dtype._numpy:
        array = np.asarray(array, dtype._numpy)
    storage = _new(Storage)
    storage.buffer = array
    storage.inference = inference
    storage.version = 0
    storage.escaped = False
    tensor = _new(Tensor)
    tensor._array = array
    tensor._storage = storage
    tensor._offset = 0
    tensor._dtype = dtype
    tensor._device = CPU
    tensor._requires_grad = False
    tensor._edge = tensor._view = None
    return tensor


def _reported(
    state: ThreadState,
    op: FastPointwise,
    call: Callable[..., Tensor],
    general: Callable[..., Tensor],
    args: tuple[Any, ...],
) -> Tensor:
    """A call that something is watching. If that is only callbacks, it keeps the shortcut."""
    hidden = state.for_shortcut
    is_usual = isinstance(args[0], _USUAL_OPERANDS) and isinstance(args[-1], _USUAL_OPERANDS)
    if hidden is None or process.dual_level or process.anomaly or not is_usual:
        return general(*args)
    number = next_sequence_nr() if state.grad_enabled else -1
    span = start_range(state, op.name, OP, number, args, op)
    result: Any = ()
    try:
        local.state = hidden
        result = call(*args)
        if (edge := result._edge) is not None:
            node = edge.node if type(edge) is Edge else edge
            node._sequence, node._origin = number, span._origin
        return result  # type: ignore[no-any-return]
    finally:
        local.state = state
        span.end(result)


def _unary(op: FastPointwise) -> Callable[..., Tensor]:
    formula, has_limit = op.formula.function, op.is_long()
    saves_input, _, saves_result = op.saves(0)
    on_gpu = cuda_shortcut.shortcut(op, op)

    def call(input: Tensor) -> Tensor:
        state = local.state
        if state.watching.on:
            return _reported(state, op, call, op, (input,))
        if not isinstance(input, Tensor):
            return op(input)
        array, dtype = input._array, input._dtype
        if not (
            input._device is CPU
            and (dtype is float32 or dtype is float64)
            and (array.flags.c_contiguous or is_row_major(array.strides))
        ):
            return op(input) if input._device is CPU else on_gpu(input, input)
        if has_limit and array.size > PIECE:
            return op(input)
        result = adopt(silent().run(formula, array), dtype, state.inference)
        if not state.grad_enabled:
            return result
        edge = input._edge
        if edge is None or input._view is not None:
            edge = gradient_edge(input)
            if edge is None:
                return result
            if input._storage.inference:  # saving it is an error, which the primitive raises
                return op(input)
        node: Any = ShortcutNode()
        node._op, node._sequence, node._freed = op, next_sequence_nr(), False
        node.shape, node.dtype = array.shape, dtype
        node._first = edge
        node._second = node._b = node._b_version = None
        if saves_input:
            node._a, node._a_version = input, input._storage.version
        else:
            node._a = node._a_version = None
        node._result = result._storage if saves_result else None
        result._edge = node
        return result

    return call


def _binary(op: FastPointwise, general: Callable[..., Tensor]) -> Callable[..., Tensor]:
    formula, has_limit = op.formula.function, op.is_long()
    only_first, only_second, both = op.saves(0), op.saves(1), op.saves(0, 1)
    on_gpu = cuda_shortcut.shortcut(op, general)

    def call(input: Any, other: Any) -> Tensor:
        state = local.state
        if state.watching.on:
            return _reported(state, op, call, general, (input, other))
        first_is_tensor, second_is_tensor = isinstance(input, Tensor), isinstance(other, Tensor)
        tensor, partner = (input, other) if first_is_tensor else (other, input)
        if not (first_is_tensor or second_is_tensor):
            return general(input, other)
        if tensor._device is not CPU:
            return on_gpu(tensor, input, other)
        array, dtype = tensor._array, tensor._dtype
        if not (
            (dtype is float32 or dtype is float64)
            and (array.flags.c_contiguous or is_row_major(array.strides))
        ):
            return general(input, other)
        if has_limit and array.size > PIECE:
            return general(input, other)
        if first_is_tensor and second_is_tensor:
            beside = other._array
            if not (
                other._device is CPU
                and other._dtype is dtype
                and (beside.flags.c_contiguous or is_row_major(beside.strides))
            ):
                return general(input, other)
        elif (type(partner) is float or type(partner) is int) and -1e18 < partner < 1e18:
            beside = _as_array(partner, dtype._numpy)
        else:
            return general(input, other)
        try:
            array = (
                silent().run(formula, array, beside)
                if first_is_tensor
                else silent().run(formula, beside, array)
            )
        except ValueError:  # the primitive has a better message for shapes that do not broadcast
            array = None
        if array is None:
            return general(input, other)
        result = adopt(array, dtype, state.inference)
        if not state.grad_enabled:
            return result
        first = input._edge if first_is_tensor else None
        if first_is_tensor and (first is None or input._view is not None):
            first = gradient_edge(input)
        second = gradient_edge(other) if second_is_tensor else None
        if first is None and second is None:
            return result
        saves_a, saves_b, saves_result = (
            only_first if second is None else only_second if first is None else both
        )
        node: Any = ShortcutNode()
        node._op, node._sequence, node._freed = op, next_sequence_nr(), False
        node.shape, node.dtype = array.shape, dtype
        node._first, node._second = first, second
        node._a = node._b = node._a_version = node._b_version = None
        if saves_a or saves_b:
            if tensor._storage.inference or (second_is_tensor and other._storage.inference):
                return general(input, other)
            if saves_a:
                node._a, node._a_version = (
                    (input, input._storage.version) if first_is_tensor else (beside, None)
                )
            if saves_b:
                node._b, node._b_version = (
                    (other, other._storage.version) if second_is_tensor else (beside, None)
                )
        node._result = result._storage if saves_result else None
        result._edge = node
        return result

    return call
