"""What the ops on batches of matrices share: argument checks, errors and small helpers.

Note [Given values]
The best way to compute a value is often a poor one to differentiate: the determinant is a product
of pivots, and pivoting is not smooth. Such an op computes its value from detached tensors, and
passes it last to a primitive that copies it and has the right gradient rule.
"""

from __future__ import annotations

from ..._backends.cuda.pointwise import copy
from ..._backends.types import Array
from ..._core import autocast
from ..._core.tensor import Tensor
from ..checks import check_tensors
from ..tensors.grids import eye


class LinAlgError(RuntimeError):
    """A matrix is singular or not positive definite, or a decomposition did not converge."""

    __module__ = "autograd_gpu.linalg"


def copy_value(*arguments: Array) -> Array:
    """The CUDA twin of each primitive in Note [Given values]."""
    return copy(arguments[-1])


def check_inexact(name: str, input: Tensor) -> None:
    check_tensors(name, input)
    if not input.dtype._differentiable:
        raise RuntimeError(
            f"{name}: Expected a floating point or complex tensor as input. Got {input.dtype}"
        )


def check_matrices(name: str, input: Tensor, label: str = "A", square: bool = False) -> None:
    check_tensors(name, input)
    if input.ndim < 2:
        raise RuntimeError(f"{name}: The input tensor {label} must have at least 2 dimensions.")
    rows, columns = input.shape[-2:]
    if square and rows != columns:
        raise RuntimeError(
            f"{name}: {label} must be batches of square matrices, but they are {rows} by {columns}"
            " matrices"
        )


def factorable(name: str, input: Tensor, label: str = "A", square: bool = True) -> Tensor:
    """``input``, once it is known to be matrices of single or double precision."""
    check_matrices(name, input, label, square)
    check_inexact(name, input)
    wide: Tensor = autocast.widened(input, on_cpu=True)[0]
    if wide.itemsize < 4:
        raise NotImplementedError(f"{name}: Low precision dtypes not supported. Got {input.dtype}")
    return wide


def locate_failure(name: str, failed: Tensor) -> tuple[str, int] | None:
    """A message's prefix for the first True in a batch of vectors, and its place in its vector."""
    if not failed.any():
        return None
    element, place = divmod(int(failed.flatten().byte().argmax()), failed.shape[-1])
    return f"{name}: (Batch element {element})" if failed.ndim > 1 else name, place


def diagonals(matrices: Tensor) -> Tensor:
    return matrices.diagonal(0, -2, -1)


def identity_like(matrices: Tensor) -> Tensor:
    """One identity matrix, which broadcasts against square ``matrices``."""
    return eye(matrices.shape[-1], dtype=matrices.dtype, device=matrices.device)


def with_diagonal(matrices: Tensor, value: float) -> Tensor:
    return matrices.masked_fill(identity_like(matrices) == 1, value)


def per_matrix(numbers: Tensor) -> Tensor:
    """One number for each matrix of a batch, in a shape that broadcasts against the batch."""
    return numbers.reshape(*numbers.shape, 1, 1)
