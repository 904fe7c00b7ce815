"""Losses over classes, and the encoding of class labels."""

from __future__ import annotations

import numpy as np

from ..._backends.cpu.arrays import narrow, widen
from ..._backends.cpu.rows import each_row, row_maxima, row_sums
from ..._backends.cuda import cross_entropy as kernels
from ..._backends.cuda import labels as label_kernels
from ..._backends.types import Array
from ..._core import autocast
from ..._core.dtypes import accumulator, float64, int64, promote_types, uint8
from ..._core.history import is_constant
from ..._core.structured import primitive
from ..._core.tensor import Tensor
from ..._core.views import as_own
from ...autograd._abridging import abridged
from ..checks import check_alike, check_floating, check_tensors
from ..tensors.creation import arange
from .dense_cross_entropy import check_labels, dense_cross_entropy, reduced_on_gpu
from .elementwise_loss import read_reduction, reduce_losses
from .nll_loss import nll_loss_on_gpu

__all__ = ["cross_entropy", "nll_loss", "one_hot"]


def _counted(target: Array, classes: int, ignore_index: int) -> tuple[Array, Array]:
    """The rows that are not ignored, and their labels."""
    rows = (target != ignore_index).nonzero()[0]
    labels = target if len(rows) == len(target) else target[rows]
    check_labels(labels, classes)
    return rows, labels


@primitive(cuda=kernels.forward, results=("loss", "largest", "log_sum", "divisor"))
def _cross_entropy(
    input: Array, target: Array, ignore_index: int, smoothing: float, reduction: str
) -> tuple[Array, ...]:
    """The loss of the rows of a matrix, in float32 for half types so that a sum cannot overflow.

    ``divisor`` is the count of the rows in a mean, and otherwise 1.
    """
    rows, labels = _counted(target, input.shape[1], ignore_index)
    logits = widen(input)
    largest = row_maxima(logits)
    shifted = each_row(np.subtract, logits, largest)
    expected = shifted[rows, labels]
    if smoothing:
        average = row_sums(shifted)[rows] / input.shape[1]
        expected = expected * (1 - smoothing) + average * smoothing
    log_sum = np.log(row_sums(np.exp(shifted, shifted)))
    losses = (log_sum if labels is target else log_sum[rows]) - expected
    divisor = np.array(len(rows) if reduction == "mean" else 1, losses.dtype)
    if reduction == "none":
        loss = np.zeros_like(largest)
        loss[rows] = losses
    else:
        loss = np.array(np.add.reduce(losses) / divisor)
    return loss, largest, log_sum, divisor


@_cross_entropy.gradient("input")
def _cross_entropy_gradient(
    grad: Tensor,
    input: Tensor,
    target: Tensor,
    divisor: Tensor,
    ignore_index: int,
    smoothing: float,
) -> Tensor:
    labels, classes = target.unsqueeze(1), input.shape[1]
    wanted = (labels == arange(classes, device=input.device)).to(grad.dtype)
    if smoothing:
        wanted = wanted * (1 - smoothing) + smoothing / max(classes, 1)
    ignored = labels == ignore_index
    scales = (grad / divisor).unsqueeze(-1).where(~ignored, 0)  # a mean of no rows divides by zero
    return (scales * (input.softmax(1, grad.dtype) - wanted)).masked_fill(ignored, 0)


def _cross_entropy_backward(
    grad: Array,
    input: Array,
    target: Array,
    largest: Array,
    log_sum: Array,
    divisor: Array,
    ignore_index: int,
    smoothing: float,
) -> Array:
    ignored = target == ignore_index
    rows = (~ignored).nonzero()[0]
    slopes = each_row(np.subtract, widen(input), largest)
    np.exp(each_row(np.subtract, slopes, log_sum, slopes), slopes)
    slopes[rows, target[rows]] -= 1 - smoothing
    if smoothing:
        slopes -= smoothing / max(input.shape[1], 1)
    slopes *= grad[:, None] if grad.ndim else grad / divisor
    if len(rows) < len(target):
        slopes[ignored] = 0
    return narrow(slopes, input.dtype)


_cross_entropy.fused_gradient("input", primitive(cuda=kernels.backward)(_cross_entropy_backward))
_cross_entropy.gradient_on_arrays()(_cross_entropy_backward)


@primitive(cuda=label_kernels.checked_labels)
def _checked_labels(labels: Array, classes: int, ignored: int | None, name: str) -> Array:
    """``labels`` with zero for the ``ignored`` one, so that all can serve as indices."""
    counted = np.ones(labels.shape, bool) if ignored is None else labels != ignored
    if (bad := labels[counted & ((labels < 0) | (labels >= classes))]).size:
        message, kind = label_kernels.BAD_LABEL[name]
        raise kind(message.format(index=bad[0], size=classes))
    return np.where(counted, labels, 0)


def _class_dim(name: str, input: Tensor, target: Tensor, weight: Tensor | None) -> int:
    """The dimension of ``input`` that holds the classes, once the arguments are found in order."""
    check_floating(name, input)
    check_tensors(name, target)
    if weight is not None:
        check_tensors(name, weight)
        widens = weight.dtype is autocast.widened_dtype(input, on_cpu=True)
        if not (widens and weight.device == input.device):
            check_alike(name, input, weight)
    dim = 1 if input.ndim > 1 else 0
    classes = input.size(dim)
    if weight is not None and weight.shape != (classes,):
        raise RuntimeError(
            f"{name}: weight tensor should be defined either for all {classes} classes or "
            f"no classes but got weight tensor of shape: {list(weight.shape)}"
        )
    return dim


def _labels(name: str, input: Tensor, target: Tensor) -> Tensor:
    """``target`` as int64, in the shape of ``input`` without its classes."""
    if input.ndim == 1 and target.shape == (1,):
        target = target[0]
    batch = input.shape[:1] if input.ndim > 1 else ()
    if target.shape != (*batch, *input.shape[2:]):
        kind = ValueError if target.shape[:1] != batch else RuntimeError
        raise kind(
            f"{name}: Expected input batch_size and other sizes to match the target's, but "
            f"got input {list(input.shape)} and target {list(target.shape)}"
        )
    if target.dtype not in (int64, uint8):
        raise RuntimeError(
            f"{name}: expected target dtype to be Long (int64), but found {target.dtype}"
        )
    return target if target.dtype is int64 else target.long()


def _reduce_shares(losses: Tensor, shares: Tensor, reduction: str) -> Tensor:
    """Like ``reduce_losses``, given how much each loss counts in the mean."""
    if reduction != "mean":
        return reduce_losses(losses, reduction)
    return losses.sum() / shares.sum(dtype=losses.dtype)


def _dense_operands(
    input: Tensor, target: Tensor, weight: Tensor | None
) -> tuple[Tensor, Tensor, Tensor | None, int]:
    """Also the classes' dimension. If they lie side by side it is moved last, to spare a copy."""
    dim = min(input.ndim - 1, 1)
    if input.ndim > 2 and input.stride(1) < input.stride(-1):
        target = target.movedim(1, -1) if target.ndim == input.ndim else target
        input, dim = input.movedim(1, -1), input.ndim - 1
    if target.dtype is float64:
        input = input.to(float64)
    weight = None if weight is None else weight.to(accumulator(input.dtype))
    return input, target, weight, dim


def _dense_loss_of_labels(
    input: Tensor,
    labels: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    smoothing: float,
) -> Tensor:
    arguments = *_dense_operands(input, labels, weight), ignore_index, smoothing
    is_fixed = weight is None or is_constant(weight)
    if reduction != "none" and input.is_cuda and input.numel() and is_fixed:
        return reduced_on_gpu(*arguments, reduction)[0]
    losses = dense_cross_entropy(*arguments)[0]
    if reduction != "mean":
        return reduce_losses(losses, reduction)
    shares = counted = labels != ignore_index
    if weight is not None:
        shares = weight.index_select(0, labels.where(counted, 0).flatten())
        shares = shares.where(counted.flatten(), 0)
    return _reduce_shares(losses, shares, reduction)


def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Tensor:
    """The negative log-likelihood of ``target`` under the softmax of the logits ``input``.

    The classes lie along dimension 1, or 0 for a single example. ``target`` holds class indices,
    or probabilities in the shape of ``input``. ``weight`` scales each class.

    >>> F.cross_entropy(torch.zeros(1, 2), torch.tensor([0]))
    tensor(0.6931)
    """
    reduction = read_reduction("cross_entropy", reduction, size_average, reduce)
    return _reduced_cross_entropy(input, target, weight, ignore_index, reduction, label_smoothing)


@abridged
def _reduced_cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None,
    ignore_index: int,
    reduction: str,
    label_smoothing: float,
) -> Tensor:
    name = "cross_entropy"
    if weight is not None:
        (weight,) = autocast.widened(weight, on_cpu=True)
    dim = _class_dim(name, input, target, weight)
    dtype = autocast.widened_dtype(input, on_cpu=True)
    if not 0 <= label_smoothing <= 1:
        raise RuntimeError(
            f"{name}: label_smoothing must be between 0.0 and 1.0. Got: {label_smoothing}"
        )
    smoothing = float(label_smoothing)
    if target.shape == input.shape and target.is_floating_point():
        if ignore_index >= 0:
            raise RuntimeError(f"{name}: ignore_index is not supported for floating point target")
        losses = dense_cross_entropy(
            *_dense_operands(input, target, weight), ignore_index, smoothing
        )[0]
        return reduce_losses(losses, reduction).to(promote_types(dtype, target.dtype))
    labels = _labels(name, input, target)
    logits = input if input.ndim <= 2 else input.movedim(1, -1)
    if weight is not None or (logits.ndim > 2 and not logits.is_contiguous()):
        loss = _dense_loss_of_labels(input, labels, weight, ignore_index, reduction, smoothing)
        return loss.to(dtype)
    rows = logits if logits.ndim == 2 else logits.reshape(labels.numel(), input.shape[dim])
    flat = labels if labels.ndim == 1 else labels.flatten()
    loss = _cross_entropy(rows, flat, ignore_index, smoothing, reduction)[0].to(dtype)
    return loss if reduction != "none" or flat is labels else as_own(loss.view(labels.shape))


def nll_loss(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
) -> Tensor:
    """Like ``cross_entropy`` with class indices, for an ``input`` of log-probabilities."""
    reduction = read_reduction("nll_loss", reduction, size_average, reduce)
    return _reduced_nll_loss(input, target, weight, ignore_index, reduction)


@abridged
def _reduced_nll_loss(
    input: Tensor, target: Tensor, weight: Tensor | None, ignore_index: int, reduction: str
) -> Tensor:
    name = "nll_loss"
    input, weight = autocast.widened(input, weight, on_cpu=True)
    dim = _class_dim(name, input, target, weight)
    labels = _labels(name, input, target)
    is_plain = reduction != "none" or labels.is_contiguous()  # or the result is laid out like them
    if input.is_cuda and input.numel() and is_plain and (weight is None or is_constant(weight)):
        return nll_loss_on_gpu(input, labels, weight, dim, ignore_index, reduction)[0].to(
            input.dtype
        )
    shares = counted = labels != ignore_index
    labels = _checked_labels(labels, input.shape[dim], ignore_index, name)
    chosen = input.gather(dim, labels.unsqueeze(dim)).squeeze(dim)
    losses = (-chosen.to(accumulator(input.dtype))).where(counted, 0)
    if weight is not None:
        shares = weight[labels].where(counted, 0)
        losses = losses * shares
    return _reduce_shares(losses, shares, reduction).to(input.dtype)


def one_hot(tensor: Tensor, num_classes: int = -1) -> Tensor:
    """Add a last dimension that is one at each label and zero elsewhere.

    By default there is one class more than the largest label, which on CUDA means waiting for it.

    >>> F.one_hot(torch.tensor([2, 0])).tolist()
    [[0, 0, 1], [1, 0, 0]]
    """
    check_tensors("one_hot", tensor)
    if tensor.dtype is not int64:
        raise RuntimeError(
            f"one_hot is only applicable to index tensor of type LongTensor, not {tensor.dtype}"
        )
    if num_classes <= 0 and not tensor.numel():
        raise RuntimeError("one_hot: Can not infer total number of classes from empty tensor.")
    classes = int(tensor.max()) + 1 if num_classes == -1 else num_classes
    labels = _checked_labels(tensor, classes, None, "one_hot")
    return (labels.unsqueeze(-1) == arange(max(classes, 0), device=tensor.device)).long()
