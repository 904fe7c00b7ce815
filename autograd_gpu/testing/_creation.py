"""``make_tensor``."""

from __future__ import annotations

import math

from .._core.devices import DeviceLike
from .._core.dtypes import DType, bool_
from .._core.tensor import Tensor
from .._ops.checks import Ints, new_shape
from .._ops.tensors import formats
from .._ops.tensors.creation import empty
from .._ops.tensors.introspection import finfo, iinfo


def _bounds(dtype: DType, low: float | None, high: float | None) -> tuple[float, float]:
    """The range to draw from, cut down to what ``dtype`` holds."""
    lowest: float
    highest: float
    if dtype._differentiable:
        lowest, highest, default_high = finfo(dtype).min, finfo(dtype).max, 9
    elif dtype is bool_:
        lowest, highest, default_high = 0, 2, 2
    else:
        lowest, highest, default_high = iinfo(dtype).min, iinfo(dtype).max + 1, 10
    low, high = max(-9, lowest) if low is None else low, default_high if high is None else high
    if not low < high:
        raise ValueError(f"make_tensor: `low` must be less than `high`, but got {low} and {high}")
    if high <= lowest or low >= highest:
        raise ValueError(
            f"make_tensor: the interval [{low}, {high}) is outside that of {dtype}, which is "
            f"[{lowest}, {highest})"
        )
    return max(low, lowest), min(high, highest)


def make_tensor(
    *shape: Ints,
    dtype: DType,
    device: DeviceLike,
    low: float | None = None,
    high: float | None = None,
    requires_grad: bool = False,
    noncontiguous: bool = False,
    exclude_zero: bool = False,
    memory_format: formats.memory_format | None = None,
) -> Tensor:
    """A tensor that is uniform on [low, high): by default from -9 to 9, where the dtype allows.

    ``exclude_zero`` replaces zeros by the smallest positive value. ``noncontiguous`` leaves gaps
    between the elements.
    """
    if noncontiguous and memory_format is not None:
        raise ValueError("make_tensor: `noncontiguous` and `memory_format` are mutually exclusive")
    if requires_grad and not dtype._differentiable:
        raise ValueError(f"make_tensor: `requires_grad=True` is not supported for {dtype}")
    low, high = _bounds(dtype, low, high)
    sizes = new_shape("make_tensor", shape)
    if noncontiguous and math.prod(sizes) > 1:
        result = empty(*sizes, 2, dtype=dtype, device=device)[..., 0].detach()
    else:
        format = memory_format or formats.contiguous_format
        result = empty(sizes, dtype=dtype, device=device, memory_format=format)
    if dtype._differentiable:
        result.uniform_(low, high)
    else:
        result.random_(math.ceil(low), math.ceil(high))
    if exclude_zero:
        result.masked_fill_(result == 0, finfo(dtype).tiny if dtype._differentiable else 1)
    return result.requires_grad_(requires_grad)
