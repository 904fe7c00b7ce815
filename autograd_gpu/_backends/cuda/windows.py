"""Launching the kernels that are built on ``kernels/windows.cuh``."""

import functools
from typing import Any

import numpy as np

from ..types import Array
from ..windows import Windows
from .arguments import C_TYPES, Struct
from .launcher import Kernel, cover

# Below this, sums of two sizes fit in 32 bits, where division is several times faster.
_SMALL = 2**30


@functools.lru_cache(maxsize=1024)
def _struct(windows: Windows, large_arrays: bool) -> tuple[str, Struct]:
    words = [word for field in windows for word in field]
    dtype = np.dtype(np.int64 if large_arrays or sum(words) >= _SMALL else np.int32)
    packed = np.array([(words,)], [("words", dtype, (len(words),))])
    return C_TYPES[dtype], Struct(f"Windows<{windows.rank}, {C_TYPES[dtype]}>", packed)


def launch(
    kernel: Kernel,
    threads: int,
    arrays: tuple[Array, ...],
    counts: tuple[int, ...],
    windows: Windows,
    *options: Any,
) -> None:
    """The kernel takes the contiguous ``arrays``, the ``counts``, the windows and the options."""
    index, struct = _struct(windows, max(array.size for array in arrays) >= _SMALL)
    instance = kernel[arrays[0].dtype, windows.rank, index]
    instance(*cover(threads), *arrays, *counts, struct, *options)
