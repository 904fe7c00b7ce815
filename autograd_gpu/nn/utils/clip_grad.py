"""Gradient clipping. Nothing here waits for a GPU unless it is asked to check the norm."""

from __future__ import annotations

import warnings
from collections.abc import Generator, Iterable

from ..._core.dtypes import accumulator
from ..._core.modes import no_grad
from ..._core.tensor import Tensor
from ..._ops.linalg.norms import vector_norm
from ..._ops.shapes.joining import stack
from ..._ops.tensors.creation import zeros

__all__ = ["clip_grad_norm_", "clip_grad_value_", "clip_grads_with_norm_", "get_total_norm"]


def _listed(tensors: Tensor | Iterable[Tensor]) -> list[Tensor]:
    listed = [tensors] if isinstance(tensors, Tensor) else list(tensors)
    if not listed and isinstance(tensors, Generator):
        warnings.warn("`parameters` is an empty generator, so nothing is clipped", stacklevel=2)
    return listed


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    return [each.grad for each in _listed(parameters) if each.grad is not None]


def _norm(tensor: Tensor, order: float) -> Tensor:
    return vector_norm(tensor, order, dtype=accumulator(tensor.dtype))  # float16 would overflow


@no_grad()
def get_total_norm(
    tensors: Tensor | Iterable[Tensor],
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """The norm of all ``tensors`` as one vector, on the device of the first.

    ``foreach`` is a speed hint, with no effect here.
    """
    tensors, order = _listed(tensors), float(norm_type)
    if not tensors:
        return zeros(())
    total = _norm(stack([_norm(each, order).to(tensors[0].device) for each in tensors]), order)
    if error_if_nonfinite and not total.isfinite():
        raise RuntimeError(
            f"The total norm of order {order} for gradients from `parameters` is non-finite, so it"
            " cannot be clipped. Pass error_if_nonfinite=False to scale by it anyway."
        )
    return total


@no_grad()
def clip_grads_with_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    total_norm: Tensor,
    foreach: bool | None = None,
) -> None:
    """Scale the gradients by ``max_norm / total_norm``, if that is less than one.

    ``foreach`` is a speed hint, with no effect here.
    """
    grads = _gradients(parameters)
    factor = (float(max_norm) / (total_norm + 1e-6)).clamp(max=1.0)
    factors = {device: factor.to(device) for device in dict.fromkeys(g.device for g in grads)}
    for grad in grads:
        grad.mul_(factors[grad.device])


def clip_grad_norm_(
    parameters: Tensor | Iterable[Tensor],
    max_norm: float,
    norm_type: float | str = 2.0,
    error_if_nonfinite: bool = False,
    foreach: bool | None = None,
) -> Tensor:
    """Scale the gradients so that their joint norm is at most ``max_norm``. Returns the old norm.

    ``foreach`` is a speed hint, with no effect here.

    >>> weight = nn.Parameter(torch.zeros(2))
    >>> weight.grad = torch.tensor([3.0, 4.0])
    >>> nn.utils.clip_grad_norm_([weight], 1.0), weight.grad
    (tensor(5.), tensor([0.6000, 0.8000]))
    """
    parameters = _listed(parameters)
    total = get_total_norm(_gradients(parameters), norm_type, error_if_nonfinite, foreach)
    clip_grads_with_norm_(parameters, max_norm, total, foreach)
    return total


@no_grad()
def clip_grad_value_(
    parameters: Tensor | Iterable[Tensor], clip_value: float, foreach: bool | None = None
) -> None:
    """Clamp each element of the gradients to ``[-clip_value, clip_value]``.

    ``foreach`` is a speed hint, with no effect here.
    """
    for grad in _gradients(parameters):
        grad.clamp_(-float(clip_value), float(clip_value))
