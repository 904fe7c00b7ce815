"""Evenly spaced numbers, and the identity matrix."""

from __future__ import annotations

import operator
from typing import Unpack

from ..._backends.types import Number
from ..._core import dtypes
from ..._core.promotion import Operand, as_operand
from ..._core.tensor import Tensor
from ..checks import check_fill_value
from ..pointwise.selection import where
from .creation import Options, arange, leaf, read_options, zeros

__all__ = ["eye", "linspace", "logspace"]


def eye(n: int, m: int | None = None, **options: Unpack[Options]) -> Tensor:
    """A matrix of ``n`` rows and ``m`` columns with ones on the diagonal and zeros elsewhere."""
    dtype, device, requires_grad = read_options("eye", options)
    m = n if m is None else m
    if min(n, m) < 0:
        raise RuntimeError(f"eye: n and m must be greater or equal to 0, got {n} and {m}")
    matrix = zeros(n, m, dtype=dtype, device=device)
    matrix.diagonal().fill_(1)
    return leaf(matrix, requires_grad)


def _endpoint(name: str, value: Operand) -> Number:
    value = as_operand(name, value)
    if not isinstance(value, Tensor):
        return value
    if value.ndim:
        raise RuntimeError(
            f"{name} only supports 0-dimensional start and end tensors, not {list(value.shape)}"
        )
    number: Number = value.item()
    return number


def _spaced(
    name: str, start: Operand, end: Operand, steps: int, base: float | None, options: Options
) -> Tensor:
    first, last = _endpoint(name, start), _endpoint(name, end)
    is_complex = isinstance(first, complex) or isinstance(last, complex)
    dtype, device, requires_grad = read_options(
        name, options, dtypes.of_number(0j if is_complex else 0.0)
    )
    if operator.index(steps) < 0:
        raise RuntimeError(f"{name}: number of steps must be non-negative, got {steps}")
    if is_complex and not dtype.is_complex:
        raise RuntimeError(f"{name}: complex endpoints can't be safely cast to dtype {dtype}")
    if not dtype._differentiable:
        first, last = int(first.real), int(last.real)
        for extreme in (first, last) if base is None else ():
            check_fill_value(name, extreme, dtype)
    step = (last - first) / (steps - 1) if steps > 1 else 0
    number = arange(steps, dtype=dtypes.float64, device=device)
    # Each half is counted from its own end, so that both ends are exact.
    values = where(
        number < max(steps // 2, 1), first + step * number, last - step * (steps - 1 - number)
    )
    return leaf((values if base is None else base**values).to(dtype), requires_grad)


def linspace(start: Operand, end: Operand, steps: int, **options: Unpack[Options]) -> Tensor:
    """``steps`` evenly spaced numbers from ``start`` to ``end``, both included."""
    return _spaced("linspace", start, end, steps, None, options)


def logspace(
    start: Operand, end: Operand, steps: int, base: float = 10.0, **options: Unpack[Options]
) -> Tensor:
    """``base`` raised to each of ``linspace(start, end, steps)``."""
    return _spaced("logspace", start, end, steps, base, options)


class Methods:
    pass
