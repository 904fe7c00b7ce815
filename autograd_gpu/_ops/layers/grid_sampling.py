"""Reading an image at any coordinates."""

from __future__ import annotations

import functools
import math
import operator
import warnings
from collections.abc import Callable, Sequence

from ..._backends import determinism
from ..._backends.cuda import grid_sampling as kernels
from ..._backends.cuda.grid_sampling import PADDING_MODES, Reading
from ..._backends.types import Shape
from ..._core import autocast
from ..._core.dtypes import accumulator
from ..._core.history import is_differentiated
from ..._core.state import local
from ..._core.structured import gpu_primitive
from ..._core.tensor import Tensor
from ..checks import check_alike, check_floating, check_tensors, integers
from ..declare import returns_own, set_aside
from ..recomputing import gradients_through
from ..tensors.creation import arange
from ..tensors.formats import contiguous_format
from .filters import neighbours

_TAPS = {"bilinear": 2, "nearest": 1, "bicubic": 4}  # along each axis


def _aligned(name: str, align_corners: bool | None) -> bool:
    if align_corners is None:
        warnings.warn(
            f"{name} defaults to align_corners=False, though old code assumes True. Pass it to "
            "silence this warning.",
            stacklevel=3,
        )
    return bool(align_corners)


def _bring_inside(at: Tensor, size: int, padding_mode: str, aligned: bool) -> Tensor:
    if padding_mode == "zeros":
        return at
    edge, length = (0.0, size - 1) if aligned else (-0.5, size)
    if padding_mode == "reflection" and length:
        phase = (at - edge).remainder(2 * length)
        at = edge + phase.where(phase < length, 2 * length - phase)
    # Unlike clamp, this gives a point on the border no gradient.
    return at.where(at > 0, 0).where(at < size - 1, size - 1)


def _taps(
    unit: Tensor, size: int, mode: str, padding_mode: str, aligned: bool
) -> tuple[Tensor, Tensor]:
    """Along one axis, the pixels that each point reads and their weights, in a new dimension 0."""
    at = (unit + 1) / 2 * (size - 1) if aligned else ((unit + 1) * size - 1) / 2
    if mode == "bicubic":
        pixels, weights = neighbours(at, cubic=True)
        return _bring_inside(pixels, size, padding_mode, aligned), weights
    at = _bring_inside(at, size, padding_mode, aligned)
    if mode == "bilinear":
        return neighbours(at, cubic=False)
    nearest = at.round().unsqueeze(0)
    # The weights are ones that hand the grid a gradient of zero.
    return nearest.detach(), nearest - nearest.detach() + 1


def _across_axes(combine: Callable[[Tensor, Tensor], Tensor], per_axis: list[Tensor]) -> Tensor:
    """From ``(taps, N, points)`` for each axis to ``(N, 1, combinations of taps, points)``."""
    spread = [each[:, *[None] * axis] for axis, each in enumerate(per_axis)]
    return functools.reduce(combine, spread).flatten(0, -3).transpose(0, 1).unsqueeze(1)


def _corners(grid: Tensor, shape: Shape, how: Reading) -> tuple[Tensor, Tensor, Tensor]:
    """For an input of that shape: places in its planes, their weights, and which are inside."""
    units = grid.to(accumulator(grid.dtype)).flatten(1, -2).unbind(-1)
    places, weights, inside = [], [], []
    for axis, (unit, size) in enumerate(zip(units, reversed(shape), strict=False)):
        pixels, factors = _taps(unit, size, *how)
        inside.append((pixels >= 0) & (pixels < size))
        places.append(pixels.where(inside[-1], 0).long() * math.prod(shape[len(shape) - axis :]))
        weights.append(factors.where(inside[-1], 0))
    index = _across_axes(operator.add, places).flatten(2).expand(-1, shape[1], -1)
    return index, _across_axes(operator.mul, weights), _across_axes(operator.and_, inside)


def _in_tensor_ops(input: Tensor, grid: Tensor, how: Reading) -> Tensor:
    index, weights, inside = _corners(grid, input.shape, how)
    values = input.to(weights.dtype).flatten(2).gather(2, index).unflatten(2, weights.shape[2:])
    result: Tensor = (values.where(inside, 0) * weights).sum(2)
    return result.view(*input.shape[:2], *grid.shape[1:-1]).to(input.dtype)


_on_gpu = gpu_primitive("grid_sample")(kernels.forward)
_backward_input = gpu_primitive("grid_sample_backward_input")(kernels.backward_input)
_backward_grid = gpu_primitive("grid_sample_backward_grid")(kernels.backward_grid)


@_on_gpu.gradient("input")
def _input_gradient(grad: Tensor, grid: Tensor, input_shape: Shape, how: Reading) -> Tensor:
    index, weights, inside = _corners(grid, input_shape, how)
    terms = (grad.flatten(2).unsqueeze(2) * weights).where(inside, 0).flatten(2)
    planes = terms.new_zeros(*input_shape[:2], math.prod(input_shape[2:]))
    return planes.scatter_add_(2, index, terms).view(input_shape)


@_on_gpu.gradient("grid")
def _grid_gradient(grad: Tensor, input: Tensor, grid: Tensor, how: Reading) -> Tensor | None:
    sample = functools.partial(_in_tensor_ops, how=how)
    return gradients_through(sample, (input, grid), (False, True), grad)[1]


def _fused_input_gradient(grad: Tensor, grid: Tensor, input_shape: Shape, how: Reading) -> Tensor:
    rule = _input_gradient if determinism.is_required() else _backward_input
    return rule(grad, grid, input_shape, how)


def _fused_grid_gradient(grad: Tensor, input: Tensor, grid: Tensor, how: Reading) -> Tensor:
    if how.mode == "nearest":
        return grid.new_zeros(grid.shape)
    shares = _backward_grid(grad, input, grid, how)
    return shares[0] if len(shares) == 1 else shares.sum(0)


_on_gpu.fused_gradient("input", _fused_input_gradient)
_on_gpu.fused_gradient("grid", _fused_grid_gradient)


def _suits_kernels(input: Tensor, grid: Tensor, mode: str) -> bool:
    """Not if they need a copy of the input that is larger than what tensor ops gather from it."""
    if not (input.is_cuda and input.numel() and grid.numel()) or local.state.duals is not None:
        return False
    is_copied = is_differentiated(grid) or not input.is_contiguous()
    points, pixels = math.prod(grid.shape[1:-1]), math.prod(input.shape[2:])
    return not is_copied or pixels <= points * _TAPS[mode] ** (input.ndim - 2)


def _check_sampling(input: Tensor, grid: Tensor, mode: str, padding_mode: str) -> None:
    for argument, value, choices in (
        ("mode", mode, tuple(_TAPS)),
        ("padding_mode", padding_mode, PADDING_MODES),
    ):
        if value not in choices:
            raise ValueError(f"grid_sample: expected {argument} to be in {choices}, got {value!r}")
    check_floating("grid_sample", input)
    check_alike("grid_sample", input, grid)
    rank = input.ndim - 2
    if (
        rank not in (2, 3)
        or grid.ndim != input.ndim
        or (grid.shape[0], grid.shape[-1]) != (len(input), rank)
        or 0 in input.shape[2:]
    ):
        raise RuntimeError(
            "grid_sample: expected a non-empty input (N, C, H, W) with a grid (N, H', W', 2), or "
            f"their 5D forms, but got sizes {list(input.shape)} and {list(grid.shape)}"
        )
    if mode == "bicubic" and rank == 3:
        raise RuntimeError("grid_sample: bicubic interpolation only supports 4D input")


@returns_own
def grid_sample(
    input: Tensor,
    grid: Tensor,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool | None = None,
) -> Tensor:
    """Read ``(N, C, [D,] H, W)`` at the points ``(x, y[, z])`` in the last dimension of ``grid``.

    -1 and 1 are the centres of the outer pixels if ``align_corners``, and otherwise their outer
    edges. ``mode`` is ``"bilinear"``, ``"nearest"`` or ``"bicubic"``. ``padding_mode`` says what
    lies outside: ``"zeros"``, the ``"border"`` or a ``"reflection"``.
    """
    input, grid = autocast.widened(input, grid, on_cpu=True)
    _check_sampling(input, grid, mode, padding_mode)
    how = Reading(mode, padding_mode, _aligned("grid_sample", align_corners))
    if not _suits_kernels(input, grid, mode):
        return _in_tensor_ops(input, grid, how)
    if is_differentiated(grid):  # that gradient reads the input, which may yet be changed in place
        input = input.clone(memory_format=contiguous_format)
    return _on_gpu(input, set_aside(grid, input), how)


def affine_grid(theta: Tensor, size: Sequence[int], align_corners: bool | None = None) -> Tensor:
    """The grid with which ``grid_sample`` applies the affine maps ``theta`` to get a ``size``.

    ``theta`` is ``(N, 2, 3)`` for a ``size`` of ``(N, C, H, W)``, and ``(N, 3, 4)`` for volumes.
    """
    check_tensors("affine_grid", theta)
    shape = integers("affine_grid", (size,))
    rank = len(shape) - 2
    if rank not in (2, 3):
        raise NotImplementedError(f"affine_grid only supports 4D and 5D sizes, got {list(shape)}")
    if not theta.is_floating_point() or theta.shape[1:] != (rank, rank + 1) or min(shape) < 1:
        raise ValueError(
            f"affine_grid: Expected floating point matrices of shape Nx{rank}x{rank + 1} and a "
            f"positive size, but got {theta.dtype} of shape {list(theta.shape)} and {list(shape)}"
        )
    if len(theta) != shape[0]:
        raise RuntimeError(f"affine_grid: got {len(theta)} matrices for a batch of {shape[0]}")
    aligned, wide = _aligned("affine_grid", align_corners), accumulator(theta.dtype)
    *columns, grid = theta.to(wide)[:, *[None] * rank].unbind(-1)
    for axis, (column, length) in enumerate(zip(columns, reversed(shape), strict=False)):
        centres = arange(1 - length, length, 2, dtype=wide, device=theta.device)
        units = centres / max(length - aligned, 1)
        grid = grid + column * units.view(length, *[1] * (axis + 1))
    return grid.to(theta.dtype)
