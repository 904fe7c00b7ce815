"""An optimizer's numbers are inputs of a replay. See Note [Settings on the device]."""

from __future__ import annotations

from typing import Any

import numpy as np

from .vocabulary import Vocabulary

_ZERO_MATTERS = ("momentum", "weight_decay")


def _is_numeric(value: Any) -> bool:
    if type(value) is float:
        return True
    if isinstance(value, tuple | list):
        return bool(value) and all(map(_is_numeric, value))
    return isinstance(value, int | float | np.number) and not isinstance(value, bool)


def free_settings(group: dict[str, Any], vocabulary: Vocabulary) -> set[str]:
    """The keys whose values may change under a plan: all numbers that user code does not read."""
    may_read = vocabulary.reads("param_groups")
    return {
        key
        for key, value in group.items()
        if _is_numeric(value) and not (may_read and vocabulary.looks_up(key))
    }


def kinds_of_settings(group: dict[str, Any], keys: list[str]) -> list[Any]:
    """What a plan does depend on in the free settings."""
    kinds: list[Any] = [key for key in keys if not _is_numeric(group[key])]
    return kinds + [(key, bool(group[key])) for key in _ZERO_MATTERS if key in keys]
