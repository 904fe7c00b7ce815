"""Dropout."""

from __future__ import annotations

from ..._backends.types import Shape
from ..._core.dtypes import bool_
from ..._core.tensor import Tensor
from ..checks import check_floating
from ..declare import Value, pointwise
from ..random.generator import draw

__all__ = ["dropout"]


@pointwise(node="NativeDropoutBackward0", input=lambda grad, mask, scale: grad * mask * scale)
def _dropout(input: Value, mask: Value, scale: Value) -> Value:
    return input * mask * scale


def drop(
    name: str, input: Tensor, mask_shape: Shape, p: float, training: bool, inplace: bool
) -> Tensor:
    if not 0 <= p <= 1:
        raise ValueError(f"{name}: dropout probability has to be between 0 and 1, but got {p}")
    if not training or p == 0:
        return input
    check_floating(name, input)
    kept = draw(name, "bernoulli", mask_shape, bool_, input.device, None, 1 - p)
    return (_dropout.inplace if inplace else _dropout)(input, kept, 1 / (1 - p) if p < 1 else 0.0)


def dropout(input: Tensor, p: float = 0.5, training: bool = True, inplace: bool = False) -> Tensor:
    """In training, zero each element with probability ``p`` and divide the rest by ``1 - p``."""
    return drop("dropout", input, input.shape, p, training, inplace)
