"""Cross-entropy in which every class has a share: its weight times its smoothed probability.

``target`` holds probabilities in the shape of ``input``, or labels in that shape without ``dim``.
Backward needs three numbers for each line of classes, and nothing as large as the logits.
"""

from __future__ import annotations

import numpy as np

from ..._backends.cpu.arrays import narrow, widen
from ..._backends.cuda import dense_cross_entropy as kernels
from ..._backends.types import Array
from ..._core.structured import gpu_primitive, primitive
from ..._core.tensor import Tensor
from ..tensors.creation import arange


def check_labels(labels: Array, classes: int) -> None:
    if labels.size and np.maximum.reduce(labels.view(np.uint64)) >= classes:
        bad = labels[(labels < 0) | (labels >= classes)][0]
        raise IndexError(f"cross_entropy: Target {bad} is out of bounds for {classes} classes")


def _along(dim: int, ndim: int) -> tuple[int, ...]:
    """The shape that lays a vector along ``dim``."""
    return (-1,) + (1,) * (ndim - dim - 1)


def _shares(input: Array, target: Array, weight: Array | None, dim: int, smoothing: float) -> Array:
    """Those of all classes, in the type of ``input``. A label's own share is left out."""
    spread = smoothing / max(input.shape[dim], 1)
    if target.ndim < input.ndim:
        shares = np.full(input.shape[dim], spread, input.dtype).reshape(_along(dim, input.ndim))
    else:
        shares = target.astype(input.dtype, copy=False)
        shares = shares * (1 - smoothing) + spread if smoothing else shares
    return shares if weight is None else shares * weight.reshape(_along(dim, input.ndim))


def _label_shares(
    target: Array, weight: Array | None, dim: int, ignore_index: int, smoothing: float
) -> tuple[Array, Array | float]:
    """The labels as indices along ``dim``, and their own shares."""
    labels = np.expand_dims(np.where(target == ignore_index, 0, target), dim)
    return labels, 1 - smoothing if weight is None else weight[labels] * (1 - smoothing)


@primitive(cuda=kernels.forward, results=("losses", "largest", "log_sum", "mass"))
def dense_cross_entropy(
    input: Array, target: Array, weight: Array | None, dim: int, ignore_index: int, smoothing: float
) -> tuple[Array, ...]:
    """``weight`` and the results are float32 for half types. ``mass`` is the sum of the shares."""
    logits, has_labels = widen(input), target.ndim < input.ndim
    if has_labels:
        check_labels(target[target != ignore_index], input.shape[dim])
    largest = logits.max(dim, keepdims=True, initial=-np.inf)
    shifted = logits - largest
    log_sum = np.log(np.exp(shifted).sum(dim, keepdims=True))
    losses, mass = np.zeros_like(largest), np.zeros_like(largest)
    if has_labels and input.size:
        labels, own = _label_shares(target, weight, dim, ignore_index, smoothing)
        losses += own * (log_sum - np.take_along_axis(shifted, labels, dim))
        mass += own
    if smoothing or not has_labels:  # otherwise a class may be masked with minus infinity
        shares = _shares(logits, target, weight, dim, smoothing)
        surprises = np.subtract(log_sum, shifted, shifted)
        losses += np.multiply(surprises, shares, surprises).sum(dim, keepdims=True)
        mass += shares.sum(dim - input.ndim, keepdims=True)
    if has_labels:
        losses[np.expand_dims(target == ignore_index, dim)] = 0
    return tuple([each.squeeze(dim) for each in (losses, largest, log_sum, mass)])


def _smoothed(grad: Tensor, input: Tensor, target: Tensor, dim: int, share: float) -> Tensor:
    classes = input.shape[dim]
    if target.ndim < input.ndim:
        each = arange(classes, device=input.device).view(_along(dim, input.ndim))
        target = target.unsqueeze(dim) == each
    target = target.to(grad.dtype)
    return target * (1 - share) + share / max(classes, 1) if share else target


def _counted(slopes: Tensor, target: Tensor, dim: int, ignore_index: int) -> Tensor:
    if target.ndim == slopes.ndim:
        return slopes
    return slopes.masked_fill(target.unsqueeze(dim) == ignore_index, 0)


@dense_cross_entropy.gradient("input")
def _input_gradient(
    grad: Tensor,
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    dim: int,
    ignore_index: int,
    smoothing: float,
) -> Tensor:
    shares = _smoothed(grad, input, target, dim, smoothing)
    if weight is not None:
        weight = weight.view(_along(dim, input.ndim))
        if target.ndim < input.ndim:  # a class without a share may have an infinite weight
            weight = _counted(weight.where(shares != 0, 0), target, dim, ignore_index)
        shares = shares * weight
    slopes = input.softmax(dim, grad.dtype) * shares.sum(dim, keepdim=True) - shares
    scales = _counted(grad.unsqueeze(dim), target, dim, ignore_index)  # infinite if none counts
    return _counted(scales * slopes, target, dim, ignore_index)


@dense_cross_entropy.gradient("target")
def _target_gradient(
    grad: Tensor, input: Tensor, weight: Tensor | None, dim: int, smoothing: float
) -> Tensor:
    slopes = input.log_softmax(dim, grad.dtype) * (grad.unsqueeze(dim) * (smoothing - 1))
    return slopes if weight is None else slopes * weight.view(_along(dim, input.ndim))


@dense_cross_entropy.gradient("weight")
def _weight_gradient(
    grad: Tensor, input: Tensor, target: Tensor, dim: int, ignore_index: int, smoothing: float
) -> Tensor:
    smoothed = _smoothed(grad, input, target, dim, smoothing)
    logs = input.log_softmax(dim, grad.dtype)
    if target.ndim < input.ndim and not smoothing:
        logs = logs.masked_fill(smoothed == 0, 0)
    slopes = _counted(-grad.unsqueeze(dim) * smoothed * logs, target, dim, ignore_index)
    others = [each for each in range(input.ndim) if each != dim]
    return slopes.sum(others) if others else slopes


@primitive(cuda=kernels.backward)
def _dense_cross_entropy_backward(
    grad: Array,
    input: Array,
    target: Array,
    weight: Array | None,
    largest: Array,
    log_sum: Array,
    mass: Array,
    dim: int,
    ignore_index: int,
    smoothing: float,
) -> Array:
    slopes = widen(input) - np.expand_dims(largest, dim)
    slopes -= np.expand_dims(log_sum, dim)
    np.exp(slopes, slopes)
    slopes *= np.expand_dims(mass, dim)
    has_labels = target.ndim < input.ndim
    if smoothing or not has_labels:
        slopes -= _shares(slopes, target, weight, dim, smoothing)
    if has_labels and input.size:
        labels, own = _label_shares(target, weight, dim, ignore_index, smoothing)
        np.put_along_axis(slopes, labels, np.take_along_axis(slopes, labels, dim) - own, dim)
    slopes *= np.expand_dims(grad, dim)
    if has_labels and (ignored := target == ignore_index).any():
        np.moveaxis(slopes, dim, -1)[ignored] = 0
    return narrow(slopes, input.dtype)


dense_cross_entropy.fused_gradient("input", _dense_cross_entropy_backward)

# For labels and a constant weight, it sums the losses where it computes them.
reduced_on_gpu = gpu_primitive(
    "reduced_cross_entropy", results=("loss", "largest", "log_sum", "mass", "divisor")
)(kernels.reduced)


@reduced_on_gpu.gradient("input")
def _reduced_gradient(
    grad: Tensor,
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    divisor: Tensor,
    dim: int,
    ignore_index: int,
    smoothing: float,
) -> Tensor:
    grad = (grad / divisor).expand(target.shape)
    return _input_gradient(grad, input, target, weight, dim, ignore_index, smoothing)


def _fused_reduced_gradient(
    grad: Tensor,
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    largest: Tensor,
    log_sum: Tensor,
    mass: Tensor,
    divisor: Tensor,
    dim: int,
    ignore_index: int,
    smoothing: float,
    reduction: str,
) -> Tensor:
    grad = (grad / divisor if reduction == "mean" else grad).expand(target.shape)
    statistics, options = (largest, log_sum, mass), (dim, ignore_index, smoothing)
    return _dense_cross_entropy_backward(grad, input, target, weight, *statistics, *options)


reduced_on_gpu.fused_gradient("input", _fused_reduced_gradient)
