"""The updates of optimizers, and the norm, clipping and unscaling of many gradients."""

import math
from collections.abc import Sequence

from ..cpu.optimizers import rows_of, rule_instance
from ..types import BOOL, Array, accumulator_type
from .arguments import C_TYPES
from .launcher import THREADS, Kernel
from .memory import empty
from .pointwise import assign, full
from .tensor_table import change_each, in_batches, laid_out_alike, launches, table_of

_count_steps = Kernel.from_file("optimizers.cu", "count_steps")
_update = Kernel.from_file("optimizers.cu", "optimizer_update")
_norm_of_chunks = Kernel.from_file("gradients.cu", "norm_of_chunks")
_finish_norm = Kernel.from_file("gradients.cu", "finish_norm")
_clip_by_norm = Kernel.from_file("gradients.cu", "clip_by_norm")
_clip_by_value = Kernel.from_file("gradients.cu", "clip_by_value")
_zero_each = Kernel.from_file("gradients.cu", "zero_each")
_unscale = Kernel.from_file("gradients.cu", "unscale")

_ORDERS = {1: "ONE", 2: "TWO", math.inf: "INFINITE"}


def update_(
    rule: str,
    params: Sequence[Array],
    grads: Sequence[Array],
    states: Sequence[Array],
    steps: Sequence[Array],
    settings: Sequence[Array],
    variant: tuple[bool, ...],
    maximize: bool,
) -> None:
    for batch in in_batches([(step,) for step in steps]):
        _count_steps((1,), (THREADS,), table_of(batch))
    given = rows_of(params, grads, states)
    packed = list(map(laid_out_alike, given))
    columns = zip(packed, steps or [None] * len(params), settings, strict=True)
    rows = [(*row, step, numbers) for row, step, numbers in columns]
    instance = rule_instance(rule, C_TYPES[settings[0].dtype], variant)
    for launch in launches(rows):
        _update[instance, params[0].dtype, len(rows[0])](*launch, maximize)
    for originals, copies in zip(given, packed, strict=True):
        if copies is not originals:
            for position in (0, *range(2, len(copies))):
                if copies[position] is not originals[position]:
                    assign(originals[position], copies[position])


def total_norm(tensors: Sequence[Array], order: float) -> Array:
    dtype, kind = tensors[0].dtype, _ORDERS.get(order, "OTHER")
    wide, first = accumulator_type(dtype), 0
    planned = list(launches(rows := [laid_out_alike((array,)) for array in tensors]))
    norm, partials = empty((), wide), empty((sum(each.grid[0] for each in planned),), wide)
    for launch in planned:
        _norm_of_chunks[dtype, kind](*launch, partials, first, order)
        first += launch.grid[0]
    del rows  # a table holds only addresses, so copies had to live until here
    _finish_norm[wide, kind]((1,), (1024,), norm, partials, first, order)
    return norm


def clip_by_norm_(grads: Sequence[Array], norm: Array, max_norm: float) -> None:
    change_each(_clip_by_norm[grads[0].dtype], grads, norm, max_norm)


def clip_by_value_(grads: Sequence[Array], limit: float) -> None:
    change_each(_clip_by_value[grads[0].dtype], grads, limit)


def zero_each_(grads: Sequence[Array]) -> None:
    change_each(_zero_each[grads[0].dtype], grads)


def unscale_(grads: Sequence[Array], scale: Array) -> Array:
    finite = full((), True, BOOL)
    change_each(_unscale[grads[0].dtype], grads, scale, finite)
    return finite
