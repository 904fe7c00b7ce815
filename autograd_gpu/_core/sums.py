"""Sums of scalar formulas as differentiable ops, of one pass in forward and one in backward."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from .._backends.cuda.joint import Target
from .._backends.types import BOOL, Shape
from .._codegen.formula import Formula, Value
from .dtypes import DType
from .history import is_differentiated
from .joint import Joint, JointGradients, Task
from .node import Edges, Grads
from .pointwise import Pointwise, interpret
from .promotion import Operand
from .tensor import Tensor


class Term(NamedTuple):
    """A formula, and by the name of each input that has a gradient, the formula for that."""

    formula: Formula
    derivatives: Mapping[str, Formula]

    @staticmethod
    def new(name: str, value: Callable[..., Value], **derivatives: Callable[..., Value]) -> Term:
        formulas = {input: Formula(name, each) for input, each in derivatives.items()}
        return Term(Formula(name, value), formulas)

    @staticmethod
    def of(op: Pointwise) -> Term:
        pairs = op.derivatives.items()
        return Term(op.formula, {op.parameters[at]: each.formula for at, each in pairs})

    def times(self, factor: str) -> Term:
        """With one more operand of that name."""

        def scaled(formula: Formula) -> Formula:
            def function(*values: Value) -> Value:
                return formula.function(*values[:-1]) * values[-1]

            return Formula(formula.name, function, (*formula.parameters, factor))

        def of_factor(grad: Value, *values: Value) -> Value:
            return grad * self.formula.function(*values)

        derivatives = {input: scaled(each) for input, each in self.derivatives.items()}
        derivatives[factor] = Formula(factor, of_factor, ("grad", *self.formula.parameters))
        return Term(scaled(self.formula), derivatives)


class Sums(Joint):
    """The sum of each of the ``terms``, for real CUDA tensors.

    The terms that have derivatives come first, and have them for the same inputs.

    A ``kept`` term is not summed. Derivatives may read it by its name, in place of operands that
    must stay free to be changed in place. If it is called ``mask``, it holds booleans.
    """

    def __init__(self, name: str, *terms: Term, kept: Term | None = None) -> None:
        self._terms = terms if kept is None else (*terms, kept)
        results = [f"sum{at}" for at in range(len(terms))] + ([kept.formula.name] if kept else [])
        super().__init__(
            name,
            tuple([term.formula for term in self._terms]),
            results=tuple(results),
            differentiable=sum(bool(term.derivatives) for term in self._terms),
        )
        self._kept, self._only_sums = kept, Joint(name, self.formulas[: len(terms)])
        self._gradients, self._gradient_formula = JointGradients(name), functools.cache(self._chain)
        for input in self.parameters:
            parts = [term.derivatives[input] for term in self._terms if input in term.derivatives]
            if parts:
                names = *dict.fromkeys(n for part in parts for n in part.parameters[1:]), "task"
                rule = functools.partial(self._in_tensor_ops, input, names)
                self._expose(self.rules.add(rule, [input], False, names).names)
        self.gradients_at_once()(self._all_gradients)

    def over(
        self,
        operands: Sequence[Operand],
        shape: Shape,
        to: Shape,
        dtype: DType,
        is_mean: bool = False,
    ) -> tuple[Tensor, ...]:
        """Sum over a ``shape`` that is not empty, ``to`` one that broadcasts to it."""
        count = len(self._only_sums.formulas)
        compute, targets = dtype._compute, (Target(to, dtype._numpy, is_mean),) * count
        if not any(isinstance(each, Tensor) and is_differentiated(each) for each in operands):
            return self._only_sums(*operands, Task(compute, shape, targets))
        if self._kept is not None:
            targets += (Target(shape, BOOL if self._kept.formula.name == "mask" else dtype._numpy),)
        return self(*operands, Task(compute, shape, targets))[:count]

    def _chain(self, input: str, given: tuple[int, ...], divided: bool) -> Formula:
        """The gradient of ``input`` from those of the ``given`` results, called ``_grad0``, ..."""
        parts = {at: self._terms[at].derivatives[input] for at in given}
        names = [f"_grad{at}" for at in parts] + ["_divisor"] * divided
        names += dict.fromkeys(name for part in parts.values() for name in part.parameters[1:])

        def gradient(*values: Value) -> Value:
            known, shares = dict(zip(names, values, strict=True)), []
            for (at, part), grad in zip(parts.items(), values, strict=False):
                if divided and self._terms[at] is not self._kept:
                    grad = grad / known["_divisor"]
                shares.append(part.function(grad, *[known[n] for n in part.parameters[1:]]))
            return functools.reduce(operator.add, shares)

        return Formula(f"{self.name}_backward_{input}", gradient, tuple(names))

    def _in_tensor_ops(
        self, input: str, names: Sequence[str], grads: Tensor | Grads, *values: Any
    ) -> Tensor:
        known, given = dict(zip(names, values, strict=True)), _present(grads)
        _, shape, targets = known["task"]
        for at, grad in given.items():
            divisor = targets[at].divisor(shape)
            known[f"_grad{at}"] = (grad if divisor == 1 else grad / divisor).expand(shape)
        formula = self._gradient_formula(input, tuple(given), False)
        return interpret(formula, *[known[name] for name in formula.parameters])

    def _all_gradients(self, grads: Grads, load: Callable[[str], Any], edges: Edges) -> Grads:
        given, (compute, shape, targets) = _present(grads), load("task")
        known: dict[str, Operand] = {f"_grad{at}": grad for at, grad in given.items()}
        known["_divisor"] = divisor = targets[0].divisor(shape)
        formulas = [
            self._gradient_formula(self.parameters[position], tuple(given), divisor != 1)
            for position in self.rules.inputs
        ]
        return self._gradients(formulas, known, load, edges, compute, shape)


def _present(grads: Tensor | Grads) -> dict[int, Tensor]:
    if isinstance(grads, Tensor):
        return {0: grads}
    return {at: grad for at, grad in enumerate(grads) if grad is not None}
