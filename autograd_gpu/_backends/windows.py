"""Windows that slide over an image: the geometry that convolution and pooling share."""

import math
from typing import NamedTuple

from .types import Array, Shape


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


def grouped(array: Array, groups: int) -> Array:
    """A matrix with a row per ``array[i]``, or a batch of ``groups`` that share out those rows."""
    rows, columns = len(array) // groups, math.prod(array.shape[1:])
    return array.reshape((rows, columns) if groups == 1 else (groups, rows, columns))
