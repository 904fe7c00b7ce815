"""The activation functions of ``nn.functional``."""

from __future__ import annotations

import math

import numpy as np

from ..._codegen import special
from ..._core.dtypes import Kind
from ..._core.tensor import Tensor
from ..declare import ONLY_FLOATING, REAL, Value, pointwise

__all__ = ["gelu", "relu", "relu_", "silu"]

_ROOT_HALF = math.sqrt(0.5)
_NORMAL_PEAK = 1 / math.sqrt(2 * math.pi)
_TANH_SCALE, _TANH_CUBIC = math.sqrt(2 / math.pi), 0.044715


@pointwise(kinds=REAL - {Kind.BOOL}, input=lambda grad, result: np.where(result <= 0, 0, grad))
def _relu(input: Value) -> Value:
    return np.maximum(input, 0)


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """``max(input, 0)``."""
    return _relu.inplace(input) if inplace else _relu.call(input)


def relu_(input: Tensor) -> Tensor:
    """The in-place form of ``relu``."""
    return _relu.inplace(input)


def _normal_cdf(input: Value) -> Value:
    return 0.5 + 0.5 * special.erf(input * _ROOT_HALF)


def _gelu_gradient(grad: Value, input: Value) -> Value:
    return grad * (_normal_cdf(input) + input * _NORMAL_PEAK * np.exp(-0.5 * input * input))


@pointwise(kinds=ONLY_FLOATING, input=_gelu_gradient)
def _gelu(input: Value) -> Value:
    return input * _normal_cdf(input)


def _gelu_curve(input: Value) -> Value:
    return np.tanh(input * (_TANH_SCALE + _TANH_SCALE * _TANH_CUBIC * (input * input)))


def _gelu_tanh_gradient(grad: Value, input: Value) -> Value:
    curve = _gelu_curve(input)
    inner_slope = _TANH_SCALE + 3 * _TANH_SCALE * _TANH_CUBIC * (input * input)
    return 0.5 * grad * (1 + curve + input * (1 - curve * curve) * inner_slope)


@pointwise(kinds=ONLY_FLOATING, node="GeluBackward0", input=_gelu_tanh_gradient)
def _gelu_tanh(input: Value) -> Value:
    return 0.5 * input * (1 + _gelu_curve(input))


def gelu(input: Tensor, *, approximate: str = "none") -> Tensor:
    """``input`` times the normal distribution function of it, or GPT-2's ``"tanh"`` estimate."""
    if approximate not in ("none", "tanh"):
        raise RuntimeError(
            f"gelu: approximate argument must be either none or tanh, not {approximate!r}"
        )
    return (_gelu if approximate == "none" else _gelu_tanh).call(input)


def _silu_gradient(grad: Value, input: Value) -> Value:
    gate = special.logistic(input)
    return grad * gate * (1 + input * (1 - gate))


@pointwise(kinds=ONLY_FLOATING, input=_silu_gradient)
def _silu(input: Value) -> Value:
    return input * special.logistic(input)


def silu(input: Tensor, inplace: bool = False) -> Tensor:
    """``input * sigmoid(input)``."""
    return _silu.inplace(input) if inplace else _silu.call(input)


class Methods:
    relu, relu_ = relu, relu_
