"""CUDA graphs: record work once, then queue all of it with one call."""

from __future__ import annotations

import contextlib
import warnings
from typing import Any

from .._backends.cuda import capture, memory, runtime, streams
from .._core.devices import Device
from .._core.origin import COMPILED, user_frame_depth
from .._core.record import current_callbacks, recorded_phase
from .._ops.random.generator import default_generator
from . import _streams
from ._devices import current_device
from ._memory import empty_cache
from ._streams import Stream


def graph_pool_handle() -> memory.PrivatePool:
    """A memory pool for several graphs to share, if they replay in the order of their capture."""
    runtime.check_device()
    return memory.PrivatePool()


def is_current_stream_capturing() -> bool:
    """Whether work queued on the current stream is being recorded, and not run."""
    return runtime.is_initialized() and streams.is_capturing(streams.current(current_device()))


class CUDAGraph:
    """Work on a GPU that is recorded once and replayed, always on the same memory.

    Record it with ``cuda.graph``. Keep each tensor alive that the work uses but did not create.
    """

    def __init__(self) -> None:
        self._capture: capture.Capture | None = None
        self._graph: capture.Graph | None = None

    def capture_begin(
        self, pool: memory.PrivatePool | None = None, capture_error_mode: str = "global"
    ) -> None:
        """Start to record the current stream, which must not be the default one.

        ``pool`` comes from ``graph_pool_handle`` or another graph's ``pool``. Until the end, a
        wait for any stream is an error in every thread (``capture_error_mode="global"``), in this
        one (``"thread_local"``), or only if that stream is capturing (``"relaxed"``).
        """
        if self._capture is not None or self._graph is not None:
            raise RuntimeError(
                "This CUDAGraph instance already owns a captured graph. To capture a new graph, "
                "create a new instance, or call reset()."
            )
        if not isinstance(pool, memory.PrivatePool | None):
            raise TypeError(
                f"pool must come from graph_pool_handle() or CUDAGraph.pool(), not be {pool!r}"
            )
        if capture_error_mode not in capture.MODES:
            raise ValueError(
                f"Unknown capture error mode {capture_error_mode!r}; use one of {capture.MODES}"
            )
        device = Device("cuda", current_device())
        if not is_current_stream_capturing():
            default_generator(device)  # if its making were captured, each replay would reseed it
        self._capture = capture.Capture(pool or memory.PrivatePool(), capture_error_mode)

    def capture_end(self) -> None:
        """Stop recording. Call it on the thread that began."""
        if self._capture is None:
            raise RuntimeError("Called CUDAGraph.capture_end without a preceding capture_begin.")
        self._capture.check_thread()
        ending, self._capture = self._capture, None
        self._graph = ending.end()
        if missed := ending.missed_devices():
            warnings.warn(
                f"This CUDA graph was captured on cuda:{self._graph.device}, so the work on "
                f"cuda:{missed[0]} has run at once, and will not be replayed. Capture it inside "
                f"`with cuda.device({missed[0]})`.",
                stacklevel=user_frame_depth(),
            )

    def replay(self) -> None:
        """Queue the recorded work on the current stream of the GPU on which it was captured."""
        graph = self._captured("replay")
        inputs = (Device("cuda", graph.device),) if current_callbacks() else ()
        recorded_phase(COMPILED, "CUDAGraph.replay", inputs, graph.launch, subject=graph)

    def reset(self) -> None:
        """Forget the recorded work. ``empty_cache`` can then free the memory that it used."""
        if self._capture is not None:
            self._capture.check_thread()
            self._capture.abandon()
        self._capture = self._graph = None

    def pool(self) -> memory.PrivatePool:
        """This graph's memory pool, for another capture to share."""
        return self._captured("pool").pool

    def _captured(self, method: str) -> capture.Graph:
        if self._graph is None:
            raise RuntimeError(f"Called CUDAGraph.{method} without a preceding successful capture.")
        return self._graph


class graph:
    """Record what a block queues on the current GPU in ``cuda_graph``, instead of running it.

    The block runs on ``stream``, by default one that is kept for captures. If it raises, the
    capture is discarded. ``CUDAGraph.capture_begin`` explains the other arguments.
    """

    def __init__(
        self,
        cuda_graph: CUDAGraph,
        pool: memory.PrivatePool | None = None,
        stream: Stream | None = None,
        capture_error_mode: str = "global",
    ) -> None:
        if not isinstance(cuda_graph, CUDAGraph):
            raise TypeError(f"graph: expected a CUDAGraph, not {type(cuda_graph).__name__}")
        self.cuda_graph = cuda_graph
        self._options = pool, capture_error_mode
        self._stream = stream

    def __enter__(self) -> None:
        if not capture.under_way:
            empty_cache()  # the private pool cannot use what the shared one has cached
        device = current_device()
        chosen = self._stream or Stream._around(device, capture.side_stream(device))
        with contextlib.ExitStack() as stack:
            stack.enter_context(_streams.stream(chosen))
            self.cuda_graph.capture_begin(*self._options)
            self._restore = stack.pop_all()

    def __exit__(self, kind: type[BaseException] | None, *exception: Any) -> None:
        with self._restore:
            if kind is None:
                self.cuda_graph.capture_end()
            else:
                self.cuda_graph.reset()
