"""The report of ``debug=True``: the ops of both runs of a region, and where they part."""

from __future__ import annotations

import itertools
import textwrap
from typing import Any

from ..._core.origin import user_stack
from ..._core.primitive import Compute, Primitive
from ..._core.tensor import Tensor
from ._conditions import RegionInterceptor


def _describe(value: Any) -> str:
    if isinstance(value, Tensor):
        return f"{value.dtype._name}{list(value.shape)} on {value.device}"
    if type(value) is list:
        return f"[{', '.join(map(_describe, value))}]"
    return (
        repr(value) if isinstance(value, int | float | str | tuple | None) else type(value).__name__
    )


class OpLog(RegionInterceptor):
    def __init__(self) -> None:
        self.calls: list[str] = []
        self._stacks: list[list[str]] = []
        self._outer_frames = 0

    def __enter__(self) -> None:
        self._outer_frames = len(user_stack())
        super().__enter__()

    def __call__(self, primitive: Primitive[Any], args: tuple[Any, ...], compute: Compute) -> Any:
        self.calls.append(f"{primitive.name}({', '.join(map(_describe, args))})")
        self._stacks.append(user_stack()[self._outer_frames :])
        return compute(*args)

    def listing(self, marked: int | None) -> str:
        return "".join(
            f"{'->' if number == marked else '  '} {number}:"
            f" {call}\n{textwrap.indent(''.join(stack), '     ')}"
            for number, (call, stack) in enumerate(zip(self.calls, self._stacks, strict=True))
        )


def report(forward: OpLog, recomputation: OpLog) -> str:
    pairs = enumerate(
        itertools.zip_longest(forward.calls, recomputation.calls, fillvalue="nothing")
    )
    number, pair = next(((n, pair) for n, pair in pairs if pair[0] != pair[1]), (None, None))
    summary = (
        "Both runs called the same ops, so they differ in which tensors require grad."
        if pair is None
        else (
            f"The first difference is op {number}: {pair[0]} in the forward, {pair[1]} in the"
            " recomputation."
        )
    )
    return (
        f"{summary}\n\nOperations executed during the original forward:\n{forward.listing(number)}"
        f"\nOperations executed during recomputation:\n{recomputation.listing(number)}"
    )
