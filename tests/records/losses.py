"""Losses and distances."""

import numpy as np
from scipy.special import expit, log_softmax, rel_entr

from .schema import WIDE, Bad, Op, Sample, T

PROBABLE = {"low": 0.05, "high": 0.95}
FIXED = {"low": 0.5, "high": 2, "grad": False}
LABELS = np.array([2, 0, 1, 2])
GRID = np.array([[0, 2], [1, -100]])
BAD_REDUCTION = Bad(Sample(T(2), T(2), reduction="all"), ValueError, "not a valid value")
BAD_SIZE = Bad(Sample(T(2, **PROBABLE), T(2, 1, **PROBABLE)), ValueError, "same as input size")


def _reduce(losses, reduction, total=None):
    if reduction == "none":
        return losses
    return losses.sum() / (1 if reduction == "sum" else losses.size if total is None else total)


def _pairs(*settings, **bounds):
    return [
        Sample(T(3, 8, **bounds), T(3, 8, **bounds)),
        Sample(T(**bounds), T(**bounds), reduction="none"),
        Sample(T(0, 3), T(0, 3), reduction="sum"),
        *(Sample(T(3, 8, **bounds), T(3, 8, **bounds), **each) for each in settings),
    ]


def _error_power(power):
    def loss(x, y, reduction="mean", weight=None):
        weight = np.ones_like(x) if weight is None else weight
        return _reduce(weight * abs(x - y) ** power, reduction, weight.sum())

    return loss


def _huber(x, y, reduction="mean", delta=1.0, weight=1):
    error = abs(x - y)
    losses = np.where(error < delta, error**2 / 2, delta * (error - delta / 2))
    return _reduce(weight * losses, reduction)


def _smooth_l1(x, y, reduction="mean", beta=1.0):
    return _huber(x, y, reduction, beta) / beta if beta else _reduce(abs(x - y), reduction)


def _binary(x, y, weight=1, reduction="mean", pos_weight=1):
    return _reduce(-weight * (pos_weight * y * np.log(x) + (1 - y) * np.log(1 - x)), reduction)


def _kl_div(x, y, reduction, log_target=False):
    losses = rel_entr(np.exp(y) if log_target else y, np.exp(x))
    return _reduce(losses, reduction, len(x) if x.ndim else 1)


def _likelihood(logs, target, weight=None, ignore_index=-100, reduction="mean", label_smoothing=0):
    logs = np.moveaxis(logs, min(1, logs.ndim - 1), -1)
    classes = logs.shape[-1]
    weight = np.ones(classes) if weight is None else weight
    if target.dtype.kind == "f":
        truth, counted, total = np.moveaxis(target, min(1, target.ndim - 1), -1), 1, None
    else:
        truth, counted = target[..., None] == np.arange(classes), target != ignore_index
        total = (truth @ weight * counted).sum()
    truth = truth * (1 - label_smoothing) + label_smoothing / classes
    return _reduce(-(truth * logs) @ weight * counted, reduction, total)


def _cross_entropy(x, *args, **kwargs):
    return _likelihood(log_softmax(x, min(1, x.ndim - 1)), *args, **kwargs)


def _normalize(x, p=2, dim=1, eps=1e-12):
    return x / np.maximum(np.linalg.norm(x, p, dim, keepdims=True), eps)


def _cosine_similarity(x, y, dim=1):
    x, y = np.broadcast_arrays(x, y)
    return (x * y).sum(dim) / np.sqrt((x * x).sum(dim) * (y * y).sum(dim))


WITH_LABELS = [
    Sample(T(4, 3), LABELS),
    Sample(T(4, 3), LABELS, T(3, **FIXED), ignore_index=1),
    Sample(T(4, 3), LABELS.astype(np.uint8), reduction="sum"),
    Sample(T(2, 3, 2), GRID, reduction="none"),
    Sample(T(3), np.array(1)),
    Sample(T(0, 3), LABELS[:0], reduction="sum"),
]
BAD_LABELS = [
    Bad(Sample(T(2, 3), np.array([0, 3])), IndexError, "Target 3 is out of bounds"),
    Bad(Sample(T(2, 3), np.array([-1, 0]), T(3)), IndexError, "Target -1 is out of bounds"),
    Bad(Sample(T(2, 3), LABELS), ValueError, "Expected input batch_size"),
    Bad(Sample(T(4, 3), LABELS.astype(np.int32)), RuntimeError, "Long"),
    Bad(Sample(T(4, 3), LABELS, T(2)), RuntimeError, "for all 3 classes"),
]
WEIGHTED = {"weight": T(3, 8, **FIXED)}

RECORDS = [
    Op("nn.functional.mse_loss", _error_power(2), _pairs(WEIGHTED), errors=[BAD_REDUCTION]),
    Op(
        "nn.functional.l1_loss",
        _error_power(1),
        _pairs(),
        errors=[Bad(Sample(T(2), T(2), weight=T(3)), ValueError, "must have the same size")],
    ),
    Op(
        "nn.functional.smooth_l1_loss",
        _smooth_l1,
        _pairs({"beta": 0.5}, {"beta": 0}),
        errors=[Bad(Sample(T(2), T(2), beta=-1), RuntimeError, "negative values for beta")],
    ),
    Op(
        "nn.functional.huber_loss",
        _huber,
        _pairs({"delta": 0.5}, WEIGHTED),
        errors=[Bad(Sample(T(2), T(2), delta=0), RuntimeError, "non-positive values for delta")],
    ),
    Op(
        "nn.functional.binary_cross_entropy",
        _binary,
        _pairs({"weight": T(8, **FIXED)}, **PROBABLE),
        errors=[
            BAD_SIZE,
            Bad(
                Sample(T(2, low=1.5), T(2, **PROBABLE)),
                RuntimeError,
                "elements of input should be between 0 and 1",
            ),
            Bad(
                Sample(T(2, **PROBABLE), T(2, high=-1)),
                RuntimeError,
                "elements of target should be between 0 and 1",
            ),
        ],
    ),
    Op(
        "nn.functional.binary_cross_entropy_with_logits",
        lambda x, y, **options: _binary(expit(x), y, **options),
        _pairs({"weight": T(3, 1, **FIXED), "pos_weight": T(8, **FIXED)}),
        errors=[BAD_SIZE, Bad(Sample(T(2), T(2), pos_weight=T(3, 2)), RuntimeError, "broadcast")],
        slack=2,
    ),
    Op(
        "nn.functional.kl_div",
        _kl_div,
        [
            Sample(T(3, 8, high=-1), T(3, 8, **PROBABLE), reduction="batchmean"),
            Sample(T(3, 8), T(8), reduction="none", log_target=True),
            Sample(T(), T(**PROBABLE), reduction="batchmean"),
            Sample(T(0, 3), T(0, 3), reduction="sum"),
        ],
        errors=[BAD_REDUCTION],
    ),
    Op("nn.functional.nll_loss", _likelihood, WITH_LABELS, errors=BAD_LABELS),
    Op(
        "nn.functional.cross_entropy",
        _cross_entropy,
        [
            *WITH_LABELS,
            Sample(T(4, 3), LABELS, T(3, **FIXED), ignore_index=0, label_smoothing=0.25),
            Sample(T(2, 3, 2), T(2, 3, 2, **PROBABLE), T(3, **FIXED), label_smoothing=0.25),
            Sample(T(3), T(3, **PROBABLE), reduction="none"),
        ],
        errors=[
            *BAD_LABELS,
            Bad(Sample(T(4, 3), LABELS, label_smoothing=2), RuntimeError, "label_smoothing"),
        ],
    ),
    Op(
        "nn.functional.one_hot",
        lambda labels, num_classes=3: np.eye(num_classes, dtype=int)[labels],
        [
            Sample(LABELS),
            Sample(LABELS.reshape(2, 2), 5),
            Sample(np.array(1), 2),
            Sample(LABELS[:0], 2),
        ],
        ("int64",),
        [
            Bad(Sample(LABELS, 2), RuntimeError, "Class values must be smaller than num_classes"),
            Bad(Sample(-LABELS, 3), RuntimeError, "Class values must be non-negative"),
            Bad(Sample(LABELS[:0]), RuntimeError, "Can not infer total number of classes"),
            Bad(Sample(T(2)), RuntimeError, "only applicable to index tensor"),
        ],
    ),
    Op(
        "nn.functional.normalize",
        _normalize,
        [Sample(T(3, 8)), Sample(T(3, 2), 1, 0), Sample(T(2, 2), eps=9), Sample(T(0, 3))],
        errors=[Bad(Sample(T(3)), IndexError, "out of range")],
    ),
    Op(
        "nn.functional.cosine_similarity",
        _cosine_similarity,
        [Sample(T(3, 8), T(3, 8)), Sample(T(2, 1, 3), T(4, 3), -1), Sample(T(0, 3), T(3))],
        errors=[Bad(Sample(T(2, 2), T(2, 2)), RuntimeError, "to be floating point", "int64")],
    ),
    Op(
        "nn.functional.pairwise_distance",
        lambda x, y, p=2, eps=1e-6, keepdim=False: np.linalg.norm(x - y + eps, p, -1, keepdim),
        [Sample(T(3, 8), T(3, 8)), Sample(T(2, 3), T(3), 1, 0.5, True), Sample(T(0, 3), T(3))],
        WIDE,
    ),
]
