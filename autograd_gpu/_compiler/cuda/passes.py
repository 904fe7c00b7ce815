"""The order of the passes for a GPU."""

from __future__ import annotations

from ..._core.devices import Device
from ..casts import fold_casts
from ..inlining import fuse_and_inline
from ..ir import Graph, Op
from ..loops import Loop
from ..lowering import lower
from ..prices import Prices
from ..products import rewrite_products
from ..simplify import simplify
from . import sums
from .batching import batch
from .launches import Launch
from .residuals import fold_residuals

_MOST_ARRAYS = 24  # each keeps a pack in registers, and its strides among the parameters
_PRICES = Prices(loop=1 << 20, instruction=0.1)  # an H100 moves 3 MB, or runs 30 million, in 1 µs


def _suits_one_kernel(loop: Loop) -> bool:
    if len(loop.reads) + len(loop.writes) > _MOST_ARRAYS:
        return False
    return not (loop.summed and sums.summation_of(loop.normalized()).needs_tiles)


def optimize(graph: Graph, device: Device) -> Graph:
    graph = simplify(fold_casts(lower(graph, lambda loop: loop.device is device), device))
    graph = fuse_and_inline(rewrite_products(graph), _PRICES, _suits_one_kernel)
    return fold_residuals(graph, device)


def as_launches(graph: Graph) -> Graph:
    ops: list[Op] = []
    for op in graph.ops:
        ops += [Launch((job,)) for job in sums.jobs(op)] if isinstance(op, Loop) else [op]
    return batch(graph.with_ops(ops))
