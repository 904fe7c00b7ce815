"""The functions of ``numpy.linalg``. See ``functions``."""

from __future__ import annotations

from typing import Any

from .._core.tensor import Tensor
from .operands import inexact, promoted, torch


def norm(x: Tensor, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    return torch.linalg.norm(inexact(x), ord, axis, keepdims)


def vector_norm(x: Tensor, *, axis: Any = None, keepdims: bool = False, ord: Any = 2) -> Any:
    return torch.linalg.vector_norm(inexact(x), ord, axis, keepdims)


def matrix_norm(x: Tensor, *, keepdims: bool = False, ord: Any = "fro") -> Any:
    return torch.linalg.matrix_norm(inexact(x), ord, keepdim=keepdims)


def solve(a: Tensor, b: Tensor) -> Any:
    a, b = map(inexact, promoted(a, b))
    if b.ndim == 1:
        return torch.linalg.solve(a, b)
    # With equal ranks, PyTorch cannot take `b` for a batch of vectors.
    return torch.linalg.solve(a, b[(None,) * (a.ndim - b.ndim)])


def inv(a: Tensor) -> Any:
    return torch.linalg.inv(inexact(a))


def pinv(a: Tensor, rcond: float = 1e-15) -> Any:
    return torch.linalg.pinv(inexact(a), rtol=rcond)


def det(a: Tensor) -> Any:
    return torch.linalg.det(inexact(a))


def slogdet(a: Tensor) -> Any:
    return torch.linalg.slogdet(inexact(a))


def _hermitian(a: Tensor, triangle: str) -> Tensor:
    """NumPy reads one triangle, so that gets the gradient. The ops would spread it over both."""
    if triangle.upper() not in ("L", "U"):
        raise ValueError(f"UPLO argument must be 'L' or 'U', not {triangle!r}")
    a = inexact(a)
    lower = a if triangle.upper() == "L" else a.mT.conj()
    return lower.tril() + lower.tril(-1).mT.conj()


def cholesky(a: Tensor, *, upper: bool = False) -> Any:
    return torch.linalg.cholesky(_hermitian(a, "U" if upper else "L"), upper=upper)


def eigh(a: Tensor, UPLO: str = "L") -> Any:
    return torch.linalg.eigh(_hermitian(a, UPLO))


def eigvalsh(a: Tensor, UPLO: str = "L") -> Any:
    return torch.linalg.eigvalsh(_hermitian(a, UPLO))


def svd(a: Tensor, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    factors = torch.linalg.svd(inexact(a), full_matrices and compute_uv)
    return factors if compute_uv else factors.S


def qr(a: Tensor, mode: str = "reduced") -> Any:
    if mode not in ("reduced", "complete"):
        raise NotImplementedError(f"mode={mode!r} is not supported")
    return torch.linalg.qr(inexact(a), mode)
