"""The last step of a norm's backward: the gradients of its weight and bias."""

import math
from collections.abc import Sequence

from ..rounding import ceil_div
from ..types import Array, ArrayType
from .arguments import VECTOR_BYTES
from .chip import SECTOR_BYTES
from .launcher import THREADS, Kernel
from .reductions import reduce_into

_totals = Kernel.from_file("parameter_totals.cu", "parameter_totals")
MOST_SHARES = 2048  # a block takes them all, so more are better left to a reduction


def add_up(totals: Sequence[Array | None], partials: Array, dtype: ArrayType, columns: int) -> None:
    """``partials`` has a row for each of the two ``totals`` in each share, perhaps padded."""
    shares, _, padded = partials.shape
    if shares > MOST_SHARES:
        for row, total in enumerate(totals):
            if total is not None:
                reduce_into([total], "Sum", partials[:, row, :columns], (0,))
        return
    width = math.gcd(padded, VECTOR_BYTES // partials.itemsize)
    packs = SECTOR_BYTES // (width * partials.itemsize)
    lanes = min(shares or 1, THREADS // packs)
    while lanes * packs * 2 <= THREADS:
        packs *= 2
    launch = (ceil_div(columns, packs * width), 2), (packs, lanes)
    _totals[dtype, width](*launch, *totals, partials, shares, columns, padded)
