"""Parameters as one flat vector."""

from __future__ import annotations

from collections.abc import Iterable

from ..._core.tensor import Tensor
from ..._ops.shapes.joining import cat

__all__ = ["parameters_to_vector", "vector_to_parameters"]


def _on_one_device(parameters: Iterable[Tensor]) -> list[Tensor]:
    parameters = list(parameters)
    if len(devices := {str(each.device) for each in parameters}) > 1:
        raise TypeError(f"Found two parameters on different devices: {sorted(devices)}")
    return parameters


def parameters_to_vector(parameters: Iterable[Tensor]) -> Tensor:
    """The elements of all parameters, end to end."""
    return cat([each.reshape(-1) for each in _on_one_device(parameters)])


def vector_to_parameters(vec: Tensor, parameters: Iterable[Tensor]) -> None:
    """Undo ``parameters_to_vector``. The parameters then share the memory of ``vec``."""
    if not isinstance(vec, Tensor):
        raise TypeError(f"expected a Tensor, but got: {type(vec).__name__}")
    parameters = _on_one_device(parameters)
    parts = vec.detach().split([each.numel() for each in parameters])
    for parameter, part in zip(parameters, parts, strict=True):
        parameter.data = part.view(parameter.shape)
