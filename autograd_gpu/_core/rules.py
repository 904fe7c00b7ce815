"""An op's gradient rules, and the node that runs them.

A rule is a function of the incoming gradient and of whatever else its parameters name:

    an argument or a result of the op    saved for backward
    <one of those>_shape, _strides, ...  only that property, so the tensor itself is not kept
    needs                                for a rule of several inputs, which of them want a gradient

A node saves only what the rules of the inputs that require grad name.
"""

from __future__ import annotations

import inspect
import operator
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

from .._backends.layout import element_strides
from .node import Edges, Grads, Node
from .saved import SavedTensor, already_freed, save
from .state import ThreadState, local
from .tensor import Tensor

_PROPERTIES: dict[str, Callable[[Tensor], Any]] = {
    "shape": operator.attrgetter("_array.shape"),
    "strides": lambda tensor: element_strides(tensor._array),
    "dtype": operator.attrgetter("_dtype"),
    "device": operator.attrgetter("_device"),
}


# at_once(grads, load, edges) gives all first derivatives, or None to leave them to the rules.
# Unlike a fused rule, it sees the shapes and dtypes that the edges want.
AtOnce = Callable[[Grads, Callable[[str], Any], Edges], Grads | None]


class Read(NamedTuple):
    name: str
    from_results: bool
    position: int
    property: Callable[[Tensor], Any] | None


class Rule(NamedTuple):
    function: Callable[..., Any]
    inputs: tuple[int, ...]  # the positions of the arguments whose gradients it returns
    names: tuple[str, ...]  # its parameters after the gradient
    fused: bool
    slots: tuple[int, ...] = ()  # in a plan: its inputs, counted among the differentiable ones


class Plan(NamedTuple):
    """What to save and what to run, for one choice of inputs that want a gradient."""

    reads: tuple[Read, ...]
    holds_tensors: bool
    general: tuple[Rule, ...]
    fastest: tuple[Rule, ...]  # for when the gradient need not be differentiable


class RuleSet:
    def __init__(self, parameters: tuple[str, ...], results: tuple[str, ...]) -> None:
        self._parameters, self._results = parameters, results
        self._rules: list[Rule] = []
        self._reads: dict[str, Read] = {}
        self._plans: dict[tuple[bool, ...], Plan] = {}
        self.inputs: tuple[int, ...] = ()  # the positions of the differentiable arguments
        self.on_arrays: Rule | None = None
        self.at_once: AtOnce | None = None
        self._always_saved: Sequence[str] = ()

    def add(
        self,
        function: Callable[..., Any],
        inputs: Sequence[str],
        fused: bool,
        names: Sequence[str] | None = None,
    ) -> Rule:
        names = tuple(inspect.signature(function).parameters)[1:] if names is None else names
        self._reads |= {name: self._locate(name) for name in names if name != "needs"}
        rule = Rule(function, tuple(map(self._parameters.index, inputs)), tuple(names), fused)
        self._rules.append(rule)
        self.inputs = tuple(sorted({*self.inputs, *rule.inputs}))
        self._plans.clear()
        return rule

    def add_on_arrays(self, function: Callable[..., Any]) -> None:
        names = tuple(inspect.signature(function).parameters)[1:]
        if unsaved := set(names) - {"needs", *self._reads}:
            raise TypeError(f"a gradient on arrays names {unsaved}, which no other rule saves")
        self.on_arrays = Rule(function, self.inputs, names, True)

    def add_at_once(self, function: AtOnce, saved: Sequence[str]) -> None:
        self.at_once, self._always_saved = function, saved
        self._reads |= {name: self._locate(name) for name in saved}

    def _locate(self, name: str) -> Read:
        owner, _, suffix = name.rpartition("_")
        for source, read in ((name, None), (owner, _PROPERTIES.get(suffix))):
            for from_results, names in enumerate((self._parameters, self._results)):
                if source in names and (read or source == name):
                    return Read(name, bool(from_results), names.index(source), read)
        raise TypeError(
            f"a gradient rule names {name!r}, which is none of {self._parameters + self._results}"
        )

    def plan(self, needs: tuple[bool, ...]) -> Plan:
        plan = self._plans.get(needs)
        if plan is None:
            wanted = {position for position, need in zip(self.inputs, needs, strict=True) if need}
            rules = [
                rule._replace(slots=tuple(map(self.inputs.index, rule.inputs)))
                for rule in self._rules
                if wanted.intersection(rule.inputs)
            ]
            fused = {position for rule in rules if rule.fused for position in rule.inputs}
            named = {name for rule in rules for name in rule.names} | {*self._always_saved}
            reads = [read for read in self._reads.values() if read.name in named]
            reads.sort(key=lambda read: (read.from_results, read.position))
            whole = [read for read in reads if read.property is None]
            plan = self._plans[needs] = Plan(
                tuple(reads),
                any(read.from_results or read.position in self.inputs for read in whole),
                tuple(rule for rule in rules if not rule.fused),
                tuple(rule for rule in rules if rule.fused or not fused.issuperset(rule.inputs)),
            )
        return plan

    def plan_for(self, edges: Sequence[object]) -> Plan:
        if len(edges) == 1 or len(edges) != len(self.inputs):  # the latter: a list of tensors
            return self._plans.get((True,)) or self.plan((True,))
        needs = tuple([edge is not None for edge in edges])
        return self._plans.get(needs) or self.plan(needs)

    def run(
        self, rules: Sequence[Rule], grad: Any, load: Callable[[str], Any], wanted: Sequence[object]
    ) -> Grads:
        """The gradient of each differentiable argument whose entry in ``wanted`` is not None."""
        grads: list[Tensor | None] = [None] * len(wanted)
        for function, _, names, _, slots in rules:
            values = []
            for name in names:
                if name == "needs":
                    values.append(tuple([wanted[slot] is not None for slot in slots]))
                else:
                    values.append(load(name))
            result = function(grad, *values)
            if len(slots) > 1:
                if len(result) < len(slots):  # a primitive returns only those that are needed
                    slots = tuple([slot for slot in slots if wanted[slot] is not None])
                for slot, each in zip(slots, result, strict=True):
                    grads[slot] = each
            elif type(result) is list:
                return result
            else:
                grads[slots[0]] = result
        return grads


def _property_of(value: Any, read: Callable[[Tensor], Any]) -> Any:
    if type(value) is list:
        return [read(each) for each in value]
    return None if value is None else read(value)


def read_values(plan: Plan, args: Sequence[Any], results: Sequence[Tensor]) -> dict[str, Any]:
    """What the rules of ``plan`` ask for, with tensors as they are."""
    values = {}
    for name, from_results, position, read in plan.reads:
        value = results[position] if from_results else args[position]
        values[name] = value if read is None else _property_of(value, read)
    return values


def save_inputs(plan: Plan, args: Sequence[Any], state: ThreadState) -> dict[str, SavedTensor]:
    """Ahead of the op: a checkpoint's recomputation may then stop without computing it."""
    return {
        name: save(args[position], None, state)
        for name, from_results, position, read in plan.reads
        if not (from_results or read) and isinstance(args[position], Tensor)
    }


class RuleNode(Node):
    """The node of a built-in op. Each op has a subclass that bears its name."""

    _rules: ClassVar[RuleSet]
    _values: dict[str, Any] | None = None
    _holds_tensors = False
    _plan: Plan | None = None  # for all of _edges

    def _save(
        self,
        args: Sequence[Any],
        results: Sequence[Tensor],
        state: ThreadState,
        early: dict[str, SavedTensor] | None,
    ) -> None:
        self._plan = plan = self._rules.plan_for(self._edges)
        values, holds_tensors = {}, plan.holds_tensors
        for name, from_results, position, read in plan.reads:
            value = results[position] if from_results else args[position]
            if read is not None:
                value = read(value) if isinstance(value, Tensor) else _property_of(value, read)
            elif isinstance(value, Tensor):
                output = position if from_results and position < self._arity else None
                value = early[name] if early and name in early else save(value, output, state)
                holds_tensors = True
            elif type(value) is list:
                value, holds_tensors = [save(each, None, state) for each in value], True
            values[name] = value
        self._values, self._holds_tensors = values, holds_tensors

    def _load(self, name: str) -> Any:
        values = self._values
        if values is None:
            raise already_freed(self)
        value = values.get(name)
        if isinstance(value, SavedTensor):
            return value.unpack(self)
        if type(value) is list:
            return [each.unpack(self) if isinstance(each, SavedTensor) else each for each in value]
        return value

    def _show(self, name: str) -> Any:
        self._expand()
        return self._load(name)

    def _backward(self, grads: Grads, edges: Edges) -> Grads:
        if not any(edges) or (grads[0] is None and all(grad is None for grad in grads)):
            return [None] * len(edges)
        plan = (edges is self._edges and self._plan) or self._rules.plan_for(edges)
        state = local.state
        if state.grad_enabled or state.duals:
            rules = plan.general
        else:
            rules, at_once = plan.fastest, self._rules.at_once
            if at_once is not None and (results := at_once(grads, self._load, edges)) is not None:
                return results
        load = self._load if len(rules) == 1 else _once(self._load)
        return self._rules.run(rules, grads if self._takes_all_grads else grads[0], load, edges)

    def _release(self) -> None:
        if self._holds_tensors:
            self._values = None


def _once(load: Callable[[str], Any]) -> Callable[[str], Any]:
    """Unpack hooks may be costly, or allowed only once."""
    loaded: dict[str, Any] = {}

    def load_once(name: str) -> Any:
        if name not in loaded:
            loaded[name] = load(name)
        return loaded[name]

    return load_once
