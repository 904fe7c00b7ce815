"""Collecting the updates of all parameter groups, so that they share launches."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from .._core.primitive import Primitive
from .._core.tensor import Tensor


class Operands(NamedTuple):
    """Those of a primitive in ``_ops/optimizers/updates.py``."""

    params: list[Tensor]
    grads: list[Tensor]
    states: list[Tensor]
    steps: list[Tensor]
    settings: list[Tensor]


class PendingUpdates:
    """Those with the same device, dtype and flags become one call of ``rule``."""

    def __init__(self, rule: Primitive[Tensor]) -> None:
        self._rule = rule
        self._calls: dict[tuple[Any, ...], Operands] = {}
        self._written: set[int] = set()  # the buffer of each parameter

    def add(self, operands: Operands, flags: tuple[bool, ...], maximize: bool) -> None:
        first = operands.params[0]
        whole = self._calls.setdefault((flags, maximize, first._device, first._dtype), operands)
        if whole is not operands:
            for kept, more in zip(whole, operands, strict=True):
                kept += more
        self._written.update([id(each._storage.buffer) for each in operands.params])

    def write_any_of(self, values: Iterable[object]) -> bool:
        written = self._written
        return bool(written) and any(
            isinstance(each, Tensor) and id(each._storage.buffer) in written for each in values
        )

    def apply(self) -> None:
        for (flags, maximize, _, _), operands in self._calls.items():
            self._rule(*operands, flags, maximize)
        self._calls.clear()
        self._written.clear()
