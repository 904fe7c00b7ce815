"""Decorators that fit a custom Function to autocast."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

from .._core.autocast import autocast, get_autocast_dtype, is_autocast_enabled
from .._core.dtypes import DType, float64
from .._core.tensor import Tensor


def _cast(value: Any, device_type: str, dtype: DType) -> Any:
    if isinstance(value, Tensor):
        eligible = value.is_floating_point() and value.dtype is not float64
        return value.to(dtype) if eligible and value.device.type == device_type else value
    if isinstance(value, dict):
        return {key: _cast(item, device_type, dtype) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_cast(item, device_type, dtype) for item in value)
    return value


def custom_fwd(
    fwd: Callable[..., Any] | None = None, *, device_type: str, cast_inputs: DType | None = None
) -> Callable[..., Any]:
    """Decorate a Function's ``forward(ctx, ...)``, so that ``custom_bwd`` knows its precision.

    With ``cast_inputs``, a call under autocast gets its floating tensors in that dtype, and runs
    with autocast off.
    """
    if fwd is None:
        return functools.partial(custom_fwd, device_type=device_type, cast_inputs=cast_inputs)

    @functools.wraps(fwd)
    def forward(ctx: Any, *args: Any, **kwargs: Any) -> Any:
        enabled = is_autocast_enabled(device_type)
        ctx._autocast = get_autocast_dtype(device_type), enabled and cast_inputs is None
        if not enabled or cast_inputs is None:
            return fwd(ctx, *args, **kwargs)
        args, kwargs = _cast((args, kwargs), device_type, cast_inputs)
        with autocast(device_type, enabled=False):
            return fwd(ctx, *args, **kwargs)

    return forward


def custom_bwd(bwd: Callable[..., Any] | None = None, *, device_type: str) -> Callable[..., Any]:
    """Decorate a Function's ``backward``, to run it under the autocast that its ``forward`` had."""
    if bwd is None:
        return functools.partial(custom_bwd, device_type=device_type)

    @functools.wraps(bwd)
    def backward(ctx: Any, *grads: Any) -> Any:
        if not hasattr(ctx, "_autocast"):
            raise RuntimeError("custom_bwd needs a forward that is decorated with custom_fwd")
        with autocast(device_type, *ctx._autocast):
            return bwd(ctx, *grads)

    return backward
