"""NumPy's reductions, products and other arithmetic that is no ufunc. See ``functions``."""

from __future__ import annotations

import builtins
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from .._core.dtypes import DType
from .._core.promotion import Operand
from .._core.tensor import Tensor
from . import numpy_shapes as shapes
from .operands import Converter, inexact, promoted, torch


def _reduced(name: str, a: Tensor, axis: Any, keepdims: bool, **options: Any) -> Any:
    """Apply the op ``name`` to one last dimension that holds all of ``axis``."""
    axes = range(a.ndim) if axis is None else normalize_axis_tuple(axis, a.ndim)
    if name in ("sum", "mean", "amax", "amin", "var", "std", "all", "any") and axes:
        return getattr(torch, name)(a, tuple(axes), keepdim=keepdims, **options)
    kept = [dim for dim in range(a.ndim) if dim not in axes]
    rows = a.permute([*kept, *axes]).unsqueeze(-1).flatten(len(kept))
    result = getattr(torch, name)(rows, dim=-1, **options)
    if not keepdims:
        return result
    shape = [1 if dim in axes else length for dim, length in enumerate(a.shape)]
    return result.reshape([*result.shape[: result.ndim - len(kept)], *shape])


def sum(a: Tensor, axis: Any = None, dtype: DType | None = None, *, keepdims: bool = False) -> Any:
    return _reduced("sum", a, axis, keepdims, dtype=dtype)


def prod(a: Tensor, axis: Any = None, dtype: DType | None = None, *, keepdims: bool = False) -> Any:
    return _reduced("prod", a, axis, keepdims, dtype=dtype)


def mean(a: Tensor, axis: Any = None, dtype: DType | None = None, *, keepdims: bool = False) -> Any:
    return _reduced("mean", inexact(a.to(dtype=dtype)), axis, keepdims).to(dtype=dtype)


def var(
    a: Tensor,
    axis: Any = None,
    dtype: DType | None = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
) -> Any:
    return _reduced("var", inexact(a.to(dtype=dtype)), axis, keepdims, correction=ddof)


def std(
    a: Tensor,
    axis: Any = None,
    dtype: DType | None = None,
    *,
    ddof: float = 0,
    keepdims: bool = False,
) -> Any:
    return _reduced("std", inexact(a.to(dtype=dtype)), axis, keepdims, correction=ddof)


def max(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _reduced("amax", a, axis, keepdims)


def min(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _reduced("amin", a, axis, keepdims)


amax, amin = max, min


def ptp(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Any:
    return max(a, axis, keepdims=keepdims) - min(a, axis, keepdims=keepdims)


def argmax(a: Tensor, axis: int | None = None, *, keepdims: bool = False) -> Any:
    return _reduced("argmax", a, axis, keepdims)


def argmin(a: Tensor, axis: int | None = None, *, keepdims: bool = False) -> Any:
    return _reduced("argmin", a, axis, keepdims)


def all(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _reduced("all", a, axis, keepdims).bool()


def any(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Any:
    return _reduced("any", a, axis, keepdims).bool()


def nansum(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Any:
    return sum(a.masked_fill(a.isnan(), 0), axis, keepdims=keepdims)


def nanmean(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Any:
    return nansum(inexact(a), axis, keepdims=keepdims) / sum(~a.isnan(), axis, keepdims=keepdims)


def average(
    a: Tensor, axis: Any = None, weights: Tensor | None = None, *, keepdims: bool = False
) -> Any:
    if weights is None:
        return mean(a, axis, keepdims=keepdims)
    a, weights = map(inexact, promoted(a, weights))
    if weights.shape != a.shape:
        if not isinstance(axis, int) or weights.shape != (a.shape[axis],):
            raise NotImplementedError("weights must have the shape of the input or of one axis")
        weights = weights[(..., *[None] * (a.ndim - 1 - axis % a.ndim))]
    return sum(a * weights, axis, keepdims=keepdims) / sum(
        weights.expand(a.shape), axis, keepdims=keepdims
    )


def quantile(a: Tensor, q: Operand, axis: Any = None, *, keepdims: bool = False) -> Any:
    a = inexact(a)
    if a.dtype not in (torch.float32, torch.float64) or np.ndim(q) > 1:
        raise NotImplementedError("only float32, float64 and a list of quantiles are supported")
    return _reduced("quantile", a, axis, keepdims, q=q.to(a) if isinstance(q, Tensor) else q)


def percentile(a: Tensor, q: Operand, axis: Any = None, *, keepdims: bool = False) -> Any:
    fraction = (inexact(q) if isinstance(q, Tensor) else q) / 100
    return quantile(a, fraction, axis, keepdims=keepdims)


def median(a: Tensor, axis: Any = None, *, keepdims: bool = False) -> Any:
    return quantile(a, 0.5, axis, keepdims=keepdims)


def cumsum(a: Tensor, axis: int | None = None, dtype: DType | None = None) -> Any:
    return torch.cumsum(*shapes._flat_or_along(a, axis), dtype=dtype)


def cumprod(a: Tensor, axis: int | None = None, dtype: DType | None = None) -> Any:
    return torch.cumprod(*shapes._flat_or_along(a, axis), dtype=dtype)


def diff(
    a: Tensor,
    n: int = 1,
    axis: int = -1,
    prepend: Tensor | None = None,
    append: Tensor | None = None,
) -> Any:
    if not n:
        return a
    edge = list(a.shape)
    edge[axis] = 1
    pieces = [each for each in (prepend, a, append) if each is not None]
    if len(pieces) > 1:
        a = shapes.concatenate([each if each.ndim else each.expand(edge) for each in pieces], axis)
    return torch.diff(a, n, axis)


def gradient(f: Tensor, *varargs: Any, axis: Any = None) -> Any:
    axes = range(f.ndim) if axis is None else normalize_axis_tuple(axis, f.ndim)
    steps = varargs * len(axes) if len(varargs) == 1 else varargs or (1,) * len(axes)
    if len(steps) != len(axes) or builtins.any(map(np.ndim, steps)):
        raise NotImplementedError("only one number for each axis is supported as the spacing")
    slopes = []
    for dim, step in zip(axes, steps, strict=True):
        rows = inexact(f).movedim(dim, 0)
        if len(rows) < 2:
            raise ValueError(f"gradient: axis {dim} needs at least 2 elements, not {len(rows)}")
        pieces = [rows[1:2] - rows[:1], (rows[2:] - rows[:-2]) / 2, rows[-1:] - rows[-2:-1]]
        slopes.append(torch.cat(pieces).movedim(0, dim) / step)
    return shapes._one_or_all(slopes)


def trapezoid(y: Tensor, x: Tensor | None = None, dx: Operand = 1.0, axis: int = -1) -> Any:
    if y.dtype is torch.bool:
        raise NotImplementedError("NumPy adds booleans as a logical or")
    if x is None:
        return torch.trapezoid(inexact(y), dim=axis) * dx
    return torch.trapezoid(*map(inexact, promoted(y, x)), dim=axis)


def clip(
    a: Tensor,
    a_min: Operand | None = None,
    a_max: Operand | None = None,
    *,
    min: Operand | None = None,
    max: Operand | None = None,
) -> Any:
    low, high = min if a_min is None else a_min, max if a_max is None else a_max
    result: Any = a.clone() if low is None and high is None else a
    # As in clamp, and unlike in maximum, an element on the bound keeps its whole gradient.
    if low is not None:
        result = np.where(np.less(result, low) | np.not_equal(low, low), low, result)
    if high is not None:
        result = np.where(np.greater(result, high) | np.not_equal(high, high), high, result)
    return result


def round(a: Tensor, decimals: int = 0) -> Any:
    if not a.is_floating_point():
        raise NotImplementedError(f"{a.dtype} is not supported")
    return torch.round(a, decimals=decimals)


around = round


def nan_to_num(
    x: Tensor, *, nan: float = 0.0, posinf: float | None = None, neginf: float | None = None
) -> Any:
    return torch.nan_to_num(x, nan, posinf, neginf)


def real(val: Tensor) -> Tensor:
    return val.real


def imag(val: Tensor) -> Tensor:
    return val.imag if val.is_complex() else shapes.zeros_like(val)


def angle(z: Tensor) -> Any:
    return torch.atan2(inexact(imag(z)), inexact(z.real))


def dot(a: Tensor, b: Tensor) -> Any:
    a, b = promoted(a, b)
    if not (a.ndim and b.ndim):
        return a * b
    return a @ b if b.ndim <= 2 else torch.tensordot(a, b, ([-1], [-2]))


def vdot(a: Tensor, b: Tensor) -> Any:
    return dot(shapes.ravel(a).conj(), shapes.ravel(b))


def inner(a: Tensor, b: Tensor) -> Any:
    return tensordot(a, b, (-1, -1)) if a.ndim and b.ndim else dot(a, b)


def outer(a: Tensor, b: Tensor) -> Any:
    return torch.outer(*promoted(shapes.ravel(a), shapes.ravel(b)))


def tensordot(a: Tensor, b: Tensor, axes: Any = 2) -> Any:
    dims = [list(shapes._ints(each)) for each in axes] if np.iterable(axes) else axes
    return torch.tensordot(*promoted(a, b), dims)


def kron(a: Tensor, b: Tensor) -> Any:
    a, b = (shapes._at_least(builtins.max(a.ndim, b.ndim), each) for each in promoted(a, b))
    product = a[(slice(None), None) * a.ndim] * b[(None, slice(None)) * b.ndim]
    return product.reshape(np.multiply(a.shape, b.shape).tolist())


def cross(a: Tensor, b: Tensor, *, axis: int = -1) -> Any:
    a, b = (each.movedim(axis, -1) for each in promoted(a, b))
    if a.shape[-1] != 3 or b.shape[-1] != 3:
        raise NotImplementedError("only vectors of three elements are supported")
    return torch.linalg.cross(*torch.broadcast_tensors(a, b)).movedim(-1, axis)


def trace(
    a: Tensor, offset: int = 0, axis1: int = 0, axis2: int = 1, dtype: DType | None = None
) -> Any:
    return a.diagonal(offset, axis1, axis2).sum(-1, dtype=dtype)


def einsum(*operands: Any, optimize: Any = False) -> Any:
    """``optimize`` permits a better order of contraction, which never changes the result."""
    if not isinstance(operands[0], str):
        raise NotImplementedError("only a string of subscripts is supported")
    factors = map(Converter(operands).tensor, operands[1:])
    return torch.einsum(operands[0], *promoted(*factors))


def polyval(p: Tensor, x: Tensor) -> Any:
    p, x = promoted(p, x)
    total = shapes.zeros_like(x)
    for coefficient in p.unbind():
        total = total * x + coefficient
    return total
