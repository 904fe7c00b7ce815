"""Reading and adding up sliding windows with NumPy."""

import math

import numpy as np

from ..types import Array, Shape
from ..windows import Windows


def _padded_size(windows: Windows) -> Shape:
    return tuple(
        max(padding + size, (count - 1) * step + (taps - 1) * gap + 1)
        for size, count, taps, step, padding, gap in zip(*windows, strict=True)
    )


def _interior(padded: Array, windows: Windows) -> Array:
    pairs = zip(windows.padding, windows.input, strict=True)
    return padded[..., *[slice(start, start + size) for start, size in pairs]]


def _slide(padded: Array, windows: Windows) -> Array:
    rank = windows.rank
    outer, inner = padded.strides[:-rank], np.array(padded.strides[-rank:])
    return np.lib.stride_tricks.as_strided(
        padded,
        (*windows.kernel, *padded.shape[:-rank], *windows.output),
        (*(inner * windows.dilation), *outer, *(inner * windows.stride)),
    )


def windows_of(images: Array, windows: Windows, fill: float = 0) -> Array:
    """The taps of ``images``, as a view of shape ``(*kernel, *leading, *output)``."""
    size = _padded_size(windows)
    if size == windows.input:
        return _slide(images, windows)
    padded = np.full(images.shape[: -windows.rank] + size, fill, images.dtype)
    _interior(padded, windows)[...] = images
    return _slide(padded, windows)


def add_windows(values: Array, windows: Windows) -> Array:
    """The transpose of ``windows_of``: images in which each pixel sums the taps that lie on it."""
    leading = values.shape[windows.rank : -windows.rank]
    padded = np.zeros(leading + _padded_size(windows), values.dtype)
    target = _slide(padded, windows)
    if windows.overlap:
        for tap in np.ndindex(windows.kernel):
            target[tap] += values[tap]
    else:
        target[...] = values
    return _interior(padded, windows)


def _shifted_planes(images: Array, windows: Windows) -> Array:
    """``windows_of`` where each tap is the whole plane, shifted: one long row for NumPy to copy.

    The elements that wrap round to a neighbouring row are left for ``_clear_wrapped``.
    """
    pixels, count = math.prod(windows.input), math.prod(windows.output)
    pitches = [math.prod(windows.input[dim + 1 :]) for dim in range(windows.rank)]
    steps = [pitch * gap for pitch, gap in zip(pitches, windows.dilation, strict=True)]
    before = sum(pitch * pad for pitch, pad in zip(pitches, windows.padding, strict=True))
    reach = sum(step * (taps - 1) for step, taps in zip(steps, windows.kernel, strict=True))
    padded = np.empty((*images.shape[:2], max(before + pixels, reach + count)), images.dtype)
    padded[..., :before] = padded[..., before + pixels :] = 0
    padded[..., before : before + pixels] = images.reshape(*images.shape[:2], pixels)
    in_bytes = [step * images.itemsize for step in (*steps, *pitches)]
    strides = *in_bytes[: windows.rank], *padded.strides[:2], *in_bytes[windows.rank :]
    shape = *windows.kernel, *images.shape[:2], *windows.output
    return np.ndarray(shape, images.dtype, padded, 0, strides)


def _clear_wrapped(taps: Array, windows: Windows) -> None:
    for dim in range(1, windows.rank):
        after = (slice(None),) * (windows.rank - 1 - dim)
        for tap in range(windows.kernel[dim]):
            if shift := tap * windows.dilation[dim] - windows.padding[dim]:
                outside = slice(-shift) if shift < 0 else slice(-shift, None)
                taps[*(slice(None),) * dim, tap, ..., outside, *after] = 0


def im2col(images: Array, windows: Windows) -> Array:
    """``(batch, channels, pixels...)`` as ``(batch, channels, taps, windows)``."""
    count, channels = images.shape[:2]
    shape = count, channels, windows.taps, math.prod(windows.output)
    inner = windows.rank, windows.rank + 1
    keeps_rows = max(windows.stride) == 1 and windows.input[1:] == windows.output[1:]
    if not keeps_rows or windows.taps == 1 or not images.size:
        taps = np.moveaxis(windows_of(images, windows), inner, (0, 1))
        return np.ascontiguousarray(taps).reshape(shape)
    columns = np.moveaxis(_shifted_planes(images, windows), inner, (0, 1)).copy()
    _clear_wrapped(np.moveaxis(columns, (0, 1), inner), windows)
    return columns.reshape(shape)


def col2im(columns: Array, windows: Windows) -> Array:
    """The transpose of ``im2col``."""
    taps = columns.reshape(*columns.shape[:2], *windows.kernel, *windows.output)
    return add_windows(np.moveaxis(taps, (0, 1), (windows.rank, windows.rank + 1)), windows)
