"""Pools of a test's own, and the memory that no pool accounts for."""

import contextlib
import gc

import cupy

from autograd_gpu._backends.cuda import memory


@contextlib.contextmanager
def own_pool():
    """Allocate from an empty pool. CuPy never frees the cached blocks of one that is dropped."""
    pool = cupy.cuda.MemoryPool()
    try:
        with cupy.cuda.using_allocator(pool.malloc):
            yield pool
    finally:
        cupy.cuda.runtime.deviceSynchronize()
        gc.collect()
        memory.lent.release(wait=True)
        pool.free_all_blocks()


def stranded_bytes():
    """What the current GPU has given out that neither the shared pool nor a graph's holds."""
    free, total = cupy.cuda.runtime.memGetInfo()
    return total - free - memory.usage()[1]
