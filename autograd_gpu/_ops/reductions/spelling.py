"""Reductions as NumPy and CuPy call them.

Their functions call the method of the same name, and expect NumPy's meaning: ``max`` without
indices, ``var`` with ``ddof``. They always pass ``out``, which no method of PyTorch's takes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any, TypeVar, cast

import numpy as np

from ..._core.dtypes import float64, from_array_type
from ..._core.tensor import Tensor
from ..spellings import renamed

_Function = TypeVar("_Function", bound=Callable[..., Any])


def array_method(function: _Function, as_numpy: Callable[..., Tensor] | None = None) -> _Function:
    """The method of an ``accepts_axis`` function, which NumPy and CuPy can call too.

    For them it runs ``as_numpy(input, dim, keepdim)``, which by default is the function itself.
    """
    plain, name = function.__wrapped__, function.__name__  # type: ignore[attr-defined]

    def for_numpy(
        input: Tensor,
        axis: Any = None,
        dtype: Any = None,
        out: None = None,
        keepdims: bool = False,
        **options: Any,
    ) -> Tensor:
        if out is not None:
            raise TypeError(f"{name}(): out= is not supported for a Tensor")
        if isinstance(axis, tuple) and not axis:  # no dimension, where PyTorch reads all
            input, axis, keepdims = input.unsqueeze(-1), -1, False
        if dtype is not None:
            options["dtype"] = from_array_type(np.dtype(dtype))
        return (as_numpy or plain)(input, axis, keepdims, **options)

    @functools.wraps(plain)
    def method(*args: Any, **kwargs: Any) -> Any:
        if not kwargs:  # CuPy's sum and prod pass (axis, dtype, out, keepdims) by position
            return for_numpy(*args) if len(args) == 5 else plain(*args)
        if "out" in kwargs:
            return for_numpy(*args, **kwargs)
        return plain(*args, **renamed(name, kwargs))

    return cast(_Function, method)


def as_numpy_float(input: Tensor) -> Tensor:
    """NumPy averages integers in float64, where PyTorch refuses them."""
    return input if input.dtype._differentiable else input.to(float64)
