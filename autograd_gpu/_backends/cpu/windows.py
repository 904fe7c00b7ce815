"""Reading and adding up sliding windows with NumPy."""

import math

import numpy as np

from ..types import Array, Shape
from ..windows import Windows, chunks

# The most elements in the columns of one chunk: few enough to stay in the cache.
_WORKSPACE = 2**20


def in_chunks(shape: Shape, windows: Windows) -> list[slice]:
    return chunks(shape, windows, _WORKSPACE)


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


def im2col(images: Array, windows: Windows) -> Array:
    """A matrix with a row per channel and tap, and a column per image and window."""
    count, channels = images.shape[:2]
    taps = np.moveaxis(windows_of(images.swapaxes(0, 1), windows), windows.rank, 0)
    return taps.copy().reshape(channels * windows.taps, count * math.prod(windows.output))


def col2im(out: Array, columns: Array, windows: Windows) -> None:
    """The transpose of ``im2col``."""
    count, channels = out.shape[:2]
    taps = columns.reshape(channels, *windows.kernel, count, *windows.output)
    out[...] = add_windows(np.moveaxis(taps, 0, windows.rank), windows).swapaxes(0, 1)
