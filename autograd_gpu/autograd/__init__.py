"""Automatic differentiation: backward, custom Functions, forward mode and gradient checks."""

import importlib as _importlib
import typing as _typing

from .._core.modes import (
    enable_grad,
    inference_mode,
    is_multithreading_enabled,
    is_view_replay_enabled,
    no_grad,
    set_grad_enabled,
    set_multithreading_enabled,
    set_view_replay_enabled,
)
from . import forward_ad, function, functional, graph
from ._backward import backward, grad
from ._engine import queue_callback
from ._variable import Variable
from .anomaly_mode import detect_anomaly, set_detect_anomaly
from .function import Function
from .gradcheck import gradcheck, gradgradcheck

__all__ = [
    "Function",
    "Variable",
    "backward",
    "detect_anomaly",
    "enable_grad",
    "forward_ad",
    "function",
    "functional",
    "grad",
    "gradcheck",
    "gradgradcheck",
    "graph",
    "inference_mode",
    "is_multithreading_enabled",
    "is_view_replay_enabled",
    "no_grad",
    "profiler",
    "queue_callback",
    "set_detect_anomaly",
    "set_grad_enabled",
    "set_multithreading_enabled",
    "set_view_replay_enabled",
]

if _typing.TYPE_CHECKING:
    from . import profiler as profiler
else:

    def __getattr__(name):
        if name == "profiler":  # it stands on the layers above, so it loads on first use
            return _importlib.import_module(f"{__name__}.profiler")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
