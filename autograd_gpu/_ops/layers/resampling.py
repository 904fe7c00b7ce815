"""Resizing images, one dimension at a time, and trading their pixels for channels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..._backends.types import Shape
from ..._core import autocast
from ..._core.dtypes import DType, accumulator, float32
from ..._core.tensor import Tensor
from ...autograd._abridging import abridged
from ..checks import Ints, check_floating, check_tensors, integers
from ..declare import returns_own
from ..tensors.creation import arange
from ..tensors.formats import contiguous_format
from .filters import antialiasing_weights, neighbours, run_from
from .grid_sampling import affine_grid, grid_sample
from .pooling import adaptive_avg_pool

__all__ = ["affine_grid", "grid_sample", "interpolate", "pixel_shuffle", "pixel_unshuffle"]

# The number of spatial dimensions of each mode that blends neighbours.
_BLENDING = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}
_MODES = ("nearest", "nearest-exact", "area", *_BLENDING)


def _counting(input: Tensor, count: int, offset: float, dtype: DType) -> Tensor:
    return arange(offset, count, dtype=dtype, device=input.device)


def _nearest(input: Tensor, dim: int, count: int, step: float, exact: bool) -> Tensor:
    """``step`` is the distance between two of the ``count`` new samples, in old ones."""
    size = input.shape[dim]
    repeats = count // size
    if repeats * size == count and step == 1 / repeats:  # the gradient is then a plain sum
        copies = input.unsqueeze(dim + 1).expand(
            *input.shape[: dim + 1], repeats, *input.shape[dim + 1 :]
        )
        return copies.clone(memory_format=contiguous_format).flatten(dim, dim + 1)
    # In float32 for every dtype, as in PyTorch: rounding decides between neighbours.
    places = _counting(input, count, 0.5 * exact, float32) * step
    return input.index_select(dim, places.long().clamp_max(size - 1))


def _blend(input: Tensor, dim: int, places: Tensor, weights: Tensor) -> Tensor:
    """``places`` and ``weights`` are ``(taps, count)``. Places beyond an edge read that edge."""
    index = places.long().clamp(0, input.shape[dim] - 1)
    taken = input.index_select(dim, index.flatten()).unflatten(dim, index.shape)
    return (taken * weights[..., *[None] * (input.ndim - 1 - dim)]).sum(dim)


def _interpolated(
    input: Tensor, dim: int, count: int, step: float, cubic: bool, aligned: bool
) -> Tensor:
    centre = 0 if aligned else 0.5
    at = _counting(input, count, centre, input.dtype) * step - centre
    return _blend(input, dim, *neighbours(at if cubic else at.clamp_min(0), cubic))


def _antialiased(input: Tensor, dim: int, count: int, step: float, cubic: bool) -> Tensor:
    """The filter widens with the step, so that every old sample counts."""
    stretch = max(step, 1)
    radius = stretch * (2 if cubic else 1)
    centres = _counting(input, count, 0.5, input.dtype) * step
    places = run_from((centres + (0.5 - radius)).floor().clamp_min(0), 2 * math.ceil(radius) + 1)
    weights = antialiasing_weights((places + 0.5 - centres).abs() / stretch, cubic)
    weights = weights.where(places < input.shape[dim], 0)
    return _blend(input, dim, places, weights / weights.sum(0))


def _for_each_dimension(argument: str, value: Any, input: Tensor) -> list[Any]:
    if not isinstance(value, Sequence):
        return [value] * (input.ndim - 2)
    if len(value) != input.ndim - 2:
        raise ValueError(
            f"interpolate: Input and {argument} must have the same number of spatial dimensions, "
            f"but got {list(input.shape[2:])} and {list(value)}"
        )
    return list(value)


def _target(
    input: Tensor, size: Ints | None, scale_factor: float | Sequence[float] | None, recompute: bool
) -> tuple[Shape, list[float]]:
    """The new size, and the distances between new samples."""
    if (size is None) == (scale_factor is None):
        which = "either" if size is None else "only one of"
        raise ValueError(f"interpolate: {which} size or scale_factor should be defined")
    old = input.shape[2:]
    if size is None:
        factors = [float(each) for each in _for_each_dimension("scale_factor", scale_factor, input)]
        new = tuple(math.floor(n * factor) for n, factor in zip(old, factors, strict=True))
    elif recompute:
        raise ValueError(
            "interpolate: recompute_scale_factor is not meaningful with an explicit size"
        )
    else:
        new = integers("interpolate", _for_each_dimension("size", size, input))
    if min(*old, *new) < 1:
        raise RuntimeError(
            "interpolate: Input and output sizes should be greater than 0, but got "
            f"{list(old)} and {list(new)}"
        )
    if size is None and not recompute:
        return new, [1 / factor for factor in factors]
    return new, [length / count for length, count in zip(old, new, strict=True)]


def _check_mode(input: Tensor, mode: str, align_corners: bool | None, antialias: bool) -> None:
    check_tensors("interpolate", input)
    rank = input.ndim - 2
    if mode not in _MODES or rank not in (1, 2, 3) or _BLENDING.get(mode, rank) != rank:
        raise NotImplementedError(
            f"interpolate: Got {input.ndim}D input and the mode {mode!r}. The modes are linear"
            " (3D), bilinear and bicubic (4D), trilinear (5D), and nearest, nearest-exact and area"
            " (any of those)"
        )
    if align_corners is not None and mode not in _BLENDING:
        raise ValueError(
            "interpolate: align_corners option can only be set with the interpolating modes "
            f"{list(_BLENDING)}, not with {mode!r}"
        )
    if antialias and _BLENDING.get(mode) != 2:
        raise ValueError(
            f"interpolate: Anti-alias option is restricted to bilinear and bicubic, not {mode!r}"
        )


@abridged
@returns_own
def interpolate(
    input: Tensor,
    size: Ints | None = None,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool | None = None,
    recompute_scale_factor: bool | None = None,
    antialias: bool = False,
) -> Tensor:
    """Resize the 1 to 3 dimensions that follow ``(N, C)``, to ``size`` or by ``scale_factor``.

    ``mode`` is ``"nearest"``, ``"nearest-exact"``, ``"area"``, or for the fitting rank
    ``"linear"``, ``"bilinear"``, ``"bicubic"`` or ``"trilinear"``. ``align_corners`` lines up the
    centres of the outer pixels, not their edges. ``recompute_scale_factor`` spaces the samples by
    the ratio of the sizes, not by ``scale_factor``. ``antialias`` blurs an image as it shrinks.

    >>> F.interpolate(torch.tensor([[[0.0, 4.0]]]), 3, mode="linear").tolist()
    [[[0.0, 2.0, 4.0]]]
    """
    _check_mode(input, mode, align_corners, antialias)
    target, steps = _target(input, size, scale_factor, bool(recompute_scale_factor))
    if mode == "area":
        return adaptive_avg_pool(len(target), input, target)
    (input,) = autocast.widened(input)
    if mode in _BLENDING:
        check_floating(f"interpolate in the mode {mode!r}", input)
    result: Tensor = input.to(accumulator(input.dtype)) if mode in _BLENDING else input
    cubic = mode == "bicubic"
    for dim, (count, step) in enumerate(zip(target, steps, strict=True), 2):
        if align_corners:
            step = (input.shape[dim] - 1) / (count - 1) if count > 1 else 0
        elif mode == "nearest" and input.ndim == 4 and count / input.shape[dim] in (1, 2):
            step = input.shape[dim] / count  # here PyTorch overrules the scale factor
        if mode not in _BLENDING:
            result = _nearest(result, dim, count, step, mode == "nearest-exact")
        elif count == input.shape[dim] and (antialias or not cubic):
            continue
        elif antialias:
            result = _antialiased(result, dim, count, step, cubic)
        else:
            result = _interpolated(result, dim, count, step, cubic, bool(align_corners))
    return result.to(input.dtype, copy=result is input).contiguous()


def _check_shuffle(name: str, input: Tensor, factor: int, divisors: Shape) -> None:
    check_tensors(name, input)
    if input.ndim < 3 or factor < 1:
        raise RuntimeError(
            f"{name} expects an input of at least 3 dimensions and a positive factor, but got "
            f"{list(input.shape)} and {factor}"
        )
    if any(size % divisor for size, divisor in zip(input.shape[-3:], divisors, strict=True)):
        raise RuntimeError(
            f"{name} expects channels, height and width to be divisible by {list(divisors)}, but "
            f"got {list(input.shape[-3:])}"
        )


def _rearranged(input: Tensor, split: Shape, order: Shape, merged: Shape) -> Tensor:
    leading = input.shape[:-3]
    moved = input.reshape(math.prod(leading), *split).permute(order)
    return moved.clone(memory_format=contiguous_format).view(*leading, *merged)


@returns_own
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Rearrange ``(..., C * r * r, H, W)`` into ``(..., C, H * r, W * r)``."""
    r = upscale_factor
    _check_shuffle("pixel_shuffle", input, r, (r * r, 1, 1))
    channels, height, width = input.shape[-3] // (r * r), *input.shape[-2:]
    split, merged = (channels, r, r, height, width), (channels, height * r, width * r)
    return _rearranged(input, split, (0, 1, 4, 2, 5, 3), merged)


@returns_own
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of ``pixel_shuffle``."""
    r = downscale_factor
    _check_shuffle("pixel_unshuffle", input, r, (1, r, r))
    channels, height, width = input.shape[-3], input.shape[-2] // r, input.shape[-1] // r
    split, merged = (channels, height, r, width, r), (channels * r * r, height, width)
    return _rearranged(input, split, (0, 1, 3, 5, 2, 4), merged)
