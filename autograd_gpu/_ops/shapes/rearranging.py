"""Views that are spelled in terms of others, and the methods that reshape a tensor in place."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, Concatenate, ParamSpec

from ..._core.history import replace_edge
from ..._core.state import local
from ..._core.tensor import Tensor, alias
from ..._core.views import check_writable
from ..checks import Ints, check_tensors
from ..declare import returns_own

_P = ParamSpec("_P")


@returns_own
def ravel(input: Tensor) -> Tensor:
    """The elements as a contiguous vector: a view if possible."""
    check_tensors("ravel", input)
    return input.contiguous().view(-1)


def swapaxes(input: Tensor, axis0: int, axis1: int) -> Tensor:
    """NumPy's name for ``transpose``."""
    check_tensors("swapaxes", input)
    return input.transpose(axis0, axis1)


def swapdims(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """Another name for ``transpose``."""
    check_tensors("swapdims", input)
    return input.transpose(dim0, dim1)


def moveaxis(input: Tensor, source: Ints, destination: Ints) -> Tensor:
    """NumPy's name for ``movedim``."""
    check_tensors("moveaxis", input)
    return input.movedim(source, destination)


def adjoint(input: Tensor) -> Tensor:
    """The conjugate transpose of each matrix: a view of a real tensor, a copy of a complex one."""
    check_tensors("adjoint", input)
    return input.mT.conj()


def _at_least(name: str, keys: Sequence[Any], tensors: Sequence[Any]) -> Any:
    """``keys[n]`` adds the dimensions that a tensor of ``n`` lacks."""
    if len(tensors) == 1 and isinstance(tensors[0], Tensor):
        return _at_least(name, keys, [tensors])[0]
    given = tensors[0] if len(tensors) == 1 and isinstance(tensors[0], Sequence) else tensors
    check_tensors(name, *given)
    return tuple([each[keys[each.ndim]] if each.ndim < len(keys) else each for each in given])


def atleast_1d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    """A tensor, or a tuple of several, with any 0-d one viewed as a vector."""
    return _at_least("atleast_1d", [None], tensors)


def atleast_2d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    """Like ``atleast_1d``, with any vector viewed as a row."""
    return _at_least("atleast_2d", [(None, None), None], tensors)


def atleast_3d(*tensors: Tensor | Sequence[Tensor]) -> Any:
    """Like ``atleast_2d``, with a last dimension added to any matrix."""
    return _at_least("atleast_3d", [(None, None, None), (None, ..., None), (..., None)], tensors)


def _become(name: str, target: Tensor, view: Tensor) -> None:
    """Give ``target`` the shape, strides, history and tangent of a view of it."""
    state = local.state
    recording = state.grad_enabled and target.requires_grad
    check_writable(name, target, recording)
    if state.duals is not None and target._tangent is not None:
        reshaped = alias(view)  # other aliases keep the old shape, and so the old tangent
        state.duals.share(view, reshaped)
        target._tangent = reshaped._tangent
    target._array = view._array
    target._accumulator = target._leaf_edge = None
    if target._view is not None and view._view is not None and view._view.base is not target:
        target._view.step = view._view.step
    if recording:
        replace_edge(target, view._edge)
    target._storage.version += 1


def reshaping_inplace(
    function: Callable[Concatenate[Tensor, _P], Tensor],
) -> Callable[Concatenate[Tensor, _P], Tensor]:
    """The in-place method of a view op that keeps every element."""
    name = f"{function.__name__}_"

    @functools.wraps(function)
    def method(self: Tensor, /, *args: _P.args, **kwargs: _P.kwargs) -> Tensor:
        _become(name, self, function(self, *args, **kwargs))
        return self

    method.__name__ = method.__qualname__ = name
    method.__doc__ = f"``{function.__name__}``, changing the shape of this very tensor."
    return method


class Methods:
    adjoint, moveaxis, ravel = adjoint, moveaxis, ravel
    swapaxes, swapaxes_ = swapaxes, reshaping_inplace(swapaxes)
    swapdims, swapdims_ = swapdims, reshaping_inplace(swapdims)

    @property
    def mH(self: Any) -> Tensor:
        """``adjoint()``."""
        return adjoint(self)

    @property
    def H(self: Any) -> Tensor:
        """The conjugate transpose of a matrix."""
        if self.ndim not in (0, 2):
            raise RuntimeError(
                f"tensor.H is only supported on matrices (2-D tensors). Got {self.ndim}-D tensor. "
                "For batches of matrices, use tensor.mH."
            )
        return adjoint(self)
