"""Collecting the updates of all parameter groups, so that they share launches."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

from .._core.devices import CPU
from .._core.primitive import Primitive
from .._core.tensor import Tensor


class Operands(NamedTuple):
    """Those of a primitive in ``_ops/optimizers/updates.py``."""

    params: list[Tensor]
    grads: list[Tensor]
    states: list[Tensor]
    steps: list[Tensor]
    settings: list[Tensor]


def _places(values: Iterable[object]) -> set[int]:
    """Where the buffer of each CUDA tensor starts. Two storages may show the same memory."""
    return {
        each._storage.buffer.data.ptr
        for each in values
        if isinstance(each, Tensor) and each._device is not CPU
    }


class PendingUpdates:
    """Those with the same GPU, dtype and flags become one call of ``rule``.

    An update that shares a buffer with a pending one, which either of them writes, follows it.
    """

    def __init__(self, rule: Primitive[Tensor]) -> None:
        self._rule = rule
        self._calls: dict[tuple[Any, ...], Operands] = {}
        self._read: set[int] = set()
        self._written: set[int] = set()

    def add(
        self, operands: Operands, flags: tuple[bool, ...], maximize: bool, may_wait: bool
    ) -> None:
        params, grads, states, steps, _ = operands
        if not may_wait or params[0]._device is CPU:
            self.apply()
            self._rule(*operands, flags, maximize)
            return
        read, written = _places(grads), _places((*params, *states, *steps))
        if (read | written) & self._written or written & self._read:
            self.apply()
        key = flags, maximize, params[0]._device, params[0]._dtype
        whole = self._calls.setdefault(key, Operands([], [], [], [], []))
        for kept, more in zip(whole, operands, strict=True):
            kept.extend(more)
        self._read |= read
        self._written |= written

    def apply_before_reading(self, values: Iterable[object]) -> None:
        if self._calls and _places(values) & self._written:
            self.apply()

    def apply(self) -> None:
        if not self._calls:
            return
        calls, self._calls, self._read, self._written = self._calls, {}, set(), set()
        for (flags, maximize, _, _), operands in calls.items():
            self._rule(*operands, flags, maximize)
