"""Copies between the host and a GPU, and between GPUs.

Note [Blocking uploads]
Unless it is ``non_blocking``, PyTorch's copy to a GPU has ended when it returns, so any stream may
use the result. Only a program with several streams can tell, so the host waits only in those.
"""

import numpy as np

from ..types import Array
from . import capture, faults, streams
from .memory import InFlight, empty
from .pointwise import contiguous
from .runtime import api, cupy, run_on

_staged = InFlight()
_unawaited: dict[int, streams.CupyEvent] = {}  # by device: the end of the last blocking upload
_has_streams = False


def expect_streams() -> None:
    """The program has made a stream, or turns to one. See Note [Blocking uploads]."""
    global _has_streams
    _has_streams = True
    if not _unawaited:
        return
    if not capture.under_way and streams.is_capturing(cupy.cuda.get_current_stream()):
        return  # CuPy's own capture may forbid a wait
    for event in list(_unawaited.values()):
        event.synchronize()
    _unawaited.clear()  # only now, since other threads must wait too


def await_upload(device: int) -> None:
    """Call it when a blocking upload, and any kernel that completes it, has been queued."""
    stream = streams.current(device)
    if not (_has_streams or stream.ptr):
        _unawaited[device] = streams.mark(device, stream)
    elif not streams.is_capturing(stream):
        run_on(device, stream.synchronize)


def hold_sender(source: int, target: int) -> None:
    """Make the current stream of ``source`` wait for that of ``target``."""
    streams.wait(source, streams.current(source), streams.mark(target, streams.current(target)))


def upload(array: Array, device: int, is_constant: bool = False) -> Array:
    """Queue a copy of a NumPy array, which the caller may change at once.

    A graph may repeat the copy of a constant, and reads pinned memory afresh at each replay.
    """

    def copy() -> Array:
        if not is_constant and (recording := capture.current()):
            return _captured_upload(array, recording.graph)
        out = empty(array.shape, array.dtype)
        if array.size:
            _staged.release()
            # CUDA would read pinned memory later, and make the host wait for pageable memory.
            staged = cupy.cuda.alloc_pinned_memory(array.nbytes)
            np.copyto(np.ndarray(array.shape, array.dtype, staged), array)
            stream = streams.current(device)
            api.memcpyAsync(
                out.data.ptr, staged.ptr, out.nbytes, api.memcpyHostToDevice, stream.ptr
            )
            _staged.hold(staged, device, stream)
        return out

    return run_on(device, copy)


def _captured_upload(array: Array, graph: capture.Graph) -> Array:
    out, address = empty(array.shape, array.dtype), array.ctypes.data
    if array.size:
        is_pinned = api.pointerGetAttributes(address).type == api.memoryTypeHost
        if not (is_pinned and array.flags.c_contiguous):
            capture.refuse("copies a CPU tensor that is not both pinned and contiguous")
        stream = cupy.cuda.get_current_stream()
        api.memcpyAsync(out.data.ptr, address, out.nbytes, api.memcpyHostToDevice, stream.ptr)
        graph.held.append(array)
    return out


def download(array: Array) -> Array:
    """Wait for the array's current stream and copy it to the host."""
    out = np.empty(array.shape, array.dtype)

    def copy() -> None:
        capture.refuse_wait()
        stream = streams.current(array.data.device_id)
        packed = contiguous(array)
        packed.data.copy_to_host_async(out.ctypes.data, out.nbytes, stream)
        stream.synchronize()

    if array.size:
        run_on(array.data.device_id, copy)
    faults.check()
    return out


def between_devices(array: Array, source: int, target: int) -> Array:
    for device in (source, target):
        run_on(device, capture.refuse, "copies between GPUs")
    packed = run_on(source, contiguous, array)
    out = run_on(target, empty, array.shape, array.dtype)
    if array.size:
        sender, receiver = streams.current(source), streams.current(target)
        streams.wait(target, receiver, streams.mark(source, sender))
        addresses = out.data.ptr, target, packed.data.ptr, source
        run_on(target, api.memcpyPeerAsync, *addresses, out.nbytes, receiver.ptr)
        hold_sender(source, target)  # which may reuse the memory as soon as we return
    return out
