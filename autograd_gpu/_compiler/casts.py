"""A pass that lets layer norm read and write half types itself, in place of casts around it.

Under autocast its result is float32, and the product that follows wants a half type. The kernels
compute in float32 and round once whatever they store, so the results stay the same.
"""

from __future__ import annotations

import dataclasses
import functools
from typing import TypeGuard

from .._core.dtypes import bfloat16, float16, float32
from .ir import Buffer, Call, Graph, Op, Ref

_HALVES = (float16, bfloat16)


def _is_call(op: Op, name: str) -> TypeGuard[Call]:
    return isinstance(op, Call) and op.name == name and len(op.devices) == 1 and not op.is_barrier


def _in_halves(ref: Ref, wide: Buffer, half: Ref) -> Ref:
    """``ref``, or if it shows ``wide``, the same elements of its twin that starts at ``half``."""
    if ref.buffer is not wide:
        return ref
    return Ref(half.buffer, half.dtype, ref.shape, ref.strides, half.offset + ref.offset // 2)


def _narrow_results(graph: Graph) -> Graph:
    """If only casts to one half type read a result, compute that type. They become mere copies."""
    ops, writers, external = list(graph.ops), graph.writers(), graph.external
    readers = graph.readers()
    for position, op in enumerate(ops):
        if not _is_call(op, "layer_norm"):
            continue
        wide, casts = op.results[0], [ops[at] for at in readers[op.results[0].buffer]]
        if wide.buffer in external or len(writers[wide.buffer]) > 1 or wide.dtype is not float32:
            continue
        if not all(_is_call(each, "to_copy") and each.reads[0].dtype is float32 for each in casts):
            continue
        dtypes = {each.writes[0].dtype for each in casts}
        if len(dtypes) == 1 and (dtype := dtypes.pop()) in _HALVES:
            half = Ref.new(wide.shape, dtype, wide.buffer.device)
            moved = functools.partial(_in_halves, wide=wide.buffer, half=half)
            ops[position] = dataclasses.replace(op, args=(*op.args[:-1], dtype))
            for at in (position, *readers[wide.buffer]):
                ops[at] = ops[at].remap(moved)
    return graph.with_ops(ops)


def _narrow_gradients(graph: Graph) -> Graph:
    """Read a gradient that was only widened from its source."""
    ops, writers, inputs = list(graph.ops), graph.writers(), set(graph.inputs)
    for position, op in enumerate(ops):
        if not _is_call(op, "layer_norm_backward"):
            continue
        grad = op.args[0]
        made = writers.get(grad.buffer, [])
        if len(made) != 1 or not _is_call(cast := ops[made[0]], "to_copy"):
            continue
        half, wide = cast.reads[0], cast.writes[0]
        if half.buffer in inputs or max(writers.get(half.buffer, [0])) > made[0]:
            continue
        is_twin = half.dtype in _HALVES and half.strides == wide.strides
        if is_twin and grad.dtype is wide.dtype is float32:
            args = _in_halves(grad, wide.buffer, half), *op.args[1:]
            ops[position] = dataclasses.replace(op, args=args)
    return graph.with_ops(ops)


def fold_casts(graph: Graph) -> Graph:
    """It looks for calls, so it comes before they are lowered to loops."""
    return _narrow_gradients(_narrow_results(graph))
