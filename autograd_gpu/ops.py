"""Operators by name: ``ops.my_library.scale`` for your own, ``ops.aten.mm`` for built-in ones."""

from typing import Any as _Any

from ._library.registry import Namespace as _Namespace


def __getattr__(name: str) -> _Any:
    if name.startswith("__"):
        raise AttributeError(name)
    return _Namespace(name)
