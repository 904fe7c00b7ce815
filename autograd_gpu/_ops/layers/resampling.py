"""Resizing images, and trading their pixels for channels."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..._backends.cuda.resampling import Resizing
from ..._backends.types import Shape
from ..._core import autocast
from ..._core.tensor import Tensor
from ...autograd._abridging import abridged
from ..checks import Ints, check_floating, check_tensors, integers
from ..declare import returns_own
from ..tensors.formats import channels_last, channels_last_3d, contiguous_format
from .grid_sampling import affine_grid, grid_sample
from .pooling import adaptive_avg_pool
from .resizing import blended, nearest

__all__ = ["affine_grid", "grid_sample", "interpolate", "pixel_shuffle", "pixel_unshuffle"]

# The number of spatial dimensions of each mode that blends neighbours.
_BLENDING = {"linear": 1, "bilinear": 2, "bicubic": 2, "trilinear": 3}
_MODES = ("nearest", "nearest-exact", "area", *_BLENDING)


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


def _overrules_factor(input: Tensor, target: Shape) -> bool:
    """Whether PyTorch's nearest neighbours ignore the factor where a length stays or doubles."""
    is_channels_last = any(map(input.is_contiguous, (channels_last, channels_last_3d)))
    return (is_channels_last and input.shape[1] > 3) or (input.ndim == 4 and sum(target) <= 128)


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
    cubic, resizings = mode == "bicubic", []
    for dim, (old, new, step) in enumerate(zip(input.shape[2:], target, steps, strict=True), 2):
        if align_corners:
            step = (old - 1) / (new - 1) if new > 1 else 0.0
        elif mode == "nearest" and new / old in (1, 2) and _overrules_factor(input, target):
            step = old / new
        # As in PyTorch, these filters leave a dimension alone if its length stays.
        if mode not in _BLENDING or new != old or (cubic and not antialias):
            corners = bool(align_corners) and not antialias
            resizings.append(Resizing(dim, old, new, step, cubic, bool(antialias), corners))
    if mode not in _BLENDING:
        (input,) = autocast.widened(input)
        return nearest(input, resizings, mode == "nearest-exact")
    check_floating(f"interpolate in the mode {mode!r}", input)
    return blended(input, resizings, autocast.widened_dtype(input))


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


@abridged
@returns_own
def pixel_shuffle(input: Tensor, upscale_factor: int) -> Tensor:
    """Rearrange ``(..., C * r * r, H, W)`` into ``(..., C, H * r, W * r)``."""
    r = upscale_factor
    _check_shuffle("pixel_shuffle", input, r, (r * r, 1, 1))
    channels, height, width = input.shape[-3] // (r * r), *input.shape[-2:]
    split, merged = (channels, r, r, height, width), (channels, height * r, width * r)
    return _rearranged(input, split, (0, 1, 4, 2, 5, 3), merged)


@abridged
@returns_own
def pixel_unshuffle(input: Tensor, downscale_factor: int) -> Tensor:
    """The inverse of ``pixel_shuffle``."""
    r = downscale_factor
    _check_shuffle("pixel_unshuffle", input, r, (1, r, r))
    channels, height, width = input.shape[-3], input.shape[-2] // r, input.shape[-1] // r
    split, merged = (channels, height, r, width, r), (channels * r * r, height, width)
    return _rearranged(input, split, (0, 1, 3, 5, 2, 4), merged)
