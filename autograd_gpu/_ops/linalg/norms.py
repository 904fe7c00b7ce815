"""Norms of vectors and matrices, and distances between vectors."""

from __future__ import annotations

import functools
import math

from ..._backends.layout import broadcast_shapes
from ..._core import autocast
from ..._core.dtypes import DType, accumulator, as_dtype, promote_types
from ..._core.state import local
from ..._core.tensor import Tensor
from ...autograd._abridging import abridged
from ..checks import Ints, check_alike, check_tensors, integers, reduced_dims, wrap_dims
from ..declare import returns_own, set_aside
from ..pointwise.complex_numbers import view_as_real
from ..reductions.common import with_kept_dims
from ..spellings import accepts_axis
from .decompositions import svdvals
from .matrices import check_inexact, check_matrices
from .norm_primitives import _linalg_vector_norm, norm_on_gpu
from .row_blocks import RowBlocks

__all__ = ["cdist", "dist", "norm"]

# For each compute_mode of cdist, the most points for which it takes differences.
_MOST_POINTS_SUBTRACTED = {
    "use_mm_for_euclid_dist_if_necessary": 25,
    "use_mm_for_euclid_dist": 0,
    "donot_use_mm_for_euclid_dist": math.inf,
}
_MOST_DIFFERENCES = 1 << 24  # that cdist holds at once


def _result_type(name: str, input: Tensor, dtype: DType | None) -> DType:
    check_inexact(name, input)
    dtype = as_dtype(dtype, autocast.widened_dtype(input))
    if dtype._kind is not input.dtype._kind:
        kind = "complex" if input.is_complex() else "real"
        raise RuntimeError(f"{name}: dtype should be {kind} for {kind} inputs, but got {dtype}")
    if promote_types(input.dtype, dtype) is not dtype:
        raise RuntimeError(
            f"{name}: the dtype of the input ({input.dtype}) should be convertible without "
            f"narrowing to the specified dtype ({dtype})"
        )
    return dtype


@accepts_axis
@abridged
@returns_own
def vector_norm(
    x: Tensor,
    ord: float = 2,
    dim: Ints | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """``sum(abs(x) ** ord) ** (1 / ord)`` over ``dim``, or over all elements.

    ``ord`` may be infinite, for the extreme magnitude, or zero, for the number of non-zeros.

    >>> torch.linalg.vector_norm(torch.tensor([3.0, 4.0])).item()
    5.0
    """
    name = "linalg.vector_norm"
    if isinstance(ord, str | complex):
        kind = TypeError if isinstance(ord, str) else RuntimeError
        raise kind(f"{name}: Expected a non-complex scalar as the order of norm, got {ord!r}")
    dtype, ord = _result_type(name, x, dtype), float(ord)
    dims = reduced_dims(name, x, dim)
    if (ord < 0 or ord == math.inf) and any(x.shape[each] == 0 for each in dims):
        raise RuntimeError(
            f"{name} cannot compute the {ord} norm on an empty dimension of shape {list(x.shape)}"
            " because the operation does not have an identity"
        )
    if x.is_cuda and ord and not x.is_complex():
        return norm_on_gpu(x, ord, dims, keepdim, dtype)
    x = x.to(dtype)
    if math.isinf(ord):
        return x.abs().amax(dims, keepdim) if ord > 0 else x.abs().amin(dims, keepdim)
    if ord in (0, 1):
        terms = x.abs() if ord else x.abs().sign().masked_fill(x != x, 1)
        return terms.sum(dims, keepdim, dtype=terms.dtype)
    if not x.is_complex():
        return _linalg_vector_norm(x, ord, dims, keepdim)
    if ord != 2:
        return _linalg_vector_norm(x.abs(), ord, dims, keepdim)
    result = _linalg_vector_norm(view_as_real(x), ord, (*dims, x.ndim), keepdim)
    return result.squeeze(-1) if keepdim else result


@accepts_axis
@returns_own
def matrix_norm(
    input: Tensor,
    ord: float | str = "fro",
    dim: Ints = (-2, -1),
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """A norm of the matrices whose rows and columns are ``dim``.

    ``ord`` is "fro", "nuc" (the sum of the singular values), 2 (the largest of them), 1 (the
    largest column sum) or infinity (the largest row sum). A negative one takes the smallest.
    """
    name = "linalg.matrix_norm"
    input = input.to(_result_type(name, input, dtype))
    check_matrices(name, input)
    dims = wrap_dims(name, dim, input.ndim)
    if len(dims) != 2:
        raise RuntimeError(f"{name}: dim must be a 2-tuple. Got {dim}")
    if ord == "fro":
        return vector_norm(input, 2, dims, keepdim)
    if ord != "nuc" and (isinstance(ord, str) or abs(ord) not in (1, 2, math.inf)):
        raise RuntimeError(f"{name}: Order {ord} not supported.")
    if isinstance(ord, str) or abs(ord) == 2:
        sizes = svdvals(input.movedim(dims, (-2, -1)))
    else:
        summed, kept = dims if abs(ord) == 1 else reversed(dims)
        sizes = vector_norm(input.movedim((kept, summed), (-2, -1)), 1, -1)
    if isinstance(ord, str) or (ord > 0 and not sizes.shape[-1]):
        result = sizes.sum(-1)
    else:
        result = sizes.amax(-1) if ord > 0 else sizes.amin(-1)
    return with_kept_dims(result, input.shape, dims) if keepdim else result


@accepts_axis
def linalg_norm(
    input: Tensor,
    ord: float | str | None = None,
    dim: Ints | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """``vector_norm`` over one dimension, or ``matrix_norm`` over two.

    With neither ``ord`` nor ``dim``, the 2-norm of all elements.
    """
    check_tensors("linalg.norm", input)
    dims = tuple(range(input.ndim)) if dim is None else integers("linalg.norm", (dim,))
    if dim is not None and len(dims) not in (1, 2):
        raise RuntimeError(f"linalg.norm: If dim is specified, it must be of length 1 or 2: {dim}")
    if ord is None:
        return vector_norm(input, 2, dims, keepdim, dtype=dtype)
    if len(dims) not in (1, 2):
        raise RuntimeError(
            "linalg.norm: If dim is not specified but ord is, the input must be 1D or 2D. Got"
            f" {input.ndim}D."
        )
    if isinstance(ord, str) or len(dims) == 2:
        return matrix_norm(input, ord, dims, keepdim, dtype=dtype)
    return vector_norm(input, ord, dims, keepdim, dtype=dtype)


def norm(
    input: Tensor,
    p: float | str | None = "fro",
    dim: Ints | None = None,
    keepdim: bool = False,
    *,
    dtype: DType | None = None,
) -> Tensor:
    """The vector norm of order ``p`` over any dimensions, or the matrix norm "fro" or "nuc"."""
    if isinstance(p, str) and (
        p != "fro" or (dim is not None and len(integers("norm", (dim,))) > 2)
    ):
        dims = tuple(range(input.ndim)) if dim is None else dim
        return matrix_norm(input, p, dims, keepdim, dtype=dtype)
    return vector_norm(
        input, 2 if p is None or isinstance(p, str) else p, dim, keepdim, dtype=dtype
    )


def dist(input: Tensor, other: Tensor, p: float = 2) -> Tensor:
    """The ``p``-norm of ``input - other``."""
    return vector_norm(input - other, p)


@autocast.without_autocast
def _euclidean_distances(x1: Tensor, x2: Tensor) -> Tensor:
    dtype = x1.dtype
    x1, x2 = x1.to(accumulator(dtype)), x2.to(accumulator(dtype))
    lengths = x1.square().sum(-1).unsqueeze(-1) + x2.square().sum(-1).unsqueeze(-2)
    squares = lengths.sub(x1 @ x2.mT, alpha=2)
    coincide = squares <= 0  # the root has no finite slope there
    return squares.masked_fill(coincide, 1).sqrt().masked_fill(coincide, 0).to(dtype)


def _norms_of_differences(x1: Tensor, x2: Tensor, p: float) -> Tensor:
    return vector_norm(x1.unsqueeze(-2) - x2.unsqueeze(-3), p if x1.shape[-1] else 1, -1)


def cdist(
    x1: Tensor,
    x2: Tensor,
    p: float = 2.0,
    compute_mode: str = "use_mm_for_euclid_dist_if_necessary",
) -> Tensor:
    """The ``p``-norm distance from each row of ``x1`` to each row of ``x2``. Batches broadcast.

    For ``p`` = 2 and more than 25 rows it uses a matrix product, which loses digits between close
    points; ``compute_mode`` "use_mm_for_euclid_dist" or "donot_use_mm_for_euclid_dist" overrules
    that. Otherwise it holds the differences of as many rows of ``x1`` as make 16 million, but at
    least one row of each batch; in forward mode and for second derivatives, of all rows.
    """
    if compute_mode not in _MOST_POINTS_SUBTRACTED:
        raise ValueError(f"cdist: {compute_mode} is not a valid value for compute_mode")
    x1, x2 = autocast.widened(x1, x2, on_cpu=True)
    check_alike("cdist", x1, x2)
    if not x1.is_floating_point():
        raise RuntimeError(f"cdist only supports floating-point dtypes, got {x1.dtype}")
    if min(x1.ndim, x2.ndim) < 2 or x1.shape[-1] != x2.shape[-1]:
        raise RuntimeError(
            "cdist only supports at least 2D tensors with the same number of columns, got shapes "
            f"{list(x1.shape)} and {list(x2.shape)}"
        )
    if not p >= 0:
        raise RuntimeError(f"cdist only supports non-negative p values, got {p}")
    if p == 2 and max(x1.shape[-2], x2.shape[-2]) > _MOST_POINTS_SUBTRACTED[compute_mode]:
        return _euclidean_distances(x1, x2)
    distances = functools.partial(_norms_of_differences, p=p)
    batch = broadcast_shapes("cdist", [x1.shape[:-2], x2.shape[:-2]])
    rows = max(_MOST_DIFFERENCES // max(math.prod((*batch, *x2.shape[-2:])), 1), 1)
    if x1.shape[-2] <= rows or local.state.duals is not None:
        return distances(x1, x2)
    result: Tensor = RowBlocks.apply(set_aside(x1, x2), set_aside(x2, x1), distances, rows)
    return result


class Methods:
    norm, dist = norm, dist
