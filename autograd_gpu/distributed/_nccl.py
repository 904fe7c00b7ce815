"""Moves contiguous CUDA tensors with NCCL.

Note [Side streams]
Each communicator has a stream of its own, which first waits for the caller's. Waiting for the
result makes the caller's stream wait in turn, so the host never does. The tensors are held until
then, as the memory pool knows nothing of their use on another stream.

Note [Where NCCL blocks]
The host waits for the other ranks, with no timeout, when it makes a communicator, at the first send
or recv on one, and when it destroys one, as CuPy does on losing the last reference.
"""

from __future__ import annotations

import importlib
import threading
import warnings
from collections.abc import Callable
from typing import Any

from .._backends.cuda import streams
from .._backends.cuda.runtime import cupy, matching_extra, run_on
from .._core import devices, dtypes
from .._core.dtypes import DType
from .._ops.tensors.creation import empty
from ._job import DistBackendError, Job, Pending
from ._messages import Message, Scope, Work

_OPS = {"SUM": "SUM", "AVG": "AVG", "PRODUCT": "PROD", "MIN": "MIN", "MAX": "MAX"}


def find_library() -> Any:
    """``cupy.cuda.nccl``, or None."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # CuPy's, about a missing library
        try:
            nccl = importlib.import_module("cupy.cuda.nccl")
        except ImportError:
            return None
    return nccl if nccl.available else None


def library() -> Any:
    if (nccl := find_library()) is None:
        package = "nvidia-nccl-cu13" if matching_extra() == "cuda13" else "nvidia-nccl-cu12"
        raise DistBackendError(
            f"NCCL was not found. Run `pip install {package}`, or pass backend='mpi' to"
            " init_process_group, which sends CUDA tensors through the host."
        )
    return nccl


def reduction_type(dtype: DType) -> DType:
    return dtypes.int32 if dtype is dtypes.int16 else dtype


class Lane:
    """A communicator and its stream. All its ranks must be making theirs, or this blocks."""

    def __init__(self, device: int, size: int, unique_id: bytes, rank: int) -> None:
        self.device, self._rank, self._nccl = device, rank, library()
        self._lock = threading.Lock()  # a communicator is for one thread at a time
        try:
            self.communicator = run_on(device, self._nccl.NcclCommunicator, size, unique_id, rank)
        except self._nccl.NcclError as error:
            raise DistBackendError(
                f"NCCL could not connect cuda:{device} ({error}). Each rank needs a GPU of its own:"
                " call cuda.set_device(distributed.get_node_local_rank()) before making tensors."
                " NCCL_DEBUG=WARN shows NCCL's reason."
            ) from error
        self.stream = run_on(device, lambda: cupy.cuda.Stream(non_blocking=True))

    def greet(self) -> None:
        """Send a byte from rank 0 to rank 1, so that no later send blocks the host."""
        byte = empty(1, dtype=dtypes.uint8, device=devices.resolve(self.device, devices.CPU))
        message = Message("recv", None, byte) if self._rank else Message("send", byte, None)
        streams.order(self.device, streams.current(self.device), self.stream)
        run_on(self.device, self.enqueue, message)
        run_on(self.device, self.stream.synchronize)

    def check(self) -> None:
        """Raise if the network has failed. It does not wait for a thread that is inside NCCL."""
        if self._lock.acquire(blocking=False):
            try:
                self.communicator.check_async_error()
            finally:
                self._lock.release()

    def enqueue(self, message: Message) -> None:
        with self._lock:
            self._enqueue(message)

    def _enqueue(self, message: Message) -> None:
        nccl, communicator, stream = self._nccl, self.communicator, self.stream.ptr
        counted = message.target if message.kind == "reduce_scatter" else message.tensor
        assert counted is not None
        is_numeric = message.op is not None and counted._dtype is not dtypes.bool_
        element = counted._dtype.to_real() if is_numeric else dtypes.uint8
        data = counted.nbytes // element.itemsize, getattr(nccl, f"NCCL_{element._name.upper()}")
        source, target = (
            (message.tensor if each is None else each)._array.data.ptr for each in message[1:3]
        )
        op = message.op and getattr(nccl, f"NCCL_{_OPS[message.op.name]}")
        match message.kind:
            case "all_reduce":
                communicator.allReduce(source, target, *data, op, stream)
            case "reduce":
                communicator.reduce(source, target, *data, op, message.peer, stream)
            case "reduce_scatter":
                communicator.reduceScatter(source, target, *data, op, stream)
            case "broadcast":
                communicator.broadcast(source, target, *data, message.peer, stream)
            case "all_gather":
                communicator.allGather(source, target, *data, stream)
            case "send":  # on a lane of two ranks
                communicator.send(source, *data, 1 - self._rank, stream)
            case "recv":
                communicator.recv(target, *data, 1 - self._rank, stream)

    def close(self) -> None:
        run_on(self.device, self.communicator.destroy)


class NcclWork(Work):
    """``deliver`` copies the results to the caller's tensors, if they are not there already."""

    def __init__(
        self,
        job: Job,
        lane: Lane,
        message: Message,
        pending: Pending,
        deliver: Callable[[], None],
        scope: Scope,
    ) -> None:
        self._job, self._pending, self._device = job, pending, lane.device
        self._origin = streams.current(lane.device)
        pending.is_on_gpu, pending.held = True, (message, deliver)
        if not streams.is_capturing(self._origin):  # whose events never happen
            job.watch(pending)  # already, since NCCL may block while it connects to a rank
        try:
            streams.order(lane.device, self._origin, lane.stream)
            on_lane = {lane.device: lane.stream}, lane.device
            streams.run_with(*on_lane, scope.run_as_range, lane.enqueue, message)
            streams.run_with(*on_lane, deliver)
        except BaseException:
            pending.poll = lambda: True
            raise
        self._event = event = streams.mark(lane.device, lane.stream)

        def poll() -> bool:
            if run_on(lane.device, lambda: event.done):
                return True
            lane.check()
            return False

        pending.poll = poll

    def _is_over(self) -> bool:
        return self._pending.is_over()

    def _join(self, timeout: float | None = None) -> None:
        stream = streams.current(self._device)
        streams.wait(self._device, stream, self._event)
        if timeout is not None:
            self._job.wait(self._pending, timeout)
        if stream.ptr == self._origin.ptr:
            self._pending.held = None
