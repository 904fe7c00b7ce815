"""Benchmarking, activation checkpointing, data loading and DLPack."""

import importlib as _importlib
import typing as _typing

__all__ = ["benchmark", "checkpoint", "data", "dlpack"]

if _typing.TYPE_CHECKING:
    from . import benchmark, checkpoint, data, dlpack
else:

    def __getattr__(name):
        if name in __all__:
            return _importlib.import_module(f"{__name__}.{name}")
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
