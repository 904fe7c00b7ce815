"""Ordering the streams that use one generator, or one optimizer's settings.

PyTorch keeps such state on the host, so a program need not order its uses. Ours is on the device.
"""

from dataclasses import dataclass

from . import capture, streams

_last_streams: dict[int, streams.CupyStream] = {}  # by a state's address, which the pool reuses


@dataclass(unsafe_hash=True, slots=True)  # each draw makes one, and a frozen one takes longer
class Turn:
    """Call it before the current stream, or a graph that it captures, uses that state."""

    device: int
    address: int

    def __call__(self) -> None:
        if (recording := capture.current()) is not None:
            recording.graph.preparations[self] = None
            return
        stream, last = streams.current(self.device), _last_streams.get(self.address)
        if stream is last:
            return
        if last is not None and not (streams.is_capturing(last) or streams.is_capturing(stream)):
            streams.order(self.device, last, stream)
        if streams.may_be_kept(stream):
            _last_streams[self.address] = stream
