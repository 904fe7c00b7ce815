"""Nested tuples, lists and dictionaries of tensors."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterable
from typing import Any

from .._core.tensor import Tensor


def mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    """The same containers, with ``function`` applied to everything else."""
    if isinstance(tree, dict):
        result = copy.copy(tree)
        result.update({key: mapped(function, value) for key, value in tree.items()})
        return result
    if isinstance(tree, tuple | list):
        items = [mapped(function, item) for item in tree]
        return type(tree)(*items) if hasattr(tree, "_fields") else type(tree)(items)
    return function(tree)


def leaves(tree: Any) -> list[Any]:
    found: list[Any] = []
    mapped(found.append, tree)
    return found


def rebuilt(tree: Any, values: Iterable[Any]) -> Any:
    """``tree`` with other leaves."""
    remaining = iter(values)
    return mapped(lambda _: next(remaining), tree)


def tensors_of(name: str, what: str, tree: Any) -> list[Tensor]:
    """The leaves, which must be tensors that can have a derivative."""
    found = leaves(tree)
    if not found:
        raise RuntimeError(f"{name}: Expected {what} to hold at least one Tensor")
    for leaf in found:
        if not isinstance(leaf, Tensor):
            raise RuntimeError(
                f"{name}: Expected {what} to only contain Tensors, got {type(leaf).__name__}"
            )
        if not leaf.dtype._differentiable:
            raise RuntimeError(
                f"{name}: Expected {what} to be floating-point or complex Tensors, got {leaf.dtype}"
            )
    return found


def _outline(tree: Any) -> Any:
    if isinstance(tree, dict):
        return [(key, _outline(value)) for key, value in tree.items()]
    return tuple(map(_outline, tree)) if isinstance(tree, tuple | list) else "*"


def matching(name: str, what: str, tree: Any, other: str, model: Any) -> list[Tensor]:
    """The tensors of ``tree``, which must be nested like those of ``model``."""
    if _outline(tree) != _outline(model):
        raise RuntimeError(
            f"{name}: Expected {what} and {other} to have the same python structure, but got"
            f" {_outline(tree)} and {_outline(model)}"
        )
    return tensors_of(name, what, tree)
