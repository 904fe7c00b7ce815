"""Messages between a loader and its workers, over a pair of sockets.

A tensor's memory goes into the socket as it is, and comes out where it will stay, in one system
call. A pipe would be read in small pieces, each of which waits for the interpreter lock.
"""

from __future__ import annotations

import io
import pickle
import socket
from typing import Any, TypeAlias

import numpy as np

from ..._core.tensor import Tensor
from ..._ops.tensors.creation import from_numpy

Packet: TypeAlias = list[Any]  # a pickle, then the buffers that it refers to


class _Pickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        plain = type(value) is Tensor and value.is_cpu and not (value.requires_grad or vars(value))
        return (from_numpy, (value.numpy(),)) if plain else NotImplemented


def pack(message: Any) -> Packet:
    buffers: list[pickle.PickleBuffer] = []
    stream = io.BytesIO()
    _Pickler(stream, 5, buffer_callback=buffers.append).dump(message)
    return [stream.getbuffer(), *(buffer.raw() for buffer in buffers)]


def unpack(packet: Packet) -> Any:
    return pickle.loads(packet[0], buffers=packet[1:])


def send(connection: socket.socket, packet: Packet) -> None:
    connection.sendall(np.array([len(packet), *map(len, packet)], np.int64).tobytes())
    for part in packet:
        connection.sendall(part)


def _receive_bytes(connection: socket.socket, count: int) -> np.ndarray[Any, Any]:
    result = np.empty(count, np.uint8)
    unfilled = result.data
    while unfilled:
        received = connection.recv_into(unfilled, 0, socket.MSG_WAITALL)
        if not received:
            raise ConnectionError("the other end has closed")
        unfilled = unfilled[received:]
    return result


def receive(connection: socket.socket) -> Packet:
    """The next packet. Raises OSError once the other end has gone."""
    count = _receive_bytes(connection, 8).view(np.int64).item()
    sizes = _receive_bytes(connection, 8 * count).view(np.int64)
    return [_receive_bytes(connection, size) for size in sizes]
