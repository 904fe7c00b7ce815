"""The gradients of one backward pass, on their way through buckets to the other ranks.

Note [Late gradients]
A bucket leaves when each of its parameters has had as many gradients as in the last pass. That is
a guess: every reentrant checkpoint that uses a parameter brings it another. A bucket that turns out
to have left early, on any rank, is sent again at the end. So a wrong guess only costs time.

Note [One order on all ranks]
Collectives are matched by their order alone, while a bucket fills at different times on ranks that
use different parameters. So a wrapper's buckets leave in a fixed order, and only after all those of
any wrapper that the pass reached earlier.
"""

from __future__ import annotations

import collections
import threading
from collections.abc import Collection, Sequence
from typing import NamedTuple

from ..._backends.cuda import streams
from ..._core.crossing import stream_of, use_here
from ..._core.modes import no_grad
from ..._core.tensor import Tensor
from ...distributed import ProcessGroup, ReduceOp, Work
from ...distributed._collectives import Communication
from ._replicas import flattened, in_buckets, pieces

_FIRST_BYTES = 1 << 20  # small, so that communication starts early


class Pattern(NamedTuple):
    """For each parameter of a static graph, whether it gets a gradient."""

    here: tuple[int, ...]
    anywhere: tuple[int, ...]

    def admits(self, has_grad: Sequence[int]) -> bool:
        """One that only other ranks use keeps the ``grad`` that they gave it, if that is zeroed."""
        return all(least <= own <= most for least, most, own in zip(*self, has_grad, strict=True))


class Layout:
    """Which parameters share a bucket. That, and their order, is the same on all ranks."""

    def __init__(self, parameters: Sequence[Tensor], order: Sequence[int], cap: float) -> None:
        self.order = order
        self.buckets = in_buckets(parameters, order, min(cap, _FIRST_BYTES), cap)
        self.home = {index: at for at, bucket in enumerate(self.buckets) for index in bucket}
        self.arrivals = dict.fromkeys(order, 1)  # how many gradients to expect; this rank's guess
        self.hidden: set[int] = set()  # those that a backward inside backward has reached
        self.is_learned = False  # whether ``order`` is that of a real pass
        self.pattern: Pattern | None = None


class Outbox:
    """The all-reduces that are under way, by the number of their bucket."""

    def __init__(self, group: ProcessGroup) -> None:
        self.group = group
        self.works: dict[int, Work] = {}


def _start(outbox: Outbox, number: int, flat: Tensor) -> None:
    if (abandoned := outbox.works.pop(number, None)) is not None:  # by a pass that failed
        abandoned._join()
    outbox.works[number] = outbox.group._run(
        "all_reduce", flat, [flat], ReduceOp.AVG, async_op=True
    )


def _finish(outbox: Outbox, number: int, flat: Tensor) -> None:
    outbox.works.pop(number)._wait()


# Both write `flat`, so that a replay keeps it in one place, and untouched, in between.
_PARAMETERS = "outbox", "number", "flat"
_start_bucket = Communication("distributed::start_bucket", _start, _PARAMETERS, writes=("flat",))
_finish_bucket = Communication("distributed::finish_bucket", _finish, _PARAMETERS, writes=("flat",))


class Exchange:
    """One wrapper's part in a pass. No bucket waits for the parameters that are ``unused``.

    With ``as_views``, a gradient moves into its bucket. Otherwise it is copied in and out.
    """

    def __init__(
        self,
        parameters: Sequence[Tensor],
        layout: Layout,
        unused: Collection[int],
        outbox: Outbox,
        as_views: bool,
    ) -> None:
        self._parameters, self.layout = parameters, layout
        self._outbox, self._as_views = outbox, as_views
        self.arrivals: dict[int, int] = {}  # in the order of each parameter's last gradient
        self.is_late = [False] * len(layout.buckets)
        self.with_grad: set[int] = set()
        self._awaited = [set(bucket).difference(unused) for bucket in layout.buckets]
        self._origins: dict[int, streams.CupyStream | None] = {}
        self._sent: list[tuple[Tensor, streams.CupyStream | None]] = []

    def arrive(self, index: int) -> None:
        parameter, number = self._parameters[index], self.layout.home[index]
        self.arrivals[index] = count = self.arrivals.pop(index, 0) + 1
        self._origins[index] = stream_of(parameter)
        if number < len(self._sent):
            self.is_late[number] = True
            if parameter._grad is not None:
                self.with_grad.add(index)
        elif count == self.layout.arrivals[index]:
            self._awaited[number].discard(index)

    def advance(self, is_over: bool) -> bool:
        """Send the next buckets while they are full, or the pass is over. Have all left?"""
        for number in range(len(self._sent), len(self._awaited)):
            if self._awaited[number] and not is_over:
                return False
            with no_grad():
                self._sent.append(self._send(number))
        return True

    def _send(self, number: int) -> tuple[Tensor, streams.CupyStream | None]:
        grads = []
        for index in self.layout.buckets[number]:
            parameter = self._parameters[index]
            if (grad := parameter._grad) is None:
                grad = parameter.new_zeros(parameter.shape)
            else:
                self.with_grad.add(index)
                use_here(grad, self._origins.get(index))
            grads.append(grad)
            if self._as_views:
                parameter._grad = None
        flat = flattened(grads)
        _start_bucket(self._outbox, number, flat)
        return flat, stream_of(flat)

    def receive(self, is_late: Sequence[int], has_grad: Sequence[int]) -> None:
        """Set the averages, given what is true on any rank of each bucket and each parameter."""
        for number, (flat, origin) in enumerate(self._sent):
            use_here(flat, origin)
            _finish_bucket(self._outbox, number, flat)
            if is_late[number]:
                again, _ = self._send(number)
                _finish_bucket(self._outbox, number, again)
                flat = again.add_(flat) if self._as_views else again
            bucket = self.layout.buckets[number]
            members = [self._parameters[index] for index in bucket]
            for index, parameter, piece in zip(bucket, members, pieces(flat, members), strict=True):
                if parameter._grad is not None:
                    parameter._grad.copy_(piece)
                elif has_grad[index]:
                    parameter._grad = piece if self._as_views else piece.clone()


class Convoy:
    """The exchanges of one pass in one group. See Note [One order on all ranks]."""

    def __init__(self) -> None:
        self.lock = threading.RLock()  # a model may span devices, each with its thread
        self.waiting: collections.deque[Exchange] = collections.deque()

    def advance(self, is_over: bool = False) -> None:
        while self.waiting and self.waiting[0].advance(is_over):
            self.waiting.popleft()
