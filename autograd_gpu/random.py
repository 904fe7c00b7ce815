"""The default random generators."""

import contextlib
from collections.abc import Iterable, Iterator

from . import cuda
from ._core.devices import CPU, DeviceLike, resolve
from ._ops.random import generator as _generators
from ._ops.random.generator import get_rng_state, initial_seed, manual_seed, seed, set_rng_state

__all__ = ["fork_rng", "get_rng_state", "initial_seed", "manual_seed", "seed", "set_rng_state"]


@contextlib.contextmanager
def fork_rng(devices: Iterable[DeviceLike] | None = None, enabled: bool = True) -> Iterator[None]:
    """On leaving, restore the default generators of the CPU and of ``devices``, or of every GPU."""
    gpus = range(cuda.device_count()) if devices is None else devices
    chosen = [CPU, *map(resolve, gpus)] if enabled else []
    saved = [(each, each._snapshot()) for each in map(_generators.default_generator, chosen)]
    try:
        yield
    finally:
        for generator, state in saved:
            generator._restore(state)
