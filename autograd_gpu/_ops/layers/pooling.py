"""The maximum or the mean of each window of an image."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from ..._backends.types import Shape
from ..._backends.windows import Windows
from ..._core import autocast
from ..._core.dtypes import Kind
from ..._core.tensor import Tensor
from ...autograd._abridging import abridged
from ..checks import Ints, check_floating
from .pooling_primitives import (
    _adaptive_avg_pool,
    _adaptive_max_pool,
    _avg_pool,
    _max_pool,
    _max_pool_indices,
)
from .sliding import per_dimension, slide, spatial_size

__all__ = [
    "adaptive_avg_pool1d",
    "adaptive_avg_pool2d",
    "adaptive_avg_pool3d",
    "adaptive_max_pool1d",
    "adaptive_max_pool2d",
    "adaptive_max_pool3d",
    "avg_pool1d",
    "avg_pool2d",
    "avg_pool3d",
    "max_pool1d",
    "max_pool2d",
    "max_pool3d",
]

# None keeps the size of a dimension.
OutputSize = int | Sequence[int | None]
# A tensor, or with ``return_indices`` a pair of them.
Pooled = Any


def _prepared(name: str, input: Tensor, rank: int) -> Tensor:
    if 0 in spatial_size(name, input, rank):
        raise RuntimeError(
            f"{name}: Expected input to have non-zero size for non-batch dimensions, but got "
            f"{list(input.shape)}"
        )
    # PyTorch's autocast pools volumes in float32 on the CPU.
    return autocast.widened(input, on_cpu=True)[0] if rank == 3 and input.is_cpu else input


def _pooling_windows(
    name: str,
    size: Shape,
    kernel_size: Ints,
    stride: Ints | None,
    padding: Ints,
    dilation: Ints,
    ceil_mode: bool,
) -> Windows:
    rank = len(size)
    kernel = per_dimension(name, "kernel_size", kernel_size, rank)
    steps = kernel if stride in (None, (), []) else per_dimension(name, "stride", stride or 0, rank)
    pads = per_dimension(name, "padding", padding, rank, least=0)
    if any(pad > taps // 2 for pad, taps in zip(pads, kernel, strict=True)):
        raise RuntimeError(
            f"{name}: pad should be at most half of the kernel size, but got padding={list(pads)} "
            f"and kernel_size={list(kernel)}"
        )
    gaps = per_dimension(name, "dilation", dilation, rank)
    return slide(name, size, kernel, steps, pads, gaps, ceil_mode)


def _misses_the_image(windows: Windows) -> bool:
    """Whether the taps of some window step over the whole image."""
    return any(
        start % gap >= size
        for size, count, _, step, padding, gap in zip(*windows, strict=True)
        for start in range(-padding, min(count * step - padding, 0), step)
    )


@abridged
def max_pool(
    rank: int,
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None,
    padding: Ints,
    dilation: Ints,
    ceil_mode: bool,
    return_indices: bool,
) -> Pooled:
    """Max pooling in ``rank`` dimensions."""
    name = f"max_pool{rank}d"
    input = _prepared(name, input, rank)
    if input.dtype._kind is not Kind.INTEGER:
        check_floating(name, input)
    size = input._array.shape[-rank:]
    windows = _pooling_windows(name, size, kernel_size, stride, padding, dilation, ceil_mode)
    if _misses_the_image(windows):
        raise RuntimeError(
            f"{name}: with dilation={list(windows.dilation)} and padding={list(windows.padding)}, "
            f"a window holds no element of the input of size {list(size)}"
        )
    result, taps = _max_pool(input, windows)
    return (result, _max_pool_indices(taps, windows)) if return_indices else result


@abridged
def avg_pool(
    rank: int,
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None,
    padding: Ints,
    ceil_mode: bool,
    count_include_pad: bool,
    divisor_override: int | None = None,
) -> Tensor:
    """Average pooling in ``rank`` dimensions."""
    name = f"avg_pool{rank}d"
    input = _prepared(name, input, rank)
    check_floating(name, input)
    if divisor_override == 0:
        raise RuntimeError(f"{name}: divisor must be not zero")
    size = input._array.shape[-rank:]
    windows = _pooling_windows(name, size, kernel_size, stride, padding, 1, ceil_mode)
    return _avg_pool(input, windows, bool(count_include_pad), divisor_override or 0)


def _adaptive_size(name: str, input: Tensor, output_size: OutputSize, rank: int) -> Shape:
    check_floating(name, input)
    if not isinstance(output_size, Sequence):
        return per_dimension(name, "output_size", output_size, rank, least=0)
    if len(output_size) != rank:
        raise RuntimeError(f"{name}: output_size must be {rank} ints, but got {list(output_size)}")
    pairs = zip(output_size, input.shape[-rank:], strict=True)
    wanted = [own if size is None else size for size, own in pairs]
    return per_dimension(name, "output_size", wanted, rank, least=0)


def _even_kernel(input: Tensor, target: Shape) -> Shape | None:
    """The size of the adaptive windows, if they tile the input."""
    pairs = list(zip(input.shape[-len(target) :], target, strict=True))
    if all(count and size % count == 0 for size, count in pairs):
        return tuple(size // count for size, count in pairs)
    return None


@abridged
def adaptive_avg_pool(rank: int, input: Tensor, output_size: OutputSize) -> Tensor:
    """Adaptive average pooling in ``rank`` dimensions."""
    name = f"adaptive_avg_pool{rank}d"
    input = _prepared(name, input, rank)
    target = _adaptive_size(name, input, output_size, rank)
    if target == (1,) * rank:
        return input.mean(tuple(range(-rank, 0)), keepdim=True)
    if kernel := _even_kernel(input, target):
        return avg_pool(rank, input, kernel, None, 0, False, True)
    return _adaptive_avg_pool(input, target, False)


@abridged
def adaptive_max_pool(
    rank: int, input: Tensor, output_size: OutputSize, return_indices: bool
) -> Pooled:
    """Adaptive max pooling in ``rank`` dimensions."""
    name = f"adaptive_max_pool{rank}d"
    input = _prepared(name, input, rank)
    target = _adaptive_size(name, input, output_size, rank)
    if kernel := _even_kernel(input, target):
        return max_pool(rank, input, kernel, None, 0, 1, False, return_indices)
    result, indices = _adaptive_max_pool(input, target)
    return (result, indices) if return_indices else result


def max_pool1d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Pooled:
    """Like ``max_pool2d``, for an input of shape ``([N,] C, L)``."""
    return max_pool(1, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


def max_pool2d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Pooled:
    """The largest element of each window of ``([N,] C, H, W)``. NaN counts as largest.

    ``stride`` defaults to ``kernel_size``. With ``ceil_mode`` the last window may hang over the
    edge. With ``return_indices`` a second result gives the winners' places in the flat planes.

    >>> F.max_pool2d(torch.tensor([[[1.0, 4.0], [3.0, 2.0]]]), 2).tolist()
    [[[4.0]]]
    """
    return max_pool(2, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


def max_pool3d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    dilation: Ints = 1,
    ceil_mode: bool = False,
    return_indices: bool = False,
) -> Pooled:
    """Like ``max_pool2d``, for an input of shape ``([N,] C, D, H, W)``."""
    return max_pool(3, input, kernel_size, stride, padding, dilation, ceil_mode, return_indices)


def avg_pool1d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Tensor:
    """Like ``avg_pool2d``, for an input of shape ``([N,] C, L)``."""
    return avg_pool(1, input, kernel_size, stride, padding, ceil_mode, count_include_pad)


def avg_pool2d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """The mean of each window of ``([N,] C, H, W)``; the windows are those of ``max_pool2d``.

    Padding counts as zeros if ``count_include_pad``. ``divisor_override`` replaces the count.
    """
    options = ceil_mode, count_include_pad, divisor_override
    return avg_pool(2, input, kernel_size, stride, padding, *options)


def avg_pool3d(
    input: Tensor,
    kernel_size: Ints,
    stride: Ints | None = None,
    padding: Ints = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor_override: int | None = None,
) -> Tensor:
    """Like ``avg_pool2d``, for an input of shape ``([N,] C, D, H, W)``."""
    options = ceil_mode, count_include_pad, divisor_override
    return avg_pool(3, input, kernel_size, stride, padding, *options)


def adaptive_avg_pool1d(input: Tensor, output_size: OutputSize) -> Tensor:
    """Like ``adaptive_avg_pool2d``, for an input of shape ``([N,] C, L)``."""
    return adaptive_avg_pool(1, input, output_size)


def adaptive_avg_pool2d(input: Tensor, output_size: OutputSize) -> Tensor:
    """Average ``([N,] C, H, W)`` over evenly spread windows, ``output_size`` in number."""
    return adaptive_avg_pool(2, input, output_size)


def adaptive_avg_pool3d(input: Tensor, output_size: OutputSize) -> Tensor:
    """Like ``adaptive_avg_pool2d``, for an input of shape ``([N,] C, D, H, W)``."""
    return adaptive_avg_pool(3, input, output_size)


def adaptive_max_pool1d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Pooled:
    """Like ``adaptive_max_pool2d``, for an input of shape ``([N,] C, L)``."""
    return adaptive_max_pool(1, input, output_size, return_indices)


def adaptive_max_pool2d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Pooled:
    """Like ``max_pool2d``, over the windows of ``adaptive_avg_pool2d``."""
    return adaptive_max_pool(2, input, output_size, return_indices)


def adaptive_max_pool3d(
    input: Tensor, output_size: OutputSize, return_indices: bool = False
) -> Pooled:
    """Like ``adaptive_max_pool2d``, for an input of shape ``([N,] C, D, H, W)``."""
    return adaptive_max_pool(3, input, output_size, return_indices)
