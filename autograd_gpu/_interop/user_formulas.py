"""A user's scalar formula as a pointwise op.

The formula is traced once, and both devices run the trace, so they cannot disagree. Operands are
renamed: some names mean something to the machinery, and not every Python name is valid in C++.
"""

from __future__ import annotations

import functools
import inspect
import re
from collections.abc import Callable, Iterable, Sequence
from typing import Any, overload

import numpy as np

from .._codegen.formula import Atom, Formula, Program, Step, Symbol, Value
from .._core.dtypes import Kind
from .._core.pointwise import Pointwise, Returns, op_for
from .._core.tensor import Tensor
from .operands import Converter, plain_signature

Scalar = Callable[..., Value]

_RENAMED = {"expit": "logistic", "gammaln": "lgamma", "psi": "digamma", "fabs": "absolute"}


def _in_known_steps(step: Step) -> Step:
    """Spell ``step`` with the functions that ops are made of."""
    target, function, (first, *rest) = step
    if function == "square" or (function == "power" and rest == [2]):
        return Step(target, "multiply", (first, first))
    if function == "reciprocal":
        return Step(target, "divide", (1, first))
    if function == "positive":
        return Step(target, "multiply", (1, first))
    if function == "exp2":
        return Step(target, "power", (2, first))
    return step._replace(function=_RENAMED.get(function, function))


def _trace(label: str, function: Scalar, parameters: Sequence[str]) -> Program:
    """The steps that the result of ``function`` depends on, each one checked."""
    try:
        steps, result = Formula(label, function, tuple(parameters)).program
    except (TypeError, AttributeError) as error:
        raise TypeError(
            f"{label}: {error}. A formula gets single elements, and returns one made with "
            "arithmetic, comparisons, NumPy's ufuncs, numpy.where and numpy.clip."
        ) from error
    needed, kept = {result}, []
    for step in reversed(steps):
        if step.target in needed:
            needed.update(step.arguments)
            kept.append(_in_known_steps(step))
    for step in kept:
        try:
            supported = Kind.FLOATING in op_for(step.function).kinds
        except NotImplementedError:
            supported = False
        if not supported:
            raise TypeError(f"{label}: a formula cannot use {step.function} on real numbers")
        if any(isinstance(atom, complex) for atom in step.arguments):
            raise TypeError(f"{label}: a formula cannot hold complex numbers")
    return Program(tuple(reversed(kept)), result)


def _evaluate(program: Program, values: dict[Atom, Value]) -> Value:
    """Run ``program`` on symbols or arrays, adding each step's value to ``values``."""
    dtype = next((each.dtype for each in values.values() if hasattr(each, "dtype")), None)
    for step in program.steps:
        operands = [values.get(atom, atom) for atom in step.arguments]
        if dtype is not None:  # as on the GPU, constants and booleans take the common type
            operands = [
                np.asarray(each, bool if step.takes_boolean(position) else dtype)
                for position, each in enumerate(operands)
            ]
        values[step.target] = op_for(step.function).formula.function(*operands)
    return values.get(program.result, program.result)


def _as_function(program: Program, parameters: Iterable[str]) -> Scalar:
    names = list(parameters)

    def function(*operands: Value) -> Value:
        return _evaluate(program, dict(zip(names, operands, strict=True)))

    function.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in names]
    )
    return function


def _backward(program: Program, input: str, grad: Symbol, values: dict[Atom, Value]) -> Value:
    """The chain rule through the steps of ``program``, from each op's own gradient formulas."""
    _evaluate(program, values)
    grads: dict[Atom, Value] = {program.result: grad}
    for step in reversed(program.steps):
        op = op_for(step.function)
        operands = [values.get(atom, atom) for atom in step.arguments]
        known = dict(zip(op.parameters, operands, strict=True), result=values[step.target])
        for position, derivative in op.derivatives.items():
            atom = step.arguments[position]
            if step.target in grads and isinstance(atom, str):
                term = derivative.formula.function(
                    grads[step.target], *(known[name] for name in derivative.names)
                )
                if isinstance(term, Symbol):  # otherwise it is zero
                    grads[atom] = grads[atom] + term if atom in grads else term
    return grads.get(input, 0)


def _gradient(
    label: str, program: Program, inputs: dict[str, str], input: str, derivative: Scalar | None
) -> Scalar:
    """The gradient formula of ``input``. It names only what it reads, so only that is saved."""
    inner = inputs | {"result": "result"}
    reads = [] if derivative is None else list(inspect.signature(derivative).parameters)
    for unknown in set(reads) - inner.keys():
        raise TypeError(f"{label} names {unknown!r}, which is none of {list(inner)}")

    def gradient(grad: Symbol, *operands: Symbol) -> Value:
        values: dict[Atom, Value] = dict(zip(inner.values(), operands, strict=True))
        if derivative is None:
            return _backward(program, inputs[input], grad, values)
        return grad * derivative(*(values[inner[name]] for name in reads))

    traced = _trace(label, gradient, ["grad", *inner.values()])
    used = {traced.result, *(atom for step in traced.steps for atom in step.arguments)}
    return _as_function(traced, ["grad", *(name for name in inner.values() if name in used)])


def _declare(formula: Scalar, derivatives: dict[str, Scalar]) -> Callable[..., Tensor]:
    name = re.sub(r"\W", "", getattr(formula, "__name__", ""), flags=re.ASCII) or "formula"
    signature = plain_signature(name, formula, reserved=("result",))
    inputs = {each: f"operand{position}" for position, each in enumerate(signature.parameters)}
    for unknown in derivatives.keys() - inputs.keys():
        raise TypeError(f"{name} has a derivative for {unknown!r}, which is none of {list(inputs)}")
    program = _trace(name, formula, list(inputs.values()))
    gradients = {
        inner: _gradient(
            f"the derivative of {name} by {input}", program, inputs, input, derivatives.get(input)
        )
        for input, inner in inputs.items()
    }
    op = Pointwise(Formula(name, _as_function(program, inputs.values())), Returns.FLOATING)
    for inner, gradient in gradients.items():
        op.add_derivative(inner, gradient)

    @functools.wraps(formula)
    def call(*args: Any, **kwargs: Any) -> Tensor:
        bound = signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return op(*map(Converter(bound.args).operand, bound.args))

    return call


@overload
def pointwise(formula: Scalar, /, **derivatives: Scalar) -> Callable[..., Tensor]: ...
@overload
def pointwise(**derivatives: Scalar) -> Callable[[Scalar], Callable[..., Tensor]]: ...
def pointwise(formula: Scalar | None = None, /, **derivatives: Scalar) -> Any:
    """Make an op of a formula for one real element, written with NumPy's ufuncs and ``where``.

    The op broadcasts and promotes its tensors, arrays and numbers. On a GPU it is one kernel, and
    as a rule so is its backward. It has derivatives of every order, and forward mode.

    Each keyword gives the partial derivative by the argument of that name, as a formula whose
    parameters name arguments or ``result``. Those left out follow from the chain rule.

    >>> import numpy as np
    >>> from autograd_gpu import kernels
    >>> @kernels.pointwise(x=lambda result, limit: 1 - (result / limit) ** 2)
    ... def saturate(x, limit):
    ...     return limit * np.tanh(x / limit)
    >>> x = torch.zeros(2, requires_grad=True)
    >>> torch.autograd.grad(saturate(x, 3.0).sum(), x)
    (tensor([1., 1.]),)
    """
    if formula is None:
        return lambda formula: _declare(formula, derivatives)
    return _declare(formula, derivatives)
