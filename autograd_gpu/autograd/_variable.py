"""``Variable``, which programs for old versions of PyTorch still use."""

import types

from .._core.tensor import Tensor
from ._engine import queue_callback


class _Variable(type):
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, Tensor)

    def __call__(cls, data: Tensor, requires_grad: bool = False) -> Tensor:
        return data.detach().requires_grad_(requires_grad)


class Variable(metaclass=_Variable):
    """``Variable(data, requires_grad)`` is ``data.detach().requires_grad_(requires_grad)``."""

    _execution_engine = types.SimpleNamespace(queue_callback=queue_callback)  # PyTorch's spelling
