"""The wrapper that trains a copy of a module on each rank."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator, Sequence
from typing import Any

from ..._core import devices
from ..._core.devices import CPU, Device, DeviceLike
from ..._core.modes import no_grad
from ..._core.tensor import Tensor
from ...distributed import ProcessGroup
from ...distributed._world import resolve
from ..modules.module import Module
from ._reducer import Reducer, Settings
from ._replicas import broadcast_all, check_alike

_NAME = "DistributedDataParallel"


def _moved(value: Any, device: Device | None) -> Any:
    if device is None:
        return value
    if isinstance(value, Tensor):
        return value.to(device)
    if isinstance(value, dict):
        moved = copy.copy(value)
        moved.update({key: _moved(each, device) for key, each in value.items()})
        return moved
    if isinstance(value, list | tuple):
        return getattr(value, "_make", type(value))([_moved(each, device) for each in value])
    return value


def _input_device(module: Module, device_ids: Sequence[DeviceLike] | None) -> Device | None:
    if not device_ids:
        return None
    if len(device_ids) > 1:
        raise ValueError(f"{_NAME}: device_ids can only be None or contain a single element.")
    device = devices.resolve(device_ids[0], CPU)
    for name, parameter in module.named_parameters():
        if parameter.device is not device:
            raise ValueError(
                f"{_NAME}: device_ids names {device}, but parameter {name!r} is on"
                f" {parameter.device}"
            )
    return device


class DistributedDataParallel(Module):
    """Averages the gradients of ``module`` over all ranks, while backward is still running.

    Each rank starts from the parameters and buffers of rank 0, unless ``init_sync`` is off, and
    gets its buffers again before each training forward, unless ``forward_sync_buffers`` is off.
    Without that argument, ``broadcast_buffers=False`` leaves the buffers alone at both times.

    Gradients travel in buckets of about ``bucket_cap_mb``, by default 25. With
    ``gradient_as_bucket_view`` they stay there, which saves a copy and its memory. A parameter
    that gets none is an error without ``find_unused_parameters``. ``static_graph`` allows that too,
    and promises that each pass is like the first.

    Inputs are moved to the one device in ``device_ids``, and results to ``output_device``.
    """

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[DeviceLike] | None = None,
        output_device: DeviceLike | None = None,
        *,
        broadcast_buffers: bool | None = None,
        init_sync: bool = True,
        process_group: ProcessGroup | None = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
        forward_sync_buffers: bool | None = None,
    ) -> None:
        super().__init__()
        if not isinstance(module, Module):
            raise TypeError(f"{_NAME}: expected a Module, not {type(module).__name__}")
        self.process_group = group = resolve(_NAME, process_group)
        if group.rank() < 0:
            raise ValueError(f"{_NAME}: this rank is not in process_group")
        cap = 25.0 if bucket_cap_mb is None else float(bucket_cap_mb)
        if not cap >= 0:
            raise ValueError(f"{_NAME}: bucket_cap_mb must not be negative, but is {cap}")
        self.module = module
        self._input_device = _input_device(module, device_ids)
        self._output_device = None if output_device is None else devices.resolve(output_device, CPU)
        if forward_sync_buffers is None:
            with_buffers = broadcast_buffers is None or bool(broadcast_buffers)
            self.forward_sync_buffers = with_buffers
        else:
            with_buffers, self.forward_sync_buffers = True, bool(forward_sync_buffers)
        self.require_backward_grad_sync = True
        shared: dict[str, object] = {
            "bucket_cap_mb": cap,
            "broadcast_buffers": with_buffers,
            "forward_sync_buffers": self.forward_sync_buffers,
            "init_sync": bool(init_sync),
            "static_graph": bool(static_graph),
        }
        check_alike(module, with_buffers, shared, group)
        if not any(parameter.requires_grad for parameter in module.parameters()):
            raise RuntimeError(
                f"{_NAME} is not needed when a module doesn't have any parameter that requires a"
                " gradient."
            )
        if init_sync and group.size() > 1:
            buffers = module.buffers() if with_buffers else ()
            with no_grad():
                broadcast_all([*module.parameters(), *buffers], group)
        allows_unused = find_unused_parameters or static_graph
        settings = Settings(cap * 2**20, allows_unused, gradient_as_bucket_view, static_graph)
        self._reducer = Reducer(dict(module.named_parameters()), group, settings)
        self._has_buffers = bool(list(module.buffers()))  # spares most models a walk each step

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        shares_buffers = self._has_buffers and self.forward_sync_buffers
        buffers = list(self.module.buffers()) if shares_buffers else []
        self._reducer.before_forward(buffers, bool(self.require_backward_grad_sync))
        args, kwargs = _moved((args, kwargs), self._input_device)
        return _moved(self.module(*args, **kwargs), self._output_device)

    @property
    def broadcast_buffers(self) -> bool:
        """The older name of ``forward_sync_buffers``. Change it on all ranks or on none."""
        return self.forward_sync_buffers

    @broadcast_buffers.setter
    def broadcast_buffers(self, is_on: bool) -> None:
        self.forward_sync_buffers = bool(is_on)

    @contextlib.contextmanager
    def no_sync(self) -> Iterator[None]:
        """Keep the gradients of a forward in this block on their rank, until a pass without it."""
        before, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = before
