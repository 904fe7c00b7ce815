"""The ways to time a block of runs. Each returns the block's seconds."""

from collections.abc import Callable

from ..._backends.cuda import faults
from ..._backends.cuda.runtime import api, cupy, run_on
from ..._backends.cuda.streams import CupyEvent

Runs = Callable[[int], object]  # runs the statement that many times
_MOST_FLUSHES = 512  # over ten milliseconds


class HostClock:
    name = "cpu"

    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now

    def time(self, runs: Runs, number: int) -> float:
        start = self._now()
        runs(number)
        return self._now() - start


class EventClock:
    """Two events on the current stream of one GPU, with the whole block between them."""

    def __init__(self, device: int) -> None:
        self._device = device
        self._properties = api.getDeviceProperties(device)
        self.name: str = self._properties["name"].decode()

    def time(self, runs: Runs, number: int) -> float:
        return run_on(self._device, self._milliseconds, runs, number) / 1e3

    def _milliseconds(self, runs: Runs, number: int) -> float:
        start, end = cupy.cuda.Event(), cupy.cuda.Event()
        _finish()
        start.record()
        runs(number)
        end.record()
        _finish()
        return float(cupy.cuda.get_elapsed_time(start, end))


class ColdCacheClock(EventClock):
    """Two events around each run, after a write that displaces all of the L2 cache.

    That write also keeps the GPU busy while the host queues the run, which keeps the host's time
    out from between the events. It is repeated until it lasts long enough for that.
    """

    def __init__(self, device: int) -> None:
        super().__init__(device)
        self._size = 2 * self._properties["l2CacheSize"]
        self._buffer = run_on(device, cupy.cuda.alloc, self._size)
        self._flushes = 1

    def _milliseconds(self, runs: Runs, number: int) -> float:
        pairs: list[tuple[CupyEvent, CupyEvent]] = []
        while len(pairs) < number:
            start, end = cupy.cuda.Event(), cupy.cuda.Event()
            for _ in range(self._flushes):
                self._buffer.memset_async(0, self._size)
            start.record()
            runs(1)
            end.record()
            if start.done and self._flushes < _MOST_FLUSHES:  # the GPU may have been kept waiting
                self._flushes *= 2
            else:
                pairs.append((start, end))
        _finish()
        return float(sum(cupy.cuda.get_elapsed_time(*pair) for pair in pairs))


def _finish() -> None:
    api.deviceSynchronize()
    faults.check()
