"""Which images ``kernels/channels_last.cuh`` can read in place."""

from ..types import Array
from .arguments import VECTOR_BYTES


def with_channels_last(array: Array, dim: int = 1) -> Array:
    return array.transpose(*range(dim), *range(dim + 1, array.ndim), dim)


def channels_per_block(images: Array, dim: int = 1) -> int:
    """A sector or a pack of the channels along ``dim``; 0 unless they lie last, in whole packs."""
    if images.flags.c_contiguous or images.data.ptr % VECTOR_BYTES:
        return 0
    if not with_channels_last(images, dim).flags.c_contiguous:
        return 0
    pack: int = VECTOR_BYTES // images.itemsize
    return next((count for count in (2 * pack, pack) if images.shape[dim] % count == 0), 0)
