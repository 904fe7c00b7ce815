"""Using a tensor on another stream than the one that made it."""

from .._backends.cuda import streams
from .tensor import Tensor


def use_here(tensor: Tensor, origin: streams.CupyStream | None) -> None:
    """Let the current stream use what ``origin`` has made."""
    if origin is not None:
        device = tensor._device._index
        if (stream := streams.current(device)).ptr != origin.ptr:
            streams.order(device, origin, stream)
            tensor._storage.lend(stream)


def lend_here(tensor: Tensor) -> None:
    """It may be dropped before the current stream has used it."""
    stream = stream_of(tensor)
    if stream is not None and streams.may_be_kept(stream):
        tensor._storage.lend(stream)


def stream_of(tensor: Tensor) -> streams.CupyStream | None:
    return streams.current(tensor._device._index) if tensor.is_cuda else None
