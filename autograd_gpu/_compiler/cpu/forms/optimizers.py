"""The updates of optimizers, and the norm and clipping of gradients."""

from __future__ import annotations

from ...._backends.cpu.optimizers import rows_of, rule_instance
from ...._backends.rounding import ceil_div
from ...._ops.optimizers.updates import RULES
from ...ir import Call, Ref
from ..builder import REAL, Builder, InOut, Out, c_type, native

_HEADER = "optimizers.h"
_CHUNK = 1024  # as in the header
_MOST_STATES = 3
_BY_PRIMITIVE = {f"{rule.lower()}_": rule for rule in RULES}


def _tasks(ref: Ref) -> int:
    return ceil_div(ref.size, _CHUNK)


def _in_memory_order(*refs: Ref) -> list[Ref]:
    """The refs, permuted alike, so that the first is contiguous if it is dense."""
    strides = refs[0].strides
    order = sorted(range(len(strides)), key=lambda dim: -strides[dim])
    return [ref.permute(*order) for ref in refs]


@native(*_BY_PRIMITIVE)
def update(builder: Builder, call: Call) -> bool:
    params, grads, states, steps, settings, variant, maximize = call.args
    if params[0].dtype not in REAL:
        return False
    real = c_type(params[0].dtype)
    function = f"update<{rule_instance(_BY_PRIMITIVE[call.name], real, variant)}, {real}>"
    for step in steps:
        builder.launch(_HEADER, "count_step", InOut(step), tasks=1, work=1)
    for index, row in enumerate(rows_of(params, grads, states)):
        given = _in_memory_order(*row)
        param, grad, *own = dense = [builder.contiguous(ref) for ref in given]
        builder.launch(
            _HEADER,
            function,
            InOut(param),
            grad,
            *map(InOut, own),
            *[None] * (_MOST_STATES - len(own)),
            *(steps[index] if steps else None, settings[index], maximize, param.size),
            tasks=_tasks(param),
            work=5 * len(row) * param.size,
        )
        for position in (0, *range(2, len(row))):
            if dense[position] is not given[position]:
                builder.copy(given[position], dense[position])
    return True


@native("total_norm")
def total_norm(builder: Builder, call: Call) -> bool:
    (tensors, order), (norm,) = call.args, call.results
    if order != 2 or tensors[0].dtype not in REAL:
        return False
    real, start = c_type(norm.dtype), 0
    partials = builder.scratch((sum(map(_tasks, tensors)),), norm.dtype)
    for each in tensors:
        values, own = builder.contiguous(_in_memory_order(each)[0]), _tasks(each)
        builder.launch(
            _HEADER,
            f"squares_of_chunks<{real}>",
            *(Out(partials.narrow(0, start, own)), values, values.size),
            tasks=own,
            work=3 * values.size,
        )
        start += own
    builder.launch(_HEADER, f"root_of_sum<{real}>", Out(norm), partials, start, tasks=1, work=start)
    return True


@native("clip_by_norm_", "clip_by_value_")
def clip(builder: Builder, call: Call) -> bool:
    grads, *limits = call.args
    if grads[0].dtype not in REAL:
        return False
    function = f"{call.name.rstrip('_')}<{c_type(grads[0].dtype)}>"
    for grad in grads:
        (given,) = _in_memory_order(grad)
        dense = builder.contiguous(given)
        builder.launch(
            _HEADER,
            function,
            InOut(dense),
            *limits,
            dense.size,
            tasks=_tasks(dense),
            work=3 * dense.size,
        )
        if dense is not given:
            builder.copy(given, dense)
    return True
