"""The updates of optimizers, and the norm, clipping and unscaling of many gradients.

An update is a dozen NumPy calls. They are made on one chunk at a time and write into scratch
memory, so only the first touch of each array leaves the cache. ``kernels/update_rules.cuh`` has the
same rules as plain formulas.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

import numpy as np
from numpy import add, divide, multiply, sqrt, subtract

from ..types import HALF_TYPES, Array, accumulator_type
from .arrays import widen

_CHUNK_BYTES = 1 << 19  # a few such arrays stay in the cache; with less, the calls cost more
_CACHE_LINE = 64
_DOT_LENGTH = 8192

_Item = TypeVar("_Item")
# apply(scratch, param, grad, *states) updates one chunk. It must not change grad.
_Apply = Callable[..., None]


def rows_of(
    params: Sequence[_Item], grads: Sequence[_Item], states: Sequence[_Item]
) -> list[tuple[_Item, ...]]:
    """Each parameter with its gradient and its states. ``states`` lists them in that order."""
    count = len(states) // len(params)
    return list(zip(params, grads, *[states[kind::count] for kind in range(count)], strict=True))


def rule_instance(rule: str, real: str, variant: tuple[bool, ...]) -> str:
    """The struct in ``kernels/update_rules.cuh``."""
    return f"{rule}<{', '.join([real, *[str(flag).lower() for flag in variant]])}>"


def _constants(like: Array, *numbers: float) -> list[Array]:
    """NumPy takes a 0-d array in half the time that it needs for a Python number."""
    return [np.array(number, like.dtype) for number in numbers]


def _sgd(settings: Array, _: float, has_momentum: bool, nesterov: bool, first: bool) -> _Apply:
    lr, _, momentum, undamped = settings[:4].tolist()

    def apply(scratch: Array, param: Array, grad: Array, velocity: Array = None) -> None:
        direction = velocity if has_momentum else grad
        if first:
            velocity[...] = grad
        elif has_momentum:
            velocity *= momentum
            velocity += grad if undamped == 1 else multiply(grad, undamped, scratch)
        if nesterov:
            direction = add(grad, multiply(velocity, momentum, scratch), scratch)
        param -= multiply(direction, lr, scratch)

    return apply


def _blend_square(mean: Array, sample: Array, rate: float, scratch: Array) -> None:
    mean *= 1 - rate
    mean += multiply(multiply(sample, sample, scratch), rate, scratch)


def _over_root(numerator: Array, square: Array, eps: Array, out: Array) -> Array:
    return divide(numerator, add(sqrt(square, out), eps, out), out)


def _adam(settings: Array, step: float, amsgrad: bool, decoupled: bool) -> _Apply:
    lr, decay, mean_rate, square_rate, eps = settings[:5].tolist()
    root_bias = math.sqrt(1 - (1 - square_rate) ** step)
    step_size = lr * root_bias / (1 - (1 - mean_rate) ** step)
    beta1, beta2, rate, rescale, eps, step_size, shrink = _constants(
        *(settings, 1 - mean_rate, 1 - square_rate, mean_rate, square_rate / mean_rate**2),
        *(eps * root_bias, step_size, 1 - lr * decay),
    )

    # A call on one array costs half of one on two, so the gradient is read once, for both means.
    def apply(
        scratch: Array, param: Array, grad: Array, mean: Array, square: Array, most: Array = None
    ) -> None:
        mean *= beta1
        mean += multiply(grad, rate, scratch)
        scratch *= scratch
        scratch *= rescale
        square *= beta2
        square += scratch
        if amsgrad:
            square = np.maximum(most, square, out=most)
        multiply(_over_root(mean, square, eps, scratch), step_size, scratch)
        if decoupled and decay:
            param *= shrink
        param -= scratch

    return apply


def _rmsprop(settings: Array, _: float, centered: bool, has_momentum: bool) -> _Apply:
    lr, _, rate, eps, momentum = settings[:5].tolist()

    def apply(scratch: Array, param: Array, grad: Array, square: Array, *others: Array) -> None:
        _blend_square(square, grad, rate, scratch)
        if centered:
            mean = others[0]
            mean += multiply(subtract(grad, mean, scratch), rate, scratch)
            square = subtract(square, np.square(mean, scratch), scratch)
        direction = _over_root(grad, square, eps, scratch)
        if has_momentum:
            direction = add(multiply(others[-1], momentum, others[-1]), direction, others[-1])
        param -= multiply(direction, lr, scratch)

    return apply


def _adagrad(settings: Array, step: float) -> _Apply:
    lr, _, lr_decay, eps = settings[:4].tolist()
    lr /= 1 + (step - 1) * lr_decay

    def apply(scratch: Array, param: Array, grad: Array, squares: Array) -> None:
        squares += np.square(grad, scratch)
        param -= multiply(_over_root(grad, squares, eps, scratch), lr, scratch)

    return apply


def _adadelta(settings: Array, _: float) -> _Apply:
    lr, _, rate, eps = settings[:4].tolist()

    def apply(scratch: Array, param: Array, grad: Array, of_grads: Array, of_steps: Array) -> None:
        _blend_square(of_grads, grad, rate, scratch)
        direction = sqrt(of_steps + eps)
        direction /= sqrt(add(of_grads, eps, scratch), scratch)
        direction *= grad
        _blend_square(of_steps, direction, rate, scratch)
        param -= multiply(direction, lr, scratch)

    return apply


_RULES: dict[str, Callable[..., _Apply]] = {
    "SGD": _sgd,
    "Adam": _adam,
    "RMSprop": _rmsprop,
    "Adagrad": _adagrad,
    "Adadelta": _adadelta,
}


def _chunks(row: Sequence[Array], length: int) -> Iterator[list[Array]]:
    """Vectors that cover the arrays, in the type in which they are computed.

    Changes to them reach the arrays, except the second one: the gradient.
    """
    first = row[0]
    direct = first.dtype not in HALF_TYPES and all(each.flags.c_contiguous for each in row)
    vectors = [each.ravel() if direct else widen(each).flatten() for each in row]
    if first.size <= length:
        yield vectors
    else:
        for start in range(0, first.size, length):
            yield [vector[start : start + length] for vector in vectors]
    if not direct:
        for position in (0, *range(2, len(row))):
            row[position][...] = vectors[position].reshape(first.shape)


def _scratch(like: Array, length: int) -> tuple[Array, Array]:
    """Two vectors. A store that straddles two cache lines takes twice as long."""
    memory = np.empty(2 * length + _CACHE_LINE, like.dtype)
    start = -memory.__array_interface__["data"][0] % _CACHE_LINE // like.itemsize
    return memory[start : start + length], memory[start + length : start + 2 * length]


def update_(
    rule: str,
    params: Sequence[Array],
    grads: Sequence[Array],
    states: Sequence[Array],
    steps: Sequence[Array],
    settings: Sequence[Array],
    variant: tuple[bool, ...],
    maximize: bool,
) -> None:
    length = _CHUNK_BYTES // settings[0].itemsize
    scratch, objective = _scratch(settings[0], length)
    numbers, penalty = None, 0.0
    rules: dict[float, _Apply] = {}  # by step, for those numbers
    for index, row in enumerate(rows_of(params, grads, states)):
        if settings[index] is not numbers:  # the next group
            numbers, rules = settings[index], {}
            penalty = 0 if rule == "Adam" and variant[1] else numbers.item(1)
        step = 0
        if steps:
            steps[index][()] = step = steps[index].item() + 1
        if step not in rules:
            rules[step] = _RULES[rule](numbers, step, *variant)
        for param, grad, *own in _chunks(row, length):
            if penalty:
                pull = multiply(param, penalty, objective[: len(param)])
                grad = (subtract if maximize else add)(pull, grad, pull)
            elif maximize:
                grad = np.negative(grad, objective[: len(param)])
            rules[step](scratch[: len(param)], param, grad, *own)


def _sum_of_squares(array: Array) -> float:
    """In chunks, since a BLAS adds one by one, in the precision of the elements."""
    vector, length = array.ravel("K"), _DOT_LENGTH
    whole = len(vector) - len(vector) % length
    rest = vector[whole:]
    if not whole:
        return float(rest.dot(rest))
    rows = vector[:whole].reshape(-1, length)
    return float(rest.dot(rest)) + sum(np.vecdot(rows, rows).tolist())


def total_norm(tensors: Sequence[Array], order: float) -> Array:
    """The norm of all elements, for an ``order`` above zero. Half types give float32."""
    wide = map(widen, tensors)
    if order == 2:
        norm = math.sqrt(sum(map(_sum_of_squares, wide)))
    elif order == math.inf:
        norm = np.max([np.abs(each).max(initial=0) for each in wide])
    else:
        norm = np.sum([(np.abs(each) ** order).sum() for each in wide]) ** (1 / order)
    return np.array(norm, accumulator_type(tensors[0].dtype))


def _scale_(array: Array, factor: Array) -> Array:
    """Returns the products before any rounding to a half type."""
    if array.dtype not in HALF_TYPES:
        return multiply(array, factor, array)
    array[...] = products = widen(array) * factor
    return products


def clip_by_norm_(grads: Sequence[Array], norm: Array, max_norm: float) -> None:
    """Scale by ``max_norm / norm`` unless that is 1 or more. ``norm`` has the computing type."""
    factor = max_norm / (norm + 1e-6)
    if not factor >= 1:
        for grad in grads:
            _scale_(grad, factor)


def clip_by_value_(grads: Sequence[Array], limit: float) -> None:
    for grad in grads:
        wide = widen(grad)
        wide.clip(-limit, limit, wide)
        if wide is not grad:
            grad[...] = wide


def zero_each_(grads: Sequence[Array]) -> None:
    for grad in grads:
        grad.fill(0)


def unscale_(grads: Sequence[Array], scale: Array) -> Array:
    """Divide by the float32 ``scale``, and tell whether all results are finite."""
    inverse = 1 / scale
    return np.array([np.isfinite(_scale_(grad, inverse)).all() for grad in grads]).all()
