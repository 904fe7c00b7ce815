"""A stand-in for ``cupy.cuda.nccl``, with its signatures. Ranks are processes under mpiexec.

A call runs its stream up to that point, exchanges the data over MPI, and queues the copy that
writes the result. So a missing event on either side gives wrong data, as it could with NCCL.
Like NCCL's, the first send and ``destroy`` block the host until the peers have made their calls.
Unlike NCCL's, so do all collectives, and no call can be captured.
"""

import importlib
import itertools
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import cupy
import ml_dtypes
import numpy as np
from cupy.cuda import runtime

available = True
NCCL_SUM, NCCL_PROD, NCCL_MAX, NCCL_MIN, NCCL_AVG = range(5)
NCCL_INT8, NCCL_UINT8, NCCL_INT32, NCCL_UINT32, NCCL_INT64, NCCL_UINT64 = range(6)
NCCL_FLOAT16, NCCL_FLOAT32, NCCL_FLOAT64, NCCL_BFLOAT16 = range(6, 10)

_TYPES: list[Any] = ["i1", "u1", "i4", "u4", "i8", "u8", "f2", "f4", "f8", ml_dtypes.bfloat16]
_REDUCTIONS: list[Any] = [np.add, np.multiply, np.maximum, np.minimum, np.add]
_ID_BYTES = 128
_INVALID_ARGUMENT, _INVALID_USAGE = 4, 5
_tags = itertools.count(1)


class Call(NamedTuple):
    name: str
    nbytes: int
    stream: int


calls: list[Call] = []  # for tests to read. Each also counts as one host wait.


class NcclError(RuntimeError):
    def __init__(self, status: int) -> None:
        self.status = status
        is_usage = status == _INVALID_USAGE
        super().__init__("NCCL_ERROR_INVALID_" + ("USAGE" if is_usage else "ARGUMENT"))


def _world() -> Any:
    return importlib.import_module("mpi4py.MPI").COMM_WORLD


def _until(poll: Callable[[], Any]) -> Any:
    while not (result := poll()):
        time.sleep(1e-3)
    return result


def get_unique_id() -> bytes:
    return f"{_world().Get_rank()} {next(_tags)}".encode().ljust(_ID_BYTES)


class NcclCommunicator:
    _is_open = False

    def __init__(self, ndev: int, commId: bytes, rank: int, config: object = None) -> None:
        if type(commId) is not bytes or len(commId) != _ID_BYTES or config is not None:
            raise TypeError("expected the bytes of get_unique_id(), and no config")
        if not 0 <= rank < ndev:
            raise NcclError(_INVALID_ARGUMENT)
        self._rank, self._device = rank, runtime.getDevice()
        self._held: list[Any] = []  # what MPI or a stream has yet to read
        self._connected: set[int] = set()  # the peers of earlier sends and receives
        creator, number = map(int, commId.split())
        self._tag = number * _world().Get_size() + creator
        # The id names only its creator, so that one introduces the others.
        own = rank, _world().Get_rank(), self._device
        if own[1] == creator:
            table = sorted([own, *(self._take(None) for _ in range(ndev - 1))])
            self._flush([self._post(table, each[1]) for each in table if each != own])
        else:
            self._post(own, creator)
            table = self._take(creator)
        ranks, self._processes, devices = zip(*table, strict=True)
        if ranks != tuple(range(ndev)) or len(set(devices)) < ndev:  # all are on one machine
            raise NcclError(_INVALID_USAGE)
        self._is_open = True

    def __del__(self) -> None:
        self.destroy()

    def _post(self, value: object, process: int) -> Any:
        self._held.append(request := _world().isend(value, process, self._tag))
        return request

    def _flush(self, requests: list[Any]) -> None:
        _until(lambda: all(each.Test() for each in requests))

    def _take(self, process: int | None) -> Any:
        source = {} if process is None else {"source": process}
        return _until(lambda: _world().improbe(tag=self._tag, **source)).recv()

    def _read(self, name: str, address: int, count: int, datatype: int, stream: int) -> Any:
        """Without an address, only wait for the stream."""
        if any(type(each) is not int for each in (address, count, datatype, stream)):
            raise TypeError("an integer is required")
        if not self._is_open or runtime.getDevice() != self._device:
            raise NcclError(_INVALID_USAGE)
        values = np.empty(count, _TYPES[datatype])
        calls.append(Call(name, values.nbytes, stream))
        if address:
            kind = runtime.memcpyDeviceToHost
            pinned = cupy.cuda.alloc_pinned_memory(values.nbytes)
            runtime.memcpyAsync(pinned.ptr, address, values.nbytes, kind, stream)
            values = np.ndarray(count, values.dtype, pinned)
        runtime.streamSynchronize(stream)
        return values.view(np.uint8).copy()

    def _write(self, address: int, values: Any, stream: int) -> None:
        self._held.append(pinned := cupy.cuda.alloc_pinned_memory(values.nbytes))
        np.ndarray(values.nbytes, np.uint8, pinned)[:] = values.view(np.uint8)
        runtime.memcpyAsync(address, pinned.ptr, values.nbytes, runtime.memcpyHostToDevice, stream)

    def _gather(
        self, name: str, address: int, count: int, datatype: int, stream: int, *settings: int
    ) -> list[Any]:
        """The data of each rank. All must have made the same call."""
        call, data = (
            (name, count, datatype, settings),
            self._read(name, address, count, datatype, stream),
        )
        requests = [self._post((call, data), each) for each in self._processes]
        received = [self._take(each) for each in self._processes]
        self._flush(requests)
        if any(theirs != call for theirs, _ in received):
            raise NcclError(_INVALID_USAGE)
        return [each.view(_TYPES[datatype]) for _, each in received]

    def _reduced(self, parts: Sequence[Any], op: int) -> Any:
        dtype = parts[0].dtype
        if op == NCCL_AVG:
            parts = [(each / len(parts)).astype(dtype) for each in parts]
        return _REDUCTIONS[op].reduce(parts, dtype=dtype)

    def allReduce(
        self, sendbuf: int, recvbuf: int, count: int, datatype: int, op: int, stream: int
    ) -> None:
        parts = self._gather("allReduce", sendbuf, count, datatype, stream, op)
        self._write(recvbuf, self._reduced(parts, op), stream)

    def reduce(
        self, sendbuf: int, recvbuf: int, count: int, datatype: int, op: int, root: int, stream: int
    ) -> None:
        parts = self._gather("reduce", sendbuf, count, datatype, stream, op, root)
        if self._rank == root:
            self._write(recvbuf, self._reduced(parts, op), stream)

    def broadcast(
        self, sendbuff: int, recvbuff: int, count: int, datatype: int, root: int, stream: int
    ) -> None:
        address = sendbuff if self._rank == root else 0
        parts = self._gather("broadcast", address, count, datatype, stream, root)
        self._write(recvbuff, parts[root], stream)

    def reduceScatter(
        self, sendbuf: int, recvbuf: int, recvcount: int, datatype: int, op: int, stream: int
    ) -> None:
        count = recvcount * self.size()
        total = self._reduced(
            self._gather("reduceScatter", sendbuf, count, datatype, stream, op), op
        )
        self._write(recvbuf, total.reshape(-1, recvcount)[self._rank], stream)

    def allGather(self, sendbuf: int, recvbuf: int, count: int, datatype: int, stream: int) -> None:
        parts = self._gather("allGather", sendbuf, count, datatype, stream)
        self._write(recvbuf, np.concatenate(parts), stream)

    def send(self, sendbuf: int, count: int, datatype: int, peer: int, stream: int) -> None:
        self._post(self._read("send", sendbuf, count, datatype, stream), self._processes[peer])
        if peer not in self._connected:
            self._connected.add(peer)
            self._take(self._processes[peer])

    def recv(self, recvbuf: int, count: int, datatype: int, peer: int, stream: int) -> None:
        room, data = (
            self._read("recv", 0, count, datatype, stream),
            self._take(self._processes[peer]),
        )
        if peer not in self._connected:
            self._connected.add(peer)
            self._post("connected", self._processes[peer])
        if room.size != data.size:
            raise NcclError(_INVALID_USAGE)
        self._write(recvbuf, data, stream)

    def check_async_error(self) -> None:
        if not self._is_open:
            raise NcclError(_INVALID_ARGUMENT)

    def size(self) -> int:
        return len(self._processes)

    def destroy(self) -> None:
        if self._is_open:
            self._is_open = False
            requests = [self._post("destroy", each) for each in self._processes]
            for each in self._processes:
                while not isinstance(self._take(each), str):  # a call that this rank never joined
                    pass
            self._flush(requests)
