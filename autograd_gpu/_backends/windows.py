"""Windows that slide over an image: the geometry that convolution and pooling share."""

import functools
import math
from typing import NamedTuple

import numpy as np

from .types import Array, ArrayType, Shape


class Windows(NamedTuple):
    """One entry per spatial dimension in each field.

    Tap ``t`` of window ``w`` lies at ``w * stride + t * dilation - padding``. There are ``output``
    windows, so the padding after the image is as long as the last of them needs.
    """

    input: Shape
    output: Shape
    kernel: Shape
    stride: Shape
    padding: Shape
    dilation: Shape

    @property
    def rank(self) -> int:
        return len(self.kernel)

    @property
    def taps(self) -> int:
        return math.prod(self.kernel)

    @property
    def spans(self) -> Shape:
        return spans(self.kernel, self.dilation)

    @property
    def overlap(self) -> bool:
        """False guarantees that no pixel lies in two windows."""
        return any(span > step for span, step in zip(self.spans, self.stride, strict=True))

    @property
    def tap_type(self) -> ArrayType:
        """The type in which max pooling remembers each window's winning tap."""
        return np.dtype(np.uint8 if self.taps <= 256 else np.int64)

    def transposed(self) -> "Windows | None":
        """The windows over the output whose taps, in reverse, are the readers of each pixel.

        None if there are none such: with a stride, or with windows that lie in the padding.
        """
        padding = tuple(span - 1 - pad for span, pad in zip(self.spans, self.padding, strict=True))
        if max(self.stride) > 1 or min(padding) < 0:
            return None
        return self._replace(input=self.output, output=self.input, padding=padding)

    def starts(self) -> Array:
        """Where the first tap of each window lies in a flat plane, perhaps outside the image."""
        columns = zip(self.output, self.stride, self.padding, strict=True)
        return flat_places([np.arange(n) * step - pad for n, step, pad in columns], self.input)

    def tap_offsets(self) -> Array:
        """How far each tap lies from the first, in a flat plane."""
        columns = zip(self.kernel, self.dilation, strict=True)
        return flat_places([np.arange(taps) * gap for taps, gap in columns], self.input)

    def areas(self, with_padding: bool, divisor: int) -> Array:
        """What average pooling divides each window's sum by: ``divisor``, unless that is 0."""
        if divisor:
            return np.full(self.output, divisor)
        lengths = []
        for size, count, taps, step, padding, _ in zip(*self, strict=True):
            starts, margin = np.arange(count) * step - padding, padding * with_padding
            lengths.append(np.minimum(starts + taps, size + margin) - np.maximum(starts, -margin))
        return functools.reduce(np.multiply.outer, lengths)


def flat_places(coordinates: list[Array], size: Shape) -> Array:
    """The flat index of each combination of ``coordinates`` in a plane of ``size``, in order."""
    places = np.zeros(1, np.int64)
    for along, length in zip(coordinates, size, strict=True):
        places = np.add.outer(places * length, along).ravel()
    return places


def spans(kernel: Shape, dilation: Shape) -> Shape:
    """The lengths from the first tap of a window to its last."""
    return tuple([(size - 1) * gap + 1 for size, gap in zip(kernel, dilation, strict=True)])


def chunks(shape: Shape, windows: Windows, workspace: int) -> list[slice]:
    """Split images of ``shape`` into runs whose windows hold at most ``workspace`` elements.

    An image that is too large for that makes a run of its own.
    """
    count, channels = shape[:2]
    length = max(workspace // max(channels * windows.taps * math.prod(windows.output), 1), 1)
    return [slice(start, start + length) for start in range(0, count, length)]
