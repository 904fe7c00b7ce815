"""Mixed precision. Ops ask for their inputs to be cast with ``lowered`` or ``widened``."""

from __future__ import annotations

import warnings
from typing import Any

from .._backends.cuda import runtime
from .devices import CPU
from .dtypes import DType, bfloat16, float16, float32
from .modes import Mode
from .state import ThreadState, local
from .tensor import Tensor

_DEFAULTS = {"cpu": bfloat16, "cuda": float16}
_CASTABLE = frozenset({float16, bfloat16, float32})


def _field(device_type: str) -> str:
    if device_type not in _DEFAULTS:
        raise RuntimeError(f"autocast: unsupported device_type {device_type!r}; use cpu or cuda")
    return f"autocast_{device_type}"


class autocast(Mode):
    """Run matrix products and convolutions on ``device_type`` in ``dtype``.

    Losses, and on CUDA also softmax, norms and sums, run in float32. Wrap only the forward pass.

    >>> with torch.autocast("cpu"):
    ...     (torch.ones(2, 2) @ torch.ones(2, 2)).dtype
    autograd_gpu.bfloat16
    """

    def __init__(self, device_type: str, dtype: DType | None = None, enabled: bool = True) -> None:
        self._field = _field(device_type)
        dtype = dtype or get_autocast_dtype(device_type)
        if enabled and device_type == "cuda" and not runtime.device_count():
            warnings.warn("CUDA is not available, so autocast is disabled.", stacklevel=2)
            enabled = False
        if enabled and device_type == "cpu" and dtype not in (float16, bfloat16):
            warnings.warn(
                f"CPU autocast does not support {dtype}, so it is disabled.", stacklevel=2
            )
            enabled = False
        self._dtype = dtype if enabled else None

    def _changes(self, state: ThreadState) -> dict[str, Any]:
        return {self._field: self._dtype}


def is_autocast_enabled(device_type: str = "cuda") -> bool:
    """Whether this thread is inside an enabled ``autocast`` for ``device_type``."""
    return getattr(local.state, _field(device_type)) is not None


def get_autocast_dtype(device_type: str) -> DType:
    """The dtype of the enclosing ``autocast``, or else the default for ``device_type``."""
    dtype: DType | None = getattr(local.state, _field(device_type))
    return dtype or _DEFAULTS[device_type]


def _cast(tensors: tuple[Any, ...], cpu: DType | None, cuda: DType | None) -> tuple[Any, ...]:
    if cpu is None and cuda is None:
        return tensors
    results = []
    for each in tensors:
        if isinstance(each, Tensor) and each._dtype in _CASTABLE:
            dtype = cpu if each._device is CPU else cuda
            if dtype is not None and dtype is not each._dtype:
                each = each.to(dtype)
        results.append(each)
    return tuple(results)


def lowered(*tensors: Any) -> tuple[Any, ...]:
    """The inputs of an op that is fast in low precision."""
    state = local.state
    return _cast(tensors, state.autocast_cpu, state.autocast_cuda)


def widened(*tensors: Any, on_cpu: bool = False) -> tuple[Any, ...]:
    """The inputs of an op that needs float32's range. PyTorch widens fewer ops on the CPU."""
    state = local.state
    cpu = float32 if on_cpu and state.autocast_cpu else None
    return _cast(tensors, cpu, float32 if state.autocast_cuda else None)


def widened_dtype(tensor: Tensor, *, on_cpu: bool = False) -> DType:
    """The dtype that ``widened`` would give ``tensor``, for an op that widens as it reads."""
    state, dtype = local.state, tensor._dtype
    enabled = on_cpu and state.autocast_cpu if tensor._device is CPU else state.autocast_cuda
    return float32 if enabled and dtype in (float16, bfloat16) else dtype
