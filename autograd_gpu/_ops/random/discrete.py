"""Random integers, coin flips, permutations and draws from a table of weights."""

from __future__ import annotations

import math
import operator
from collections.abc import Sequence
from typing import Any, Unpack

from ..._backends.cuda import random as kernels
from ..._backends.cuda.random import Law
from ..._backends.types import Shape
from ..._core.devices import Device
from ..._core.dtypes import DType, accumulator, bool_, float64, int64
from ..._core.history import is_differentiated
from ..._core.structured import gpu_primitive
from ..._core.tensor import Tensor
from ..checks import check_floating, check_tensors, new_shape
from ..indexing.assertions import require
from ..reductions.searching import searchsorted
from ..tensors.creation import Options, empty, leaf, options_like, read_options
from ..tensors.formats import memory_format, preserve_format
from ..tensors.introspection import finfo, iinfo
from .filling import can_fill, fill
from .generator import Generator, draw, with_state
from .sampling import laid_out_like

__all__ = ["bernoulli", "multinomial", "randint", "randint_like", "randperm"]

_BAD_CHANCE = "bernoulli expects every probability to be in [0, 1]"
_BAD_WEIGHT = "multinomial: probability tensor contains either `inf`, `nan` or element < 0"
_NO_WEIGHT = "invalid multinomial distribution (sum of probabilities <= 0)"

_gpu_flips = gpu_primitive("bernoulli", writes=("state",))(kernels.flips)
_gpu_speeds = gpu_primitive("multinomial", writes=("state",))(kernels.speeds)


def _largest_whole(dtype: DType) -> int:
    """The number up to which ``dtype`` holds every integer."""
    if dtype is bool_:
        return 1
    return round(2 / finfo(dtype).eps) if dtype._differentiable else iinfo(dtype).max


def _integer_law(name: str, bounds: tuple[int, int], dtype: DType) -> Law:
    low, high = map(int, bounds)
    if low >= high:
        raise RuntimeError(
            f"{name} expects 'from' to be less than 'to', but got from={low} >= to={high}"
        )
    if dtype.is_complex:
        raise NotImplementedError(f"{name} is not implemented for {dtype}")
    largest = _largest_whole(dtype)
    lowest = (-largest - (not dtype.is_floating_point)) * dtype.is_signed
    if low < lowest or high - 1 > largest:
        raise RuntimeError(
            f"{name}: from={low}, to={high} is out of bounds for {dtype}, which holds the integers"
            f" from {lowest} to {largest}"
        )
    return Law("INTEGER", lowest=low, span=high - low - 1)


def _integers(
    name: str, law: Law, shape: Shape, dtype: DType, device: Device, generator: Generator | None
) -> Tensor:
    if device.type == "cuda" and (law.lowest or dtype is not int64):
        return fill(name, empty(shape, dtype=dtype, device=device), law, generator)
    offsets = draw(name, "integer", shape, int64, device, generator, law.span)
    return (offsets.add_(law.lowest) if law.lowest else offsets).to(dtype)


def randint(
    low: int | None = None,
    high: Any = None,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Integers from ``low`` up to but not including ``high``; by default from 0.

    Each is 64 random bits modulo the range, so it is biased by at most ``range / 2**64``.
    """
    if isinstance(high, Sequence):
        low, high, size = 0, low, high
    elif high is None:
        low, high = 0, low
    if high is None or size is None:
        raise TypeError("randint() takes (high, size) or (low, high, size)")
    dtype, device, requires_grad = read_options("randint", options, int64)
    shape = new_shape("randint", (size,))
    law = _integer_law("randint", (low or 0, high), dtype)
    return leaf(_integers("randint", law, shape, dtype, device, generator), requires_grad)


def randint_like(
    input: Tensor,
    low: int | None = None,
    high: int | None = None,
    *,
    memory_format: memory_format = preserve_format,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Like ``randint``, with the shape, and by default the dtype and device, of ``input``."""
    options = options_like("randint_like", input, options)
    values = randint(low, high, input.shape, generator=generator, **options)
    return laid_out_like(input, memory_format, values)


def random_(
    self: Tensor, start: int | None = None, /, to: Any = ..., *, generator: Generator | None = None
) -> Tensor:
    """Fill with integers: ``random_(to)`` or ``random_(from, to)``, where ``to`` is left out.

    With no upper bound, or None, go as far as the dtype holds every integer.
    """
    if to is ...:
        start, to = 0, start
    bounds = start or 0, _largest_whole(self.dtype) + 1 if to is None else to
    law = _integer_law("random_", bounds, self.dtype)
    if can_fill(self):
        return fill("random_", self, law, generator)
    return self.copy_(
        _integers("random_", law, self._array.shape, self.dtype, self.device, generator)
    )


def randperm(n: int, *, generator: Generator | None = None, **options: Unpack[Options]) -> Tensor:
    """The integers from 0 to ``n - 1`` in a random order."""
    dtype, device, requires_grad = read_options("randperm", options, int64)
    if not 0 <= operator.index(n) <= _largest_whole(dtype) + 1:
        raise RuntimeError(f"randperm: n must be non-negative and fit in {dtype}, got {n}")
    keys = draw("randperm", "integer", (n,), int64, device, generator, 2**63 - 1)
    return leaf(keys.argsort(stable=True).to(dtype), requires_grad)


def _check_chance(p: float) -> None:
    if not 0 <= p <= 1:
        raise RuntimeError(f"bernoulli expects p to be in [0, 1], but got p={p}")


def _flips(shape: Shape, p: Tensor | float, device: Device, generator: Generator | None) -> Tensor:
    if not isinstance(p, Tensor):
        _check_chance(p)
        return draw("bernoulli", "bernoulli", shape, bool_, device, generator, p)
    check_floating("bernoulli", p)
    require((p >= 0) & (p <= 1), _BAD_CHANCE)
    uniform = draw("bernoulli", "uniform", shape, accumulator(p.dtype), device, generator)
    return uniform < p.to(device).expand(shape)


def bernoulli_(
    self: Tensor, p: Tensor | float = 0.5, *, generator: Generator | None = None
) -> Tensor:
    """Fill with ones, each with probability ``p``, and zeros."""
    if isinstance(p, int | float) and self.element_size() <= 4 and can_fill(self):
        _check_chance(p)
        return fill("bernoulli_", self, Law("BERNOULLI", top=p), generator)
    return self.copy_(_flips(self._array.shape, p, self.device, generator))


def bernoulli(
    input: Tensor, p: float | None = None, *, generator: Generator | None = None
) -> Tensor:
    """Ones and zeros. Each is one with the probability in ``input``, or else with ``p``."""
    check_tensors("bernoulli", input)
    if p is None and input.is_cuda and input.is_floating_point() and not is_differentiated(input):
        return with_state(
            "bernoulli", input.device, generator, lambda at: _gpu_flips(input, at, _BAD_CHANCE)
        )
    flips = _flips(input._array.shape, input if p is None else p, input.device, generator)
    # Writing over a copy gives the result a history, with a gradient of zero, as in PyTorch.
    return input.clone().copy_(flips) if input.requires_grad else flips.to(input.dtype)


def _check_counts(weights: Tensor, num_samples: int, replacement: bool) -> None:
    check_floating("multinomial", weights)
    if weights.ndim not in (1, 2):
        raise RuntimeError(f"multinomial: prob_dist must be 1 or 2 dim, not {weights.ndim}")
    if num_samples <= 0:
        raise RuntimeError(f"multinomial: cannot sample n_sample <= 0 samples, got {num_samples}")
    if (1 if replacement else num_samples) > weights.shape[-1]:
        raise RuntimeError(
            "multinomial: cannot sample n_sample > prob_dist.size(-1) samples without replacement,"
            f" or any from none: got {num_samples} and {weights.shape[-1]}"
        )


def _check_weights(weights: Tensor) -> None:
    require((weights >= 0) & (weights < math.inf), _BAD_WEIGHT)
    require((weights > 0).any(-1), _NO_WEIGHT)


def _speeds(weights: Tensor, generator: Generator | None) -> Tensor:
    """In a race, entries arrive after exponential times with their weights as rates."""
    if weights.is_cuda:
        return with_state(
            "multinomial",
            weights.device,
            generator,
            lambda at: _gpu_speeds(weights, at, _BAD_WEIGHT),
        )
    _check_weights(weights)
    times = weights.new_empty(weights.shape, dtype=accumulator(weights.dtype))
    return weights.to(times.dtype).log() - times.exponential_(generator=generator).log_()


def multinomial(
    input: Tensor,
    num_samples: int,
    replacement: bool = False,
    *,
    generator: Generator | None = None,
) -> Tensor:
    """Indices drawn from each row of the weights ``input``, which need not sum to one."""
    _check_counts(input, num_samples, replacement)
    weights = input.detach()
    if replacement and num_samples > 1:
        _check_weights(weights)
        ends, shape = weights.cumsum(-1, dtype=float64), (*weights.shape[:-1], num_samples)
        points = draw("multinomial", "uniform", shape, float64, weights.device, generator)
        found = searchsorted(ends, points * ends[..., -1:], right=True)
        return found.clamp_max_(weights.shape[-1] - 1)
    speeds = _speeds(weights, generator)
    best, winners = speeds.max(-1, keepdim=True) if num_samples == 1 else speeds.topk(num_samples)
    if weights.is_cuda:
        require(best[..., 0] > -math.inf, _NO_WEIGHT)
    return winners


class Methods:
    bernoulli, bernoulli_, multinomial, random_ = bernoulli, bernoulli_, multinomial, random_
