"""Moves contiguous CPU tensors with MPI's nonblocking calls."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from .._backends.cpu.arrays import silent
from .._backends.types import Array, ArrayType
from .._core import dtypes
from .._core.dtypes import DType
from .._core.tensor import Tensor
from ._job import DistBackendError, Job, Pending
from ._messages import Message, ReduceOp, Work

_OPS = {"SUM": "SUM", "AVG": "SUM", "PRODUCT": "PROD", "MIN": "MIN", "MAX": "MAX"}
OWN_TAG = -1  # below those of the user


def reduction_type(dtype: DType) -> DType:
    """MPI has no half types. Their sums are therefore rounded only once."""
    return dtypes.float32 if dtype in (dtypes.float16, dtypes.bfloat16) else dtype


def _buffer(tensor: Tensor | None, is_reduced: bool) -> Array:
    """Numbers for MPI to add, or bytes for it to move."""
    if tensor is None:
        return None
    flat = tensor._array.reshape(-1)
    if not is_reduced or tensor._dtype is dtypes.bool_:
        return flat.view(np.uint8)
    return flat.view(tensor._dtype.to_real()._numpy)


@functools.cache
def _extreme(mpi: Any, name: str, dtype: ArrayType) -> Any:
    """With MPI's own, whether a NaN wins depends on the order, and so on the rank."""
    choose = np.maximum if name == "MAX" else np.minimum

    def combine(given: Any, kept: Any, _: Any) -> None:
        result = np.frombuffer(kept, dtype)
        choose(np.frombuffer(given, dtype), result, out=result)

    return mpi.Op.Create(combine, commute=True)


def _operation(mpi: Any, message: Message) -> Any:
    if message.op is None:
        return None
    name, dtype = message.op.name, message.tensor._dtype
    if name in ("MIN", "MAX") and dtype.is_floating_point:
        return _extreme(mpi, name, dtype._numpy)
    return getattr(mpi, _OPS[name])


def _post(mpi: Any, communicator: Any, message: Message) -> Any:
    source, target = (_buffer(each, message.op is not None) for each in message[1:3])
    if message.source is message.target:
        source = mpi.IN_PLACE
    op, peer = _operation(mpi, message), message.peer
    match message.kind:
        case "all_reduce":
            return communicator.Iallreduce(source, target, op)
        case "reduce":
            return communicator.Ireduce(source, target, op, peer)
        case "reduce_scatter":
            return communicator.Ireduce_scatter_block(source, target, op)
        case "broadcast":
            return communicator.Ibcast(target if source is None else source, peer)
        case "all_gather":
            return communicator.Iallgather(source, target)
        case "send":
            return communicator.Isend(source, peer, message.tag - OWN_TAG)
        case "recv":
            sender = mpi.ANY_SOURCE if peer is None else peer
            return communicator.Irecv(target, sender, message.tag - OWN_TAG)
    return communicator.Ibarrier()


class MpiWork(Work):
    """``deliver`` copies the results to the caller's tensors, if they are not there already."""

    def __init__(
        self,
        job: Job,
        communicator: Any,
        message: Message,
        pending: Pending,
        deliver: Callable[[], None],
    ) -> None:
        self._job, self._pending, self._size = job, pending, communicator.Get_size()
        self._status = status = job.mpi.Status()
        self._left: tuple[Message, Callable[[], None]] | None = message, deliver
        self._errors = errors = list[Exception]()
        request = _post(job.mpi, communicator, message)

        def poll() -> bool:
            try:
                return bool(request.Test(status))
            except job.mpi.Exception as error:  # for whoever waits, not for the monitor
                errors.append(error)
                return True

        pending.poll, pending.held = poll, message
        pending.cancel = request.Cancel if message.kind == "recv" else None

    def _is_over(self) -> bool:
        return self._pending.is_over()

    def _detach(self) -> None:
        self._job.watch(self._pending)

    def _join(self, timeout: float | None = None) -> None:
        self._job.wait(self._pending, timeout)
        if self._errors:
            raise DistBackendError(
                f"{self._pending.name} failed. Do the ranks' tensors have the same size and dtype?"
                f" MPI says: {self._errors[0]}"
            )
        if self._left is None:
            return
        (message, deliver), self._left = self._left, None
        if message.kind == "recv":
            self._sender, received = self._status.Get_source(), self._status.Get_count()
            if received != message.tensor.nbytes:
                raise DistBackendError(
                    f"recv got {received} bytes for a tensor of {message.tensor.nbytes}"
                )
        if message.op is ReduceOp.AVG and message.target is not None:
            total = _buffer(message.target, is_reduced=True)
            silent().run(np.divide, total, self._size, out=total)
        deliver()
