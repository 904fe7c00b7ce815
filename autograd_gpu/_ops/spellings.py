"""Arguments that may be given by position or by keyword, under more than one name."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

_Function = TypeVar("_Function", bound=Callable[..., Any])
_RENAMED = {"axis": "dim", "keepdims": "keepdim"}


def one_spelling(name: str, positional: tuple[Any, ...], keyword: Any) -> tuple[Any, ...]:
    """The sizes or dimensions in ``f(2, 3)``, ``f((2, 3))`` or ``f(size=(2, 3))``."""
    if bool(positional) == (keyword is not None):
        problem = "got both positional and keyword" if positional else "is missing its"
        raise TypeError(f"{name}() {problem} sizes or dimensions")
    return positional or (keyword,)


def dim_or_axis(name: str, dim: int | None, axis: int | None) -> int:
    """NumPy's ``axis`` is another name for ``dim``. The default is 0."""
    if dim is not None and axis is not None:
        raise TypeError(f"{name}() got both dim={dim} and axis={axis}")
    return dim if dim is not None else 0 if axis is None else axis


def renamed(name: str, kwargs: dict[str, Any]) -> dict[str, Any]:
    for theirs, ours in _RENAMED.items():
        if theirs in kwargs:
            if ours in kwargs:
                raise TypeError(f"{name}() got both {ours}= and {theirs}=, which mean the same")
            kwargs[ours] = kwargs.pop(theirs)
    return kwargs


def accepts_axis(function: _Function) -> _Function:
    """Let ``axis=`` and ``keepdims=`` stand for ``dim=`` and ``keepdim=``."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        if kwargs:
            return function(*args, **renamed(function.__name__, kwargs))
        return function(*args)

    return cast(_Function, call)
