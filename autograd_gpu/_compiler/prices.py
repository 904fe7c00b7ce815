"""An estimate of the time that loops take, by which a pass can choose between them."""

from __future__ import annotations

import math
from collections.abc import Iterable
from typing import NamedTuple

from .._backends.cuda.chip import SECTOR_BYTES
from .._backends.rounding import round_up
from .._codegen.formula import PREDICATES
from .ir import Ref
from .loops import Loop

_TRANSPOSED = 4  # what a byte costs if the loop walks across its array
_INSTRUCTIONS = {  # in float32
    **dict.fromkeys(("load", "convert", "where", "add", "subtract", "multiply", "square"), 1),
    **dict.fromkeys(("negative", "absolute", "sign", "maximum", "minimum", *PREDICATES), 1),
    **dict.fromkeys(("bitwise_and", "bitwise_or", "invert", "floor", "rint", "copysign"), 1),
    **dict.fromkeys(("divide", "reciprocal", "sqrt"), 4),
    **dict.fromkeys(("exp", "log", "tanh", "erf", "logistic"), 16),
}
_CALL = 128  # any other function, which may be a call into a library


def calls_a_library(loop: Loop) -> bool:
    return not all(value.bits or value.function in _INSTRUCTIONS for value in loop.values)


def _bytes_moved(ref: Ref) -> int:
    steps = [(stride, n) for stride, n in zip(ref.strides, ref.shape, strict=True) if stride]
    run, runs = 1, 1
    for stride, size in sorted(steps):
        run, runs = (run * size, runs) if stride == run else (run, runs * size)
    moved = min(runs * round_up(run * ref.dtype.itemsize, SECTOR_BYTES), ref.end - ref.offset)
    return moved * (_TRANSPOSED if steps and ref.strides[-1] > min(steps)[0] else 1)


def _instructions(loop: Loop, lanes: int) -> int:
    counts = [
        _INSTRUCTIONS.get(value.function, _CALL) * max(value.dtype.itemsize // 4, 1)
        for value in loop.values
        if not value.bits
    ]
    vectors, rest = divmod(loop.shape[-1], lanes)
    turns = math.prod(loop.shape[:-1]) * (vectors + min(rest, lanes // 4))
    return sum(counts) * turns * lanes


class Prices(NamedTuple):
    """In the time that moving one byte takes."""

    loop: float
    instruction: float
    lanes: int = 1  # of a vector; what is left of a run after whole ones goes nearly singly

    def of(self, loops: Iterable[Loop]) -> float:
        return sum(
            self.loop
            + self.instruction * _instructions(loop, self.lanes)
            + sum(map(_bytes_moved, loop.reads + loop.writes))
            for loop in loops
        )
