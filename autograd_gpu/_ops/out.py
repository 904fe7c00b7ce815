"""The ``out=`` argument: the result is computed as usual, then copied."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterable
from typing import Any

from .._core.pointwise import check_fits
from .._core.primitive import tensors_in
from .._core.state import local
from .._core.tensor import Tensor


def _write(name: str, out: Tensor, result: Tensor) -> None:
    if out.shape != result.shape:
        if out.numel():
            warnings.warn(
                f"{name}: An output with one or more elements was resized since it had shape "
                f"{list(out.shape)}, which does not match the required {list(result.shape)}.",
                stacklevel=4,
            )
        out.data = out.new_empty(result.shape)
    out.copy_(result)


def _call(function: Callable[..., Any], out: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    name, targets = function.__name__, tensors_in(out)
    if local.state.grad_enabled and any(each.requires_grad for each in tensors_in([out, args, list(kwargs.values())])):
        raise RuntimeError(
            f"{name}(): functions with out=... arguments don't support automatic differentiation, "
            "but one of the arguments requires grad."
        )
    if isinstance(out, Tensor) and not tensors_in([args, list(kwargs.values())]):  # a factory
        kwargs = {"dtype": out.dtype, "device": out.device} | kwargs
    returned = function(*args, **kwargs)
    results = tensors_in(returned)
    if len(targets) != len(results):
        raise TypeError(f"{name}(): out must be {len(results)} tensor(s), but got {out!r}")
    for target, result in zip(targets, results, strict=True):
        check_fits(name, target, result.dtype, target.shape, result.device)
    for target, result in zip(targets, results, strict=True):
        _write(name, target, result)
    return returned._make(targets) if hasattr(returned, "_make") else out


def _with_out(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, out: Any = None, **kwargs: Any) -> Any:
        return function(*args, **kwargs) if out is None else _call(function, out, args, kwargs)

    return call


def add_out_argument(namespace: dict[str, Any], names: Iterable[str]) -> None:
    """Replace these functions of a public namespace by ones that also take ``out``."""
    for name in names:
        namespace[name] = _with_out(namespace[name])
