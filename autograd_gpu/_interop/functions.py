"""NumPy's functions as tensor ops: how a call finds its translation, or runs without one.

A translation has NumPy's name and parameters, less those that it does not support. It gets
tensors for the parameters annotated ``Tensor`` or ``Tensors``, whatever array, list or number the
caller gave. It raises NotImplementedError for a case that it leaves to NumPy.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import sys
from collections.abc import Callable, Collection, Sequence
from typing import Any, TypeAlias, TypeVar, cast

import numpy as np

from .._core.tensor import Tensor
from .operands import Converter, check_out, dtype_of, on_arrays, spared, store, tensors_within
from .sharing import is_tracked

Tensors: TypeAlias = Sequence[Tensor]
_Function = TypeVar("_Function", bound=Callable[..., Any])

# Their results do not vary smoothly with any argument, so there is no gradient to lose.
_CONSTANT = {
    *("shape", "ndim", "size", "result_type", "can_cast", "iscomplexobj", "isrealobj"),
    *("allclose", "isclose", "array_equal", "array_equiv", "isin", "isposinf", "isneginf"),
    *("iscomplex", "isreal", "all", "any", "count_nonzero", "nonzero", "flatnonzero", "argwhere"),
    *("argmax", "argmin", "nanargmax", "nanargmin", "argsort", "argpartition", "lexsort"),
    *("searchsorted", "digitize", "may_share_memory", "shares_memory", "linalg.matrix_rank"),
    *("zeros_like", "ones_like", "empty_like"),
}
# These change their first argument.
_MUTATING = {"copyto", "put", "put_along_axis", "putmask", "place", "fill_diagonal"}


@functools.cache
def _translations() -> dict[str, tuple[Callable[..., Any], inspect.Signature]]:
    table: dict[str, tuple[Callable[..., Any], inspect.Signature]] = {}
    for family, prefix in (("shapes", ""), ("arithmetic", ""), ("linalg", "linalg.")):
        module = importlib.import_module(f"{__package__}.numpy_{family}")
        for name, function in vars(module).items():
            if inspect.isfunction(function) and function.__module__ == module.__name__:
                table[prefix + name] = function, inspect.signature(function)
    return table


def _translate(name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    if name not in _translations():
        raise NotImplementedError("no op computes it")
    function, signature = _translations()[name]
    options = dict(kwargs)
    out = options.pop("out", None)
    check_out(out)
    try:
        bound = signature.bind(*args, **options)
    except TypeError:
        supported = ", ".join(signature.parameters)
        raise NotImplementedError(f"only these arguments are supported: {supported}") from None
    convert = Converter([args, kwargs])
    for key, value in bound.arguments.items():
        parameter = signature.parameters[key]
        kind = parameter.annotation.removesuffix(" | None")
        if value is None:
            continue
        if kind == "Tensor" and parameter.kind is parameter.VAR_POSITIONAL:
            kind = "Tensors"
        if kind == "Tensor":
            bound.arguments[key] = convert.tensor(spared(value, out))
        elif kind == "Tensors":
            bound.arguments[key] = [convert.tensor(each) for each in value]
        elif kind == "Operand":
            bound.arguments[key] = convert.operand(spared(value, out))
        elif kind == "DType":
            bound.arguments[key] = dtype_of(value)
        elif key != "operands" and any(map(is_tracked, tensors_within(value))):
            raise NotImplementedError(f"its argument {key!r} has no gradient")
    return store(name, function(*bound.args, **bound.kwargs), out)


def numpy_function(
    self: Tensor, function: Any, types: Collection[type], args: Any, kwargs: dict[str, Any]
) -> Any:
    arrays = Tensor, np.ndarray, getattr(sys.modules.get("cupy"), "ndarray", Tensor)
    if not all(issubclass(each, arrays) for each in types):
        return NotImplemented
    label = f"{function.__module__}.{function.__name__}"
    name = label.removeprefix("numpy.")
    try:
        return _translate(name, args, kwargs)
    except NotImplementedError as error:
        constant = name in _CONSTANT or (name == "where" and len(args) == 1)
        obstacle = None if constant else str(error)
    written = _written(function, args, kwargs)
    return on_arrays(label, function, args, kwargs, written=written, obstacle=obstacle)


def _written(function: Any, args: Sequence[Any], kwargs: dict[str, Any]) -> list[Any]:
    """The arguments that a call of NumPy's ``function`` may change."""
    try:
        names = list(inspect.signature(function).parameters)
    except ValueError:  # before NumPy 2.4, those written in C have none
        names = ["first"]
    given = dict(zip(names, args, strict=False)) | kwargs
    in_place = function.__name__ == "nan_to_num" and not given.get("copy", True)
    changes_first = function.__name__ in _MUTATING or in_place or given.get("overwrite_input")
    return [given.get("out"), given.get(names[0]) if changes_first else None]


def also_for_cupy(method: _Function, function: Callable[..., Any]) -> _Function:
    """Let CuPy call ``method`` as it would an array's, which is to say like NumPy's ``function``.

    ``cupy.repeat(t, 2, 1)`` is just ``t.repeat(2, 1)``, which means something else to a tensor.
    Only the caller tells the two apart.
    """

    @functools.wraps(method)
    def call(self: Tensor, *args: Any, **kwargs: Any) -> Any:
        if not sys._getframe(1).f_globals.get("__name__", "").startswith("cupy."):
            return method(self, *args, **kwargs)
        _, *named = inspect.signature(function).bind(self, *args, **kwargs).arguments.items()
        return function(self, **dict(named))  # by name, so that `out` is recognised

    return cast(_Function, call)
