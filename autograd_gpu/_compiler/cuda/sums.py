"""Turns a loop that sums into jobs."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence

from ..._backends.cuda.launcher import THREADS
from ..._backends.cuda.summation import Division, Summation, Total
from ..._backends.layout import kept_shape
from ..ir import Ref
from ..loops import Body, Loop, Store
from .launches import Code, Job
from .loops import body_of, pointwise_job, strided


def summation_of(loop: Loop, part_stride: int = 0) -> Summation:
    """For a normalized loop."""
    totals = [
        Total(loop.values[store.value].dtype._numpy, store.divisor, part_stride)
        if store.summed
        else None
        for store in loop.stores
    ]
    return Summation(loop.shape, [*map(strided, loop.writes + loop.reads)], totals)


def _job(loop: Loop, division: Division, touched: Sequence[Ref], part_stride: int = 0) -> Job:
    """``touched`` is all that each store writes, over all the parts."""
    walk, arguments = summation_of(loop, part_stride).loop(division)
    code, blocks = Code.of(body_of(loop), walk), division.blocks
    return Job(
        loop.name, code, tuple(touched), tuple(loop.reads), arguments, blocks, (blocks, THREADS)
    )


def jobs(loop: Loop, may_cut: bool = True) -> list[Job]:
    """One job, or one that sums in parts and then one for each sum that adds its parts."""
    loop = loop.normalized()
    if not loop.summed:
        return [pointwise_job(loop)]
    division = summation_of(loop).divide(may_cut)
    if division.parts == 1:
        return [_job(loop, division, loop.writes)]
    kept = kept_shape(loop.shape, loop.summed)
    stores, touched, finals = [], [], []
    for store in loop.stores:
        whole = store.ref
        if store.summed:
            whole = Ref.new((division.parts, *kept), loop.values[store.value].dtype, loop.device)
            body = Body()
            target = store.ref.restride(whole.shape, (0, *store.ref.strides))
            total = Store(target, body.load(whole), store.divisor)
            finals += jobs(body.finish([total], ["sum"]), may_cut=False)
            store = Store(whole.restride(kept, whole.strides[1:]).expand(loop.shape), store.value)
        stores.append(store)
        touched.append(whole)
    in_parts = dataclasses.replace(loop, stores=tuple(stores))
    return [_job(in_parts, division, touched, math.prod(kept)), *finals]
