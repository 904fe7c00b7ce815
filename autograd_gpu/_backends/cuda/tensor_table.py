"""One launch for many tensors: the ``TensorTable`` of ``kernels/tensor_table.cuh``."""

import operator
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from ..layout import element_strides, is_dense
from ..rounding import ceil_div
from ..types import Array
from .arguments import VECTOR_BYTES, Struct
from .launcher import THREADS, Extent, Kernel
from .pointwise import assign, contiguous

_WORDS = 504  # for the rows of one table
_BUSY_BLOCKS = 256  # with fewer, part of a large GPU idles
_LARGEST_CHUNK = 32768  # bytes of one array
_is_contiguous = operator.attrgetter("flags.c_contiguous")

Row = Sequence[Array]  # arrays of one size; the last ones may be anything, or None


class Launch(NamedTuple):
    grid: Extent
    block: Extent
    table: Struct


def table_of(rows: Sequence[Row], log2_chunk: int = 0) -> Struct:
    words, start, padding = [len(rows), log2_chunk], 0, (1 << log2_chunk) - 1
    for row in rows:
        for array in row:
            words.append(0 if array is None else array.data.ptr)
        words.append(end := start + row[0].size)
        start = (end + padding) & ~padding
    width = len(rows[0]) + 1
    return Struct.of(f"TensorTable<{width - 1}>", words, 2 + _WORDS // width * width)


def in_batches(rows: Sequence[Row]) -> Iterator[Sequence[Row]]:
    """As few batches as fit in a table each, of equal length."""
    count = ceil_div(len(rows), _WORDS // (len(rows[0]) + 1)) if rows else 0
    for index in range(count):
        yield rows[index * len(rows) // count : (index + 1) * len(rows) // count]


def launches(rows: Sequence[Row]) -> Iterator[Launch]:
    """Launches whose blocks together visit each element once."""
    for batch in in_batches(rows):
        sizes, itemsize = [row[0].size for row in batch], batch[0][0].itemsize
        width = VECTOR_BYTES // itemsize
        wanted = min(max(sum(sizes) // _BUSY_BLOCKS, 32 * width), _LARGEST_CHUNK // itemsize)
        log2_chunk = wanted.bit_length() - 1
        blocks = -sum([-size >> log2_chunk for size in sizes])
        threads = min(THREADS, (1 << log2_chunk) // width)
        yield Launch((blocks,), (threads,), table_of(batch, log2_chunk))


def laid_out_alike(arrays: Row) -> Row:
    """Kernels walk memory in order, so any one dense layout will do, such as channels-last."""
    if all(map(_is_contiguous, arrays)):
        return arrays
    first = arrays[0]
    if len({each.strides for each in arrays}) == 1 and is_dense(
        first.shape, element_strides(first)
    ):
        return arrays
    return [contiguous(array) for array in arrays]


def change_each(kernel: Kernel, arrays: Sequence[Array], *args: Any) -> None:
    """Run a kernel that changes each array in place."""
    rows = [laid_out_alike((array,)) for array in arrays]
    for launch in launches(rows):
        kernel(*launch, *args)
    for array, (changed,) in zip(arrays, rows, strict=True):
        if changed is not array:
            assign(array, changed)
