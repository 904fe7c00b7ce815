"""Copies between the host and a GPU, and between GPUs."""

import numpy as np

from ..types import Array
from . import faults, streams
from .memory import InFlight, empty
from .pointwise import contiguous
from .runtime import api, cupy, run_on

_staged = InFlight()


def upload(array: Array, device: int) -> Array:
    """Queue a copy of a NumPy array, which the caller may change at once."""

    def copy() -> Array:
        out = empty(array.shape, array.dtype)
        if array.size:
            _staged.release()
            # CUDA would read pinned memory later, and make the host wait for pageable memory.
            staged = cupy.cuda.alloc_pinned_memory(array.nbytes)
            np.copyto(np.ndarray(array.shape, array.dtype, staged), array)
            stream = streams.current(device)
            out.data.copy_from_host_async(staged.ptr, array.nbytes, stream)
            _staged.hold(staged, device, stream)
        return out

    return run_on(device, copy)


def download(array: Array) -> Array:
    """Wait for the array's current stream and copy it to the host."""
    out = np.empty(array.shape, array.dtype)

    def copy() -> None:
        stream = streams.current(array.data.device_id)
        packed = contiguous(array)
        packed.data.copy_to_host_async(out.ctypes.data, out.nbytes, stream)
        stream.synchronize()

    if array.size:
        run_on(array.data.device_id, copy)
    faults.check()
    return out


def between_devices(array: Array, source: int, target: int) -> Array:
    packed = run_on(source, contiguous, array)
    out = run_on(target, empty, array.shape, array.dtype)
    if array.size:
        sender, receiver = streams.current(source), streams.current(target)
        streams.wait(target, receiver, streams.mark(source, sender))
        addresses = out.data.ptr, target, packed.data.ptr, source
        run_on(target, api.memcpyPeerAsync, *addresses, out.nbytes, receiver.ptr)
        # The sender may reuse the memory as soon as we return, so it waits for the copy.
        streams.wait(source, sender, streams.mark(target, receiver))
    return out
