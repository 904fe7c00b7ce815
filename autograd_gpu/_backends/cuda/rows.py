"""The launch shape for kernels that give each row to a warp or a block (``kernels/rows.cuh``)."""

from .launcher import THREADS, Extent

WARP = 32
_PACKS_PER_THREAD = 4


def over_rows(rows: int, columns: int, width: int) -> tuple[Extent, Extent]:
    warps = -(-columns // (width * WARP * _PACKS_PER_THREAD))
    if warps > 1:
        return (rows,), (min(warps * WARP, THREADS), 1)
    rows_per_block = THREADS // 2 // WARP
    return (-(-rows // rows_per_block),), (WARP, rows_per_block)
