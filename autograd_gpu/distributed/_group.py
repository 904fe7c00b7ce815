"""A set of ranks. It chooses the transport for a tensor, and gives that the form that it needs."""

from __future__ import annotations

import functools
import pickle
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from .._backends.cuda import streams
from .._core import dtypes
from .._core.devices import CPU
from .._core.state import Opaque
from .._core.tensor import Tensor, wrap
from .._ops.tensors.creation import empty
from . import _mpi, _nccl
from ._job import Job, Pending
from ._messages import Message, ReduceOp, Scope, Work

_ON_BOOLS = {ReduceOp.SUM: ReduceOp.MAX, ReduceOp.PRODUCT: ReduceOp.MIN}


def _deliver(received: Tensor | None, targets: Sequence[Tensor]) -> None:
    if received is not None and received is not targets[0]:
        for target, piece in zip(targets, received.reshape(len(targets), -1), strict=True):
            target.copy_(piece.view(target.shape))


def _after_queued_work(
    deliver: Callable[[], None], targets: Sequence[Tensor]
) -> Callable[[], None]:
    """Whoever waits may be on another stream than the one that is still writing the targets."""
    devices = {each._device._index for each in targets if each.is_cuda}
    events = {device: streams.mark(device, streams.current(device)) for device in devices}

    def ordered() -> None:
        for device, event in events.items():
            streams.wait(device, streams.current(device), event)
        deliver()

    return ordered


def _bytes(data: bytes) -> Tensor:
    return wrap(np.frombuffer(bytearray(data), np.uint8), dtypes.uint8, CPU)


class ProcessGroup(Opaque):
    """The ranks that take part in a collective. ``new_group`` makes one."""

    def __init__(
        self,
        _job: Job | None,  # None without a launcher
        _communicator: Any,
        _ranks: list[int],
        _backend: str,
        _timeout: float,
        _number: int,  # the same on all ranks
    ) -> None:
        self._job, self._communicator, self._ranks = _job, _communicator, _ranks
        self._backend, self._timeout = _backend, _timeout
        self.__wrapped__ = self._number = _number
        own = _job.rank if _job else 0
        self._rank = _ranks.index(own) if own in _ranks else -1
        # By device, and for a lane between two ranks also by the sender and the receiver.
        self._lanes: dict[tuple[int, ...], _nccl.Lane] = {}
        self._is_destroyed = False
        if _job is not None:  # which also keeps the lanes alive. See Note [Where NCCL blocks].
            _job.at_exit.append(self._close_lanes)

    def rank(self) -> int:
        """This process's rank in the group, or -1 if it is not a member."""
        return self._rank

    def size(self) -> int:
        """The number of ranks."""
        return len(self._ranks)

    def __repr__(self) -> str:
        return f"ProcessGroup(ranks={self._ranks}, backend={self._backend!r})"

    def __deepcopy__(self, memo: dict[int, Any]) -> ProcessGroup:
        return self

    def _uses_nccl(self, tensor: Tensor | None) -> bool:
        return tensor is not None and tensor.is_cuda and "nccl" in self._backend

    def _run(
        self,
        kind: str,
        source: Tensor | None,
        targets: Sequence[Tensor],
        op: ReduceOp | None = None,
        peer: int | None = None,
        tag: int = 0,
        async_op: bool = False,
    ) -> Work:
        """Send ``source``, and fill ``targets`` with equal parts of what arrives."""
        if self._is_destroyed:
            raise ValueError(f"{kind}: the process group has been destroyed")
        tensor = targets[0] if targets else source
        uses_nccl = self._uses_nccl(tensor)
        name = f"{'nccl' if uses_nccl else 'mpi'}:{kind}"
        scope = Scope(name, [] if tensor is None else [tensor])

        def run() -> Work:
            work = self._start(Message(kind, source, tensor, op, peer, tag), targets, scope)
            work._name = f"{name}:wait"
            (work._detach if async_op else work._join)()
            return work

        # NCCL's range is opened later, on its own stream.
        return scope.run(run) if uses_nccl and self._job else scope.run_as_range(run)

    def _start(self, given: Message, targets: Sequence[Tensor], scope: Scope) -> Work:
        if self._job is None or (given.target is not None and not given.target.numel()):
            _deliver(given.source if targets else None, targets)
            return Work()
        message = given if given.target is None else self._staged(given, targets)
        deliver = functools.partial(_deliver, message.target, targets)
        if not self._uses_nccl(given.target):
            pending, ordered = self._pending(message), _after_queued_work(deliver, targets)
            return _mpi.MpiWork(self._job, self._communicator, message, pending, ordered)
        lane = self._lane(message)
        return _nccl.NcclWork(self._job, lane, message, self._pending(message), deliver, scope)

    def _staged(self, given: Message, targets: Sequence[Tensor]) -> Message:
        """With tensors that are contiguous, distinct or identical, and fit for the transport."""
        tensor, source, op = given.tensor, given.source, given.op
        device, widened = (
            (tensor._device, _nccl.reduction_type)
            if self._uses_nccl(tensor)
            else (CPU, _mpi.reduction_type)
        )
        dtype = tensor._dtype if op is None else widened(tensor._dtype)
        sent = None if source is None else source.contiguous().to(device).to(dtype)
        received = targets[0] if targets else None
        if received is source and given.kind in ("all_reduce", "reduce"):
            received = sent
        elif received is not None:
            fits = received._device is device and received._dtype is dtype
            if len(targets) > 1 or not (fits and received.is_contiguous()):
                received = empty(len(targets) * received.numel(), dtype=dtype, device=device)
            elif sent is not None and sent._storage.buffer is received._storage.buffer:
                sent = sent.clone()
        if op is not None and dtype is dtypes.bool_:
            op = _ON_BOOLS.get(op, op)
        return given._replace(source=sent, target=received, op=op)

    def _pending(self, message: Message) -> Pending:
        assert self._job is not None
        pending, peer = Pending(message.kind, lambda: False, self._timeout), message.peer
        if message.kind not in ("send", "recv"):
            return self._job.counted(pending, (self._number,), self._ranks)
        ends = (self._rank, peer) if message.kind == "send" else (peer, self._rank)
        peers = [] if peer is None else [self._ranks[peer]]
        return self._job.counted(pending, (self._number, *ends, message.tag), peers)

    def _lane(self, message: Message) -> _nccl.Lane:
        device, own, peer = message.tensor._device._index, self._rank, message.peer
        if message.kind not in ("send", "recv"):
            return self._connect(device)
        if peer is None or message.tag:
            raise ValueError(f"{message.kind}: NCCL has no tags, and must be told the other rank")
        if (device, own, peer) not in self._lanes:
            self._connect_pair(device, peer)
        return self._lanes[(device, own, peer) if message.kind == "send" else (device, peer, own)]

    def _connect(self, device: int) -> _nccl.Lane:
        if (device,) not in self._lanes:
            nccl = _nccl.library()
            # Unlike a broadcast, this waits for all, so that a missing rank is an exception.
            unique_id = self._gather_objects(None if self._rank else nccl.get_unique_id())[0]
            with self._connecting():
                self._lanes[device,] = _nccl.Lane(device, self.size(), unique_id, self._rank)
        return self._lanes[device,]

    def _connecting(self) -> AbstractContextManager[None]:
        assert self._job is not None
        return self._job.time_limit("connecting through NCCL", self._timeout)

    def _connect_pair(self, device: int, peer: int) -> None:
        """A lane each way, so that two ranks can send to each other at once."""
        own = _bytes(_nccl.library().get_unique_id())
        ids = {self._rank: own, peer: own.clone()}
        sending = self._run("send", own, [], None, peer, _mpi.OWN_TAG, async_op=True)
        self._run("recv", None, [ids[peer]], None, peer, _mpi.OWN_TAG)
        sending._join()
        for sender, receiver in (sorted(ids), sorted(ids, reverse=True)):
            unique_id, rank = ids[sender]._array.tobytes(), int(receiver == self._rank)
            with self._connecting():
                lane = _nccl.Lane(device, 2, unique_id, rank)
                self._lanes[device, sender, receiver] = lane
                lane.greet()

    def _gather_objects(self, value: object) -> list[Any]:
        data = pickle.dumps(value)
        sizes = wrap(np.full(self.size(), len(data), np.int64), dtypes.int64, CPU)
        self._run("all_gather", wrap(sizes._array[:1].copy(), dtypes.int64, CPU), [sizes])
        longest = int(sizes._array.max())
        table = _bytes(bytes(longest * self.size()))
        self._run("all_gather", _bytes(data.ljust(longest)), [table])
        return [pickle.loads(row) for row in table._array.reshape(self.size(), longest)]

    def _broadcast_object(self, value: object, root: int) -> Any:
        is_root = self._rank == root

        def share(tensor: Tensor) -> Any:
            source, targets = (tensor, []) if is_root else (None, [tensor])
            self._run("broadcast", source, targets, peer=root)
            return tensor._array

        data = pickle.dumps(value) if is_root else b""
        (size,) = share(wrap(np.array([len(data)], np.int64), dtypes.int64, CPU))
        received = share(_bytes(data.ljust(size)))
        return value if is_root else pickle.loads(received)

    def _drain(self, chosen: Callable[[Pending], bool]) -> None:
        if self._job is not None:
            self._job.drain(
                lambda each: (
                    isinstance(each.channel, tuple)
                    and each.channel[0] == self._number
                    and chosen(each)
                )
            )

    def _destroy(self) -> None:
        self._is_destroyed = True
        if sys.exc_info()[0] is not None:
            return  # in a `finally` block: waiting for other ranks could hold up the error
        self._drain(lambda pending: True)
        self._close_lanes()
        if self._communicator:
            self._communicator.Free()

    def _close_lanes(self) -> None:
        while self._lanes:
            self._lanes.pop(next(iter(self._lanes))).close()
