"""Eigenvalue, singular value and QR decompositions, and the pseudo-inverse.

Eigenvectors and singular vectors are fixed only up to sign or phase, and not at all where values
repeat. Their gradients serve losses that do not depend on that choice, and are infinite at repeats.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._backends.cuda import cusolver
from ..._backends.types import Array
from ..._core.autocast import without_autocast
from ..._core.structured import primitive
from ..._core.tensor import Tensor
from ..shapes.joining import cat
from ..shapes.rearranging import adjoint
from ..tensors.introspection import finfo
from .matrices import (
    LinAlgError,
    copy_value,
    diagonals,
    factorable,
    with_diagonal,
)
from .solvers import substitute

__all__ = ["pinverse", "svd"]

Grads = Sequence[Tensor | None]


@contextlib.contextmanager
def _converging(name: str) -> Iterator[None]:
    try:
        yield
    except np.linalg.LinAlgError as error:
        raise LinAlgError(
            f"{name}: The algorithm failed to converge because the input matrix contained "
            f"non-finite values or is ill-conditioned ({error})"
        ) from None


def _gaps(values: Tensor) -> Tensor:
    """``values[j] - values[i]`` in row i and column j, and ones on the diagonal."""
    return with_diagonal(values.unsqueeze(-2) - values.unsqueeze(-1), 1)


def _skew(matrices: Tensor) -> Tensor:
    return matrices - adjoint(matrices)


class EighResult(NamedTuple):
    eigenvalues: Tensor
    eigenvectors: Tensor


@primitive(cuda=cusolver.eigh, results=("values", "vectors"), differentiable=2)
def _linalg_eigh(input: Array, triangle: Any) -> tuple[Array, ...]:
    return tuple(np.linalg.eigh(input, triangle))


@_linalg_eigh.gradient("input")
def _eigh_gradient(grads: Grads, values: Tensor, vectors: Tensor) -> Tensor:
    grad_values, grad_vectors = grads
    inverse, left = adjoint(vectors), vectors.new_zeros(())
    if grad_values is not None:
        left = vectors * grad_values.unsqueeze(-2)
    if grad_vectors is not None:
        turns = with_diagonal(_skew(inverse @ grad_vectors), 0) / (2 * _gaps(values))
        left = left + vectors @ turns
    return left @ inverse


@primitive(cuda=cusolver.eigvalsh)
def _linalg_eigvalsh(input: Array, triangle: Any) -> Array:
    return np.linalg.eigvalsh(input, triangle)


@_linalg_eigvalsh.gradient("input")
def _eigvalsh_gradient(grad: Tensor, input: Tensor, triangle: str) -> Tensor:
    return _eigh_gradient([grad, None], *eigh(input, triangle))


def _triangle(name: str, UPLO: str) -> str:
    if UPLO.upper() not in ("L", "U"):
        raise RuntimeError(f"{name}: Expected UPLO argument to be 'L' or 'U', but got {UPLO}")
    return UPLO.upper()


def eigh(input: Tensor, UPLO: str = "L") -> EighResult:
    """The ascending eigenvalues of Hermitian matrices, and their eigenvectors as columns.

    Only the lower triangle is read, or the upper if ``UPLO`` is "U".
    """
    name = "linalg.eigh"
    with _converging(name):
        return EighResult(*_linalg_eigh(factorable(name, input), _triangle(name, UPLO)))


def eigvalsh(input: Tensor, UPLO: str = "L") -> Tensor:
    """The eigenvalues of ``eigh``. Their gradient is finite even where they repeat."""
    name = "linalg.eigvalsh"
    with _converging(name):
        return _linalg_eigvalsh(factorable(name, input), _triangle(name, UPLO))


class SvdResult(NamedTuple):
    U: Tensor
    S: Tensor
    Vh: Tensor


def _finite(input: Array) -> Array:
    if not np.isfinite(input).all():  # LAPACK may loop for ever
        raise np.linalg.LinAlgError("it holds an infinity or NaN")
    return input


@primitive(cuda=cusolver.svd, results=("U", "S", "Vh"), differentiable=3)
def _linalg_svd(input: Array, full_matrices: bool) -> tuple[Array, ...]:
    return tuple(np.linalg.svd(_finite(input), full_matrices))


def _gradient_through_vectors(grad: Tensor, U: Tensor, S: Tensor, Vh: Tensor) -> Tensor:
    """The part of the input's gradient that comes from ``grad``, which is that of ``U``."""
    row, rank = S.unsqueeze(-2), S.shape[-1]
    within = adjoint(U) @ grad
    turns = _skew(within)
    core = with_diagonal(turns, 0) * row / (_gaps(S) * with_diagonal(row + row.mT, 1))
    if U.is_complex():  # a change of phase is shared equally between U and V
        core = core + (diagonals(turns) / (4 * S)).diag_embed()
    left = U @ core
    if U.shape[-2] > rank:  # the columns of U can also leave the space that they span
        left = left + (grad - U @ within) / row
    return left @ Vh


@_linalg_svd.gradient("input")
def _svd_gradient(grads: Grads, U: Tensor, S: Tensor, Vh: Tensor) -> Tensor:
    grad_u, grad_s, grad_vh = grads
    rank, total = S.shape[-1], U.new_zeros(())
    U, Vh = U[..., :rank], Vh[..., :rank, :]
    if grad_s is not None:
        total = (U * grad_s.unsqueeze(-2)) @ Vh
    if grad_u is not None:
        total = total + _gradient_through_vectors(grad_u[..., :rank], U, S, Vh)
    if grad_vh is not None:  # V is the U of the adjoint
        grad_v = adjoint(grad_vh[..., :rank, :])
        total = total + adjoint(_gradient_through_vectors(grad_v, adjoint(Vh), S, adjoint(U)))
    return total


@primitive(cuda=cusolver.svdvals)
def _linalg_svdvals(input: Array) -> Array:
    return np.linalg.svd(_finite(input), compute_uv=False)


@_linalg_svdvals.gradient("input")
def _svdvals_gradient(grad: Tensor, input: Tensor) -> Tensor:
    return _svd_gradient([None, grad, None], *linalg_svd(input, False))


def _check_driver(name: str, driver: str | None) -> None:
    if driver is not None:
        raise NotImplementedError(f"{name}: driver={driver!r} is not supported; leave it as None")


def linalg_svd(A: Tensor, full_matrices: bool = True, *, driver: str | None = None) -> SvdResult:
    """``A = U @ diag(S) @ Vh`` with descending ``S``.

    With ``full_matrices``, ``U`` and ``Vh`` are square; their extra vectors have no gradient.
    """
    name = "linalg.svd"
    _check_driver(name, driver)
    with _converging(name):
        return SvdResult(*_linalg_svd(factorable(name, A, square=False), bool(full_matrices)))


def svdvals(A: Tensor, *, driver: str | None = None) -> Tensor:
    """The singular values, in descending order. Their gradient is finite even where they repeat."""
    name = "linalg.svdvals"
    _check_driver(name, driver)
    with _converging(name):
        return _linalg_svdvals(factorable(name, A, square=False))


class LegacySvdResult(NamedTuple):
    U: Tensor
    S: Tensor
    V: Tensor


def svd(input: Tensor, some: bool = True, compute_uv: bool = True) -> LegacySvdResult:
    """The older form of ``linalg.svd``: it returns ``V``, and reduced matrices by default."""
    if compute_uv:
        U, S, Vh = linalg_svd(input, not some)
        return LegacySvdResult(U, S, adjoint(Vh))
    S = svdvals(input)
    U, V = (input.new_zeros(*input.shape[:-2], size, size) for size in input.shape[-2:])
    return LegacySvdResult(U, S, V)


class QrResult(NamedTuple):
    Q: Tensor
    R: Tensor


@primitive(cuda=cusolver.qr, results=("Q", "R"), differentiable=2)
def _linalg_qr(input: Array, mode: Any) -> tuple[Array, ...]:
    return tuple(np.linalg.qr(input, mode))


def _tall_qr_gradient(grad_q: Tensor, grad_r: Tensor, Q: Tensor, R: Tensor) -> Tensor:
    mixed = grad_r @ adjoint(R) - adjoint(Q) @ grad_q
    above = mixed.triu(1)
    hermitian = above + adjoint(above) + diagonals(mixed).real.diag_embed()
    return adjoint(substitute(R, adjoint(grad_q + Q @ hermitian), True))


@_linalg_qr.gradient("input")
def _qr_gradient(grads: Grads, Q: Tensor, R: Tensor) -> Tensor:
    grad_q, grad_r = (
        each.new_zeros(each.shape) if grad is None else grad
        for grad, each in zip(grads, (Q, R), strict=True)
    )
    rows, columns = R.shape[-2:]
    if rows > columns:
        raise RuntimeError(
            "The QR decomposition is not differentiable when mode='complete' and nrows > ncols."
        )
    if rows == columns:
        return _tall_qr_gradient(grad_q, grad_r, Q, R)
    # The leading square of a wide matrix decides Q. The rest of R is Q.mH times the rest.
    (square, rest), (grad_square, grad_rest) = (
        each.split([rows, columns - rows], -1) for each in (R, grad_r)
    )
    grad_q = grad_q + Q @ rest @ adjoint(grad_rest)
    return cat([_tall_qr_gradient(grad_q, grad_square, Q, square), Q @ grad_rest], -1)


def qr(A: Tensor, mode: str = "reduced") -> QrResult:
    """``A = Q @ R``, where ``Q`` has orthonormal columns and ``R`` is upper triangular.

    ``mode`` "complete" makes ``Q`` square, and "r" makes it empty. The gradient needs the first
    ``min(A.shape[-2:])`` columns to be independent.
    """
    A = factorable("linalg.qr", A, square=False)
    if mode not in ("reduced", "complete", "r"):
        raise RuntimeError(
            f"qr received unrecognized mode {mode!r} but expected one of 'reduced' (default), 'r', "
            "or 'complete'"
        )
    Q, R = _linalg_qr(A, "reduced" if mode == "r" else mode)
    return QrResult(Q.flatten()[:0].clone() if mode == "r" else Q, R)


@primitive(cuda=copy_value)
def _linalg_pinv(input: Array, value: Array) -> Array:
    return value.copy()  # see Note [Given values]


@_linalg_pinv.gradient("input")
def _pinv_gradient(grad: Tensor, input: Tensor, result: Tensor) -> Tensor:
    """Valid wherever the rank is constant, even if singular values repeat."""
    rows, columns = input.shape[-2:]
    if rows > columns:  # keep the square products small
        return _pinv_gradient(grad.mT, input.mT, result.mT).mT
    transposed = adjoint(result)
    pulled, gram = transposed @ grad, transposed @ result
    outside_range = adjoint(pulled) - input @ result @ adjoint(pulled)
    outside_rows = adjoint(grad) - adjoint(grad) @ result @ input
    return (outside_range - pulled) @ transposed + gram @ outside_rows


def _tolerance(value: float | Tensor, like: Tensor) -> Tensor:
    if not isinstance(value, Tensor):
        return like.new_full((), value)
    if value.is_complex():
        raise RuntimeError(
            f"linalg.pinv: a tolerance of complex type is not supported: {value.dtype}"
        )
    return value.detach().to(like.dtype).unsqueeze(-1)


@without_autocast
def _pseudo_inverse(
    A: Tensor, atol: float | Tensor | None, rtol: float | Tensor | None, hermitian: bool
) -> Tensor:
    if not A.numel():
        return A.mT
    if hermitian:
        values, U = eigh(A)
        V = U
    else:
        U, values, V = svd(A)
    floor, sizes = _tolerance(0 if atol is None else atol, values), values.abs()
    if rtol is None:
        rtol = finfo(A.dtype).eps * max(A.shape[-2:])
        ratio = values.new_full((), rtol).masked_fill(floor > 0, 0)
    else:
        ratio = _tolerance(rtol, values)
    negligible = sizes <= floor.maximum(ratio * sizes.amax(-1, keepdim=True))
    return (V * values.reciprocal().masked_fill(negligible, 0).unsqueeze(-2)) @ adjoint(U)


def pinv(
    input: Tensor,
    rcond: float | Tensor | None = None,
    hermitian: bool = False,
    *,
    atol: float | Tensor | None = None,
    rtol: float | Tensor | None = None,
) -> Tensor:
    """The Moore-Penrose inverse. ``rcond`` is the older name of ``rtol``.

    Singular values up to ``max(atol, rtol * largest)`` count as zero. Unless ``atol`` is positive,
    ``rtol`` defaults to the dtype's epsilon times the longer side of the matrix.
    """
    input = factorable("linalg.pinv", input, square=hermitian)
    if rcond is not None and not (atol is None and rtol is None):
        raise TypeError("linalg.pinv: give either rcond, or atol and rtol")
    value = _pseudo_inverse(input.detach(), atol, rtol if rcond is None else rcond, hermitian)
    return _linalg_pinv(input, value)


def pinverse(input: Tensor, rcond: float = 1e-15) -> Tensor:
    """The same as ``linalg.pinv``, with another default."""
    return pinv(input, rcond)


class Methods:
    svd, pinverse = svd, pinverse
