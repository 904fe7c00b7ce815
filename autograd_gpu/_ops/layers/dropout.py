"""Dropout, of elements and of whole channels."""

from __future__ import annotations

import warnings

from ..._backends.cpu import random as on_cpu
from ..._backends.cuda import random as on_cuda
from ..._backends.types import Shape
from ..._core.dtypes import bool_
from ..._core.structured import primitive
from ..._core.tensor import Tensor
from ...autograd._abridging import abridged
from ..checks import check_floating
from ..declare import Value, pointwise
from ..random.generator import draw, with_state

__all__ = ["dropout", "dropout1d", "dropout2d", "dropout3d"]


@pointwise(node="NativeDropoutBackward0", input=lambda grad, mask, scale: grad * mask * scale)
def _dropout(input: Value, mask: Value, scale: Value) -> Value:
    return input * mask * scale


_native_dropout = primitive(
    cuda=on_cuda.native_dropout, results=("result", "mask"), writes=("state",)
)(on_cpu.native_dropout)


@_native_dropout.gradient("input")
def _native_dropout_gradient(grad: Tensor, mask: Tensor, scale: float) -> Tensor:
    return _dropout(grad, mask, scale)


@abridged
def _drop_at_once(input: Tensor, state: Tensor, p: float, scale: float) -> Tensor:
    return _native_dropout(input, state, 1 - p, scale)[0]


def drop(
    name: str, input: Tensor, mask_shape: Shape, p: float, training: bool, inplace: bool
) -> Tensor:
    if not 0 <= p <= 1:
        raise ValueError(f"{name}: dropout probability has to be between 0 and 1, but got {p}")
    if not training or p == 0:
        return input
    check_floating(name, input)
    scale = 1 / (1 - p) if p < 1 else 0.0
    is_plain = mask_shape == input._array.shape and input.itemsize <= 4 and input.is_contiguous()
    if input.is_cuda and is_plain and not inplace:  # one kernel, which never reads the mask back
        return with_state(
            "dropout", input._device, None, lambda state: _drop_at_once(input, state, p, scale)
        )
    kept = draw(name, "bernoulli", mask_shape, bool_, input.device, None, 1 - p)
    return (_dropout.inplace if inplace else _dropout)(input, kept, scale)


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In training, zero each element with probability ``p`` and divide the rest by ``1 - p``."""
    return drop("dropout", input, input.shape, p, training, inplace)


def _per_channel(name: str, input: Tensor, spatial: int, batched: bool) -> Shape:
    """The shape of a mask with one element for each channel of each example."""
    leading = 1 + batched
    expected = f"a {spatial + 1}D or {spatial + 2}D input, but got shape {list(input.shape)}"
    if input.ndim - spatial not in (1, 2):
        if spatial == 1 or input.ndim < leading:
            raise RuntimeError(f"{name}: Expected {expected}")
        warnings.warn(f"{name}: Expected {expected}. This is deprecated.", stacklevel=3)
    return (*input.shape[:leading], *[1] * (input.ndim - leading))


def dropout1d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """``dropout`` of whole channels of an input of shape ``(N, C, L)`` or ``(C, L)``."""
    shape = _per_channel("dropout1d", input, 1, batched=input.ndim == 3)
    return drop("dropout1d", input, shape, p, training, inplace)


def dropout2d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """``dropout`` of whole channels of an input of shape ``(N, C, H, W)``."""
    if input.ndim == 3:
        warnings.warn(
            "dropout2d: Received a 3D input, which is read as (N, C, L). Use dropout1d for that.",
            stacklevel=2,
        )
    shape = _per_channel("dropout2d", input, 2, batched=True)
    return drop("dropout2d", input, shape, p, training, inplace)


def dropout3d(
    input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False
) -> Tensor:
    """``dropout`` of whole channels, for the shapes ``(N, C, D, H, W)`` and ``(C, D, H, W)``."""
    shape = _per_channel("dropout3d", input, 3, batched=input.ndim == 5)
    return drop("dropout3d", input, shape, p, training, inplace)
