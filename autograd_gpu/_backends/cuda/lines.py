"""How the threads of ``kernels/lines.cuh`` share out the lines down a middle dimension."""

import functools
import math
from typing import Any, NamedTuple

from ..rounding import ceil_div
from ..types import Array, Shape
from .arguments import VECTOR_BYTES, vector_width
from .chip import WARP, chip
from .launcher import THREADS, Extent, Kernel, TemplateArgument

_STORING = WARP - 2  # as in the kernels
_FEWEST_WARPS = 3  # for an odd plane, since the last of them is partly idle
_RUN_BYTES = (32, 64, 128)  # that neighbouring threads read together; the longer the better
_STEPS_PER_THREAD = 16
_COMBINING_BYTES = 2 * 32 * THREADS  # the static shared memory of column_combine, twice


class Lines(NamedTuple):
    outer: int
    length: int
    inner: int
    width: int

    @property
    def is_odd(self) -> bool:
        return self.inner % self.width != 0

    @property
    def threads(self) -> int:
        """Along x, in all blocks. If they are odd, each block must have whole warps of them."""
        if self.is_odd:
            return self.outer * ceil_div(self.inner + self.width, _STORING * self.width) * WARP
        return self.outer * self.inner // self.width

    @property
    def template(self) -> tuple[int, bool]:
        return self.width, self.is_odd

    @property
    def sizes(self) -> tuple[int, int, int]:
        return self.outer * self.inner, self.length, self.inner

    def without_odd_packs(self) -> "Lines":
        return self._replace(width=1) if self.is_odd else self


def _down(dim: int, shape: Shape, width: int) -> Lines:
    return Lines(math.prod(shape[:dim]), shape[dim], math.prod(shape[dim + 1 :]), width)


def lines_of(dim: int, array: Array, *others: Array | None) -> Lines:
    """In packs if the arrays are aligned. Odd planes must also be long, and fill the GPU."""
    width = vector_width(0, array, *others)
    lines = _down(dim, array.shape, width)
    is_long = lines.inner >= _FEWEST_WARPS * _STORING * width
    fills = lines.threads >= WARP * chip(array.data.device_id).processors
    return lines if is_long and fills else lines.without_odd_packs()


class KeptLines(NamedTuple):
    """A launch whose blocks keep their lines in shared memory."""

    lines: Lines
    grid: Extent
    block: Extent
    shared_bytes: int

    def launch(
        self,
        kernel: Kernel,
        template: tuple[TemplateArgument, ...],
        out: Array,
        arrays: list[Array],
        *rest: Any,
    ) -> None:
        instance, given = kernel[template + self.lines.template], (*arrays, *self.lines.sizes)
        instance(self.grid, self.block, out, *given, *rest, shared_bytes=self.shared_bytes)


@functools.lru_cache(maxsize=1024)
def _keeping(lines: Lines, itemsize: int, kept_bytes: int, device: int) -> KeptLines | None:
    """None if even the shortest run of lines does not fit."""
    gpu, launch, pack_bytes = chip(device), None, lines.width * itemsize
    # Odd lines could go singly instead, so they must leave room for a second block.
    room = gpu.shared_bytes // (1 + lines.is_odd) - _COMBINING_BYTES
    shared_per_pack = lines.width * lines.length * kept_bytes
    wanted = 1 << (lines.length // _STEPS_PER_THREAD).bit_length()
    while lines.is_odd and lines.threads * wanted < THREADS * gpu.processors:
        wanted *= 2
    while wanted < THREADS and THREADS // wanted * shared_per_pack > room:
        wanted *= 2
    for run_bytes in (WARP * pack_bytes,) if lines.is_odd else _RUN_BYTES:
        lanes = min(wanted, THREADS * pack_bytes // run_bytes)
        packs = THREADS // lanes
        blocks, shared_bytes = ceil_div(lines.threads, packs), packs * shared_per_pack
        if shared_bytes > room or (launch and blocks < gpu.processors):
            break
        launch = KeptLines(lines, (blocks,), (packs, lanes), shared_bytes)
    return launch


def kept_lines(dim: int, out: Array, arrays: list[Array]) -> KeptLines | None:
    """For contiguous ``arrays`` of one dtype. None if their lines are too long."""
    best = lines_of(dim, out, *arrays)
    sizes = min(out.itemsize, arrays[0].itemsize), len(arrays) * arrays[0].itemsize
    plans = (
        _keeping(each, *sizes, out.data.device_id) for each in (best, best.without_odd_packs())
    )
    return next(filter(None, plans), None)


def can_keep(dim: int, like: Array, arrays: int) -> bool:
    """Whether ``kept_lines`` has a launch for so many aligned arrays, and a result like them."""
    lines = _down(dim, like.shape, VECTOR_BYTES // like.itemsize).without_odd_packs()
    return bool(_keeping(lines, like.itemsize, arrays * like.itemsize, like.data.device_id))
