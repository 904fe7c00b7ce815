"""What a GPU offers the kernels that are planned for it."""

import functools
from collections.abc import Callable
from typing import NamedTuple

from ..types import FLOAT32, Array
from .runtime import cupy

WARP = 32
BLOCKS_PER_PROCESSOR = 4  # with fewer, a GPU waits on memory
SECTOR_BYTES = 32  # the least that memory moves
LINE_BYTES = 128  # of the cache; neighbouring threads should cover one
CACHED_BYTES = 64 << 10  # an operand of less is read again from the first cache
_STATIC_SHARED_BYTES = 1024  # at least what the kernels declare
_PORTABLE_CLUSTER = 8
# A cluster must fit in one group of processors, which a slice of a GPU does not promise.
_FEWEST_FOR_CLUSTERS = 64
_SMALL = 2**18  # bytes; below it, idle processors cost less than sharing does
_EASY_BYTES = 48 << 10  # several such blocks fit on a processor, and load while others store
_LEAST_BYTES = 4 << 10  # less is not worth another block


class Chip(NamedTuple):
    processors: int
    shared_bytes: int  # the most dynamic shared memory that a block may have
    cluster_blocks: int = 1  # the most, as in ``kernels/clusters.cuh``

    def blocks_to_hold(self, count: int, room: Callable[[int], int]) -> int:
        """How many blocks should keep each of ``count`` rows on chip; 0 if it is better reread.

        ``room(blocks)`` is the shared memory that each would need.
        """
        alone = room(1)
        if alone <= self.shared_bytes and (count >= self.processors or count * alone <= _SMALL):
            return 1
        if self.cluster_blocks == 1:
            return 0
        blocks = 1
        while blocks < self.cluster_blocks and room(blocks) > (
            _LEAST_BYTES if count * blocks < self.processors else _EASY_BYTES
        ):
            blocks *= 2
        return blocks if room(blocks) <= self.shared_bytes else 0


@functools.cache
def has_tensor_cores(device: int) -> bool:
    """Whether it has those of ``tensor_cores.cuh``, and ``cp.async``."""
    return int(cupy.cuda.Device(device).compute_capability) >= 80


@functools.cache
def is_hopper_or_later(device: int) -> bool:
    """Whether it has clusters, and the instruction by which ``atomics.cuh`` adds four floats."""
    return int(cupy.cuda.Device(device).compute_capability) >= 90


def adds_packs(target: Array) -> bool:
    """Whether one atomic instruction adds to a pack of its elements."""
    return bool(target.dtype == FLOAT32 and is_hopper_or_later(target.data.device_id))


@functools.cache
def chip(device: int) -> Chip:
    found = cupy.cuda.Device(device).attributes
    processors = found["MultiProcessorCount"]
    has_clusters = is_hopper_or_later(device) and processors >= _FEWEST_FOR_CLUSTERS
    shared_bytes = found["MaxSharedMemoryPerBlockOptin"] - _STATIC_SHARED_BYTES
    return Chip(processors, shared_bytes, _PORTABLE_CLUSTER if has_clusters else 1)
