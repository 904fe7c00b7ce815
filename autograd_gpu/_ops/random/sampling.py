"""Random tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Unpack

import numpy as np

from ..._backends.cuda.random import Law
from ..._backends.layout import broadcast_shapes
from ..._backends.types import Shape, as_scalar
from ..._core.devices import CPU, Device
from ..._core.dtypes import DType, accumulator
from ..._core.tensor import Tensor
from ..checks import Ints, check_floating, new_shape
from ..indexing.assertions import require
from ..pointwise.complex_numbers import view_as_complex, view_as_real
from ..spellings import one_spelling
from ..tensors.creation import Options, empty, empty_like, leaf, options_like, read_options
from ..tensors.formats import memory_format, preserve_format, strides_like
from ..tensors.introspection import finfo
from . import generator as generators
from .filling import can_fill, fill
from .generator import Generator, draw

__all__ = ["default_generator", "normal", "rand", "rand_like", "randn", "randn_like"]

default_generator = generators.default_generator(CPU)


def _check_continuous(name: str, dtype: DType) -> None:
    if not (dtype.is_floating_point or dtype.is_complex):
        raise NotImplementedError(f"{name} is not implemented for {dtype}: it needs floats")


def _continuous(
    name: str,
    distribution: str,
    shape: Shape,
    dtype: DType,
    device: Device,
    generator: Generator | None,
) -> Tensor:
    if dtype.is_complex:
        parts = draw(name, distribution, (*shape, 2), dtype.to_real(), device, generator)
        return view_as_complex(parts) * (math.sqrt(0.5) if distribution == "normal" else 1)
    _check_continuous(name, dtype)
    return draw(name, distribution, shape, dtype, device, generator)


def rand(
    *shape: Ints,
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """A tensor of the given shape, uniform on [0, 1)."""
    dtype, device, requires_grad = read_options("rand", options)
    sizes = new_shape("rand", one_spelling("rand", shape, size))
    return leaf(_continuous("rand", "uniform", sizes, dtype, device, generator), requires_grad)


def randn(
    *shape: Ints,
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """A tensor of the given shape, normal with mean 0 and variance 1."""
    dtype, device, requires_grad = read_options("randn", options)
    sizes = new_shape("randn", one_spelling("randn", shape, size))
    return leaf(_continuous("randn", "normal", sizes, dtype, device, generator), requires_grad)


def laid_out_like(input: Tensor, format: memory_format, values: Tensor) -> Tensor:
    """The new leaf ``values`` with the strides that a ``*_like`` factory gives."""
    if strides_like(input, format) is None:
        return values
    result = empty_like(input, memory_format=format, dtype=values.dtype, device=values.device)
    return leaf(result.copy_(values.detach()), values.requires_grad)


def rand_like(
    input: Tensor,
    *,
    generator: Generator | None = None,
    memory_format: memory_format = preserve_format,
    **options: Unpack[Options],
) -> Tensor:
    """Like ``rand``, with the shape, and by default the dtype and device, of ``input``."""
    options = options_like("rand_like", input, options)
    return laid_out_like(input, memory_format, rand(input.shape, generator=generator, **options))


def randn_like(
    input: Tensor,
    *,
    generator: Generator | None = None,
    memory_format: memory_format = preserve_format,
    **options: Unpack[Options],
) -> Tensor:
    """Like ``randn``, with the shape, and by default the dtype and device, of ``input``."""
    options = options_like("randn_like", input, options)
    return laid_out_like(input, memory_format, randn(input.shape, generator=generator, **options))


def _standard(name: str, distribution: str, model: Tensor, generator: Generator | None) -> Tensor:
    """A draw for each element of ``model``, in the type in which that is computed."""
    dtype = accumulator(model.dtype)
    return _continuous(name, distribution, model._array.shape, dtype, model.device, generator)


def _just_below(bound: float, dtype: DType) -> float:
    rounded = as_scalar(bound, dtype._numpy)
    return float(
        rounded
        if float(rounded) < bound
        else np.nextafter(rounded, as_scalar(-math.inf, dtype._numpy))
    )


def uniform_(
    self: Tensor, low: float = 0.0, /, to: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill with numbers that are uniform from ``low`` up to but not including ``to``."""
    a, b = float(low), float(to)
    if not -math.inf < a <= b < math.inf:
        raise RuntimeError(
            f"uniform_ expects to return a finite [from, to) range, but found from={a}, to={b}"
        )
    _check_continuous("uniform_", self.dtype)
    if max(-a, b) > finfo(self.dtype).max:
        raise RuntimeError(f"uniform_: the range from {a} to {b} is out of bounds for {self.dtype}")
    # Halved first, since b - a may overflow. Rounding must not reach b.
    scale, shift, top = b / 2 - a / 2, a / 2, max(a, _just_below(b, self.dtype.to_real()))
    if can_fill(self):
        return fill("uniform_", self, Law("BETWEEN", scale, shift, top), generator)
    values = _standard("uniform_", "uniform", self, generator)
    parts = view_as_real(values) if values.is_complex() else values
    parts.mul_(scale).add_(shift).mul_(2).clamp_max_(top)
    return self.copy_(values)


def normal_(
    self: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill with numbers from a normal distribution."""
    _check_std(std)
    if self.is_floating_point() and can_fill(self, mean, std):
        return fill("normal_", self, Law("SCALED_NORMAL", std, mean), generator)
    return self.copy_(_standard("normal_", "normal", self, generator).mul_(std).add_(mean))


def _check_std(std: Tensor | float) -> None:
    if isinstance(std, Tensor):
        require(std >= 0, "normal expects all elements of std >= 0.0")
    elif not std >= 0:
        raise RuntimeError(f"normal expects std >= 0.0, but found std {std}")


def normal(
    mean: Tensor | float = 0.0,
    std: Tensor | float = 1.0,
    size: Sequence[int] | None = None,
    *,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """Normal numbers, for tensors of means or deviations, or for two numbers and a ``size``.

    The gradients of ``mean`` and ``std`` are zero. To train them, use ``mean + std * randn(...)``.
    """
    tensors = [each for each in (mean, std) if isinstance(each, Tensor)]
    if not isinstance(mean, Tensor) and not isinstance(std, Tensor) and size is not None:
        dtype, device, requires_grad = read_options("normal", options)
        result = empty(size, dtype=dtype, device=device)
        return leaf(normal_(result, mean, std, generator=generator), requires_grad)
    if not tensors or size is not None or options:
        raise TypeError("normal() takes tensors alone, or two numbers with a size and options")
    _check_std(std)
    shape, dtype = broadcast_shapes("normal", [each.shape for each in tensors]), tensors[0].dtype
    device = max(tensors, key=lambda each: each.is_cuda).device
    noise = _continuous("normal", "normal", shape, accumulator(dtype), device, generator)
    sample = (noise * std + mean).to(dtype)
    return sample.copy_(sample.detach()) if sample.requires_grad else sample


def exponential_(self: Tensor, lambd: float = 1.0, *, generator: Generator | None = None) -> Tensor:
    """Fill with numbers from the exponential distribution of rate ``lambd``."""
    check_floating("exponential_", self)
    if not lambd > 0:
        raise RuntimeError(f"exponential_ expects lambda > 0.0, but found lambda={lambd}")
    if can_fill(self, lambd):
        return fill("exponential_", self, Law("EXPONENTIAL", lambd), generator)
    uniform = _standard("exponential_", "uniform", self, generator)
    # Never zero: callers divide by the result, or take its logarithm.
    uniform.clamp_min_(finfo(uniform.dtype).eps / 2)
    return self.copy_(uniform.neg_().log1p_().div_(-lambd))


class Methods:
    exponential_, normal_, uniform_ = exponential_, normal_, uniform_
