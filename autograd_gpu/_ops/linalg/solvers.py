"""Linear systems and inverses, through triangular, LU and Cholesky factors."""

from __future__ import annotations

from typing import NamedTuple

from ..._backends.cpu import factorizations as lapack
from ..._backends.cuda import factorizations as kernels
from ..._backends.layout import broadcast_shapes
from ..._backends.types import Array
from ..._core.structured import primitive
from ..._core.tensor import Tensor
from ..checks import check_alike, check_tensors
from ..declare import returns_own
from ..shapes.rearranging import adjoint
from .matrices import (
    LinAlgError,
    copy_value,
    diagonals,
    factorable,
    identity_like,
    locate_failure,
)

__all__ = ["cholesky", "cholesky_inverse", "cholesky_solve", "inverse"]


def _system(name: str, A: Tensor, B: Tensor, left: bool = True) -> tuple[Tensor, Tensor]:
    """The checked sides of ``A @ X = B``, or of ``X @ A = B``, with ``B`` broadcast."""
    A, B = factorable(name, A), factorable(name, B, "B", square=False)
    check_alike(name, A, B)
    if A.shape[-1] != B.shape[-2 if left else -1]:
        shapes = " and ".join(f"{each.shape[-2]}x{each.shape[-1]}" for each in (A, B))
        raise RuntimeError(
            f"{name}: Incompatible shapes of A and B for the equation {'AX' if left else 'XA'} = B"
            f" ({shapes})"
        )
    batch = broadcast_shapes(name, [A._array.shape[:-2], B._array.shape[:-2]])
    return A, B if B.shape[:-2] == batch else B.expand(*batch, -1, -1)


@primitive(cuda=kernels.solve_triangular)
def _linalg_solve_triangular(A: Array, B: Array, upper: bool, unitriangular: bool) -> Array:
    return lapack.solve_triangular(A, B, upper, unitriangular)


def substitute(A: Tensor, B: Tensor, upper: bool, unitriangular: bool = False) -> Tensor:
    """``inverse(A) @ B``, unchecked, for triangles that broadcast to the batch of ``B``."""
    if A.shape[:-2] != B.shape[:-2]:
        A = A.expand(*B.shape[:-2], -1, -1)
    return _linalg_solve_triangular(A, B, upper, unitriangular)


@_linalg_solve_triangular.gradient("A", "B")
def _solve_triangular_gradient(
    grad: Tensor,
    A: Tensor,
    result: Tensor,
    upper: bool,
    unitriangular: bool,
    needs: tuple[bool, ...],
) -> tuple[Tensor | None, Tensor]:
    grad_b = substitute(adjoint(A), grad, not upper, unitriangular)
    if not needs[0]:
        return None, grad_b
    full = -grad_b @ adjoint(result)
    return full.triu(int(unitriangular)) if upper else full.tril(-unitriangular), grad_b


@returns_own
def solve_triangular(
    input: Tensor, B: Tensor, *, upper: bool, left: bool = True, unitriangular: bool = False
) -> Tensor:
    """Solve ``input @ X = B``, or ``X @ input = B`` unless ``left``, reading one triangle.

    With ``unitriangular`` the diagonal is taken to hold ones. A zero on it gives infinities.
    """
    A, B = _system("linalg.solve_triangular", input, B, left)
    if left:
        return substitute(A, B, upper, unitriangular)
    return substitute(A.mT, B.mT, not upper, unitriangular).mT


@primitive(cuda=kernels.lu, results=("factors", "order", "sign"))
def _linalg_lu_factor(A: Array) -> tuple[Array, ...]:
    return lapack.lu(A)


class LU(NamedTuple):
    """``A[order] = L @ U``, without history. ``factors`` holds U, and L below its diagonal."""

    factors: Tensor
    order: Tensor
    sign: Tensor  # of the permutation

    @classmethod
    def of(cls, A: Tensor) -> LU:
        return cls(*_linalg_lu_factor(A.detach()))

    @property
    def pivots(self) -> Tensor:
        return diagonals(self.factors)

    def solve(self, A: Tensor, B: Tensor) -> Tensor:
        """``inverse(A) @ B``, unchecked, with a gradient for the ``A`` that was factored."""
        return _solve(A, B, self.factors, self.order, False)

    def inverse(self, A: Tensor) -> Tensor:
        return self.solve(A, identity_like(A).expand(A.shape))


@primitive(cuda=copy_value)
def _linalg_solve(
    A: Array, B: Array, factors: Array, order: Array, adjoined: bool, value: Array
) -> Array:
    return value.copy()  # see Note [Given values]


def _solve(A: Tensor, B: Tensor, factors: Tensor, order: Tensor, adjoined: bool) -> Tensor:
    """Solve with ``A`` or with its adjoint. Derivatives of every order reuse the factors."""
    rows, value = order.unsqueeze(-1).expand(B.shape), B.detach()
    if adjoined:
        both = adjoint(factors)
        value = substitute(both, substitute(both, value, False), True, unitriangular=True)
        value = value.scatter(-2, rows, value)
    else:
        value = substitute(factors, value.gather(-2, rows), False, unitriangular=True)
        value = substitute(factors, value, True)
    return _linalg_solve(A, B, factors, order, adjoined, value)


@_linalg_solve.gradient("A", "B")
def _solve_gradient(
    grad: Tensor,
    A: Tensor,
    factors: Tensor,
    order: Tensor,
    adjoined: bool,
    result: Tensor,
    needs: tuple[bool, ...],
) -> tuple[Tensor | None, Tensor]:
    grad_b = _solve(A, grad, factors, order, not adjoined)
    if not needs[0]:
        return None, grad_b
    return -(result @ adjoint(grad_b) if adjoined else grad_b @ adjoint(result)), grad_b


@returns_own
def solve(A: Tensor, B: Tensor, *, left: bool = True) -> Tensor:
    """Solve ``A @ X = B``, or ``X @ A = B`` unless ``left``. A singular ``A`` raises LinAlgError.

    ``B`` holds vectors if it is 1-D or has the shape ``A.shape[:-1]``.

    >>> A = torch.tensor([[0.0, 2.0], [1.0, 0.0]])
    >>> torch.linalg.solve(A, torch.tensor([4.0, 3.0])).tolist()
    [3.0, 2.0]
    """
    name = "linalg.solve"
    check_tensors(name, A, B)
    vectors = B.ndim == 1 or B.shape == A.shape[:-1]
    A, B = _system(name, A, B.unsqueeze(-1) if vectors else B, left)
    A, B = (A, B) if left else (A.mT, B.mT)
    lu = LU.of(A)
    if failure := locate_failure(name, lu.pivots == 0):
        raise LinAlgError(f"{failure[0]}: The solver failed because the input matrix is singular.")
    solution = lu.solve(A, B) if left else lu.solve(A, B).mT
    return solution.squeeze(-1) if vectors else solution


@primitive(cuda=copy_value)
def _linalg_inv(A: Array, value: Array) -> Array:
    return value.copy()  # see Note [Given values]


@_linalg_inv.gradient("A")
def _inv_gradient(grad: Tensor, result: Tensor) -> Tensor:
    transposed = adjoint(result)
    return -transposed @ grad @ transposed


def inv(A: Tensor) -> Tensor:
    """The inverse of each matrix. A singular one raises LinAlgError."""
    A = factorable("linalg.inv", A)
    lu = LU.of(A)
    if failure := locate_failure("linalg.inv", lu.pivots == 0):
        raise LinAlgError(
            f"{failure[0]}: The diagonal element {failure[1] + 1} is zero, the inversion could not "
            "be completed because the input matrix is singular."
        )
    return _linalg_inv(A, lu.inverse(A.detach()))


def inverse(input: Tensor) -> Tensor:
    """The same as ``linalg.inv``."""
    return inv(input)


class CholeskyResult(NamedTuple):
    L: Tensor
    info: Tensor


@primitive(cuda=kernels.cholesky, results=("L", "info"))
def _linalg_cholesky_ex(input: Array) -> tuple[Array, ...]:
    return lapack.cholesky(input)


@_linalg_cholesky_ex.gradient("input")
def _cholesky_gradient(grad: Tensor, L: Tensor) -> Tensor:
    # The input is Hermitian, so its gradient is too, although only one triangle was read.
    upper = adjoint(L)
    lower = (upper @ grad).tril()
    half_solved = substitute(upper, (lower + adjoint(lower.tril(-1))) / 2, True)
    return adjoint(substitute(upper, adjoint(half_solved), True))


def _cholesky(name: str, input: Tensor, upper: bool, check_errors: bool) -> CholeskyResult:
    input = factorable(name, input)
    factor, info = _linalg_cholesky_ex(input.mT if upper else input)
    if check_errors and (failure := locate_failure(name, info.unsqueeze(-1) != 0)):
        raise LinAlgError(
            f"{failure[0]}: The factorization could not be completed because the input is not "
            f"positive-definite (the leading minor of order {int(info[info != 0][0])} is not "
            "positive-definite)."
        )
    return CholeskyResult(factor.mT if upper else factor, info)


def cholesky_ex(
    input: Tensor, *, upper: bool = False, check_errors: bool = False
) -> CholeskyResult:
    """``cholesky`` without waiting for the device to learn whether it succeeded.

    ``info`` is 0 for each good matrix. For a bad one it is the order of the first leading minor
    that is not positive, and the factor is meaningless.
    """
    return _cholesky("linalg.cholesky_ex", input, upper, check_errors)


@returns_own
def linalg_cholesky(input: Tensor, *, upper: bool = False) -> Tensor:
    """The lower triangle ``L`` with ``L @ L.mH == input``, or with ``upper`` its adjoint.

    Only that triangle of ``input`` is read. Unless it is positive definite, LinAlgError is raised.
    """
    return _cholesky("linalg.cholesky", input, upper, True).L


@returns_own
def cholesky(input: Tensor, upper: bool = False) -> Tensor:
    """The same as ``linalg.cholesky``."""
    return linalg_cholesky(input, upper=upper)


@primitive(cuda=copy_value)
def _cholesky_solve(B: Array, L: Array, value: Array) -> Array:
    return value.copy()  # see Note [Given values]


def _solve_with_cholesky(B: Tensor, L: Tensor) -> Tensor:
    lower = L.detach()
    value = substitute(adjoint(lower), substitute(lower, B.detach(), False), True)
    return _cholesky_solve(B, L, value)


@_cholesky_solve.gradient("B", "L")
def _cholesky_solve_gradient(
    grad: Tensor, L: Tensor, result: Tensor, needs: tuple[bool, ...]
) -> tuple[Tensor, Tensor | None]:
    grad_b = _solve_with_cholesky(grad, L)
    if not needs[1]:
        return grad_b, None
    # As in PyTorch, this is the gradient for a full L, not only for the triangle that was read.
    product = grad_b @ adjoint(result)
    return grad_b, -(product + adjoint(product)) @ L


def cholesky_solve(input: Tensor, input2: Tensor, upper: bool = False) -> Tensor:
    """Solve ``A @ X = input``, given the Cholesky factor ``input2`` of ``A``."""
    factor, values = _system("cholesky_solve", input2, input)
    return _solve_with_cholesky(values, adjoint(factor) if upper else factor)


def cholesky_inverse(input: Tensor, upper: bool = False) -> Tensor:
    """The inverse of the matrix whose Cholesky factor is ``input``."""
    input = factorable("cholesky_inverse", input)
    return cholesky_solve(identity_like(input), input, upper)


class Methods:
    inverse, cholesky = inverse, cholesky
    cholesky_solve, cholesky_inverse = cholesky_solve, cholesky_inverse
