"""How names, shapes and source lines are shown."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import PurePath
from typing import Any

from .._core.tensor import Tensor


def printable(text: str) -> str:
    """With escapes for line breaks, terminal codes and whatever else is not to be seen."""
    if text.isprintable():
        return text
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)


def shapes_of(values: Sequence[Any]) -> tuple[Any, ...]:
    """A shape for each tensor, a tuple of them for a list of tensors, and () for the rest."""
    return tuple(
        [
            value._array.shape
            if isinstance(value, Tensor)
            else shapes_of(value)
            if type(value) is list and value and isinstance(value[0], Tensor)
            else ()
            for value in values
        ]
    )


def as_lists(shapes: Sequence[Any]) -> list[Any]:
    return [each if isinstance(each, int) else as_lists(each) for each in shapes]


def show_shapes(shapes: Sequence[Any]) -> str:
    """Without the arguments at the end that have none."""
    shown = as_lists(shapes)
    while shown and not shown[-1]:
        shown.pop()
    return str(shown) if shown else ""


def short_source(source: str) -> str:
    """``model.py:12`` for ``/home/me/model.py:12``."""
    return PurePath(source).name


def shortened(text: str, width: int) -> str:
    return text if len(text) <= width else f"{text[: max(0, width - 3)]}..."
