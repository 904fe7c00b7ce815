"""A scalar formula is a plain NumPy function. Calling it with symbols turns it into steps."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple, TypeAlias

import numpy as np

Value: TypeAlias = Any  # what a formula computes on: an array, a NumPy scalar or a Symbol
Constant: TypeAlias = bool | int | float | complex
Atom: TypeAlias = str | Constant  # the name of a variable, or a literal

LOGICAL = frozenset({"logical_and", "logical_or", "logical_xor", "logical_not"})
PREDICATES = LOGICAL | {
    *("equal", "not_equal", "less", "less_equal", "greater", "greater_equal"),
    *("isnan", "isinf", "isfinite", "signbit"),
}
_ON_BOOLEANS = {
    "bitwise_and": "logical_and",
    "bitwise_or": "logical_or",
    "bitwise_xor": "logical_xor",
    "invert": "logical_not",
}


class Step(NamedTuple):
    """``target = function(*arguments)``, where the function has NumPy's name."""

    target: str
    function: str
    arguments: tuple[Atom, ...]

    def takes_boolean(self, position: int) -> bool:
        return self.function in LOGICAL or (self.function == "where" and position == 0)


class Program(NamedTuple):
    steps: tuple[Step, ...]
    result: Atom


class Symbol(np.lib.mixins.NDArrayOperatorsMixin):
    """Stands for one element, and writes down what NumPy is asked to do with it."""

    def __init__(self, name: str, steps: list[Step], boolean: bool = False) -> None:
        self.name, self.steps, self.boolean = name, steps, boolean

    def apply(self, function: str, *operands: Value) -> Symbol:
        if all(map(_is_boolean, operands)):
            function = _ON_BOOLEANS.get(function, function)
        step = Step(f"step{len(self.steps)}", function, tuple(map(_atom, operands)))
        self.steps.append(step)
        return Symbol(step.target, self.steps, function in PREDICATES)

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *operands: Any, **options: Any) -> Any:
        if method != "__call__" or options:
            raise TypeError(f"a scalar formula can only make plain calls to {ufunc.__name__}")
        return self.apply(ufunc.__name__, *operands)

    def __array_function__(self, function: Any, types: Any, operands: Any, options: Any) -> Any:
        if function is np.clip and len(operands) == 3 and not options:
            value, low, high = operands
            value = value if low is None else np.maximum(value, low)
            return value if high is None else np.minimum(value, high)
        if function is not np.where or len(operands) != 3:
            raise TypeError(f"a scalar formula cannot use numpy.{function.__name__}")
        return self.apply("where", *operands)

    def __bool__(self) -> bool:
        raise TypeError("a scalar formula cannot branch on an element: use numpy.where")

    def __float__(self) -> float:
        raise TypeError(
            "a scalar formula cannot read an element: use NumPy's functions, not math's"
        )


def _is_boolean(operand: Value) -> bool:
    return operand.boolean if isinstance(operand, Symbol) else isinstance(operand, bool | np.bool_)


def _atom(operand: Value) -> Atom:
    if isinstance(operand, Symbol):
        return operand.name
    is_scalar = isinstance(operand, np.generic | np.ndarray) and not operand.ndim
    constant = operand.item() if is_scalar else operand
    if not isinstance(constant, Constant):
        raise TypeError(f"a scalar formula can only hold numbers, not {type(operand).__name__}")
    return constant


class Formula:
    """A named function of single elements.

    The parameters ``condition`` and ``mask`` hold booleans. All others share one type.
    """

    def __init__(
        self, name: str, function: Callable[..., Value], parameters: tuple[str, ...] | None = None
    ) -> None:
        self.name = name
        self.function = function
        self.parameters = parameters or tuple(inspect.signature(function).parameters)
        self.booleans = tuple(name in ("condition", "mask") for name in self.parameters)

    @cached_property
    def program(self) -> Program:
        steps: list[Step] = []
        pairs = zip(self.parameters, self.booleans, strict=True)
        result = self.function(*(Symbol(name, steps, boolean) for name, boolean in pairs))
        return Program(tuple(steps), _atom(result))


IDENTITY = Formula("copy", lambda source: source)
