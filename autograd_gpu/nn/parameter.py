"""The tensors that a module registers when they are assigned to it."""

from __future__ import annotations

import copy
from typing import Any, Self, SupportsIndex, cast

from .._core.tensor import Tensor, alias
from .._ops.tensors.creation import empty
from .._ops.tensors.pickling import user_attributes

__all__ = ["Buffer", "Parameter"]


def _sharing(cls: type[Tensor], data: Tensor | None) -> Any:
    if not isinstance(data, Tensor | None):
        raise TypeError(f"{cls.__name__}: data must be a Tensor, not {type(data).__name__}")
    return alias(empty(0) if data is None else data, cls)


def _rebuild(cls: type[Parameter], data: Tensor, requires_grad: bool) -> Parameter:
    return Parameter.__new__(cls, data, requires_grad)  # a subclass may take other arguments


class Parameter(Tensor):
    """A leaf that shares the memory of ``data``, and that a module lists in ``parameters()``.

    >>> nn.Parameter(torch.ones(2))
    Parameter containing:
    tensor([1., 1.], requires_grad=True)
    """

    __slots__ = ()

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        return cast(Self, _sharing(cls, data).requires_grad_(requires_grad))

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"

    def __deepcopy__(self, memo: dict[int, Any]) -> Parameter:
        twin = memo[id(self)] = _rebuild(type(self), self.detach().clone(), self.requires_grad)
        vars(twin).update(copy.deepcopy(user_attributes(self), memo))
        return twin

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        arguments = type(self), self.detach(), self.requires_grad
        return _rebuild, arguments, user_attributes(self) or None


class Buffer(Tensor):
    """A tensor that becomes a buffer when it is assigned to a module, as by ``register_buffer``."""

    __slots__ = ()
    persistent: bool

    def __new__(cls, data: Tensor | None = None, *, persistent: bool = True) -> Self:
        buffer = _sharing(cls, data).requires_grad_(data is not None and data.requires_grad)
        buffer.persistent = persistent
        return cast(Self, buffer)
