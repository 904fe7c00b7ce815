"""The gated linear unit."""

from __future__ import annotations

from ..._backends.cuda import joint
from ..._backends.cuda.memory import empty
from ..._backends.cuda.pointwise import evaluate, parameters_of
from ..._backends.cuda.recipes import planned_once
from ..._backends.layout import along, result_strides
from ..._backends.types import Array, accumulator_type
from ..._codegen import special
from ..._core.dtypes import accumulator
from ..._core.pointwise import interpret
from ..._core.structured import gpu_primitive
from ..._core.tensor import Tensor, wrap_dim
from ...autograd._abridging import abridged
from ..checks import check_floating
from ..declare import ONLY_FLOATING, Value, pointwise
from ..shapes.joining import cat

__all__ = ["glu"]


def _gate_gradient(grad: Value, input: Value, gate: Value) -> Value:
    opening = special.logistic(gate)
    return grad * input * (opening * (1 - opening))


@pointwise(
    kinds=ONLY_FLOATING, input=lambda grad, gate: grad * special.logistic(gate), gate=_gate_gradient
)
def _glu(input: Value, gate: Value) -> Value:
    return input * special.logistic(gate)


FORMULA = _glu.formula
GRADIENTS = tuple([each.formula for each in _glu.derivatives.values()])


def _halves(array: Array, dim: int) -> list[Array]:
    half = array.shape[dim] // 2
    return [array[along(dim, part)] for part in (slice(half), slice(half, None))]


@gpu_primitive("glu")
@planned_once
def _glu_of_whole(input: Array, dim: int) -> Array:
    halves = _halves(input, dim)
    shape, wide = halves[0].shape, accumulator_type(input.dtype)
    return evaluate(FORMULA, halves, wide, input.dtype, shape, result_strides(shape, halves))


@_glu_of_whole.gradient("input")
def _gradient_of_whole(grad: Tensor, input: Tensor, dim: int) -> Tensor:
    (value, gate), grad = input.chunk(2, dim), grad.to(accumulator(grad.dtype))
    of_value, of_gate = GRADIENTS
    return cat([interpret(of_value, grad, gate), interpret(of_gate, grad, value, gate)], dim)


@gpu_primitive("glu_backward")
@planned_once
def _glu_backward(grad: Array, input: Array, dim: int) -> Array:
    """It writes each half where it belongs, so they need no joining."""
    out = empty(input.shape, input.dtype, result_strides(input.shape, [input]))
    given = dict(zip(("grad", *_glu.parameters), (grad, *_halves(input, dim)), strict=True))
    operands = [given[name] for name in parameters_of(GRADIENTS)]
    joint.evaluate_into(_halves(out, dim), GRADIENTS, accumulator_type(out.dtype), operands)
    return out


_glu_of_whole.fused_gradient("input", _glu_backward)


@abridged
def glu(input: Tensor, dim: int = -1) -> Tensor:
    """The first half of ``input`` along ``dim``, times the sigmoid of the second half."""
    check_floating("glu", input)
    if not input.ndim:
        raise RuntimeError("glu does not support scalars, which cannot be halved")
    dim = wrap_dim("glu", dim, input.ndim)
    half, odd = divmod(input.shape[dim], 2)
    if odd:
        raise RuntimeError(
            f"glu: Halving dimension must be even, but dimension {dim} is size {input.shape[dim]}"
        )
    if input.is_cuda and input.numel():
        return _glu_of_whole(input, dim)
    return _glu.call(*input.split([half, half], dim))
