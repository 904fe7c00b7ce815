"""Gradient clipping. Nothing here waits for a GPU unless it is asked to check the norm."""

from __future__ import annotations

import warnings
from collections.abc import Generator, Iterable

from ..._core.devices import Device
from ..._core.dtypes import DType, accumulator
from ..._core.modes import no_grad
from ..._core.tensor import Tensor
from ..._ops.linalg.norms import vector_norm
from ..._ops.optimizers import gradients
from ..._ops.optimizers.gradients import as_real, batches_to_write
from ..._ops.shapes.joining import stack
from ..._ops.tensors.creation import zeros

__all__ = ["clip_grad_norm_", "clip_grad_value_", "clip_grads_with_norm_", "get_total_norm"]


def _listed(tensors: Tensor | Iterable[Tensor]) -> list[Tensor]:
    listed = [tensors] if isinstance(tensors, Tensor) else list(tensors)
    if not listed and isinstance(tensors, Generator):
        warnings.warn("`parameters` is an empty generator, so nothing is clipped", stacklevel=2)
    return listed


def _gradients(parameters: Tensor | Iterable[Tensor]) -> list[Tensor]:
    return [grad for each in _listed(parameters) if (grad := each.grad) is not None]


def _norm(tensor: Tensor, order: float) -> Tensor:
    return vector_norm(tensor, order, dtype=accumulator(tensor.dtype))  # float16 would overflow


def _partial_norms(tensors: list[Tensor], order: float) -> list[Tensor]:
    """Norms whose own norm is that of ``tensors``: if possible, one for each device and dtype."""
    alike: dict[tuple[Device, DType], list[Tensor]] = {}
    others = []
    for each in map(as_real, tensors) if order == 2 else tensors:
        if order > 0 and each._dtype.is_floating_point:
            alike.setdefault((each._device, each._dtype), []).append(each)
        else:
            others.append(_norm(each, order))
    return [gradients.total_norm(batch, order) for batch in alike.values()] + others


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
    norms = [each.to(tensors[0].device) for each in _partial_norms(tensors, order)]
    total = norms[0] if len(norms) == 1 and order > 0 else _norm(stack(norms), order)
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
    if total_norm.numel() != 1:
        raise RuntimeError(f"total_norm must have one element, not shape {list(total_norm.shape)}")
    norm = total_norm.reshape(()) if total_norm.ndim else total_norm
    for grads in batches_to_write("clip_grad_norm_", map(as_real, _gradients(parameters))):
        own_norm = norm.to(grads[0].device, accumulator(grads[0].dtype))
        gradients.clip_by_norm_(grads, own_norm, float(max_norm))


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
    for grads in batches_to_write("clip_grad_value_", _gradients(parameters)):
        if grads[0].is_complex():
            raise RuntimeError("clip_grad_value_: clamp is not supported for complex types")
        gradients.clip_by_value_(grads, float(clip_value))
