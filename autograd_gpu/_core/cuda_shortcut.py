"""The shortcut of ``fastpath``, for floating-point results on a GPU.

Here Python is the cost of any op whose kernel takes under some ten microseconds. So each
combination of dtypes, layouts and device is analysed once, by the primitive's own rules, and leaves
a ``_Case`` that launches forward and backward with no check and no conversion.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

from .._backends.cuda import joint
from .._backends.cuda import pointwise as on_cuda
from .._backends.cuda.arguments import VECTOR_BYTES
from .._backends.cuda.memory import empty
from .._backends.cuda.runtime import api
from .._backends.cuda.streams import current_by_device
from .._backends.types import Array
from .dtypes import BY_ARRAY_TYPE
from .history import gradient_edge
from .node import Edges, Grads, Node, TakeTotal, next_sequence_nr
from .pointwise import Outcome
from .record import OP, allows_backward_shortcuts, recorded
from .rules import RuleNode
from .state import ThreadState, local
from .storage import Storage
from .tensor import Tensor, wrap

if TYPE_CHECKING:
    from .fastpath import FastPointwise

_new = object.__new__
_MOST_CASES = 256  # for each op
_SLOTS = "_arrays", "_case", "_edges", "_streams", "device"  # that a node has beyond the CPU's


# What backward does for an operand: nothing, compute a new gradient, or add that to an earlier one.
_SKIP, _NEW, _ADD = range(3)


class _Backward(NamedTuple):
    """One launch for all the gradients that do not just pass through."""

    name: str
    launch: Callable[[tuple[Any, ...]], None]
    pick: Callable[[tuple[Any, ...]], tuple[Any, ...]]  # its operands, of (grad, a, b, result)


class _Case:
    """An op on operands of given dtypes and layouts. None stands for a number."""

    def __init__(self, op: FastPointwise, outcome: Outcome, operands: list[Any]) -> None:
        self._op, self._operands, self._strides = op, operands, outcome.strides
        self.dtype, self.device, self.shape = outcome.dtype, outcome.device, outcome.shape
        self.number_type = self.dtype._compute.type
        self.computed = [at for at, each in op.derivatives.items() if not each.passes_through]
        own = self.dtype._numpy, self.shape
        self.refitted = [at for at in self.computed if operands[at] and operands[at][:2] != own]
        self.backwards: dict[tuple[int, ...], _Backward] = {}
        self._refittings: dict[tuple[int, ...], tuple[Any, ...]] = {}

    @functools.cached_property
    def forward(self) -> Callable[..., Array]:
        result = self.dtype._numpy, self.shape, self._strides
        return on_cuda.prepare(self._op.formula, self.dtype._compute, *result, self._operands)

    @functools.cached_property
    def _overwrite(self) -> Callable[..., None]:
        target, *other = self._operands
        return on_cuda.prepare_in_place(self._op.formula, self.dtype._compute, target, other)

    def write(self, target: Tensor, other: Any = None) -> None:
        if other is None:
            self._overwrite(target._array)
        elif isinstance(other, Tensor):
            self._overwrite(target._array, other._array)
        else:
            self._overwrite(target._array, self.number_type(other))

    def backward(self, tasks: tuple[int, ...]) -> _Backward:
        """For a gradient that is contiguous and aligned, and a task for each ``computed`` one."""
        op, plain = self._op, (self.dtype._numpy, self.shape)
        chosen = [pair for pair in zip(self.computed, tasks, strict=True) if pair[1] != _SKIP]
        formulas = tuple([op.derivatives[position].formula for position, _ in chosen])
        added = tuple([at for at, (_, task) in enumerate(chosen) if task == _ADD])
        pick = op.picker([*on_cuda.parameters_of(formulas)][1:])
        grad, result = (on_cuda.signature_of_new(*plain, each) for each in (None, self._strides))
        saved = pick((grad, self._operands[0], self._operands[-1], result))
        name = formulas[0].name if len(formulas) == 1 else f"{op.name}_backward"
        launch = on_cuda.prepare_several(formulas, added, grad, saved)
        self.backwards[tasks] = _Backward(name, launch, pick)
        return self.backwards[tasks]

    def refit(self, grad: Tensor, values: tuple[Any, ...], edges: Edges) -> Grads:
        """The gradients, if one must be summed or cast. ``values`` are (grad, a, b, result)."""
        wanted = tuple([at for at in self.computed if edges[at] is not None])
        if wanted not in self._refittings:
            formulas = tuple([self._op.derivatives[at].formula for at in wanted])
            targets = tuple(
                [joint.Target(self._operands[at][1], self._operands[at][0]) for at in wanted]
            )
            pick = self._op.picker([*on_cuda.parameters_of(formulas)][1:])
            self._refittings[wanted] = pick, formulas, self.dtype._compute, self.shape, targets
        pick, *task = self._refittings[wanted]
        results = [grad] * len(edges)
        for at, array in zip(wanted, joint.evaluate(*task, *pick(values)), strict=True):
            results[at] = wrap(array, BY_ARRAY_TYPE[array.dtype], self.device)
        return results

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


class _Cases:
    """Those that one op has met."""

    def __init__(self, op: FastPointwise) -> None:
        self._op, self._arity = op, len(op.parameters)
        self._known: dict[tuple[Any, ...], _Case | None] = {}

    def find(self, tensor: Tensor, input: Any, other: Any) -> _Case | None:
        """``tensor`` is the first operand that is one, and is on a GPU."""
        device, a, is_first = tensor._device, tensor._array, tensor is input
        if api.getDevice() != device._index:
            return None
        partner, beside = other if is_first else input, None
        if isinstance(partner, Tensor):
            if partner._device is not device:
                return None
            b = partner._array
            beside = (
                partner._dtype,
                b.shape,
                b._c_contiguous or b.strides,
                b.data.ptr % VECTOR_BYTES,
            )
        elif self._arity == 2 and not (type(partner) in (float, int) and -1e18 < partner < 1e18):
            return None
        strides = a._c_contiguous or a.strides
        key = device, is_first, tensor._dtype, a.shape, strides, a.data.ptr % VECTOR_BYTES, beside
        try:
            return self._known[key]
        except KeyError:
            if len(self._known) >= _MOST_CASES:
                self._known.clear()
        case = self._known[key] = self._analyse((input, other)[: self._arity])
        return case

    def _analyse(self, operands: tuple[Any, ...]) -> _Case | None:
        outcome = self._op._analyse(operands)
        tensors = [each if isinstance(each, Tensor) else None for each in operands]
        # Any other dtype would be the default one, which may change.
        is_own = any(each is not None and each._dtype is outcome.dtype for each in tensors)
        is_usable = is_own and outcome.dtype is outcome.common and outcome.dtype.is_floating_point
        if not is_usable or 0 in outcome.shape:
            return None
        signatures = [None if each is None else on_cuda.signature(each._array) for each in tensors]
        return _Case(self._op, outcome, signatures)


class _OnGpu(RuleNode):
    """Stands in front of an op's ShortcutNode, whose fields it uses."""

    _runs_on_arrays = False
    _adds_to_totals = True
    _case: _Case
    _arrays: tuple[Array, Array] | None  # of the saved operands, which ``.data =`` may replace

    @property
    def node(self) -> Node:
        return self

    def _backward(self: Any, grads: Grads, edges: Edges, take: TakeTotal | None = None) -> Grads:
        case: _Case = self._case
        state, grad = local.state, grads[0]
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
        for position in case.refitted:
            if edges[position] is not None:
                if is_watched:
                    return RuleNode._backward(self, grads, edges)
                return case.refit(grad, (array, a, b, result), edges)
        results: list[Tensor | None] = [grad] * len(edges)  # the engine ignores the unwanted
        tasks: tuple[int, ...] = ()
        outs: tuple[Array, ...] = ()
        totals: tuple[Array, ...] = ()
        for position in case.computed:
            if (edge := edges[position]) is None:
                tasks += (_SKIP,)
                continue
            if take is None or (total := take(self, edge)) is None:
                out = empty(case.shape, case.dtype._numpy)
                results[position], tasks = case.adopt(out, state.inference), (*tasks, _NEW)
            else:
                out = total._array
                results[position], tasks, totals = total, (*tasks, _ADD), (*totals, out)
            outs += (out,)
        if outs:
            name, launch, pick = case.backwards.get(tasks) or case.backward(tasks)
            arrays = outs + pick((array, a, b, result)) + totals
            if is_watched:
                recorded(name, OP, -1, grads, launch, arrays)
            else:
                launch(arrays)
        return results

    def _release(self: Any) -> None:
        if not (self._a is None and self._b is None and self._result is None):
            self._freed = True
            self._a = self._b = self._result = self._arrays = None


def shortcut(op: FastPointwise, general: Callable[..., Tensor]) -> Callable[..., Tensor]:
    """``op`` on one or two operands, of which a CUDA tensor is one. Nothing may be watching."""
    arity, find = len(op.parameters), _Cases(op).find
    only_first, only_second, both = op.saves(0), op.saves(arity - 1), op.saves(0, arity - 1)
    node_type = type(op.node_type.__name__, (_OnGpu, op.shortcut_type), {"__slots__": _SLOTS})

    def call(tensor: Tensor, input: Any, other: Any = None) -> Tensor:
        case, state, is_first = find(tensor, input, other), local.state, tensor is input
        is_pair = is_first and isinstance(other, Tensor)
        is_inference = tensor._storage.inference or (is_pair and other._storage.inference)
        if case is None or (is_inference and state.grad_enabled):  # saving that is an error
            return general(input) if arity == 1 else general(input, other)
        if not is_first:
            a, b = case.number_type(input), other._array
        elif is_pair:
            a, b = input._array, other._array
        else:
            a, b = input._array, None if arity == 1 else case.number_type(other)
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
        node.shape, node.dtype, node.device = case.shape, case.dtype, case.device
        node._streams = current_by_device(case.device._index)
        node._edges = (first, second) if arity == 2 else (first,)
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


def in_place(op: FastPointwise) -> Callable[[tuple[Any, ...], ThreadState], Tensor]:
    """The same for ``op``'s in-place form, given its arguments. The first is on a GPU."""
    arity, find, primitive = len(op.parameters), _Cases(op).find, op._inplace

    def call(args: tuple[Any, ...], state: ThreadState) -> Tensor:
        target: Tensor = args[0]
        case = find(target, target, args[1] if arity == 2 else None)
        if case and target._dtype.is_floating_point and case.shape == target._array.shape:
            if state.grad_enabled or target._storage.inference or not target._array._c_contiguous:
                return primitive._apply(args, case.write, state, None)
            case.write(*args)  # with nothing to check or record, as when gradients are added up
            target._storage.version += 1
            return target
        return primitive(*args)

    return call
