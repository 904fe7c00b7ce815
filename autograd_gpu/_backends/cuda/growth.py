"""Room in CuPy's pool for tensors that keep growing.

The pool asks the driver for exactly the bytes that it lacks. So a cache that grows by ``cat`` never
fits a freed block: each step would call ``cudaMalloc``, until unused blocks filled the GPU.
"""

import collections
import contextlib
from typing import Any

from .runtime import api, cupy

_NEAR = 15 / 16  # of a size; one that the pool lacked just below it is a sign of growth
_SIGNS = 2
_MOST_HEADROOM = 256 << 20


class Growth:
    """Watches the sizes that one GPU's pool has lacked."""

    def __init__(self) -> None:
        self._missed: collections.deque[int] = collections.deque(maxlen=64)
        self._spares: collections.deque[int] = collections.deque(maxlen=64)

    def after_miss(self, pool: Any, nbytes: int) -> None:
        """If the size seems to be growing, leave the pool a block for some steps to come."""
        if nbytes not in self._missed:
            self._missed.append(nbytes)
        signs = sum(nbytes * _NEAR <= each < nbytes for each in tuple(self._missed))
        has_outgrown = any(nbytes * _NEAR <= each < nbytes for each in tuple(self._spares))
        spare = nbytes + min(nbytes, _MOST_HEADROOM)
        if (signs >= _SIGNS or has_outgrown) and 2 * spare < api.memGetInfo()[0]:
            if spare not in self._spares:
                self._spares.append(spare)
            with contextlib.suppress(cupy.cuda.memory.OutOfMemoryError):  # the pool has a limit
                pool.malloc(spare)
