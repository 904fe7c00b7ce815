"""What a transport is asked to do, and what it gives back."""

from __future__ import annotations

import datetime
import enum
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

from .._core.origin import COMMUNICATION
from .._core.record import recorded_phase
from .._core.state import local, refuse_replay
from .._core.tensor import Tensor

_Result = TypeVar("_Result")


class ReduceOp(enum.Enum):
    """How the ranks' elements are combined: ``SUM``, ``AVG``, ``PRODUCT``, ``MIN`` or ``MAX``."""

    SUM = "sum"
    AVG = "avg"
    PRODUCT = "product"
    MIN = "min"
    MAX = "max"


class Message(NamedTuple):
    """One rank's part in an operation. ``source`` and ``target`` may be the same tensor."""

    kind: str  # the name of the public function, without "i" or "_tensor"
    source: Tensor | None
    target: Tensor | None
    op: ReduceOp | None = None
    peer: int | None = None  # the root or the other end, by its rank in the group
    tag: int = 0

    @property
    def tensor(self) -> Tensor:
        found = self.target if self.source is None else self.source
        assert found is not None
        return found


def seconds(name: str, timeout: object) -> float:
    if not isinstance(timeout, datetime.timedelta):
        raise TypeError(f"{name}: timeout must be a datetime.timedelta, not {timeout!r}")
    if timeout.total_seconds() <= 0:
        raise ValueError(f"{name}: timeout must be positive, not {timeout}")
    return timeout.total_seconds()


class Scope:
    """Runs communication, whose inner ops neither autograd nor any observer is to see."""

    def __init__(self, name: str, tensors: Sequence[Tensor] = ()) -> None:
        self._name, self._tensors, self._state = name, tensors, local.state
        self.run = self._state.unobserved(grad_enabled=False).run

    def run_as_range(self, function: Callable[..., _Result], *args: Any) -> _Result:
        """A profile shows it, with the time that it takes on the current stream."""
        shown = COMMUNICATION, self._name, self._tensors
        result: _Result = self._state.run(recorded_phase, *shown, self.run, function, *args)
        return result


class Work:
    """An operation that ``async_op=True`` has begun. Leave its tensors alone until ``wait``."""

    _name = "wait"
    _sender: int | None = None

    def _is_over(self) -> bool:
        return True

    def _detach(self) -> None:
        """Go on while the caller does other things."""

    def _join(self, timeout: float | None = None) -> None:
        """Make the results available to the caller."""

    def _wait(self, timeout: float | None = None) -> None:
        Scope(self._name).run_as_range(self._join, timeout)

    def wait(self, timeout: datetime.timedelta | None = None) -> bool:
        """Wait for the results. With NCCL and no ``timeout``, only the current stream waits."""
        refuse_replay("it waits for an asynchronous collective")
        self._wait(None if timeout is None else seconds("wait", timeout))
        return True

    def is_completed(self) -> bool:
        """Whether the results are there."""
        refuse_replay("it asks whether a collective has finished")
        return self._is_over() and self.wait()
