"""Room in CuPy's pool for tensors that keep growing.

The pool asks the driver for exactly the bytes that it lacks. So a cache that grows by ``cat`` never
fits a freed block: each step would call ``cudaMalloc``, until unused blocks filled the GPU.
Tensors that are kept get no such room, since each would strand the rest of its block.
"""

import collections
import contextlib
from typing import Any, NamedTuple

from .runtime import api, cupy

_NEAR = 15 / 16  # of a size; one that the pool lacked just below it is a sign of growth
_SIGNS = 2
_MOST_KEPT = 1 / 8  # of the bytes that the pool has lacked since a sign
_MOST_HEADROOM = 256 << 20
# Of the memory that the peak leaves unused. Part of a block cannot be freed when memory runs out.
_MOST_GIVEN = 1 / 8


class _Miss(NamedTuple):
    nbytes: int
    used: int  # by all arrays, just after it
    lacked: int  # by all misses so far

    def shows_growth_since(self, earlier: "_Miss") -> bool:
        is_kept = self.used - earlier.used > _MOST_KEPT * (self.lacked - earlier.lacked)
        return _is_just_below(earlier.nbytes, self.nbytes) and not is_kept


def _is_just_below(size: int, other: int) -> bool:
    return other * _NEAR <= size < other


class Growth:
    """Watches the sizes that one GPU's pool has lacked."""

    def __init__(self) -> None:
        self._lacked = self._given = 0
        self._missed: collections.deque[_Miss] = collections.deque(maxlen=64)  # of each size
        self._spares: collections.deque[int] = collections.deque(maxlen=64)

    def after_miss(self, pool: Any, nbytes: int, peak: int) -> None:
        """If the size seems to be growing, leave the pool a block for some steps to come."""
        self._lacked += nbytes
        miss, earlier = _Miss(nbytes, pool.used_bytes(), self._lacked), tuple(self._missed)
        if all(each.nbytes != nbytes for each in earlier):
            self._missed.append(miss)
        signs = sum(map(miss.shows_growth_since, earlier))
        has_outgrown = any(_is_just_below(each, nbytes) for each in tuple(self._spares))
        spare = nbytes + min(nbytes, _MOST_HEADROOM)
        if signs >= _SIGNS or has_outgrown:
            self._give(pool, spare, peak)

    def _give(self, pool: Any, spare: int, peak: int) -> None:
        free = api.memGetInfo()[0]
        unneeded = free + pool.total_bytes() - peak
        if 2 * spare < free and self._given + spare < _MOST_GIVEN * unneeded:
            self._given += spare
            if spare not in self._spares:
                self._spares.append(spare)
            with contextlib.suppress(cupy.cuda.memory.OutOfMemoryError):  # the pool has a limit
                pool.malloc(spare)
