"""Primitives: the only things that compute. Every other op is written in terms of them.

Note [Two paths]
A call takes the fast path, which computes and records history, unless something is watching. The
general path adds RecordFunction callbacks, forward-mode AD and the stack of interceptors.

Arguments are positional. A list holds tensors; any other sequence is a tuple of plain values.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeAlias, TypeVar

from .history import gradient_edge
from .node import Edge, Edges, next_sequence_nr
from .origin import user_stack
from .record import OP, Range, start_range
from .rules import AtOnce, RuleNode, RuleSet, save_inputs
from .saved import SavedTensor
from .state import ThreadState, local, process
from .tensor import Tensor, alias
from .views import View, check_no_overlap, check_writable, rebase

Result = TypeVar("Result", covariant=True)
_Rule = TypeVar("_Rule", bound=Callable[..., Any])
Compute: TypeAlias = Callable[..., Any]
# interceptor(primitive, args, compute) returns compute(*args), or new tensors that equal it.
Interceptor: TypeAlias = Callable[["Primitive[Any]", tuple[Any, ...], Compute], Any]

NAMES: set[str] = set()


def tensors_in(values: Any) -> list[Tensor]:
    """The tensors in an argument, a result, or a sequence of them."""
    if not isinstance(values, (tuple, list)):
        return [values] if isinstance(values, Tensor) else []
    tensors = []
    for value in values:
        if isinstance(value, Tensor):
            tensors.append(value)
        elif isinstance(value, (tuple, list)):
            tensors += tensors_in(value)
    return tensors


class Primitive(Generic[Result]):
    """An op that returns new tensors.

    ``compute`` maps tensors to tensors and knows nothing of autograd. Of several ``results`` the
    first ``differentiable`` ones get a history. ``writes`` names the arguments that it changes.
    """

    views = False
    can_rehearse = False  # whether on a GPU ``compute`` keeps to Note [Planned once]
    is_foreign = False  # whether ``compute`` may do more than it declares, as a user's code may

    def __init__(
        self,
        name: str,
        compute: Compute,
        parameters: tuple[str, ...],
        *,
        results: tuple[str, ...] = ("result",),
        differentiable: int | None = 1,
        writes: tuple[str, ...] = (),
        node: str | None = None,
    ) -> None:
        self.name = name
        self.compute = compute
        self.parameters = parameters
        self.differentiable = differentiable  # None: all, however many there are
        self.writes = tuple(map(parameters.index, writes))
        self.rules = RuleSet(parameters, results)
        node = node or name.title().replace("_", "") + "Backward0"
        members = {"_rules": self.rules, "_takes_all_grads": differentiable != 1}
        self.node_type: type[RuleNode] = type(node, (RuleNode,), members)
        NAMES.add(name)

    def __repr__(self) -> str:
        return f"<primitive {self.name}>"

    def gradient(self, *inputs: str) -> Callable[[_Rule], _Rule]:
        """Declare the gradient of ``inputs``, in tensor ops. ``rules`` says what it may ask for."""

        def register(function: _Rule) -> _Rule:
            self._expose(self.rules.add(function, inputs, fused=False).names)
            return function

        return register

    def fused_gradient(self, inputs: str | tuple[str, ...], backward: Compute) -> None:
        """Use ``backward`` when the gradient of ``inputs`` need not be differentiable itself."""
        names = (inputs,) if isinstance(inputs, str) else inputs
        reads = backward.parameters[1:] if isinstance(backward, Primitive) else None
        self._expose(self.rules.add(backward, names, True, reads).names)

    def gradients_at_once(self, *saved: str) -> Callable[[AtOnce], AtOnce]:
        """Declare an ``AtOnce``. It may load what the rules name, and what is ``saved`` for it."""

        def register(function: AtOnce) -> AtOnce:
            self.rules.add_at_once(function, saved)
            return function

        return register

    def gradient_on_arrays(self, *, takes_products: bool = False) -> Callable[[_Rule], _Rule]:
        """Declare a shortcut for first derivatives: all rules as one function on NumPy arrays.

        It gets float32 or float64, None for a value that was not saved, and as ``needs`` an edge
        or None per input. It returns an array, or a list with an entry for each differentiable
        input. Each is new, or a view of the gradient if there is only one.
        """

        def register(function: _Rule) -> _Rule:
            self.rules.add_on_arrays(function)
            self.node_type._runs_on_arrays, self.node_type._takes_products = True, takes_products
            return function

        return register

    def _expose(self, names: Sequence[str]) -> None:
        """Show saved values as ``node._saved_<name>``. PyTorch calls the first argument self."""
        for name in names:
            reader = property(operator.methodcaller("_show", name))
            setattr(self.node_type, f"_saved_{name}", reader)
            if name == self.parameters[0]:
                self.node_type._saved_self = reader  # type: ignore[attr-defined]

    def __call__(self, *args: Any) -> Result:
        state = local.state
        if state.watching.on:
            return self._call_watched(args, state)
        return self._apply(args, self.compute, state, None)

    def _call_watched(self, args: tuple[Any, ...], state: ThreadState) -> Result:
        compute = self._intercepted(state) if state.interceptors else self.compute
        span = None
        if state.callbacks or process.callbacks:
            number = next_sequence_nr() if state.grad_enabled else -1
            span = start_range(state, self.name, OP, number, args, self)
        result: Any = ()
        try:
            if process.dual_level is None or state.duals is None:
                result = self._apply(args, compute, state, span)
            else:
                run = functools.partial(self._apply, args, compute, state, span)
                result = state.duals.propagate(self, args, run)
            return result  # type: ignore[no-any-return]
        finally:
            if span is not None:
                span.end(result)

    def _intercepted(self, state: ThreadState) -> Compute:
        compute = self.compute
        for depth, interceptor in enumerate(state.interceptors):
            # The innermost interceptor is asked first. The ops that it calls go to the others.
            below = state.replace(
                interceptors=state.interceptors[:depth], grad_enabled=False, forward_ad=False
            )
            compute = functools.partial(self._intercept, below, interceptor, compute)
        return compute

    def _intercept(
        self, state: ThreadState, interceptor: Interceptor, compute: Compute, *args: Any
    ) -> Any:
        return state.run(interceptor, self, args, compute)

    def _apply(
        self, args: tuple[Any, ...], compute: Compute, state: ThreadState, span: Range | None
    ) -> Result:
        edges = self._edges(args) if state.grad_enabled else None
        early = None
        if state.saved_tensor_hooks is not None and edges is not None and not self._written(args):
            early = save_inputs(self.rules.plan_for(edges), args, state)
        result: Result = compute(*args)
        if self.writes:
            for tensor in self._written(args):
                tensor._storage.version += 1
        if edges is not None:
            self._record(args, result, edges, state, span, early)
        return result

    def _written(self, args: Sequence[Any]) -> list[Tensor]:
        return tensors_in([args[position] for position in self.writes])

    def differentiable_arguments(self, args: Sequence[Any]) -> Sequence[Any]:
        inputs = [args[position] for position in self.rules.inputs]
        return inputs[0] if inputs and type(inputs[0]) is list else inputs

    def _edges(self, args: Sequence[Any]) -> Edges | None:
        """The edges of a node for this call, or None if it needs none."""
        edges: list[Edge | None] = []
        is_needed = False
        for position in self.rules.inputs:
            value = args[position]
            edge = None
            if isinstance(value, Tensor):
                edge = gradient_edge(value)
                if edge is not None:
                    is_needed = True
            elif type(value) is list:
                edges = [*map(gradient_edge, value)]
                return edges if any(edges) else None
            edges.append(edge)
        return edges if is_needed else None

    def _record(
        self,
        args: Sequence[Any],
        result: Any,
        edges: Edges,
        state: ThreadState,
        span: Range | None,
        early: dict[str, SavedTensor] | None = None,
    ) -> None:
        results = (result,) if isinstance(result, Tensor) else result
        outputs = results[: self.differentiable]
        if not (outputs and outputs[0]._dtype._differentiable):
            return
        if span is None:
            node = self.node_type(edges, next_sequence_nr(), len(outputs))
        else:
            node = self.node_type(edges, span.sequence_nr, len(outputs))
            node._origin = span._origin
        if len(outputs) == 1:
            outputs[0]._edge = node._declare_output(0, outputs[0])
        else:
            for index, output in enumerate(outputs):
                output._edge = node._declare_output(index, output)
        if process.anomaly:
            node.metadata["traceback_"] = user_stack()
        node._save(args, results, state, early)


class ViewPrimitive(Primitive[Result]):
    """An op whose results show other elements of its first argument's storage."""

    views = can_rehearse = True

    def _apply(
        self, args: tuple[Any, ...], compute: Compute, state: ThreadState, span: Range | None
    ) -> Result:
        result: Result = (
            Primitive._apply(self, args, compute, state, span)
            if state.grad_enabled
            else compute(*args)
        )
        source, rest = args[0], args[1:]
        if self.rules.inputs and not source._storage.inference:
            if isinstance(result, Tensor):
                result._view = View(source, self, rest, None, state)
            else:
                for output, each in enumerate(result):  # type: ignore[var-annotated, arg-type]
                    each._view = View(source, self, rest, output, state)
        return result


class InplacePrimitive(Primitive[Tensor]):
    """An op that changes its first argument and returns it. Its rules see the old values."""

    def __init__(
        self,
        name: str,
        compute: Compute,
        parameters: tuple[str, ...],
        *,
        like: Primitive[Any] | None = None,
        node: str | None = None,
    ) -> None:
        super().__init__(name, compute, parameters, writes=parameters[:1], node=node)
        if like is not None:
            self.rules, self.node_type = like.rules, like.node_type

    def _apply(
        self, args: tuple[Any, ...], compute: Compute, state: ThreadState, span: Range | None
    ) -> Tensor:
        target: Tensor = args[0]
        if state.grad_enabled and target._view is not None and target.requires_grad:
            check_writable(self.name, target, True)  # before a stale history raises a vaguer error
        edges = self._edges(args) if state.grad_enabled and target._dtype._differentiable else None
        check_writable(self.name, target, edges is not None)
        check_no_overlap(self.name, target)
        before = args if edges is None else self.preserved(args, edges)
        compute(*args)
        target._storage.version += 1
        if edges is not None:
            written = alias(target)
            self._record(before, written, edges, state, span)
            assert written._edge is not None
            rebase(target, written._edge)
        return target

    def preserved(self, args: Sequence[Any], wanted: Sequence[object]) -> list[Any]:
        """``args``, with copies of those that the rules read and the write would destroy."""
        kept = list(args)
        for _, from_results, position, read in self.rules.plan_for(wanted).reads:
            value = None if from_results or read else args[position]
            if isinstance(value, Tensor) and value._storage is args[0]._storage:
                kept[position] = value.clone()
        return kept
