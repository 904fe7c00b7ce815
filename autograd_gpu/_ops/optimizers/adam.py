"""The Adam update, as one primitive over many tensors of one dtype and device."""

from __future__ import annotations

import math

import numpy as np

from ..._backends.cpu.arrays import widen
from ..._backends.cuda import adam as kernels
from ..._backends.types import Array
from ..._core.structured import primitive


@primitive(
    cuda=kernels.adam_, writes=("params", "exp_avgs", "exp_avg_sqs", "max_exp_avg_sqs", "steps")
)
def adam_(
    params: list[Array],
    grads: list[Array],
    exp_avgs: list[Array],
    exp_avg_sqs: list[Array],
    max_exp_avg_sqs: list[Array],
    steps: list[Array],
    settings: Array,
    decoupled: bool,
    maximize: bool,
) -> None:
    """Count one step and apply it. ``max_exp_avg_sqs`` is empty without AMSGrad.

    ``steps`` are float32 scalars, and ``settings`` holds lr, beta1, beta2, eps and weight_decay in
    float64. They are tensors so that a recorded step can be replayed with other values.
    """
    lr, beta1, beta2, eps, decay = settings.tolist()
    for index, stored in enumerate(zip(params, exp_avgs, exp_avg_sqs, strict=True)):
        steps[index] += 1
        step = steps[index].item()
        param, mean, square = updated = [widen(array) for array in stored]
        grad = -widen(grads[index]) if maximize else widen(grads[index])
        if decay and decoupled:
            param *= 1 - lr * decay
        elif decay:
            grad = grad + decay * param
        scratch = np.subtract(grad, mean, out=np.empty_like(param))
        scratch *= 1 - beta1
        mean += scratch
        np.multiply(grad, grad, out=scratch)
        scratch *= 1 - beta2
        square *= beta2
        square += scratch
        if max_exp_avg_sqs:
            max_exp_avg_sqs[index][...] = square = np.maximum(widen(max_exp_avg_sqs[index]), square)
        root_correction = math.sqrt(1 - beta2**step)
        np.sqrt(square, out=scratch)
        scratch += eps * root_correction
        np.divide(mean, scratch, out=scratch)
        scratch *= lr * root_correction / (1 - beta1**step)
        param -= scratch
        for array, wide in zip(stored, updated, strict=True):
            if wide is not array:
                array[...] = wide
