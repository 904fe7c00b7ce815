"""Memory formats: the order in which a new tensor's dimensions lie in memory."""

import enum

from ..._backends import layout
from ..._backends.types import Shape
from ..._core.tensor import Tensor

__all__ = [
    "channels_last",
    "channels_last_3d",
    "contiguous_format",
    "memory_format",
    "preserve_format",
]


class memory_format(enum.Enum):
    """How the dimensions of a tensor are ordered in memory."""

    contiguous_format = enum.auto()
    preserve_format = enum.auto()
    channels_last = enum.auto()
    channels_last_3d = enum.auto()

    def __str__(self) -> str:
        return f"autograd_gpu.{self.name}"

    __repr__ = __str__


contiguous_format, preserve_format = memory_format.contiguous_format, memory_format.preserve_format
channels_last, channels_last_3d = memory_format.channels_last, memory_format.channels_last_3d
RANKS = {channels_last: 4, channels_last_3d: 5}


def strides_for(shape: Shape, format: memory_format) -> Shape | None:
    """The strides of a new tensor; None stands for contiguous ones."""
    if format is contiguous_format:
        return None
    if format not in RANKS:
        raise RuntimeError(f"unsupported memory format {format}")
    if len(shape) != RANKS[format]:
        raise RuntimeError(f"required rank {RANKS[format]} tensor to use {format.name} format")
    batch, *spatial, channel = layout.contiguous_strides((shape[0], *shape[2:], shape[1]))
    return (batch, channel, *spatial)


def strides_like(input: Tensor, format: memory_format) -> Shape | None:
    if format is not preserve_format:
        return strides_for(input._array.shape, format)
    return layout.result_strides(input._array.shape, [input._array])


def is_contiguous(self: Tensor, memory_format: memory_format = contiguous_format) -> bool:
    """Whether the elements lie without gaps, in the order of ``memory_format``."""
    if memory_format not in RANKS:
        return bool(self._array.flags.c_contiguous)
    if self.ndim != RANKS[memory_format]:
        return False
    wanted = strides_for(self._array.shape, memory_format) or ()
    return all(
        size == 1 or a == b for size, a, b in zip(self.shape, self.stride(), wanted, strict=True)
    )


class Methods:
    is_contiguous = is_contiguous
