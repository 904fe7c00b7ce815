"""Checks of the values in a tensor. On CUDA they raise later, so that the host need not wait.

Each returns a copy for the op to go on with, which keeps the check alive in a compiled step.
"""

from __future__ import annotations

import numpy as np

from ..._backends.cpu.arrays import widen
from ..._backends.cuda import validation as kernels
from ..._backends.types import Array
from ..._core.structured import primitive
from ..._core.tensor import Tensor


@primitive(cuda=kernels.checked_labels)
def checked_labels(labels: Array, classes: int, ignored: int | None, name: str) -> Array:
    """``labels`` with zero for the ``ignored`` one, so that all can serve as indices."""
    counted = np.ones(labels.shape, bool) if ignored is None else labels != ignored
    if (bad := labels[counted & ((labels < 0) | (labels >= classes))]).size:
        message, kind = kernels.BAD_LABEL[name]
        raise kind(message.format(index=bad[0], size=classes))
    return np.where(counted, labels, 0)


@primitive(cuda=kernels.checked_probabilities)
def checked_probabilities(input: Array, name: str, role: str) -> Array:
    wide = widen(input)
    if (bad := wide[~((wide >= 0) & (wide <= 1))]).size:
        raise RuntimeError(f"{kernels.bad_probability(name, role)}, but got {bad[0]}")
    return input.copy()


@checked_probabilities.gradient("input")
def _checked_probabilities_gradient(grad: Tensor) -> Tensor:
    return grad
