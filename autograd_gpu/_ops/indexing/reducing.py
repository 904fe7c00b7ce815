"""``scatter_reduce``: combining the values that are sent to one place."""

from __future__ import annotations

import math

from ..._backends.cpu import indexing as on_cpu
from ..._backends.cuda import scattering as on_cuda
from ..._backends.types import Number
from ..._core.dtypes import DType, accumulator, bool_, int32
from ..._core.structured import primitive
from ..._core.tensor import Tensor
from ..tensors.introspection import iinfo

_scatter_reduce = primitive(cuda=on_cuda.scatter_reduce)(on_cpu.scatter_reduce)


def _count(model: Tensor, dim: int, index: Tensor, flags: Tensor) -> Tensor:
    """How many of ``flags`` are true among those sent to each place of ``model``."""
    return model.new_zeros(model.shape, dtype=int32).scatter_add_(dim, index, flags.int())


def _product_of_the_others(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """Zeros are kept out of the division, in a way that leaves second derivatives right too."""
    is_zero = src == 0
    nonzero, zero = src.masked_fill(is_zero, 1), src.masked_fill(~is_zero, 0)
    product = _scatter_reduce(input, dim, index, nonzero, "prod").gather(dim, index) / nonzero
    other_zeros = _count(input, dim, index, is_zero).gather(dim, index) - is_zero.int()
    other_zero = (
        input.new_zeros(input.shape).scatter_add(dim, index, zero).gather(dim, index) - zero
    )
    return product * other_zero.where(other_zeros == 1, other_zeros == 0)


@_scatter_reduce.gradient("input", "src")
def _scatter_reduce_gradient(
    grad: Tensor, input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, result: Tensor
) -> tuple[Tensor, Tensor]:
    if reduce == "prod":
        product = _scatter_reduce(input.new_ones(input.shape), dim, index, src, reduce)
        others = _product_of_the_others(input, dim, index, src)
        return grad * product, grad.gather(dim, index) * others
    input_wins, src_wins = input == result, src == result.gather(dim, index)
    share = grad / (_count(input, dim, index, src_wins) + input_wins)  # ties share the gradient
    return share * input_wins, share.gather(dim, index) * src_wins


def _identity(reduce: str, dtype: DType) -> Number:
    if reduce not in ("amax", "amin"):
        return int(reduce == "prod")
    if dtype is bool_:
        return reduce == "amin"
    if dtype.is_floating_point:
        return math.inf if reduce == "amin" else -math.inf
    return iinfo(dtype).max if reduce == "amin" else iinfo(dtype).min


def reduced(
    input: Tensor, dim: int, index: Tensor, src: Tensor, reduce: str, include_self: bool
) -> Tensor:
    """``scatter_reduce``, for arguments that have been checked and lined up."""
    if reduce not in ("sum", "prod", "mean", "amax", "amin"):
        raise RuntimeError(
            "scatter_reduce: reduce argument must be either sum, prod, mean, amax or amin, got"
            f" {reduce!r}"
        )
    dtype = input.dtype
    if (dtype.is_complex and reduce not in ("sum", "mean")) or (dtype, reduce) == (bool_, "mean"):
        raise NotImplementedError(f"scatter_reduce: {reduce!r} is not implemented for {dtype}")
    input, src = input.to(accumulator(dtype)), src.to(accumulator(dtype))
    if not include_self:
        input = input.scatter(dim, index, _identity(reduce, dtype))
    if reduce not in ("sum", "mean"):
        return _scatter_reduce(input, dim, index, src, reduce).to(dtype)
    total = input.scatter_add(dim, index, src)
    if reduce == "mean":
        sent = _count(input, dim, index, index.new_ones((), dtype=int32).expand(index.shape))
        count = sent + 1 if include_self else sent.clamp_min(1)
        total = total / count if dtype._differentiable else total // count
    return total.to(dtype)
