"""Initial values. Each function fills its tensor, unseen by autograd, and returns it."""

from __future__ import annotations

import math

import numpy as np

from .._core.dtypes import float64
from .._core.tensor import Tensor
from .._ops.random.generator import Generator
from .._ops.random.sampling import rand, randn
from .._ops.tensors.creation import from_numpy

__all__ = [
    "calculate_gain",
    "constant_",
    "dirac_",
    "eye_",
    "kaiming_normal_",
    "kaiming_uniform_",
    "normal_",
    "ones_",
    "orthogonal_",
    "sparse_",
    "trunc_normal_",
    "uniform_",
    "xavier_normal_",
    "xavier_uniform_",
    "zeros_",
]

_GAINS = {
    **dict.fromkeys(["linear", "sigmoid", "conv1d", "conv2d", "conv3d"], 1.0),
    **dict.fromkeys(["conv_transpose1d", "conv_transpose2d", "conv_transpose3d"], 1.0),
    "tanh": 5 / 3,
    "relu": math.sqrt(2),
    "selu": 3 / 4,
}


def calculate_gain(nonlinearity: str, param: float | None = None) -> float:
    """The factor that keeps the variance through an activation. ``param`` is a leaky slope."""
    if nonlinearity == "leaky_relu":
        if isinstance(param, bool) or not isinstance(param, int | float | None):
            raise ValueError(f"negative_slope {param} not a valid number")
        return math.sqrt(2 / (1 + (0.01 if param is None else param) ** 2))
    if nonlinearity not in _GAINS:
        raise ValueError(f"Unsupported nonlinearity {nonlinearity}")
    return _GAINS[nonlinearity]


def constant_(tensor: Tensor, val: float) -> Tensor:
    """Fill with ``val``."""
    tensor.detach().fill_(val)
    return tensor


def zeros_(tensor: Tensor) -> Tensor:
    """Fill with zeros."""
    return constant_(tensor, 0)


def ones_(tensor: Tensor) -> Tensor:
    """Fill with ones."""
    return constant_(tensor, 1)


def uniform_(
    tensor: Tensor, a: float = 0.0, b: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Draw uniformly from [a, b)."""
    tensor.detach().uniform_(a, b, generator=generator)
    return tensor


def normal_(
    tensor: Tensor, mean: float = 0.0, std: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Draw from a normal distribution."""
    tensor.detach().normal_(mean, std, generator=generator)
    return tensor


def _calculate_fan_in_and_fan_out(tensor: Tensor) -> tuple[int, int]:
    if tensor.ndim < 2:
        raise ValueError(
            "Fan in and fan out can not be computed for tensor with fewer than 2 dimensions, such"
            f" as {list(tensor.shape)}"
        )
    outputs, inputs, *window = tensor.shape
    return inputs * math.prod(window), outputs * math.prod(window)


def _xavier_std(tensor: Tensor, gain: float) -> float:
    return gain * math.sqrt(2 / (sum(_calculate_fan_in_and_fan_out(tensor)) or 1))


def _kaiming_std(tensor: Tensor, a: float, mode: str, nonlinearity: str) -> float:
    fans = dict(zip(("fan_in", "fan_out"), _calculate_fan_in_and_fan_out(tensor), strict=True))
    if mode.lower() not in fans:
        raise ValueError(f"Mode {mode} not supported, please use one of {list(fans)}")
    return calculate_gain(nonlinearity, a) / math.sqrt(fans[mode.lower()] or 1)


def xavier_uniform_(
    tensor: Tensor, gain: float = 1.0, generator: Generator | None = None
) -> Tensor:
    """Draw uniformly, with the variance of ``xavier_normal_``."""
    bound = math.sqrt(3) * _xavier_std(tensor, gain)
    return uniform_(tensor, -bound, bound, generator)


def xavier_normal_(tensor: Tensor, gain: float = 1.0, generator: Generator | None = None) -> Tensor:
    """Draw normally, with variance ``2 * gain**2 / (fan_in + fan_out)``."""
    return normal_(tensor, 0, _xavier_std(tensor, gain), generator)


def kaiming_uniform_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Draw uniformly, with the variance of ``kaiming_normal_``."""
    bound = math.sqrt(3) * _kaiming_std(tensor, a, mode, nonlinearity)
    return uniform_(tensor, -bound, bound, generator)


def kaiming_normal_(
    tensor: Tensor,
    a: float = 0,
    mode: str = "fan_in",
    nonlinearity: str = "leaky_relu",
    generator: Generator | None = None,
) -> Tensor:
    """Draw normally, with variance ``calculate_gain(nonlinearity, a) ** 2`` over the fan."""
    return normal_(tensor, 0, _kaiming_std(tensor, a, mode, nonlinearity), generator)


def trunc_normal_(
    tensor: Tensor,
    mean: float = 0.0,
    std: float = 1.0,
    a: float = -2.0,
    b: float = 2.0,
    generator: Generator | None = None,
) -> Tensor:
    """Draw from the part of a normal distribution that lies in [a, b]."""
    scale = std * math.sqrt(2)
    low, high = (math.erf((bound - mean) / scale) for bound in (a, b))
    if not low < high:
        raise ValueError(f"trunc_normal_: [{a}, {b}] is empty or too far from the mean {mean}")
    levels = tensor.new_empty(tensor.shape, dtype=float64).uniform_(low, high, generator=generator)
    tensor.detach().copy_((levels.erfinv() * scale + mean).clamp(a, b))
    return tensor


def _check_rank(name: str, tensor: Tensor, fits: bool, description: str) -> None:
    if not fits:
        raise ValueError(
            f"{name}: Only tensors with {description} dimensions are supported, not"
            f" {list(tensor.shape)}"
        )


def eye_(tensor: Tensor) -> Tensor:
    """Fill a matrix with ones on the diagonal and zeros elsewhere."""
    _check_rank("eye_", tensor, tensor.ndim == 2, "2")
    tensor.detach().zero_().diagonal().fill_(1)
    return tensor


def dirac_(tensor: Tensor, groups: int = 1) -> Tensor:
    """Fill the weight of a convolution so that it passes on as many channels as it can."""
    _check_rank("dirac_", tensor, 3 <= tensor.ndim <= 5, "3, 4, or 5")
    if len(tensor) % groups:
        raise ValueError(f"dirac_: dim 0 must be divisible by groups: {len(tensor)} by {groups}")
    centres = tensor.detach().zero_()[(..., *[size // 2 for size in tensor.shape[2:]])]
    centres.unflatten(0, (groups, len(tensor) // groups)).diagonal(0, 1, 2).fill_(1)
    return tensor


def orthogonal_(tensor: Tensor, gain: float = 1, generator: Generator | None = None) -> Tensor:
    """Draw a matrix with orthogonal rows or columns of length ``gain``, over ``flatten(1)``."""
    _check_rank("orthogonal_", tensor, tensor.ndim >= 2, "2 or more")
    shape = len(tensor), math.prod(tensor.shape[1:])
    noise = randn(max(shape), min(shape), dtype=float64, device=tensor.device, generator=generator)
    basis, triangle = np.linalg.qr(noise.cpu().numpy())  # on the host, which spares cuSOLVER
    basis *= gain * np.sign(triangle.diagonal())  # without the signs it would not be uniform
    tensor.detach().copy_(
        from_numpy(basis.T if shape[0] < shape[1] else basis).reshape(tensor.shape)
    )
    return tensor


def sparse_(
    tensor: Tensor, sparsity: float, std: float = 0.01, generator: Generator | None = None
) -> Tensor:
    """Draw a matrix normally, then zero the share ``sparsity`` of each column."""
    _check_rank("sparse_", tensor, tensor.ndim == 2, "2")
    ranks = rand(tensor.shape, device=tensor.device, generator=generator).argsort(0)
    normal_(tensor.detach(), 0, std, generator).masked_fill_(
        ranks < math.ceil(sparsity * len(tensor)), 0
    )
    return tensor
