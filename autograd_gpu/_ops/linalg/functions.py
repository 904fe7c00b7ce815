"""Functions of square matrices: determinants, powers and the exponential."""

from __future__ import annotations

import math
import operator
from typing import NamedTuple

from ..._backends.types import Array
from ..._core.autocast import without_autocast
from ..._core.dtypes import accumulator
from ..._core.structured import primitive
from ..._core.tensor import Tensor
from ..shapes.joining import cat
from ..shapes.rearranging import adjoint
from ..tensors.introspection import finfo
from .decompositions import linalg_svd
from .matrices import (
    check_inexact,
    check_matrices,
    copy_value,
    diagonals,
    factorable,
    identity_like,
    per_matrix,
    with_diagonal,
)
from .solvers import LU, inv

__all__ = ["det", "logdet", "matrix_exp", "matrix_power", "slogdet"]


@primitive(cuda=copy_value)
def _linalg_det(input: Array, value: Array) -> Array:
    return value.copy()  # see Note [Given values]


@_linalg_det.gradient("input")
def _det_gradient(grad: Tensor, input: Tensor, result: Tensor) -> Tensor:
    lu = LU.of(input)
    if _is_singular(lu):
        return per_matrix(grad) * _cofactors(input).conj()
    return per_matrix(grad * result.conj()) * adjoint(lu.inverse(input))


def _is_singular(lu: LU) -> bool:
    """Whether rounding could explain a pivot of any finite matrix. It waits for the device."""
    sizes = lu.pivots.abs()
    if not sizes.numel():
        return False
    noise = 10 * sizes.shape[-1] * finfo(sizes.dtype).eps * sizes.amax(-1, keepdim=True)
    return bool((sizes <= noise).any() & lu.factors.isfinite().all())


def _products_of_others(values: Tensor) -> Tensor:
    """For each element, the product of the others along the last dimension, without dividing."""

    def of_earlier(values: Tensor) -> Tensor:
        return cat([values.new_ones(*values.shape[:-1], 1), values[..., :-1].cumprod(-1)], -1)

    return of_earlier(values) * of_earlier(values.flip(-1)).flip(-1)


def _rotations(input: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The singular value decomposition, and the determinant that its rotations contribute."""
    U, S, Vh = linalg_svd(input)
    return U, S, Vh, per_matrix(det(U) * det(Vh))


@primitive(cuda=copy_value)
def _linalg_cofactors(input: Array, value: Array) -> Array:
    return value.copy()  # see Note [Given values]


def _cofactors(input: Tensor) -> Tensor:
    """``det(input) * inv(input).mT``, computed so that it holds for singular matrices too.

    Cofactors multiply as their matrices do, and those of a diagonal matrix are plain products.
    """
    U, S, Vh, phase = _rotations(input.detach())
    return _linalg_cofactors(
        input, phase * ((U * _products_of_others(S).unsqueeze(-2)) @ Vh).conj()
    )


@_linalg_cofactors.gradient("input")
def _cofactors_gradient(grad: Tensor, input: Tensor) -> Tensor:
    U, S, Vh, phase = _rotations(input)
    # In row i and column j, the product of all singular values but those two.
    rows = with_diagonal(S.unsqueeze(-2).expand(input.shape), 1)
    minors = with_diagonal(_products_of_others(rows), 0)
    turned = U.mT @ grad @ Vh.mT
    change = (minors * diagonals(turned).unsqueeze(-2)).sum(-1).diag_embed() - minors * turned.mT
    return phase.conj() * (U @ change @ Vh)


def linalg_det(A: Tensor) -> Tensor:
    """The determinant. Its first and second derivatives hold for singular matrices too.

    The backward pass waits for the device, to learn whether any matrix is singular.

    >>> torch.linalg.det(torch.tensor([[0.0, 2.0], [3.0, 1.0]])).item()
    -6.0
    """
    A = factorable("linalg.det", A)
    lu = LU.of(A)
    return _linalg_det(A, lu.sign * lu.pivots.prod(-1))


def det(input: Tensor) -> Tensor:
    """The same as ``linalg.det``."""
    return linalg_det(input)


class SlogdetResult(NamedTuple):
    sign: Tensor
    logabsdet: Tensor


@primitive(cuda=copy_value)
def _linalg_logabsdet(input: Array, value: Array) -> Array:
    return value.copy()  # see Note [Given values]


@_linalg_logabsdet.gradient("input")
def _logabsdet_gradient(grad: Tensor, input: Tensor) -> Tensor:
    return per_matrix(grad) * adjoint(LU.of(input).inverse(input))


@primitive(cuda=copy_value)
def _linalg_det_sign(input: Array, value: Array) -> Array:
    return value.copy()  # see Note [Given values]


@_linalg_det_sign.gradient("input")
def _det_sign_gradient(grad: Tensor, input: Tensor, result: Tensor) -> Tensor:
    if not input.is_complex():
        return input.new_zeros(input.shape)
    return _logabsdet_gradient((grad * result.conj()).imag * 1j, input)


def linalg_slogdet(A: Tensor) -> SlogdetResult:
    """The determinant's sign or phase, and the logarithm of its magnitude, without overflow."""
    A = factorable("linalg.slogdet", A)
    lu = LU.of(A)
    sizes = lu.pivots.abs()
    signs = lu.pivots / sizes.masked_fill(sizes == 0, 1) if A.is_complex() else lu.pivots.sign()
    sign = _linalg_det_sign(A, lu.sign * signs.prod(-1))
    return SlogdetResult(sign, _linalg_logabsdet(A, sizes.log().sum(-1)))


def slogdet(input: Tensor) -> SlogdetResult:
    """The same as ``linalg.slogdet``."""
    return linalg_slogdet(input)


def logdet(input: Tensor) -> Tensor:
    """The logarithm of the determinant. It is NaN for a real one that is negative."""
    sign, magnitude = linalg_slogdet(input)
    return (
        sign.log() + magnitude if sign.is_complex() else magnitude.masked_fill(sign < 0, math.nan)
    )


def matrix_power(input: Tensor, n: int) -> Tensor:
    """The product of ``n`` copies of each matrix, or of its inverse if ``n`` is negative."""
    check_matrices("linalg.matrix_power", input, square=True)
    n = operator.index(n)
    if n < 0:
        return matrix_power(inv(input), -n)
    if n < 2:
        return input.clone() if n else input.clone().copy_(identity_like(input))
    power = input
    for bit in f"{n:b}"[1:]:
        power = power @ power @ input if bit == "1" else power @ power
    return power


def _taylor_exp(matrices: Tensor) -> Tensor:
    """The series of exp, to the precision of the dtype for norms up to one.

    Horner's rule in the fourth power takes seven products for twenty terms.
    """
    square = matrices @ matrices
    powers, fourth = (identity_like(matrices), matrices, square, square @ matrices), square @ square

    def four_terms(first: int) -> Tensor:
        total = powers[0] / float(math.factorial(first))
        for offset in range(1, 4):
            total = total.add(powers[offset], alpha=1 / math.factorial(first + offset))
        return total

    last = 16 if finfo(matrices.dtype).bits == 64 else 8
    total = four_terms(last)
    for first in reversed(range(0, last, 4)):
        total = four_terms(first) + fourth @ total
    return total


@without_autocast
def matrix_exp(input: Tensor) -> Tensor:
    """The exponential of each matrix: the sum of ``input ** k / k!`` in matrix powers.

    It waits for the device, since the number of products depends on the norm.
    """
    check_matrices("linalg.matrix_exp", input, square=True)
    check_inexact("linalg.matrix_exp", input)
    if input.shape[-1] == 1 or not input.numel():
        return input.exp()
    wide = input.to(accumulator(input.dtype))
    # Halve each matrix until its norm is at most one, then square its exponential as often.
    norms = per_matrix(wide.detach().abs().sum(-2).amax(-1))
    halvings = norms.log2().ceil().clamp_min(0).masked_fill(~norms.isfinite(), 0)
    power = _taylor_exp(wide * 0.5**halvings)
    for step in range(int(halvings.amax())):
        # Squaring a finished matrix might overflow, which would put NaN in its gradient.
        factor = power.where(halvings > step, identity_like(power))
        power = power @ factor
    return power.to(input.dtype)


class Methods:
    det, logdet, slogdet = det, logdet, slogdet
    matrix_exp, matrix_power = matrix_exp, matrix_power
