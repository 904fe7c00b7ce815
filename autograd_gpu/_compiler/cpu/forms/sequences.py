"""Evenly spaced numbers."""

from __future__ import annotations

from ...._core.dtypes import float64, int64
from ...ir import Call
from ..builder import Builder, Out, c_type, native


@native("arange")
def arange(builder: Builder, call: Call) -> bool:
    (count, start, step, *_), (result,) = call.args, call.results
    if any(type(each) is not float and abs(each) >= 2**63 for each in (start, step)):
        return False
    wide = float64 if isinstance(start + step, float) else int64
    values = result if result.dtype is wide else builder.scratch((count,), wide)
    function = f"arange<{c_type(wide)}>"
    builder.launch("sequence.h", function, Out(values), start, step, tasks=count, work=count)
    if values is not result:
        builder.copy(result, values)
    return True
