"""Reading and adding up sliding windows with NumPy."""

import functools
import math
from typing import Any, NamedTuple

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


class _Shifts(NamedTuple):
    """Taps as whole flat planes, shifted: each is one long row for NumPy to copy."""

    before: int  # zeros before the plane
    length: int  # of the plane with its zeros
    steps: Shape  # between taps, and then between windows, in each dimension
    wrapped: list[
        tuple[Any, ...]
    ]  # the entries that come from a neighbouring row, not from padding


@functools.lru_cache(maxsize=256)
def _shifts(windows: Windows) -> _Shifts | None:
    """None unless the rows of windows are as long as the image's."""
    if max(windows.stride) > 1 or windows.input[1:] != windows.output[1:] or windows.taps == 1:
        return None
    pitches = [math.prod(windows.input[dim + 1 :]) for dim in range(windows.rank)]
    steps = [pitch * gap for pitch, gap in zip(pitches, windows.dilation, strict=True)]
    before = sum(pitch * pad for pitch, pad in zip(pitches, windows.padding, strict=True))
    reach = sum(step * (taps - 1) for step, taps in zip(steps, windows.kernel, strict=True))
    length = max(before + math.prod(windows.input), reach + math.prod(windows.output))
    wrapped, every = [], (slice(None),)
    for dim in range(1, windows.rank):
        for tap in range(windows.kernel[dim]):
            if shift := tap * windows.dilation[dim] - windows.padding[dim]:
                outside = slice(-shift) if shift < 0 else slice(-shift, None)
                wrapped.append((*every * (2 + dim), tap, *every * (windows.rank - 1), outside))
    return _Shifts(before, length, (*steps, *pitches), wrapped)


def im2col(images: Array, windows: Windows) -> Array:
    """``(batch, channels, pixels...)`` as ``(batch, channels, taps, windows)``."""
    planes, rank, shifts = images.shape[:2], windows.rank, _shifts(windows)
    if shifts is None or not images.size:
        columns = np.ascontiguousarray(
            np.moveaxis(windows_of(images, windows), (rank, rank + 1), (0, 1))
        )
    else:
        flat, padded = images.reshape(*planes, -1), np.zeros((*planes, shifts.length), images.dtype)
        padded[..., shifts.before : shifts.before + flat.shape[2]] = flat
        strides = padded.strides[:2] + tuple([step * images.itemsize for step in shifts.steps])
        shape = planes + windows.kernel + windows.output
        columns = np.ndarray(shape, images.dtype, padded, 0, strides).copy()
        for entries in shifts.wrapped:
            columns[entries] = 0
    return columns.reshape(*planes, windows.taps, math.prod(windows.output))


def col2im(columns: Array, windows: Windows) -> Array:
    """The transpose of ``im2col``."""
    taps = columns.reshape(*columns.shape[:2], *windows.kernel, *windows.output)
    return add_windows(np.moveaxis(taps, (0, 1), (windows.rank, windows.rank + 1)), windows)
