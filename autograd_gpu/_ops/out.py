"""The ``out=`` argument: the result is computed as usual, then copied."""

from __future__ import annotations

import functools
import inspect
import warnings
from collections.abc import Callable
from typing import Any

from .._core import autocast
from .._core.pointwise import check_fits
from .._core.primitive import tensors_in
from .._core.state import local
from .._core.tensor import Tensor

# The ops that compute new values take it; views and queries do not.
_FAMILIES = (
    "indexing.gathering",
    "indexing.selecting",
    "linalg",
    "pointwise",
    "random.discrete",
    "random.sampling",
    "reductions",
    "shapes.joining",
    "tensors.grids",
)
_ALSO = {"arange", "diag", "empty", "full", "ones", "tril", "triu", "zeros"}
_NEVER = {"allclose", "conj", "equal", "imag", "real", "view_as_complex", "view_as_real"}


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


def _call(
    function: Callable[..., Any], out: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    name, targets = function.__name__, tensors_in(out)
    given = tensors_in([out, args, list(kwargs.values())])
    if local.state.grad_enabled and any(each.requires_grad for each in given):
        raise RuntimeError(
            f"{name}(): functions with out=... arguments don't support automatic differentiation, "
            "but one of the arguments requires grad."
        )
    if isinstance(out, Tensor) and not tensors_in([args, list(kwargs.values())]):  # a factory
        kwargs = {"dtype": out.dtype, "device": out.device} | kwargs
    returned = autocast.for_writing(function, given)(*args, **kwargs)
    results = tensors_in(returned)
    if len(targets) != len(results):
        raise TypeError(f"{name}(): out must be {len(results)} tensor(s), but got {out!r}")
    for target, result in zip(targets, results, strict=True):
        check_fits(name, target, result.dtype, target.shape, result.device)
    for target, result in zip(targets, results, strict=True):
        _write(name, target, result)
    return returned._make(targets) if hasattr(returned, "_make") else out


@functools.cache  # so that aliases stay one function
def _with_out(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(*args: Any, out: Any = None, **kwargs: Any) -> Any:
        return function(*args, **kwargs) if out is None else _call(function, out, args, kwargs)

    return call


def add_out_argument(namespace: dict[str, Any]) -> None:
    """Replace the functions of a public namespace that should take ``out`` by ones that do."""
    for name, value in list(namespace.items()):
        if inspect.isfunction(value) and name not in _NEVER:
            family = value.__module__.partition("._ops.")[2]
            if family.startswith(_FAMILIES) or name in _ALSO:
                call = namespace[name] = _with_out(value)
                if call.__module__ == value.__module__ or name == value.__name__:
                    # Pickle finds a function by these. Of its aliases, its own name is best.
                    call.__module__, call.__qualname__ = namespace["__name__"], name
