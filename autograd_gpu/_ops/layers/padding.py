"""Padding and cropping."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from ..._backends.cuda import remapping as kernels
from ..._backends.cuda.pointwise import assign, copy, full
from ..._backends.cuda.recipes import planned_once
from ..._backends.cuda.remapping import Remapping
from ..._backends.types import Array, Number, Shape, as_scalar
from ..._core import autocast
from ..._core.structured import primitive
from ..._core.tensor import Tensor
from ...autograd._abridging import abridged
from ..checks import check_fill_value, check_tensors, integers
from ..shapes.joining import cat
from ..tensors.formats import contiguous_format
from .remapping import remap

__all__ = ["pad"]

# The elements to add before and after each dimension. Negative numbers crop.
_Margins = tuple[tuple[int, int], ...]


def _padded_shape(shape: Shape, margins: _Margins) -> Shape:
    return tuple(size + sum(pair) for size, pair in zip(shape, margins, strict=True))


def _kept(array: Array, margins: _Margins, sign: int) -> Array:
    """What the input (``sign=-1``) and the result (``sign=1``) have in common."""
    cuts = [(max(sign * before, 0), max(sign * after, 0)) for before, after in margins]
    pairs = zip(array.shape, cuts, strict=True)
    return array[*[slice(before, max(size - after, 0)) for size, (before, after) in pairs], ...]


def _remapping(mode: str, shape: Shape, margins: _Margins) -> Remapping:
    befores = tuple([before for before, _ in margins])
    return Remapping(mode.upper(), shape, _padded_shape(shape, margins), befores)


def _merged(shape: Shape, margins: _Margins) -> tuple[Shape, _Margins]:
    """The dimensions that have margins, each with the ones after it that have none."""
    sizes, pairs, inner = list[int](), list[tuple[int, int]](), 1
    for size, (before, after) in zip(reversed(shape), reversed(margins), strict=True):
        if before or after:
            sizes.insert(0, size * inner)
            pairs.insert(0, (before * inner, after * inner))
        inner = 1 if before or after else inner * size
    return tuple(sizes), tuple(pairs)


@planned_once
def _constant_pad_on_cuda(input: Array, margins: _Margins, value: Number) -> Array:
    shape, kept = _padded_shape(input.shape, margins), _kept(input, margins, -1)
    if kept.shape == shape:
        return copy(kept)
    sizes, added = _merged(kept.shape, tuple([(max(a, 0), max(b, 0)) for a, b in margins]))
    if kept.size and kept.flags.c_contiguous and len(sizes) <= kernels.MOST_AXES:
        how = _remapping("constant", sizes, added)
        return kernels.remap(kept.reshape(-1, *sizes), how, False, value).reshape(shape)
    out = full(shape, value, input.dtype)
    assign(_kept(out, margins, 1), kept)
    return out


@primitive(cuda=_constant_pad_on_cuda)
def _constant_pad_nd(input: Array, margins: _Margins, value: Number) -> Array:
    result = np.full(_padded_shape(input.shape, margins), as_scalar(value, input.dtype))
    _kept(result, margins, 1)[...] = _kept(input, margins, -1)
    return result


@_constant_pad_nd.gradient("input")
def _constant_pad_gradient(grad: Tensor, margins: _Margins) -> Tensor:
    return _constant_pad_nd(grad, tuple((-before, -after) for before, after in margins), 0)


def _crop(input: Tensor, dim: int, before: int, after: int) -> Tensor:
    before, after = min(before, 0), min(after, 0)
    return (
        input.narrow(dim, -before, input.shape[dim] + before + after) if before or after else input
    )


def _check_reach(dim: int, size: int, before: int, after: int, mode: str) -> None:
    if mode == "circular" and max(before, after) > size:
        raise RuntimeError(
            f"pad: Padding value causes wrapping around more than once: got ({before}, {after}) "
            f"for dimension {dim} of size {size}"
        )
    if mode == "reflect" and max(before, after) >= size:
        raise RuntimeError(
            "pad: Padding size should be less than the corresponding input dimension, but got "
            f"({before}, {after}) for dimension {dim} of size {size}"
        )


def _edges(input: Tensor, dim: int, before: int, after: int, mode: str) -> tuple[Tensor, Tensor]:
    size = input.shape[dim]
    _check_reach(dim, size, before, after, mode)
    if mode == "replicate":
        head, tail = (
            input.narrow(dim, place, 1).expand(*input.shape[:dim], count, *input.shape[dim + 1 :])
            for place, count in ((0, before), (size - 1, after))
        )
        return head, tail
    if mode == "circular":
        return input.narrow(dim, size - before, before), input.narrow(dim, 0, after)
    head, tail = input.narrow(dim, 1, before), input.narrow(dim, size - 1 - after, after)
    return head.flip(dim), tail.flip(dim)


def _extend(input: Tensor, dim: int, before: int, after: int, mode: str) -> Tensor:
    """A circle closes over what is left after cropping. The other modes see the whole input."""
    if mode == "circular":
        input = _crop(input, dim, before, after)
    if before > 0 or after > 0:
        head, tail = _edges(input, dim, max(before, 0), max(after, 0), mode)
        input = cat([head, input, tail], dim)
    return input if mode == "circular" else _crop(input, dim, before, after)


def _margins(input: Tensor, counts: Shape) -> _Margins:
    if len(counts) % 2 or len(counts) > 2 * input.ndim:
        raise RuntimeError(
            "pad: Padding length must be divisible by 2 and at most two times the input dimension, "
            f"but got {list(counts)} for input of size {list(input.shape)}"
        )
    pairs = tuple(zip(counts[::2], counts[1::2], strict=True))
    return ((0, 0),) * (input.ndim - len(pairs)) + pairs[::-1]


def _check_cropping(input: Tensor, margins: _Margins) -> None:
    for size, (before, after) in zip(input.shape, margins, strict=True):
        if size + min(before, 0) + min(after, 0) < 0:
            raise RuntimeError(
                f"pad: cannot crop ({before}, {after}) from a dimension of size {size}: the length "
                "must be non-negative"
            )


@abridged
def pad(
    input: Tensor, pad: Sequence[int], mode: str = "constant", value: float | None = None
) -> Tensor:
    """Add ``pad = (left, right, top, bottom, ...)`` elements, starting with the last dimension.

    They are ``value`` in the mode ``"constant"``. The modes ``"reflect"``, ``"replicate"`` and
    ``"circular"`` pad 1 to 3 dimensions after a channel and perhaps a batch. Negative counts crop.

    >>> F.pad(torch.tensor([[1.0, 2.0, 3.0]]), (2, -1), "reflect").tolist()
    [[3.0, 2.0, 1.0, 2.0]]
    """
    check_tensors("pad", input)
    counts = integers("pad", (pad,))
    margins, rank = _margins(input, counts), len(counts) // 2
    if mode in ("constant", "circular"):
        _check_cropping(input, margins)
    if mode == "constant":
        fill = 0 if value is None else value
        check_fill_value("pad", fill, input.dtype)
        return _constant_pad_nd(input, margins, fill)
    if mode not in ("reflect", "replicate", "circular"):
        raise NotImplementedError(f"pad: Unrecognised padding mode {mode!r}")
    if value:
        raise RuntimeError(f'pad: Padding mode "{mode}" doesn\'t take in value argument')
    if rank not in (1, 2, 3) or input.ndim - rank not in (1, 2):
        raise NotImplementedError(
            f"pad: Padding size {len(counts)} is not supported for {input.ndim}D input tensor in "
            f"the mode {mode!r}, which pads 1 to 3 dimensions and leaves 1 or 2 before them"
        )
    shape = _padded_shape(input.shape, margins)
    if min(input.shape[-rank:] + shape[-rank:]) < (mode != "circular"):
        raise RuntimeError(
            f"pad: input of size {list(input.shape)} is too small for the padding {list(counts)}"
        )
    if mode != "circular" and input.is_cpu:
        (input,) = autocast.widened(input, on_cpu=True)
    if input.is_cuda and input.numel() and min(counts) >= 0:
        for dim in range(input.ndim - rank, input.ndim):
            _check_reach(dim, input.shape[dim], *margins[dim], mode)
        how = _remapping(mode, input._array.shape[-rank:], margins[-rank:])
        if how.has_few_readers:
            return remap(input, how, False)
    result = input
    for dim in range(input.ndim - rank, input.ndim):
        result = _extend(result, dim, *margins[dim], mode)
    is_new = result._storage is not input._storage and min(counts) >= 0
    return result if is_new else result.clone(memory_format=contiguous_format)
