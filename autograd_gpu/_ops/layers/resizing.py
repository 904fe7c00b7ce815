"""Resizing the last dimensions of a tensor."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..._backends.cuda import resampling as kernels
from ..._backends.cuda.remapping import Remapping
from ..._backends.cuda.resampling import Resizing
from ..._core.dtypes import DType, accumulator, float32
from ..._core.structured import gpu_primitive
from ..._core.tensor import Tensor
from ..tensors.creation import arange
from ..tensors.formats import contiguous_format
from .filters import antialiasing_weights, neighbours, run_from
from .remapping import remap


def _counting(input: Tensor, count: int, offset: float, dtype: DType) -> Tensor:
    return arange(offset, count, dtype=dtype, device=input.device)


def _only_repeats(how: Resizing) -> bool:
    repeats, rest = divmod(how.new_length, how.old_length)
    return not rest and how.step == 1 / repeats


def nearest(input: Tensor, resizings: Sequence[Resizing], exact: bool) -> Tensor:
    """A new, contiguous tensor. There is a resizing for each of the last dimensions."""
    if input.is_cuda and input.numel() and not all(map(_only_repeats, resizings)):
        _, old, new, steps, *_ = zip(*resizings, strict=True)
        remapping = Remapping("NEAREST_EXACT" if exact else "NEAREST", old, new, steps)
        if remapping.has_few_readers:
            return remap(input, remapping, False)
    for how in resizings:
        if not _only_repeats(how):
            # In float32 for every dtype, as in PyTorch: rounding decides between neighbours.
            places = _counting(input, how.new_length, 0.5 * exact, float32) * how.step
            input = input.index_select(how.dim, places.long().clamp_max(how.old_length - 1))
    if not (repeated := [*filter(_only_repeats, resizings)]):
        return input.contiguous()
    # One copy serves all the others, and its gradient is a plain sum.
    shape, sizes = list(input.shape), list(input.shape)
    for how in reversed(repeated):
        input, shape[how.dim] = input.unsqueeze(how.dim + 1), how.new_length
        sizes.insert(how.dim + 1, how.new_length // how.old_length)
    return input.expand(sizes).clone(memory_format=contiguous_format).view(shape)


def _blend(input: Tensor, dim: int, places: Tensor, weights: Tensor) -> Tensor:
    """``places`` and ``weights`` are ``(taps, count)``. Places beyond an edge read that edge."""
    index = places.long().clamp(0, input.shape[dim] - 1)
    taken = input.index_select(dim, index.flatten()).unflatten(dim, index.shape)
    return (taken * weights[..., *[None] * (input.ndim - 1 - dim)]).sum(dim)


def _interpolated(input: Tensor, how: Resizing) -> Tensor:
    centre = 0 if how.align_corners else 0.5
    at = _counting(input, how.new_length, centre, input.dtype) * how.step - centre
    return _blend(input, how.dim, *neighbours(at if how.cubic else at.clamp_min(0), how.cubic))


def _antialiased(input: Tensor, how: Resizing) -> Tensor:
    """The filter widens with the step, so that every old sample counts."""
    stretch = max(how.step, 1)
    radius = stretch * (2 if how.cubic else 1)
    centres = _counting(input, how.new_length, 0.5, input.dtype) * how.step
    places = run_from((centres + (0.5 - radius)).floor().clamp_min(0), 2 * math.ceil(radius) + 1)
    weights = antialiasing_weights((places + 0.5 - centres).abs() / stretch, how.cubic)
    weights = weights.where(places < how.old_length, 0)
    return _blend(input, how.dim, places, weights / weights.sum(0))


_resample = gpu_primitive("resample")(kernels.resample)


@_resample.gradient("input")
def _resample_gradient(
    grad: Tensor, input_dtype: DType, resizings: tuple[Resizing, ...], transposed: bool
) -> Tensor:
    return _resample(grad, resizings, not transposed, input_dtype)


def blended(input: Tensor, resizings: Sequence[Resizing], dtype: DType) -> Tensor:
    """A new, contiguous tensor of ``dtype``. Half types are rounded once, at the end."""
    if not resizings:
        return input.to(dtype, copy=True).contiguous()
    if input.is_cuda:
        return _resample(input, tuple(resizings), False, dtype)
    input = input.to(accumulator(dtype))
    for how in resizings:
        input = (_antialiased if how.antialias else _interpolated)(input, how)
    return input.to(dtype).contiguous()
