"""Random tensors."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Unpack

from ..._backends.types import Shape
from ..._core.devices import Device
from ..._core.dtypes import DType, accumulator
from ..._core.tensor import Tensor
from ..checks import Ints, new_shape
from ..pointwise.complex_numbers import view_as_complex
from ..tensors.creation import Options, leaf, options_like, read_options
from .generator import Generator, draw

__all__ = ["rand", "rand_like", "randn", "randn_like"]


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
    if not dtype.is_floating_point:
        raise NotImplementedError(f"{name} is not implemented for {dtype}: it needs floats")
    return draw(name, distribution, shape, dtype, device, generator)


def rand(
    *shape: Ints,
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """A tensor of the given shape, uniform on [0, 1)."""
    dtype, device, requires_grad = read_options("rand", options)
    sizes = new_shape("rand", shape if size is None else size)
    return leaf(_continuous("rand", "uniform", sizes, dtype, device, generator), requires_grad)


def randn(
    *shape: Ints,
    size: Sequence[int] | None = None,
    generator: Generator | None = None,
    **options: Unpack[Options],
) -> Tensor:
    """A tensor of the given shape, normal with mean 0 and variance 1."""
    dtype, device, requires_grad = read_options("randn", options)
    sizes = new_shape("randn", shape if size is None else size)
    return leaf(_continuous("randn", "normal", sizes, dtype, device, generator), requires_grad)


def rand_like(
    input: Tensor, *, generator: Generator | None = None, **options: Unpack[Options]
) -> Tensor:
    """Like ``rand``, with the shape, and by default the dtype and device, of ``input``."""
    return rand(input.shape, generator=generator, **options_like("rand_like", input, options))


def randn_like(
    input: Tensor, *, generator: Generator | None = None, **options: Unpack[Options]
) -> Tensor:
    """Like ``randn``, with the shape, and by default the dtype and device, of ``input``."""
    return randn(input.shape, generator=generator, **options_like("randn_like", input, options))


def uniform_(
    self: Tensor, a: float = 0.0, b: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill with numbers that are uniform on [a, b)."""
    if a > b:
        raise RuntimeError(
            f"uniform_ expects to return a [from, to) range, but found from={a} > to={b}"
        )
    unit = _continuous("uniform_", "uniform", self.shape, self.dtype, self.device, generator)
    return self.copy_(unit.mul_(b - a).add_(complex(a, a) if self.is_complex() else a))


def normal_(
    self: Tensor, mean: float = 0.0, std: float = 1.0, *, generator: Generator | None = None
) -> Tensor:
    """Fill with numbers from a normal distribution."""
    if not std >= 0:
        raise RuntimeError(f"normal_ expects std >= 0.0, but found std {std}")
    unit = _continuous(
        "normal_", "normal", self.shape, accumulator(self.dtype), self.device, generator
    )
    return self.copy_(unit.mul_(std).add_(mean))


class Methods:
    uniform_, normal_ = uniform_, normal_
