"""The pieces of SGD, RMSprop, Adagrad and Adadelta, each one pointwise kernel.

A formula's result takes the dtype of its first operand, so the options may be float64 scalars.
"""

import numpy as np

from ..declare import ONLY_FLOATING, Returns, Value, pointwise

_update = pointwise(Returns.FIRST, ONLY_FLOATING)


@_update
def accumulate(total: Value, term: Value, weight: Value) -> Value:
    return total + weight * term


@_update
def blend(mean: Value, sample: Value, kept: Value, added: Value) -> Value:
    return kept * mean + added * sample


@_update
def blend_square(mean: Value, sample: Value, kept: Value, added: Value) -> Value:
    return kept * mean + added * sample * sample


@_update
def descend(param: Value, direction: Value, lr: Value) -> Value:
    return param - lr * direction


@_update
def over_root(grad: Value, square: Value, eps: Value) -> Value:
    return grad / (np.sqrt(square) + eps)


@_update
def over_deviation(grad: Value, square: Value, mean: Value, eps: Value) -> Value:
    return grad / (np.sqrt(square - mean * mean) + eps)


@_update
def times_ratio_of_roots(grad: Value, above: Value, below: Value, eps: Value) -> Value:
    return np.sqrt(above + eps) / np.sqrt(below + eps) * grad


@_update
def descend_with_decaying_rate(
    param: Value, direction: Value, lr: Value, lr_decay: Value, count: Value
) -> Value:
    return param - lr / (1 + (count - 1) * lr_decay) * direction
