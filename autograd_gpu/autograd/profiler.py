"""PyTorch's older names for what ``autograd_gpu.profiler`` has."""

from __future__ import annotations

from typing import Any

from .. import profiler as _profiler
from ..profiler import EventList, FunctionEvent, FunctionEventAvg, emit_nvtx, record_function

__all__ = [
    "EventList",
    "FunctionEvent",
    "FunctionEventAvg",
    "emit_nvtx",
    "profile",
    "record_function",
]


class profile(_profiler.profile):
    """``profiler.profile`` with the older arguments. It times GPUs if ``use_device="cuda"``."""

    def __init__(
        self,
        enabled: bool = True,
        *,
        use_cuda: bool = False,
        use_device: str | None = None,
        **options: Any,
    ) -> None:
        if use_device not in (None, "cpu", "cuda"):
            raise ValueError(f'use_device must be "cuda" or None, not {use_device!r}')
        kinds = _profiler.ProfilerActivity
        on_gpu = use_cuda or use_device == "cuda"
        super().__init__(activities=[kinds.CPU, *[kinds.CUDA] * on_gpu], **options)
        self.enabled = enabled

    def start(self) -> None:
        if self.enabled:
            super().start()

    @property
    def function_events(self) -> EventList:
        """The same as ``events()``."""
        return self.events()

    @property
    def self_cpu_time_total(self) -> float:
        """The same as ``events().self_cpu_time_total``."""
        return self.events().self_cpu_time_total

    def total_average(self) -> FunctionEventAvg:
        """The same as ``events().total_average()``."""
        return self.events().total_average()

    def __str__(self) -> str:
        return "<unfinished profile>" if self._is_running else self.table()

    def table(self, *args: Any, **kwargs: Any) -> str:
        """The same as ``events().table(...)``."""
        return self.events().table(*args, **kwargs)
