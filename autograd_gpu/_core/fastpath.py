"""The shortcut for the commonest call: a pointwise op on contiguous float tensors on the CPU.

With small tensors Python is the whole cost, so each arity gets a closure that skips promotion and
dispatch, and its node's backward calls the formulas on raw arrays. Anything else goes to the
Pointwise primitive, which gives the same results.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from .._backends.cpu.arrays import silent
from .._backends.types import Array
from .devices import CPU
from .dtypes import DType, float32, float64
from .history import gradient_edge
from .node import Edge, Edges, Grads, next_sequence_nr
from .pointwise import Pointwise
from .rules import RuleNode
from .saved import SavedTensor
from .state import local, process
from .storage import Storage
from .tensor import Tensor, assemble


def _tensor(array: Array, dtype: DType, inference: bool) -> Tensor:
    if type(array) is not np.ndarray or array.dtype is not dtype._numpy:
        array = np.asarray(array, dtype._numpy)
    return assemble(array, Storage(array, inference), 0, dtype, CPU)


class _ShortcutNode(RuleNode):
    __slots__ = ("_op",)
    _op: FastPointwise  # set only by the shortcut

    def _backward(self, grads: Grads, edges: Edges) -> Grads:
        grad, state, values = grads[0], local.state, self._values
        op = getattr(self, "_op", None)
        if op is None or grad is None or values is None or not grad._array.flags.c_contiguous:
            return super()._backward(grads, edges)
        if state.grad_enabled or state.general or process.general:
            return super()._backward(grads, edges)
        results: list[Tensor | None] = []
        for edge, derivative in zip(edges, op.derivatives.values(), strict=False):
            if edge is None or derivative.passes_through:
                results.append(edge and grad)
                continue
            arrays = [grad._array]
            for name in derivative.names:
                value = values[name]
                if type(value) is SavedTensor:
                    if value.tensor._storage.version != value.version:
                        value.unpack(self)  # raises
                    value = value.tensor._array
                arrays.append(value)
            array = silent().run(derivative.formula.function, *arrays)
            results.append(_tensor(array, grad._dtype, state.inference))
        return results


class FastPointwise(Pointwise):
    node_base = _ShortcutNode
    call: Callable[..., Tensor]  # the op, with the shortcut in front where there is one

    def _record_shortcut(self, args: tuple[Any, ...], result: Tensor, edges: Edges, needs: tuple[bool, ...]) -> None:
        node: Any = self.node_type(edges, next_sequence_nr())
        result._edge = Edge(node, 0, result._array.shape, result._dtype, CPU)
        plan = self.rules.plan(needs)
        node._op, node._holds_tensors, node._values = self, plan.holds_tensors, {}
        for name, from_results, position, _ in plan.reads:
            value = result if from_results else args[position]
            if isinstance(value, Tensor):
                value = SavedTensor(value, 0 if from_results else None)
            node._values[name] = value

    def shortcut(self) -> Callable[..., Tensor]:
        """A plain function that computes this op. Call it once the derivatives are declared."""
        arity = len(self.parameters)
        complete = list(self.derivatives) == list(range(arity))
        if complete and arity <= 2 and not any(self.formula.booleans):
            return _unary(self) if arity == 1 else _binary(self)
        if arity == 1:
            return lambda input: self(input)
        return (lambda input, other: self(input, other)) if arity == 2 else self.__call__


def _unary(op: FastPointwise) -> Callable[..., Tensor]:
    formula, record = op.formula.function, op._record_shortcut

    def call(input: Tensor) -> Tensor:
        state = local.state
        if state.general or process.general or not _is_plain(input):
            return op(input)
        result = _tensor(silent().run(formula, input._array), input._dtype, state.inference)
        if state.grad_enabled and (edge := gradient_edge(input)):
            record((input,), result, (edge,), (True,))
        return result

    return call


def _binary(op: FastPointwise) -> Callable[..., Tensor]:
    formula, record = op.formula.function, op._record_shortcut

    def call(input: Any, other: Any) -> Tensor:
        state = local.state
        if state.general or process.general:
            return op(input, other)
        if _is_plain(input):
            dtype, left = input._dtype, input._array
            right = _beside(other, dtype)
        elif _is_plain(other):
            dtype, right = other._dtype, other._array
            left = _beside(input, dtype)
        else:
            return op(input, other)
        if left is None or right is None:
            return op(input, other)
        try:
            result = _tensor(silent().run(formula, left, right), dtype, state.inference)
        except ValueError:  # the primitive has a better message for shapes that do not broadcast
            result = None
        if result is None:
            return op(input, other)
        if state.grad_enabled:
            first, input = (gradient_edge(input), input) if type(left) is np.ndarray else (None, left)
            second, other = (gradient_edge(other), other) if type(right) is np.ndarray else (None, right)
            if first or second:
                record((input, other), result, (first, second), (first is not None, second is not None))
        return result

    return call


def _is_plain(value: Any) -> bool:
    return (
        isinstance(value, Tensor)
        and value._device is CPU
        and (value._dtype is float32 or value._dtype is float64)
        and value._array.flags.c_contiguous
        and not value._storage.inference  # saving one is an error, which the primitive raises
    )


def _beside(value: Any, dtype: DType) -> Array:
    """``value`` for NumPy if it leaves ``dtype`` as the result's, otherwise None."""
    if type(value) is float or type(value) is int:
        return dtype._numpy.type(value) if -1e18 < value < 1e18 else None
    return value._array if _is_plain(value) and value._dtype is dtype else None
