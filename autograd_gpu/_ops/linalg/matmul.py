"""Matrix products."""

from __future__ import annotations

import math

from ..._backends.cpu.matmul import add_product, multiply, product
from ..._backends.cpu.sums import ThinProduct
from ..._backends.cuda import blas
from ..._backends.cuda.runtime import run_on
from ..._backends.layout import broadcast_shapes, broadcasts_to, coalesce
from ..._backends.types import Array, Number, Shape
from ..._core import autocast
from ..._core.devices import CPU
from ..._core.dtypes import DType, bool_
from ..._core.history import is_differentiated
from ..._core.node import Edges
from ..._core.state import local
from ..._core.structured import primitive
from ..._core.tensor import Tensor, wrap
from ..._core.views import as_own
from ...autograd._abridging import abridged
from ..checks import check_alike, check_tensors
from ..declare import inplace, operator, returns_own
from ..shapes.views import reshaped
from .unmerged import unmerged_product

__all__ = ["addmm", "addmv", "baddbmm", "bmm", "dot", "matmul", "mm", "mv"]


@primitive(cuda=blas.product)
def _mm(input: Array, mat2: Array) -> Array:
    return product(input, mat2)


@primitive(cuda=blas.product)
def _bmm(input: Array, mat2: Array) -> Array:
    """Any number of batch dimensions, so that ``matmul`` need not copy to merge them."""
    return product(input, mat2)


def _is_column_major(strides: Shape) -> bool:
    """A gradient is laid out like its operand, so that a weight's needs no copy."""
    return strides[-2] == 1 != strides[-1]


def _gradient_product(left: Tensor, right: Tensor, flips_left: bool, like: Shape) -> Tensor:
    """``left.mT @ right``, or else ``left @ right.mT``, laid out by the strides ``like``."""
    state, device = local.state, left._device
    if device is CPU or right._device is not device or state.grad_enabled or state.watching.on:
        op = _mm if len(like) == 2 else _bmm
        if _is_column_major(like):
            return (op(right.mT, left) if flips_left else op(right, left.mT)).mT
        return op(left.mT, right) if flips_left else op(left, right.mT)
    # Nobody can see the views, which would take the host as long as the product does.
    task = left._array, right._array, flips_left, _is_column_major(like)
    return wrap(run_on(device._index, blas.flipped_product, *task), left._dtype, device)


@_mm.gradient("input")
@_bmm.gradient("input")
def _left_gradient(grad: Tensor, mat2: Tensor, input_strides: Shape) -> Tensor:
    return _gradient_product(grad, mat2.conj(), False, input_strides)


@_mm.gradient("mat2")
@_bmm.gradient("mat2")
def _right_gradient(grad: Tensor, input: Tensor, mat2_strides: Shape) -> Tensor:
    return _gradient_product(input.conj(), grad, True, mat2_strides)


def _product_of_arrays(left: Array, right: Array, like_strides: Shape) -> Array:
    if _is_column_major(like_strides):
        return _product_of_arrays(right.mT, left.mT, (0, 1)).swapaxes(-2, -1)
    return ThinProduct(left, right) if ThinProduct.pays(left, right) else multiply(left, right)


@_mm.gradient_on_arrays()
@_bmm.gradient_on_arrays()
def _product_on_arrays(
    grad: Array, needs: Edges, input: Array, mat2: Array, input_strides: Shape, mat2_strides: Shape
) -> list[Array]:
    return [
        needs[0] and _product_of_arrays(grad, mat2.mT, input_strides),
        needs[1] and _product_of_arrays(input.mT, grad, mat2_strides),
    ]


def _check_operands(name: str, left: Tensor, right: Tensor, ndim: int) -> None:
    check_alike(name, left, right)
    if left._dtype is bool_:
        raise NotImplementedError(f"{name} is not implemented for {bool_}")
    a, b = left._array.shape, right._array.shape
    if len(a) != ndim or len(b) != ndim:
        raise RuntimeError(
            f"{name}: expected two {ndim}D tensors, but got shapes {list(a)} and {list(b)}"
        )
    if a[-1] != b[-2] or a[:-2] != b[:-2]:
        shapes = " and ".join("x".join(map(str, shape)) for shape in (a, b))
        raise RuntimeError(f"{name}: mat1 and mat2 shapes cannot be multiplied ({shapes})")


@abridged
def mm(input: Tensor, mat2: Tensor) -> Tensor:
    """The product of two matrices."""
    input, mat2 = autocast.lowered(input, mat2)
    _check_operands("mm", input, mat2, 2)
    return _mm(input, mat2)


@abridged
def bmm(input: Tensor, mat2: Tensor) -> Tensor:
    """The products of two equally long batches of matrices."""
    input, mat2 = autocast.lowered(input, mat2)
    _check_operands("bmm", input, mat2, 3)
    return _bmm(input, mat2)


@primitive(cuda=blas.add_product)
def _addmm(input: Array, mat1: Array, mat2: Array, beta: Number, alpha: Number) -> Array:
    return add_product(input, mat1, mat2, beta, alpha)


@primitive(cuda=blas.add_product)
def _baddbmm(input: Array, mat1: Array, mat2: Array, beta: Number, alpha: Number) -> Array:
    return add_product(input, mat1, mat2, beta, alpha)


def _scaled(grad: Tensor, factor: Number) -> Tensor:
    return grad if factor == 1 else grad * factor.conjugate()


@_addmm.gradient("input")
@_baddbmm.gradient("input")
def _addmm_input_gradient(grad: Tensor, beta: Number) -> Tensor:
    return _scaled(grad, beta)


@_addmm.gradient("mat1")
@_baddbmm.gradient("mat1")
def _addmm_left_gradient(grad: Tensor, mat2: Tensor, mat1_strides: Shape, alpha: Number) -> Tensor:
    return _scaled(_left_gradient(grad, mat2, mat1_strides), alpha)


@_addmm.gradient("mat2")
@_baddbmm.gradient("mat2")
def _addmm_right_gradient(grad: Tensor, mat1: Tensor, mat2_strides: Shape, alpha: Number) -> Tensor:
    return _scaled(_right_gradient(grad, mat1, mat2_strides), alpha)


@_addmm.gradient_on_arrays()
@_baddbmm.gradient_on_arrays()
def _addmm_on_arrays(
    grad: Array,
    needs: Edges,
    mat1: Array,
    mat2: Array,
    mat1_strides: Shape,
    mat2_strides: Shape,
    beta: Number,
    alpha: Number,
) -> list[Array]:
    scaled = grad * alpha if alpha != 1 and (needs[1] or needs[2]) else grad
    return [
        needs[0] and (grad if beta == 1 else grad * beta),
        *_product_on_arrays(scaled, needs[1:], mat1, mat2, mat1_strides, mat2_strides),
    ]


def _check_addend(name: str, input: Tensor, factor: Tensor, shape: Shape) -> None:
    check_alike(name, factor, input)
    if not broadcasts_to(input._array.shape, shape):
        raise RuntimeError(
            f"{name}: an input of shape {list(input.shape)} does not broadcast to {list(shape)}"
        )


def _coefficient(value: Number, dtype: DType) -> Number:
    if dtype.is_complex:
        return complex(value)
    if isinstance(value, complex) and value.imag:
        raise RuntimeError(f"value {value} cannot be converted to type {dtype} without overflow")
    return float(value.real) if dtype.is_floating_point else int(value.real)


@abridged
def addmm(
    input: Tensor, mat1: Tensor, mat2: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    """``beta * input + alpha * mat1 @ mat2``. With ``beta`` zero, NaNs in ``input`` are ignored."""
    input, mat1, mat2 = autocast.lowered(input, mat1, mat2)
    _check_operands("addmm", mat1, mat2, 2)
    _check_addend("addmm", input, mat1, (mat1._array.shape[0], mat2._array.shape[1]))
    dtype = input._dtype
    return _addmm(input, mat1, mat2, _coefficient(beta, dtype), _coefficient(alpha, dtype))


@abridged
def baddbmm(
    input: Tensor, batch1: Tensor, batch2: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    """``addmm`` for two equally long batches of matrices."""
    input, batch1, batch2 = autocast.lowered(input, batch1, batch2)
    _check_operands("baddbmm", batch1, batch2, 3)
    _check_addend("baddbmm", input, batch1, (*batch1._array.shape[:2], batch2._array.shape[2]))
    dtype = input._dtype
    return _baddbmm(input, batch1, batch2, _coefficient(beta, dtype), _coefficient(alpha, dtype))


def _as_column(name: str, matrix: Tensor, vector: Tensor) -> Tensor:
    check_tensors(name, matrix, vector)
    if matrix.ndim != 2 or vector.shape != matrix.shape[1:]:
        raise RuntimeError(
            f"{name}: size mismatch: expected a matrix and a vector as long as its rows, but got "
            f"shapes {list(matrix.shape)} and {list(vector.shape)}"
        )
    return vector.unsqueeze(1)


@returns_own
def mv(input: Tensor, vec: Tensor) -> Tensor:
    """The product of a matrix and a vector."""
    return mm(input, _as_column("mv", input, vec)).squeeze(1)


@returns_own
def addmv(
    input: Tensor, mat: Tensor, vec: Tensor, *, beta: Number = 1, alpha: Number = 1
) -> Tensor:
    """``beta * input + alpha * mat @ vec``."""
    input, mat, vec = autocast.lowered(input, mat, vec)
    column = _as_column("addmv", mat, vec)
    _check_addend("addmv", input, mat, mat._array.shape[:1])
    return addmm(input.unsqueeze(-1), mat, column, beta=beta, alpha=alpha).squeeze(1)


def dot(input: Tensor, tensor: Tensor) -> Tensor:
    """The sum of the products of two vectors' elements."""
    input, tensor = autocast.promoted(input, tensor)
    check_alike("dot", input, tensor)
    if input.ndim != 1 or input.shape != tensor.shape:
        raise RuntimeError(
            f"dot: expected two 1D tensors of one size, but got {list(input.shape)} and"
            f" {list(tensor.shape)}"
        )
    row, column = input.unsqueeze(0), tensor.unsqueeze(1)
    _check_operands("dot", row, column, 2)
    return as_own(_mm(row, column).view(()))


def _as_rows(input: Tensor) -> Tensor:
    *leading, columns = input._array.shape
    return reshaped(input, (math.prod(leading), columns))


def _rows_are_evenly_spaced(input: Tensor) -> bool:
    array = input._array
    return array.flags.c_contiguous or len(coalesce(array.shape[:-1], [array.strides[:-1]])[0]) == 1


def _pays_to_share(matrix: Shape, batch: Shape) -> bool:
    """Whether the copies for one product are less than a gradient of ``matrix`` for each item."""
    (*ones, rows, depth), (*items, inner, columns) = matrix, batch
    is_shared = len(ones) <= len(items) and math.prod(ones) == 1 < math.prod(items)
    return is_shared and depth == inner and rows * depth > 2 * columns * (rows + depth)


@abridged
def matmul(input: Tensor, other: Tensor) -> Tensor:
    """``input @ other``: the last two dimensions are matrices, and the others broadcast."""
    input, other = autocast.lowered(input, other)
    check_alike("matmul", input, other)
    left, right = input._array.shape, other._array.shape
    if not left or not right:
        raise RuntimeError(
            f"both arguments to matmul need to be at least 1D, but they are {len(left)}D and"
            f" {len(right)}D"
        )
    if len(right) == 1:
        return as_own(matmul(input, other.unsqueeze(1)).squeeze(-1))
    if len(left) == 1:
        return as_own(matmul(input.unsqueeze(0), other).squeeze(-2))
    if len(left) == len(right) == 2:
        return mm(input, other)
    # One large product is faster than many small ones. With unevenly spaced rows it is chosen only
    # if it also spares the gradient of `other` a matrix for each item of the batch.
    if len(right) == 2 and ((is_even := _rows_are_evenly_spaced(input)) or other.requires_grad):
        if not is_even and (result := unmerged_product(input, other, 0, 1)) is not None:
            return result
        return as_own(mm(_as_rows(input), other).view(*left[:-1], right[1]))
    if is_differentiated(input) and _pays_to_share(left, right):
        product = matmul(other.mT.contiguous(), input.view(left[-2:]).mT)
        return as_own(product.mT.contiguous())
    if 2 < len(right) <= len(left) and math.prod(right[:-2]) == 1 and is_differentiated(other):
        return matmul(input, other.view(right[-2:]))
    batch = broadcast_shapes("matmul", [left[:-2], right[:-2]])
    input, other = (
        each if each.shape[:-2] == batch else each.expand(*batch, *each.shape[-2:])
        for each in (input, other)
    )
    _check_operands("bmm", input, other, len(batch) + 2)
    return _bmm(input, other)


@abridged
def linear(input: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """``input @ weight.T + bias``."""
    input, weight, bias = autocast.lowered(input, weight, bias)
    check_alike("linear", input, weight, bias)
    shape, sizes = input._array.shape, weight._array.shape
    if bias is None or len(sizes) != 2 or bias._array.ndim > 1 or not shape:
        result = matmul(input, weight.t())
        return result if bias is None else result + bias
    fits = (*bias._array.shape, shape[-1]) == sizes
    if fits and len(shape) > 2 and not _rows_are_evenly_spaced(input):
        unmerged = unmerged_product(input, weight.t(), 0, 1, bias)
        if unmerged is not None:
            return unmerged
    rows = input if len(shape) == 2 else _as_rows(input)
    if fits and input._dtype.is_floating_point:
        result = _addmm(bias, rows, weight.t(), 1.0, 1.0)  # that was all that addmm would check
    else:
        result = addmm(bias, rows, weight.t())
    return result if len(shape) == 2 else as_own(reshaped(result, (*shape[:-1], sizes[0])))


class Methods:
    mm, bmm, mv, dot, matmul = mm, bmm, mv, dot, matmul
    addmv, addmv_ = addmv, inplace(addmv)
    baddbmm, baddbmm_ = baddbmm, inplace(baddbmm)
    addmm, addmm_ = addmm, inplace(addmm)
    __matmul__, __rmatmul__ = operator(matmul), operator(matmul, True)
