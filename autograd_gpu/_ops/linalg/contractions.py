"""Products of tensors other than the matrix product."""

from __future__ import annotations

import math
from collections.abc import Sequence

from ..._backends.layout import broadcast_shapes
from ..._core import autocast
from ..._core.tensor import Tensor, wrap_dim
from ..checks import Ints, check_alike, check_tensors, wrap_dims
from ..declare import returns_own
from ..shapes.joining import stack
from ..spellings import accepts_axis
from .einsum import einsum
from .matmul import linear, mm
from .unmerged import unmerged_product

__all__ = [
    "cross",
    "einsum",
    "inner",
    "kron",
    "outer",
    "tensordot",
    "trace",
]


def outer(input: Tensor, vec2: Tensor) -> Tensor:
    """The matrix of the products of each element of one vector with each of another."""
    check_tensors("outer", input, vec2)
    if input.ndim != 1 or vec2.ndim != 1:
        raise RuntimeError(
            f"outer: Expected 1-D arguments, but got {input.ndim}-D and {vec2.ndim}-D"
        )
    return input.unsqueeze(1) * vec2


def _paired_dims(dims: int | Tensor | Sequence[Ints], a: Tensor, b: Tensor) -> Sequence[Ints]:
    if isinstance(dims, Tensor):
        dims = int(dims) if dims.numel() == 1 else dims.tolist()
    if isinstance(dims, Sequence):
        return dims
    if not 0 <= dims <= min(a.ndim, b.ndim):
        raise RuntimeError(
            f"tensordot expects dims >= 0 and at most {min(a.ndim, b.ndim)}, but got dims={dims}"
        )
    return range(-dims, 0), range(dims)


@returns_own
def tensordot(a: Tensor, b: Tensor, dims: int | Tensor | Sequence[Ints] = 2) -> Tensor:
    """Sum the products over the last ``dims`` dimensions of ``a`` and the first of ``b``.

    ``dims`` may also be two lists that pair the dimensions.
    """
    a, b = autocast.lowered(a, b)
    check_alike("tensordot", a, b)
    left, right = _paired_dims(dims, a, b)
    left, right = wrap_dims("tensordot", left, a.ndim), wrap_dims("tensordot", right, b.ndim)
    if len(left) != len(right):
        raise RuntimeError(f"tensordot: both dimension lists should have same length: {dims}")
    for i, j in zip(left, right, strict=True):
        if a.shape[i] == 1 != b.shape[j]:
            b = b.sum(j, keepdim=True, dtype=b.dtype)
        elif b.shape[j] == 1 != a.shape[i]:
            a = a.sum(i, keepdim=True, dtype=a.dtype)
        elif a.shape[i] != b.shape[j]:
            raise RuntimeError(
                f"tensordot: contracted dimensions need to match, but first has size {a.shape[i]} "
                f"in dim {i} and second has size {b.shape[j]} in dim {j}"
            )
    rows = [dim for dim in range(a.ndim) if dim not in left]
    columns = [dim for dim in range(b.ndim) if dim not in right]
    height, width = [a.shape[dim] for dim in rows], [b.shape[dim] for dim in columns]
    depth = math.prod([a.shape[dim] for dim in left])
    a, b = a.permute([*rows, *left]), b.permute([*right, *columns])
    if (result := unmerged_product(a, b, 0, len(left))) is not None:
        return result
    a, b = a.reshape(math.prod(height), depth), b.reshape(depth, math.prod(width))
    return mm(a, b).view([*height, *width])


@returns_own
def inner(input: Tensor, other: Tensor) -> Tensor:
    """Sum the products over the last dimension of each tensor."""
    check_tensors("inner", input, other)
    if not input.ndim or not other.ndim:
        return input * other
    if input.shape[-1] != other.shape[-1]:
        raise RuntimeError(
            "inner() the last dimension must match on both input tensors but got shapes "
            f"{list(input.shape)} and {list(other.shape)}"
        )
    return tensordot(input, other, ([-1], [-1]))


@returns_own
def bilinear(input1: Tensor, input2: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """``input1 @ weight[k] @ input2 + bias[k]`` for each output feature ``k``."""
    check_tensors("bilinear", input1, input2, weight)
    if weight.ndim != 3:
        raise RuntimeError(f"bilinear: expected a 3D weight, but got {list(weight.shape)}")
    outputs, first, second = weight.shape
    if (input1.shape, input2.shape) != ((*input1.shape[:-1], first), (*input1.shape[:-1], second)):
        raise RuntimeError(
            f"bilinear: expected inputs (..., {first}) and (..., {second}), but got "
            f"{list(input1.shape)} and {list(input2.shape)}"
        )
    if bias is not None and bias.shape != weight.shape[:1]:
        raise RuntimeError(f"bilinear: expected a bias [{outputs}], got {list(bias.shape)}")
    input1, input2, weight, bias = autocast.lowered(input1, input2, weight, bias)
    check_alike("bilinear", input1, input2, weight, bias)
    if outputs >= second:  # whichever order holds less between its two products
        products = input1.unsqueeze(-1) * input2.unsqueeze(-2)
        return linear(products.flatten(-2), weight.flatten(1), bias)
    halves = linear(input2, weight.flatten(0, 1)).unflatten(-1, (outputs, first))
    result: Tensor = (halves @ input1.unsqueeze(-1)).squeeze(-1)
    return result if bias is None else result.add(bias)


@returns_own
def kron(input: Tensor, other: Tensor) -> Tensor:
    """The Kronecker product: a block ``other`` times each element of ``input``."""
    check_tensors("kron", input, other)
    ndim = max(input.ndim, other.ndim)
    blocks, block = ([1] * (ndim - each.ndim) + list(each.shape) for each in (input, other))
    left = input.reshape([each for size in blocks for each in (size, 1)])
    right = other.reshape([each for size in block for each in (1, size)])
    return (left * right).reshape([m * n for m, n in zip(blocks, block, strict=True)])


def trace(input: Tensor) -> Tensor:
    """The sum of a matrix's diagonal."""
    check_tensors("trace", input)
    if input.ndim != 2:
        raise RuntimeError(f"trace: expected a matrix, but got tensor with dim {input.ndim}")
    diagonal: Tensor = autocast.widened(input.diagonal(), on_cpu=True)[0]
    return diagonal.sum()


@accepts_axis
def linalg_cross(input: Tensor, other: Tensor, *, dim: int = -1) -> Tensor:
    """The cross products of the 3-vectors along ``dim``. The other dimensions broadcast."""
    check_alike("linalg.cross", input, other)
    if input.ndim != other.ndim:
        raise RuntimeError(
            "linalg.cross: inputs must have the same number of dimensions. Got "
            f"{input.ndim} and {other.ndim}"
        )
    dim = wrap_dim("linalg.cross", dim, input.ndim)
    if not input.ndim or input.shape[dim] != 3 or other.shape[dim] != 3:
        raise RuntimeError(
            f"linalg.cross: inputs dimension {dim} must have length 3. Got shapes "
            f"{list(input.shape)} and {list(other.shape)}"
        )
    broadcast_shapes("linalg.cross", [input._array.shape, other._array.shape])
    (x, y, z), (u, v, w) = input.unbind(dim), other.unbind(dim)
    return stack([y * w - z * v, z * u - x * w, x * v - y * u], dim)


@accepts_axis
def cross(input: Tensor, other: Tensor, dim: int | None = None) -> Tensor:
    """``linalg.cross``, by default along the first dimension of size 3."""
    input, other = autocast.promoted(input, other)
    check_tensors("cross", input)
    if dim is None and 3 not in input.shape:
        raise RuntimeError(f"cross: no dimension of size 3 in input of shape {list(input.shape)}")
    return linalg_cross(input, other, dim=input.shape.index(3) if dim is None else dim)


class Methods:
    outer, inner, kron, trace, cross = outer, inner, kron, trace, cross
