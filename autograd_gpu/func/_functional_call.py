"""Calling a module with other tensors in place of its own."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any

from .._core.tensor import Tensor
from ..nn.modules.module import Module

_ABSENT = object()


def _merged(dictionaries: Sequence[dict[str, Tensor]]) -> dict[str, Tensor]:
    if not all(isinstance(each, dict) for each in dictionaries):
        raise ValueError("Expected parameter_and_buffer_dicts to be a dict, or several dicts")
    counts = collections.Counter(name for each in dictionaries for name in each)
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise ValueError(
            f"{repeated} appeared in multiple dictionaries; behavior of functional call is"
            " ambiguous"
        )
    return {name: tensor for each in dictionaries for name, tensor in each.items()}


def _with_ties(own: dict[str, Tensor], given: dict[str, Tensor]) -> dict[str, Tensor]:
    """``given``, under all the names of each tensor that it replaces."""
    first_names: dict[int, str] = {}
    for name in given.keys() & own.keys():
        first = first_names.setdefault(id(own[name]), name)
        if given[first] is not given[name]:
            raise ValueError(
                f"functional_call got multiple values for keys {sorted([first, name])}, which are"
                " tied. Consider using tie_weights=False"
            )
    tied = {
        name: given[first_names[id(each)]] for name, each in own.items() if id(each) in first_names
    }
    return given | tied


def _swap(module: Module, path: str, value: Any) -> Any:
    """Put ``value`` at ``path`` and return what was there."""
    owner, name = module._find_owner(path)
    tables: list[dict[str, Any]] = [owner._parameters, owner._buffers]
    table = next((each for each in tables if name in each), vars(owner))
    if name in owner._modules:
        raise TypeError(f"functional_call: attribute `{path}` is a module, not a Tensor")
    if table is vars(owner) and hasattr(getattr(type(owner), name, None), "__set__"):  # a property
        previous = getattr(owner, name)
        setattr(owner, name, value)
        return previous
    previous = table.get(name, _ABSENT)
    if value is _ABSENT:
        del table[name]
    else:
        table[name] = value
    return previous


def functional_call(
    module: Module,
    parameter_and_buffer_dicts: dict[str, Tensor] | Sequence[dict[str, Tensor]],
    args: Any = None,
    kwargs: dict[str, Any] | None = None,
    *,
    tie_weights: bool = True,
    strict: bool = False,
) -> Any:
    """Call ``module`` with some parameters and buffers replaced, by dotted name, for that call.

    With ``tie_weights`` a tensor is replaced under all its names. With ``strict`` all must be
    given. What ``forward`` assigns to a replaced name ends up in the dictionary. The module is
    changed while it runs, so other threads must not use it.

    >>> layer = nn.Linear(1, 1, bias=False)
    >>> torch.func.functional_call(layer, {"weight": torch.full((1, 1), 3.0)}, torch.ones(1))
    tensor([3.])
    """
    dictionaries = parameter_and_buffer_dicts
    dictionaries = dictionaries if isinstance(dictionaries, Sequence) else [dictionaries]
    given = _merged(dictionaries)
    for name, value in given.items():
        if not isinstance(value, Tensor | None):
            raise TypeError(f"functional_call: {name!r} is a {type(value).__name__}, not a Tensor")
    own = {
        **dict(module.named_parameters(remove_duplicate=False)),
        **dict(module.named_buffers(remove_duplicate=False)),
    }
    given = _with_ties(own, given) if tie_weights else given
    if strict and given.keys() != own.keys():
        raise RuntimeError(
            f"Error(s) in reparametrizing for {module._get_name()}: Unexpected key(s):"
            f" {sorted(given.keys() - own.keys())}. Missing key(s):"
            f" {sorted(own.keys() - given.keys())}."
        )
    args = () if args is None else args if isinstance(args, tuple) else (args,)
    originals = {}
    try:
        for name, value in given.items():
            originals[name] = _swap(module, name, value)
        return module(*args, **(kwargs or {}))
    finally:
        for name, original in reversed(originals.items()):  # a shared child is swapped twice
            if (latest := _swap(module, name, original)) is not given[name]:
                for dictionary in dictionaries:
                    if name in dictionary:
                        dictionary[name] = latest
