"""Pointwise ops: one scalar formula, and one more for the gradient of each input.

From those come the NumPy path, the CUDA kernels for forward and backward, the in-place form, the
differentiable gradient for ``create_graph``, and the forward-mode rule. Formulas are written for
real numbers; for complex ones the gradient is conjugated here.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from .._backends import layout
from .._backends.cpu import pointwise as on_cpu
from .._backends.cpu.arrays import silent
from .._backends.cuda import pointwise as on_cuda
from .._backends.cuda.runtime import run_on
from .._backends.types import Array, Shape
from .._codegen.formula import Atom, Formula, Step, Value
from . import devices, dtypes
from .devices import CPU, Device
from .dtypes import DType, Kind
from .joint import JointGradients
from .node import Edges, Grads
from .primitive import InplacePrimitive, Primitive
from .promotion import Operand, as_operand, common_device, common_dtype
from .state import local
from .tensor import Tensor, wrap

ALL_KINDS = frozenset(Kind)
REAL = ALL_KINDS - {Kind.COMPLEX}
_MOST_JOINT_OPERANDS = 5  # each, and its gradient, keeps a pack in registers


class Returns(enum.Enum):
    """How the dtype of a result follows from the operands."""

    COMMON = enum.auto()
    FLOATING = enum.auto()  # the common dtype, or the default one for integers
    BOOL = enum.auto()
    FIRST = enum.auto()  # the dtype of the first operand


class Outcome(NamedTuple):
    common: DType  # of the operands
    dtype: DType  # of the result, as are the next three
    shape: Shape
    strides: Shape | None
    device: Device
    numbers: tuple[int, ...]  # the positions of the operands that a backend gets by value
    on_gpu: Callable[[list[Any]], Array] | None  # computes the result from those of ``_prepare``


class Pointwise(Primitive[Tensor]):
    """A formula applied to each element of operands that are broadcast and promoted."""

    instances: ClassVar[list[Pointwise]] = []

    def __init__(
        self,
        formula: Formula,
        returns: Returns = Returns.COMMON,
        kinds: frozenset[Kind] = REAL,
        node: str | None = None,
    ) -> None:
        super().__init__(formula.name, self._compute, formula.parameters, node=node)
        self.formula, self.returns, self.kinds = formula, returns, kinds
        self.derivatives: dict[int, Derivative] = {}
        self._inplace = InplacePrimitive(f"{self.name}_", self._write, self.parameters, like=self)
        self.can_rehearse = self._inplace.can_rehearse = True
        self._outcomes: dict[tuple[Any, ...], Outcome] = {}
        self.call: Callable[..., Tensor] = self  # or the same with a shortcut in front
        self._joint_gradients = JointGradients(self.name)
        self.gradients_at_once()(self._gradients_at_once)
        self.instances.append(self)

    def add_derivative(self, input: str, function: Callable[..., Value]) -> None:
        """Declare ``function(grad, ...)``, whose other parameters name operands or ``result``."""
        derivative = Derivative(Formula(f"{self.name}_backward_{input}", function))
        self.derivatives[self.parameters.index(input)] = derivative
        self.rules.add(derivative.in_tensor_ops, [input], False, derivative.names)
        self.rules.add(derivative.fused, [input], True, derivative.names)
        self._expose(derivative.names)

    def _gradients_at_once(
        self, grads: Grads, load: Callable[[str], Any], edges: Edges
    ) -> Grads | None:
        """On a GPU, if there are several to compute, or one that would be summed or cast next."""
        (grad,) = grads
        if grad is None or grad._device is CPU or len(self.parameters) > _MOST_JOINT_OPERANDS:
            return None
        dtype, shape, formulas = grad._dtype, grad._array.shape, self._computed
        wanted = [edge for edge, each in zip(edges, formulas, strict=True) if edge and each]
        if len(wanted) < 2 and all(edge.shape == shape and edge.dtype is dtype for edge in wanted):
            return None
        if dtype.is_complex or any(edge.dtype.is_complex for edge in wanted):
            return None
        given = {"grad": grad}
        results = self._joint_gradients(formulas, given, load, edges, dtype._compute, shape)
        return [grad if each is None else each for each in results]

    @functools.cached_property
    def _computed(self) -> list[Formula | None]:
        """For each edge, the formula of its gradient, unless that just passes through."""
        derivatives = [self.derivatives[position] for position in self.rules.inputs]
        return [None if each.passes_through else each.formula for each in derivatives]

    def inplace(self, input: Tensor, *others: Operand) -> Tensor:
        state = local.state
        has_history = state.grad_enabled and not self.derivatives and input.requires_grad
        if not (has_history or state.duals):
            return self._inplace(input, *others)
        # A tangent needs the old values, and an op without a gradient must still end the old one.
        result = self(
            *[each.clone() if isinstance(each, Tensor) else each for each in (input, *others)]
        )
        check_fits(self._inplace.name, input, result._dtype, result._array.shape, result._device)
        return input.copy_(result)

    def _prepare(self, args: Sequence[Any]) -> tuple[list[Any], Outcome]:
        """The operands for a backend, and what they give. A loop meets the same few cases."""
        raw: list[Any] = []
        key: list[Any] = [dtypes.get_default_dtype()]
        for each in args:
            if isinstance(each, Tensor):
                array = each._array
                key += each._dtype, each._device, array.shape, array.strides
                raw.append(array)
            else:
                key.append(type(each))
                raw.append(each)
        outcome = self._outcomes.get(known := tuple(key))
        if outcome is None:
            if len(self._outcomes) >= 1024:
                self._outcomes.clear()
            outcome = self._outcomes[known] = self._analyse(args)
        for position in outcome.numbers:
            raw[position] = self._as_number(args[position], outcome.common)
        return raw, outcome

    def _analyse(self, args: Sequence[Any]) -> Outcome:
        name = self.name
        operands = [as_operand(name, each) for each in args]
        tensors = [each for each in operands if isinstance(each, Tensor)]
        if not tensors:
            raise TypeError(f"{name}(): expected a Tensor, not only {type(args[0]).__name__}")
        common, device = self._common_dtype(operands), common_device(name, tensors)
        shape = layout.broadcast_shapes(name, [tensor._array.shape for tensor in tensors])
        strides = layout.result_strides(shape, [t._array for t in tensors if t._device is device])
        numbers = [
            position
            for position, each in enumerate(args)
            if not (isinstance(each, Tensor) and each._device is device)
        ]
        dtype = dtypes.bool_ if self.returns is Returns.BOOL else common
        task = self.formula, common._compute, dtype._numpy, shape, strides
        on_gpu = None if device is CPU else on_cuda.prepare_for_any_address(*task)
        return Outcome(common, dtype, shape, strides, device, tuple(numbers), on_gpu)

    def _as_number(self, value: Any, common: DType) -> Any:
        if isinstance(value, Tensor):
            return value._array.item()
        number = value.item() if isinstance(value, np.generic) else value
        if self.returns is Returns.BOOL and common.itemsize == 2 and common.is_floating_point:
            return float(silent().run(common._numpy.type, number))  # so that 0.1 equals its half
        return number

    def _common_dtype(self, operands: list[Operand]) -> DType:
        if self.returns is Returns.FIRST:
            return common_dtype(operands[:1])
        if any(self.formula.booleans):
            pairs = zip(operands, self.formula.booleans, strict=True)
            operands = [operand for operand, boolean in pairs if not boolean]
        common = common_dtype(operands)
        if self.returns is Returns.FLOATING and not common._differentiable:
            common = dtypes.get_default_dtype()
        if common._kind not in self.kinds:
            raise NotImplementedError(f"{self.name} is not implemented for {common}")
        return common

    def _compute(self, *args: Any) -> Tensor:
        raw, (common, dtype, shape, strides, device, _, on_gpu) = self._prepare(args)
        if on_gpu is not None:
            return wrap(run_on(device._index, on_gpu, raw), dtype, device)
        task = self.formula, raw, common._compute, dtype._numpy, shape, strides
        return wrap(silent().run(on_cpu.evaluate, *task), dtype, device)

    def _write(self, target: Tensor, *others: Any) -> Tensor:
        raw, (common, dtype, shape, _, device, *_) = self._prepare((target, *others))
        check_fits(self._inplace.name, target, dtype, shape, device)
        task = target._array, self.formula, raw, common._compute
        if device is CPU:
            silent().run(on_cpu.evaluate_into, *task)
        else:
            run_on(device._index, on_cuda.evaluate_into, *task)
        return target


def check_fits(name: str, target: Tensor, dtype: DType, shape: Shape, device: Device) -> None:
    """Raise unless a result like this may be written to ``target``."""
    if device is not target._device:
        raise devices.mismatch(name, target._device, device)
    if shape != target._array.shape:
        raise RuntimeError(
            f"{name}: output with shape {list(target.shape)} doesn't match the broadcast shape "
            f"{list(shape)}"
        )
    if not dtypes.can_cast(dtype, target._dtype):
        raise RuntimeError(
            f"{name}: result type {dtype} can't be cast to the desired output type {target._dtype}"
        )


class Derivative:
    """The gradient formula of one input of a pointwise op."""

    def __init__(self, formula: Formula) -> None:
        self.formula = formula
        self.names = formula.parameters[1:]

    @functools.cached_property
    def passes_through(self) -> bool:
        return self.formula.program.result == self.formula.parameters[0]

    @property
    def uses_grad(self) -> bool:
        grad, steps = self.formula.parameters[0], self.formula.program.steps
        return self.passes_through or any(grad in step.arguments for step in steps)

    @functools.cached_property
    def _real(self) -> Pointwise:
        return Pointwise(self.formula, Returns.FIRST)

    @functools.cached_property
    def _complex(self) -> Pointwise:
        def conjugated(grad: Value, *values: Value) -> Value:
            return np.conjugate(self.formula.function(np.conjugate(grad), *values))

        formula = Formula(f"{self.formula.name}_complex", conjugated, self.formula.parameters)
        return Pointwise(formula, Returns.FIRST)

    def fused(self, grad: Tensor, *values: Operand) -> Tensor:
        """One kernel, with no gradient of its own."""
        if self.passes_through:
            return grad
        return (self._complex if grad._dtype.is_complex else self._real)(grad, *values)

    def in_tensor_ops(self, grad: Tensor, *values: Operand) -> Tensor:
        if self.passes_through:
            return grad
        formula = self._complex.formula if grad._dtype.is_complex else self.formula
        return interpret(formula, grad, *values)


@functools.cache
def op_for(function: str) -> Pointwise:
    """The first pointwise op whose whole formula is the NumPy function of that name."""
    for op in Pointwise.instances:
        steps = op.formula.program.steps
        if len(steps) == 1 and steps[0][1:] == (function, op.parameters):
            return op
    raise NotImplementedError(f"no op computes numpy.{function}, so it has no derivative")


def interpret(formula: Formula, first: Tensor, *others: Operand) -> Tensor:
    """Evaluate a formula op by op, in the dtype of ``first``, so that it has a history."""
    dtype = first._dtype
    values: dict[Atom, Operand] = {formula.parameters[0]: first}
    for position, value in enumerate(others, 1):
        if isinstance(value, Tensor) and not (value._dtype is dtype or formula.booleans[position]):
            value = value.to(dtype)
        values[formula.parameters[position]] = value
    steps, result = formula.program
    for step in steps:
        operands = [values[atom] if type(atom) is str else atom for atom in step.arguments]
        values[step.target] = _take_step(step, operands, first)
    value = _like(first, values[result] if isinstance(result, str) else result)
    shape = first._array.shape
    return value if value._array.shape == shape else value + first.new_zeros(shape)


def _take_step(step: Step, operands: list[Any], model: Tensor) -> Any:
    for slot, operand in enumerate(operands):
        is_alike = isinstance(operand, Tensor) and operand._dtype is model._dtype
        if is_alike and not step.takes_boolean(slot):
            return op_for(step.function).call(*operands)
    if hasattr(np, step.function) and not any(isinstance(each, Tensor) for each in operands):
        return silent().run(getattr(np, step.function), *operands).item()
    # Numbers and booleans alone would be computed in the default dtype.
    if slots := [slot for slot in range(len(operands)) if not step.takes_boolean(slot)]:
        operands[slots[0]] = _like(model, operands[slots[0]])
    return op_for(step.function).call(*operands)


def _like(model: Tensor, value: Operand) -> Tensor:
    return value.to(model._dtype) if isinstance(value, Tensor) else model.new_full((), value)
