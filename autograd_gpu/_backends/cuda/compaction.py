"""Listing where an array is not zero. The host waits once, for the length of the list."""

from ..rounding import ceil_div
from ..types import BOOL, INT64, Array
from .arguments import VECTOR_BYTES
from .chip import WARP
from .launcher import Kernel, cover
from .memory import empty
from .pointwise import aligned, cast
from .scans import scan
from .transfer import download

_count = Kernel.from_file("compaction.cu", "count_true")
_list = Kernel.from_file("compaction.cu", "list_true")


def flat_nonzero(input: Array) -> Array:
    if not input.size:
        return empty((0,), INT64)
    mask = aligned(cast(input, BOOL))
    counts = empty((ceil_div(mask.size, WARP * VECTOR_BYTES),), INT64)
    warps = cover(counts.size * WARP)
    _count(*warps, counts, mask, mask.size)
    ends = scan("Sum", counts, 0, INT64) if counts.size > 1 else counts
    positions = empty((download(ends[-1:]).item(),), INT64)
    if positions.size:
        _list(*warps, positions, ends, mask, mask.size)
    return positions
