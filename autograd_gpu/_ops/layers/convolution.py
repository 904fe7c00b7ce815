"""Convolution, its transpose, and the windows that it multiplies (``unfold`` and ``fold``).

A convolution is linear in its input and in its weight. So it and its two gradients are three
primitives whose gradients are each other, to any order, and only their arguments are saved.
"""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from ..._backends.cpu import convolution as products
from ..._backends.cpu.arrays import widen
from ..._backends.cpu.windows import col2im, im2col
from ..._backends.cuda import columns as gpu_columns
from ..._backends.cuda import convolution as kernels
from ..._backends.types import Array, Shape
from ..._backends.windows import Windows, spans
from ..._core import autocast
from ..._core.structured import primitive
from ..._core.tensor import Tensor
from ...autograd._abridging import abridged
from ..checks import Ints, check_alike, check_tensors
from ..declare import returns_own
from ..pointwise.complex_numbers import view_as_complex
from ..shapes.joining import stack
from .sliding import per_dimension, slide, spatial_size

__all__ = [
    "conv1d",
    "conv2d",
    "conv3d",
    "conv_transpose1d",
    "conv_transpose2d",
    "conv_transpose3d",
    "fold",
    "unfold",
]


@primitive(cuda=kernels.forward)
def _convolution(
    input: Array, weight: Array, bias: Array | None, windows: Windows, groups: int
) -> Array:
    return products.forward(input, weight, bias, windows, groups)


@primitive(cuda=kernels.backward_input)
def _convolution_backward_input(grad: Array, weight: Array, windows: Windows, groups: int) -> Array:
    return products.backward_input(grad, weight, windows, groups)


@primitive(cuda=kernels.backward_weight)
def _convolution_backward_weight(grad: Array, input: Array, windows: Windows, groups: int) -> Array:
    return products.backward_weight(grad, input, windows, groups)


@_convolution.gradient("input")
def _input_gradient(grad: Tensor, weight: Tensor, windows: Windows, groups: int) -> Tensor:
    return _convolution_backward_input(grad, weight, windows, groups)


@_convolution.gradient("weight")
def _weight_gradient(grad: Tensor, input: Tensor, windows: Windows, groups: int) -> Tensor:
    return _convolution_backward_weight(grad, input, windows, groups)


@_convolution.gradient("bias")
def _bias_gradient(grad: Tensor) -> Tensor:
    return grad.sum((0, *range(2, grad.ndim)))


# In these four rules ``outer`` is the incoming gradient, and ``grad`` the primitive's argument.


@_convolution_backward_input.gradient("grad")
def _grad_by_input(outer: Tensor, weight: Tensor, windows: Windows, groups: int) -> Tensor:
    return _convolution(outer, weight, None, windows, groups)


@_convolution_backward_input.gradient("weight")
def _weight_by_input(outer: Tensor, grad: Tensor, windows: Windows, groups: int) -> Tensor:
    return _convolution_backward_weight(grad, outer, windows, groups)


@_convolution_backward_weight.gradient("grad")
def _grad_by_weight(outer: Tensor, input: Tensor, windows: Windows, groups: int) -> Tensor:
    return _convolution(input, outer, None, windows, groups)


@_convolution_backward_weight.gradient("input")
def _input_by_weight(outer: Tensor, grad: Tensor, windows: Windows, groups: int) -> Tensor:
    return _convolution_backward_input(grad, outer, windows, groups)


def _check_operands(
    name: str, input: Tensor, weight: Tensor, bias: Tensor | None, groups: int, transposed: bool
) -> None:
    """``input`` has a batch dimension here."""
    check_alike(name, input, weight, bias)
    if groups < 1:
        raise RuntimeError(f"{name}: non-positive groups is not supported, got {groups}")
    shape = weight._array.shape
    if len(shape) != input.ndim or 0 in shape[2:] or shape[0] < groups or shape[0] % groups:
        raise RuntimeError(
            f"{name}: Given groups={groups}, expected a {input.ndim}D weight with a non-empty "
            f"kernel and a positive multiple of {groups} at dimension 0, but got weight of size "
            f"{list(shape)}"
        )
    inputs, outputs = (shape[0], shape[1] * groups)[:: 1 if transposed else -1]
    if input.shape[1] != inputs:
        raise RuntimeError(
            f"{name}: Given groups={groups}, weight of size {list(shape)}, expected input"
            f"{list(input.shape)} to have {inputs} channels, but got {input.shape[1]} channels "
            "instead"
        )
    if bias is not None and bias.shape != (outputs,):
        raise RuntimeError(
            f"{name}: expected bias to be 1-dimensional with {outputs} elements, but got bias of "
            f"size {list(bias.shape)} instead"
        )


def _bilinear(product: Callable[[Tensor, Tensor], Tensor], input: Tensor, weight: Tensor) -> Tensor:
    """Extend a product of real tensors to complex ones."""
    if not input.is_complex():
        return product(input, weight)
    real = product(input.real, weight.real) - product(input.imag, weight.imag)
    imag = product(input.real, weight.imag) + product(input.imag, weight.real)
    return view_as_complex(stack([real, imag], -1))


def _shifted(result: Tensor, bias: Tensor | None) -> Tensor:
    return result if bias is None else result + bias.view(-1, *[1] * (result.ndim - 2))


def _padded_windows(
    name: str, size: Shape, kernel: Shape, stride: Shape, padding: Ints | str, dilation: Shape
) -> Windows:
    if padding == "same":
        if max(stride) > 1:
            raise RuntimeError(f"{name}: padding='same' is not supported for strided convolutions")
        before = tuple((span - 1) // 2 for span in spans(kernel, dilation))
        return Windows(size, size, kernel, stride, before, dilation)
    if isinstance(padding, str):
        if padding != "valid":
            raise RuntimeError(f"{name}: Invalid padding string: {padding!r}; use same or valid")
        padding = 0
    pads = per_dimension(name, "padding", padding, len(size), least=0)
    return slide(name, size, kernel, stride, pads, dilation)


@abridged
def convolve(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints | str,
    dilation: Ints,
    groups: int,
) -> Tensor:
    """Convolution in ``rank`` dimensions."""
    name = f"conv{rank}d"
    size = spatial_size(name, input, rank)
    if input.ndim == rank + 1:
        batch = input.unsqueeze(0)
        return convolve(rank, batch, weight, bias, stride, padding, dilation, groups).squeeze(0)
    input, weight, bias = autocast.lowered(input, weight, bias)
    _check_operands(name, input, weight, bias, groups, transposed=False)
    steps = per_dimension(name, "stride", stride, rank)
    gaps = per_dimension(name, "dilation", dilation, rank)
    windows = _padded_windows(name, size, weight._array.shape[2:], steps, padding, gaps)
    if not input.is_complex():
        return _convolution(input, weight, bias, windows, groups)
    result = _bilinear(lambda x, w: _convolution(x, w, None, windows, groups), input, weight)
    return _shifted(result, bias)


def transposed_size(
    size: Shape, kernel: Shape, stride: Shape, padding: Shape, dilation: Shape
) -> Shape:
    """The smallest image that a convolution would take to ``size``."""
    columns = zip(size, spans(kernel, dilation), stride, padding, strict=True)
    return tuple((length - 1) * step + span - 2 * pad for length, span, step, pad in columns)


@abridged
def convolve_transposed(
    rank: int,
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    stride: Ints,
    padding: Ints,
    output_padding: Ints,
    groups: int,
    dilation: Ints,
) -> Tensor:
    """Transposed convolution in ``rank`` dimensions."""
    name = f"conv_transpose{rank}d"
    size = spatial_size(name, input, rank)
    batched = input.ndim == rank + 2
    input, weight, bias = autocast.lowered(input if batched else input.unsqueeze(0), weight, bias)
    _check_operands(name, input, weight, bias, groups, transposed=True)
    steps = per_dimension(name, "stride", stride, rank)
    gaps = per_dimension(name, "dilation", dilation, rank)
    pads = per_dimension(name, "padding", padding, rank, least=0)
    extra = per_dimension(name, "output_padding", output_padding, rank, least=0)
    if any(more >= max(step, gap) for more, step, gap in zip(extra, steps, gaps, strict=True)):
        raise RuntimeError(
            f"{name}: output padding must be smaller than either stride or dilation, but got "
            f"output_padding={list(extra)}, stride={list(steps)} and dilation={list(gaps)}"
        )
    geometry = weight._array.shape[2:], steps, pads, gaps
    target = tuple(map(sum, zip(transposed_size(size, *geometry), extra, strict=True)))
    if min(size + target) < (1 if len(input) else 0):
        raise RuntimeError(
            f"{name}: Output size is too small: an input of size {list(size)} gives {list(target)}"
        )
    windows = Windows(target, size, *geometry)
    result = _bilinear(
        lambda x, w: _convolution_backward_input(x, w, windows, groups), input, weight
    )
    result = _shifted(result, bias)
    return result if batched else result.squeeze(0)


@returns_own
def conv1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Tensor:
    """Like ``conv2d``, for an input of shape ``([N,] C, L)``.

    >>> F.conv1d(torch.tensor([[1.0, 2.0, 4.0]]), torch.tensor([[[-1.0, 1.0]]])).tolist()
    [[1.0, 2.0]]
    """
    return convolve(1, input, weight, bias, stride, padding, dilation, groups)


@returns_own
def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Tensor:
    """Cross-correlate ``([N,] C, H, W)`` with filters of shape ``(out, C / groups, kH, kW)``.

    ``padding`` counts the zeros on each side. It may also be ``"valid"`` for none, or ``"same"``
    for as many as keep the size.
    """
    return convolve(2, input, weight, bias, stride, padding, dilation, groups)


@returns_own
def conv3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints | str = 0,
    dilation: Ints = 1,
    groups: int = 1,
) -> Tensor:
    """Like ``conv2d``, for an input of shape ``([N,] C, D, H, W)``."""
    return convolve(3, input, weight, bias, stride, padding, dilation, groups)


@returns_own
def conv_transpose1d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
) -> Tensor:
    """Like ``conv_transpose2d``, for an input of shape ``([N,] C, L)``."""
    options = stride, padding, output_padding, groups, dilation
    return convolve_transposed(1, input, weight, bias, *options)


@returns_own
def conv_transpose2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
) -> Tensor:
    """The transpose of ``conv2d``, with a weight of shape ``(C, out / groups, kH, kW)``.

    A strided convolution takes several sizes to one; ``output_padding`` chooses between them.
    """
    options = stride, padding, output_padding, groups, dilation
    return convolve_transposed(2, input, weight, bias, *options)


@returns_own
def conv_transpose3d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Ints = 1,
    padding: Ints = 0,
    output_padding: Ints = 0,
    groups: int = 1,
    dilation: Ints = 1,
) -> Tensor:
    """Like ``conv_transpose2d``, for an input of shape ``([N,] C, D, H, W)``."""
    options = stride, padding, output_padding, groups, dilation
    return convolve_transposed(3, input, weight, bias, *options)


@primitive(cuda=gpu_columns.unfold, node="Im2ColBackward0")
def _im2col(input: Array, windows: Windows) -> Array:
    columns = im2col(widen(input), windows)
    count, channels, taps, width = columns.shape
    # The columns of single-pixel windows may be the input itself.
    result = columns.astype(input.dtype, copy=np.may_share_memory(columns, input))
    return result.reshape(count, channels * taps, width)


@primitive(cuda=gpu_columns.fold, node="Col2ImBackward0")
def _col2im(input: Array, windows: Windows) -> Array:
    count, rows, width = input.shape
    columns = widen(input).reshape(count, rows // windows.taps, windows.taps, width)
    return np.ascontiguousarray(col2im(columns, windows), input.dtype)


@_im2col.gradient("input")
def _im2col_gradient(grad: Tensor, windows: Windows) -> Tensor:
    return _col2im(grad, windows)


@_col2im.gradient("input")
def _col2im_gradient(grad: Tensor, windows: Windows) -> Tensor:
    return _im2col(grad, windows)


def _blocks(
    name: str, size: Shape, kernel_size: Ints, dilation: Ints, padding: Ints, stride: Ints
) -> Windows:
    return slide(
        name,
        size,
        per_dimension(name, "kernel_size", kernel_size, 2),
        per_dimension(name, "stride", stride, 2),
        per_dimension(name, "padding", padding, 2, least=0),
        per_dimension(name, "dilation", dilation, 2),
    )


@returns_own
def unfold(
    input: Tensor, kernel_size: Ints, dilation: Ints = 1, padding: Ints = 0, stride: Ints = 1
) -> Tensor:
    """Copy each window of ``([N,] C, H, W)`` into a column of ``([N,] C * kH * kW, windows)``."""
    size = spatial_size("unfold", input, 2)
    windows = _blocks("unfold", size, kernel_size, dilation, padding, stride)
    if input.ndim == 3:
        return _im2col(input.unsqueeze(0), windows).squeeze(0)
    return _im2col(input, windows)


@returns_own
def fold(
    input: Tensor,
    output_size: Ints,
    kernel_size: Ints,
    dilation: Ints = 1,
    padding: Ints = 0,
    stride: Ints = 1,
) -> Tensor:
    """The transpose of ``unfold``: add each column to its window in an image of ``output_size``."""
    check_tensors("fold", input)
    size = per_dimension("fold", "output_size", output_size, 2)
    windows = _blocks("fold", size, kernel_size, dilation, padding, stride)
    count = math.prod(windows.output)
    if input.ndim not in (2, 3) or input.shape[-2] % windows.taps or input.shape[-1] != count:
        raise RuntimeError(
            f"fold: expected a 2D or 3D input that ends in a multiple of {windows.taps} rows and "
            f"in {count} sliding blocks, but got input of size {list(input.shape)}"
        )
    if input.ndim == 2:
        return _col2im(input.unsqueeze(0), windows).squeeze(0)
    return _col2im(input, windows)
