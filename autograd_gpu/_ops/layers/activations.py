"""The activation functions of ``nn.functional``."""

from __future__ import annotations

import math

import numpy as np

from ..._codegen import special
from ..._core import autocast
from ..._core.dtypes import Kind, uint8
from ..._core.fastpath import FastPointwise
from ..._core.tensor import Tensor
from ..checks import check_alike, check_floating, check_tensors
from ..declare import ONLY_FLOATING, REAL, Returns, Value, pointwise

__all__ = [
    "celu",
    "celu_",
    "elu",
    "elu_",
    "gelu",
    "hardsigmoid",
    "hardswish",
    "hardtanh",
    "hardtanh_",
    "leaky_relu",
    "leaky_relu_",
    "logsigmoid",
    "mish",
    "prelu",
    "relu",
    "relu6",
    "relu_",
    "selu",
    "selu_",
    "silu",
    "softplus",
    "softsign",
]

_ROOT_HALF = math.sqrt(0.5)
_NORMAL_PEAK = 1 / math.sqrt(2 * math.pi)
_TANH_SCALE, _TANH_CUBIC = math.sqrt(2 / math.pi), 0.044715
_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _activate(
    name: str, op: FastPointwise, input: Tensor, inplace: bool, *settings: float
) -> Tensor:
    check_floating(name, input)  # or a setting would promote integers to floats
    return op.inplace(input, *settings) if inplace else op.call(input, *settings)


@pointwise(
    kinds=REAL - {Kind.BOOL}, input=lambda grad, result: special.zero_where(result <= 0, grad)
)
def _relu(input: Value) -> Value:
    return special.positive_part(input)


def relu(input: Tensor, inplace: bool = False) -> Tensor:
    """``max(input, 0)``."""
    return _relu.inplace(input) if inplace else _relu.call(input)


def relu_(input: Tensor) -> Tensor:
    """The in-place form of ``relu``."""
    return _relu.inplace(input)


@pointwise(
    input=lambda grad, input, slope: np.where(input > 0, grad, grad * slope),
    slope=lambda grad, input: np.where(input > 0, 0, grad * input),
)
def _leaky_relu(input: Value, slope: Value) -> Value:
    return np.where(input > 0, input, input * slope)


def leaky_relu(input: Tensor, negative_slope: float = 0.01, inplace: bool = False) -> Tensor:
    """``input`` where it is positive, else ``negative_slope * input``."""
    return _activate("leaky_relu", _leaky_relu, input, inplace, negative_slope)


def leaky_relu_(input: Tensor, negative_slope: float = 0.01) -> Tensor:
    """The in-place form of ``leaky_relu``."""
    return leaky_relu(input, negative_slope, inplace=True)


def prelu(input: Tensor, weight: Tensor) -> Tensor:
    """``leaky_relu`` with a learned slope: one for all, or one per channel (dimension 1)."""
    input, weight = autocast.lowered(input, weight)
    check_floating("prelu", input)
    check_alike("prelu", input, weight)
    channels = input.shape[1] if input.ndim > 1 else 1
    if weight.ndim > 1 or weight.numel() not in (1, channels):
        raise RuntimeError(
            "prelu: Mismatch of parameter numbers and input channel size: expected a scalar or a "
            f"vector of 1 or {channels} slopes, but got shape {list(weight.shape)}"
        )
    shape = (weight.numel(), *[1] * (input.ndim - 2)) if input.ndim else ()
    return _leaky_relu.call(input, weight.view(shape))


@pointwise(
    Returns.FIRST,
    input=lambda grad, input, low, high: np.where((input <= low) | (input >= high), 0, grad),
)
def _hardtanh(input: Value, low: Value, high: Value) -> Value:
    return np.minimum(np.maximum(input, low), high)


def hardtanh(
    input: Tensor, min_val: float = -1.0, max_val: float = 1.0, inplace: bool = False
) -> Tensor:
    """Bring each element between ``min_val`` and ``max_val``. The gradient is zero at both."""
    check_tensors("hardtanh", input)
    if min_val > max_val:
        raise ValueError(f"hardtanh: min_val {min_val} cannot be greater than max_val {max_val}")
    if input.dtype._kind in (Kind.BOOL, Kind.COMPLEX):
        raise NotImplementedError(f"hardtanh is not implemented for {input.dtype}")
    if input.dtype is uint8 and min_val < 0:
        raise RuntimeError(f"hardtanh: the unsigned type uint8 cannot hold the limit {min_val}")
    return (_hardtanh.inplace if inplace else _hardtanh)(input, min_val, max_val)


def hardtanh_(input: Tensor, min_val: float = -1.0, max_val: float = 1.0) -> Tensor:
    """The in-place form of ``hardtanh``."""
    return hardtanh(input, min_val, max_val, inplace=True)


def relu6(input: Tensor, inplace: bool = False) -> Tensor:
    """``min(max(input, 0), 6)``."""
    return hardtanh(input, 0, 6, inplace)


def _ramp(input: Value) -> Value:
    return np.minimum(np.maximum(input + 3, 0), 6) / 6


@pointwise(
    kinds=ONLY_FLOATING, input=lambda grad, input: np.where(np.absolute(input) < 3, grad / 6, 0)
)
def _hardsigmoid(input: Value) -> Value:
    return _ramp(input)


def hardsigmoid(input: Tensor, inplace: bool = False) -> Tensor:
    """``relu6(input + 3) / 6``."""
    return _activate("hardsigmoid", _hardsigmoid, input, inplace)


@pointwise(
    kinds=ONLY_FLOATING,
    input=lambda grad, input: (
        grad * np.where(input <= -3, 0, np.where(input < 3, input / 3 + 0.5, 1))
    ),
)
def _hardswish(input: Value) -> Value:
    return input * _ramp(input)


def hardswish(input: Tensor, inplace: bool = False) -> Tensor:
    """``input * hardsigmoid(input)``."""
    return _activate("hardswish", _hardswish, input, inplace)


def _elu_gradient(grad: Value, input: Value, scale: Value, depth: Value, rate: Value) -> Value:
    # The branch that is not taken must stay finite too, or second derivatives would be NaN.
    decay = np.exp(np.where(input >= 0, 0, input) * rate)
    return grad * np.where(input > 0, scale, depth * rate * decay)


@pointwise(input=_elu_gradient)
def _elu(input: Value, scale: Value, depth: Value, rate: Value) -> Value:
    return np.where(input > 0, scale * input, depth * np.expm1(input * rate))


def elu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """``input`` where it is positive, else ``alpha * (exp(input) - 1)``."""
    return _activate("elu", _elu, input, inplace, 1, alpha, 1)


def elu_(input: Tensor, alpha: float = 1.0) -> Tensor:
    """The in-place form of ``elu``."""
    return elu(input, alpha, inplace=True)


def selu(input: Tensor, inplace: bool = False) -> Tensor:
    """``1.0507 * elu(input, 1.6733)``, which keeps a mean of zero and a variance of one."""
    return _activate("selu", _elu, input, inplace, _SELU_SCALE, _SELU_SCALE * _SELU_ALPHA, 1)


def selu_(input: Tensor) -> Tensor:
    """The in-place form of ``selu``."""
    return selu(input, inplace=True)


def celu(input: Tensor, alpha: float = 1.0, inplace: bool = False) -> Tensor:
    """``input`` where it is positive, else ``alpha * (exp(input / alpha) - 1)``."""
    if alpha == 0:
        raise RuntimeError("celu: ZeroDivisionError: alpha cannot be 0 for CELU")
    return _activate("celu", _elu, input, inplace, 1, alpha, 1 / alpha)


def celu_(input: Tensor, alpha: float = 1.0) -> Tensor:
    """The in-place form of ``celu``."""
    return celu(input, alpha, inplace=True)


def _smooth_relu(input: Value) -> Value:
    """``logaddexp(input, 0)``, in steps that NumPy vectorises. Its derivative is wrong at zero."""
    return np.maximum(input, 0) + np.log1p(np.exp(-np.absolute(input)))


@pointwise(
    input=lambda grad, input, beta, threshold: np.where(
        input * beta > threshold, grad, grad * special.logistic(input * beta)
    )
)
def _softplus(input: Value, beta: Value, threshold: Value) -> Value:
    scaled = input * beta
    return np.where(scaled > threshold, input, _smooth_relu(scaled) / beta)


def softplus(input: Tensor, beta: float = 1.0, threshold: float = 20.0) -> Tensor:
    """``log(1 + exp(beta * input)) / beta``, or ``input`` once that power exceeds ``threshold``."""
    return _activate("softplus", _softplus, autocast.widened(input)[0], False, beta, threshold)


@pointwise(kinds=ONLY_FLOATING, input=lambda grad, input: grad * special.logistic(-input))
def _log_sigmoid(input: Value) -> Value:
    return -_smooth_relu(-input)


def logsigmoid(input: Tensor) -> Tensor:
    """``log(sigmoid(input))``, without underflow."""
    return _log_sigmoid.call(input)


def _mish_gradient(grad: Value, input: Value) -> Value:
    gate = np.tanh(np.logaddexp(input, 0))
    return grad * (gate + input * special.logistic(input) * (1 - gate * gate))


@pointwise(kinds=ONLY_FLOATING, input=_mish_gradient)
def _mish(input: Value) -> Value:
    return input * np.tanh(_smooth_relu(input))


def mish(input: Tensor, inplace: bool = False) -> Tensor:
    """``input * tanh(softplus(input))``."""
    return _activate("mish", _mish, input, inplace)


def _softsign_gradient(grad: Value, input: Value) -> Value:
    divisor = 1 + np.absolute(input)
    return grad / divisor / divisor


@pointwise(Returns.FLOATING, input=_softsign_gradient)
def _softsign(input: Value) -> Value:
    return input / (1 + np.absolute(input))


def softsign(input: Tensor) -> Tensor:
    """``input / (1 + |input|)``."""
    return _softsign.call(input)


def _normal_cdf(input: Value) -> Value:
    return 0.5 + 0.5 * special.erf(input * _ROOT_HALF)


def _gelu_gradient(grad: Value, input: Value) -> Value:
    return grad * (_normal_cdf(input) + input * _NORMAL_PEAK * np.exp(-0.5 * input * input))


@pointwise(kinds=ONLY_FLOATING, input=_gelu_gradient)
def _gelu(input: Value) -> Value:
    return input * _normal_cdf(input)


def _gelu_curve(input: Value, square: Value) -> Value:
    return np.tanh(input * (_TANH_SCALE + _TANH_SCALE * _TANH_CUBIC * square))


def _gelu_tanh_gradient(grad: Value, input: Value) -> Value:
    square = np.minimum(input * input, 100)  # the curve is flat by then, and 0 * inf is NaN
    curve = _gelu_curve(input, square)
    inner_slope = _TANH_SCALE + 3 * _TANH_SCALE * _TANH_CUBIC * square
    return 0.5 * grad * (1 + curve + input * (1 - curve * curve) * inner_slope)


@pointwise(kinds=ONLY_FLOATING, node="GeluBackward0", input=_gelu_tanh_gradient)
def _gelu_tanh(input: Value) -> Value:
    return 0.5 * input * (1 + _gelu_curve(input, input * input))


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
    prelu = prelu
    relu, relu_ = relu, relu_
