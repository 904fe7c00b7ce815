"""Ops that show a tensor's memory in another arrangement, without copying it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from ..._backends import layout
from ..._backends.layout import Geometry
from ..._backends.types import Array, Shape
from ..._core.dtypes import DType
from ..._core.history import replace_edge
from ..._core.structured import tensor_primitive, view_primitive
from ..._core.tensor import Tensor, alias, restride, wrap_dim
from ..._core.views import as_own
from ..checks import Ints, check_tensors, integers, wrap_dims
from ..spellings import accepts_axis, one_spelling
from . import rearranging
from .rearranging import (
    adjoint,
    atleast_1d,
    atleast_2d,
    atleast_3d,
    moveaxis,
    ravel,
    reshaping_inplace,
    swapaxes,
    swapdims,
)

__all__ = [
    "adjoint",
    "atleast_1d",
    "atleast_2d",
    "atleast_3d",
    "broadcast_to",
    "detach",
    "flatten",
    "moveaxis",
    "movedim",
    "permute",
    "ravel",
    "reshape",
    "squeeze",
    "swapaxes",
    "swapdims",
    "t",
    "transpose",
    "unflatten",
    "unsqueeze",
]


@tensor_primitive(views=True)
def _detach(input: Tensor) -> Tensor:
    return alias(input)


def detach(input: Tensor) -> Tensor:
    """The same memory and version counter, without history."""
    check_tensors("detach", input)
    return _detach(input)


def detach_(self: Tensor) -> Tensor:
    """Cut this tensor off from its history."""
    if self._view is not None:
        raise RuntimeError("Can't detach views in-place. Use detach() instead.")
    replace_edge(self, None)
    self._requires_grad, self._retains_grad, self._tangent = False, False, None
    return self


@tensor_primitive(views=True)
def _alias(input: Tensor) -> Tensor:
    return alias(input)


@_alias.gradient("input")
def _alias_gradient(grad: Tensor) -> Tensor:
    return grad


_alias.gradient_on_arrays()(_alias_gradient)


def whole(input: Tensor) -> Tensor:
    """A view of all of ``input``."""
    return _alias(input)


@view_primitive
def _view(input: Geometry, shape: Shape) -> Geometry:
    strides = layout.reshaped_strides(input.shape, input.strides, shape)
    if strides is None:
        raise RuntimeError(
            f"view size is not compatible with input tensor's size and stride: shape {list(shape)}"
            f" for shape {list(input.shape)} with strides {list(input.strides)}. Use .reshape(...)"
            " instead."
        )
    return Geometry(shape, strides, input.offset)


@_view.gradient("input")
def _view_gradient(grad: Tensor, input_shape: Shape) -> Tensor:
    return reshaped(grad, input_shape)


@_view.gradient_on_arrays()
def _view_on_arrays(grad: Array, input_shape: Shape) -> Array:
    return grad.reshape(input_shape)


def _infer_shape(name: str, sizes: Sequence[Any], count: int) -> Shape:
    shape = integers(name, sizes)
    if shape and min(shape) >= 0 and math.prod(shape) == count:
        return shape
    if shape.count(-1) > 1:
        raise RuntimeError(f"{name}: only one dimension can be inferred, got {list(shape)}")
    known = math.prod(shape)
    if -1 in shape and not (known or count):
        raise RuntimeError(
            f"{name}: cannot reshape tensor of 0 elements into shape {list(shape)} because the "
            "unspecified dimension size -1 can be any value and is ambiguous"
        )
    if -1 in shape and known < 0 and min(shape) == -1 and count % known == 0:
        return tuple([count // -known if size == -1 else size for size in shape])
    if known != count or (shape and min(shape) < 0):
        raise RuntimeError(f"{name}: shape '{list(shape)}' is invalid for input of size {count}")
    return shape


@tensor_primitive(views=True)
def _view_dtype(input: Tensor, dtype: DType) -> Tensor:
    shape, strides, offset = input._geometry
    old, new = input.itemsize, dtype.itemsize
    if old != new:
        lengths = [each * old for each in (*shape[-1:], *strides[:-1], offset)]
        if not shape or strides[-1] != 1 or any(length % new for length in lengths):
            raise RuntimeError(
                f"view: cannot view {input.dtype} of shape {list(shape)} and strides "
                f"{list(strides)} as {dtype}, whose elements have another size"
            )
        last, *outer, offset = (length // new for length in lengths)
        shape, strides = (*shape[:-1], last), (*outer, 1)
    return restride(input, Geometry(shape, strides, offset), dtype)


def view(
    self: Tensor,
    *shape: Ints | DType,
    size: Sequence[int] | None = None,
    dtype: DType | None = None,
) -> Tensor:
    """The same elements in another shape, where one size may be -1; or their bits as a dtype."""
    given = one_spelling("view", shape, size if dtype is None else dtype)
    if isinstance(given[0], DType) and len(given) == 1:
        return _alias(self) if given[0] is self.dtype else _view_dtype(self, given[0])
    return _view(self, _infer_shape("view", given, self._array.size))


def view_as(self: Tensor, other: Tensor) -> Tensor:
    """``view(other.shape)``."""
    return view(self, other.shape)


def reshaped(input: Tensor, shape: Shape) -> Tensor:
    """``reshape``, to a shape that is known to fit."""
    if (
        input._array.flags.c_contiguous
        or layout.reshaped_strides(*input._geometry[:2], shape) is not None
    ):
        return _view(input, shape)
    return as_own(_view(input.contiguous(), shape))


def reshape(input: Tensor, *sizes: Ints, shape: Sequence[int] | None = None) -> Tensor:
    """Like ``view``, but copies when the strides do not allow a view."""
    check_tensors("reshape", input)
    given = one_spelling("reshape", sizes, shape)
    return reshaped(input, _infer_shape("reshape", given, input._array.size))


def reshape_as(self: Tensor, other: Tensor) -> Tensor:
    """``reshape(other.shape)``."""
    return reshape(self, other.shape)


def flatten(input: Tensor, start_dim: int = 0, end_dim: int = -1) -> Tensor:
    """Merge the dimensions from ``start_dim`` to ``end_dim`` into one."""
    check_tensors("flatten", input)
    start, end = (wrap_dim("flatten", dim, input.ndim) for dim in (start_dim, end_dim))
    if start > end:
        raise RuntimeError("flatten() has invalid args: start_dim cannot come after end_dim")
    if start == end and input.ndim:
        return input
    shape = input._array.shape
    return reshaped(input, (*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :]))


def unflatten(input: Tensor, dim: int, sizes: Sequence[int]) -> Tensor:
    """Split dimension ``dim`` into several, of ``sizes``."""
    check_tensors("unflatten", input)
    dim, shape = input._dimension("unflatten", dim), input._array.shape
    if not sizes:
        raise RuntimeError("unflatten: sizes must be non-empty")
    return _view(
        input, shape[:dim] + _infer_shape("unflatten", sizes, shape[dim]) + shape[dim + 1 :]
    )


def _pick(input: Geometry, dims: Sequence[int]) -> Geometry:
    shape, strides, offset = input
    return Geometry(tuple([shape[d] for d in dims]), tuple([strides[d] for d in dims]), offset)


@view_primitive
def _squeeze(input: Geometry, dims: Shape) -> Geometry:
    return _pick(input, [d for d, size in enumerate(input.shape) if size != 1 or d not in dims])


_squeeze.gradient("input")(_view_gradient)
_squeeze.gradient_on_arrays()(_view_on_arrays)


@accepts_axis
def squeeze(input: Tensor, dim: Ints | None = None, *dims: int) -> Tensor:
    """Remove the dimensions of size one, or only those among ``dim``."""
    check_tensors("squeeze", input)
    if dim is None:
        return _squeeze(input, tuple(range(input.ndim)))
    return _squeeze(input, wrap_dims("squeeze", integers("squeeze", (dim, *dims)), input.ndim))


@view_primitive
def _unsqueeze(input: Geometry, dim: int) -> Geometry:
    shape, strides, offset = input
    stride = shape[dim] * strides[dim] if dim < len(shape) else 1
    return Geometry(
        (*shape[:dim], 1, *shape[dim:]), (*strides[:dim], stride, *strides[dim:]), offset
    )


_unsqueeze.gradient("input")(_view_gradient)
_unsqueeze.gradient_on_arrays()(_view_on_arrays)


@accepts_axis
def unsqueeze(input: Tensor, dim: int) -> Tensor:
    """Insert a dimension of size one at ``dim``."""
    check_tensors("unsqueeze", input)
    return _unsqueeze(input, wrap_dim("unsqueeze", dim, input.ndim + 1))


@view_primitive
def _permute(input: Geometry, dims: Shape) -> Geometry:
    return _pick(input, dims)


@_permute.gradient("input")
def _permute_gradient(grad: Tensor, dims: Shape) -> Tensor:
    return _permute(grad, tuple(map(dims.index, range(len(dims)))))


@_permute.gradient_on_arrays()
def _permute_on_arrays(grad: Array, dims: Shape) -> Array:
    return grad.transpose([*map(dims.index, range(len(dims)))])


def permute(input: Tensor, *order: Ints, dims: Sequence[int] | None = None) -> Tensor:
    """Reorder the dimensions: number ``i`` of the result is number ``dims[i]`` of the input."""
    check_tensors("permute", input)
    chosen = wrap_dims(
        "permute", integers("permute", one_spelling("permute", order, dims)), input.ndim
    )
    if len(chosen) != input.ndim:
        raise RuntimeError(
            f"permute: number of dimensions in the tensor input ({input.ndim}) does not match the "
            f"length of the desired ordering {list(chosen)}"
        )
    return _permute(input, chosen)


@view_primitive
def _transpose(input: Geometry, dim0: int, dim1: int) -> Geometry:
    return _pick(
        input, [dim1 if d == dim0 else dim0 if d == dim1 else d for d in range(len(input.shape))]
    )


@_transpose.gradient("input")
def _transpose_gradient(grad: Tensor, dim0: int, dim1: int) -> Tensor:
    return _transpose(grad, dim0, dim1)


@_transpose.gradient_on_arrays(takes_products=True)
def _transpose_on_arrays(grad: Array, dim0: int, dim1: int) -> Array:
    return grad if dim0 == dim1 else grad.swapaxes(dim0, dim1)


def transpose(input: Tensor, dim0: int, dim1: int) -> Tensor:
    """Swap two dimensions."""
    check_tensors("transpose", input)
    ndim = input.ndim
    return _transpose(input, wrap_dim("transpose", dim0, ndim), wrap_dim("transpose", dim1, ndim))


def t(input: Tensor) -> Tensor:
    """The transpose of a matrix. Vectors and 0-d tensors stay as they are."""
    check_tensors("t", input)
    ndim = input._array.ndim
    if ndim > 2:
        raise RuntimeError(f"t() expects a tensor with <= 2 dimensions, but self is {ndim}D")
    return _transpose(input, 0, ndim // 2)


def movedim(input: Tensor, source: Ints, destination: Ints) -> Tensor:
    """Move the dimensions ``source`` to ``destination``; the others keep their order."""
    check_tensors("movedim", input)
    moved, places = (wrap_dims("movedim", dims, input.ndim) for dims in (source, destination))
    if len(moved) != len(places):
        raise RuntimeError(
            f"movedim: source {list(moved)} should contain the same number of dims as destination"
            f" {list(places)}"
        )
    rest = iter([dim for dim in range(input.ndim) if dim not in moved])
    return _permute(
        input,
        tuple([moved[places.index(d)] if d in places else next(rest) for d in range(input.ndim)]),
    )


@view_primitive
def _expand(input: Geometry, shape: Shape) -> Geometry:
    return Geometry(
        shape, layout.broadcast_strides(input.shape, input.strides, shape), input.offset
    )


@_expand.gradient("input")
def _expand_gradient(grad: Tensor, input_shape: Shape) -> Tensor:
    return grad.sum_to_size(input_shape)


_expand.gradient_on_arrays()(_alias_gradient)  # the engine undoes broadcasting


def expand(self: Tensor, *sizes: Ints, size: Sequence[int] | None = None) -> Tensor:
    """Repeat dimensions of size one, and add leading ones, without copying. -1 keeps a size."""
    wanted, shape = integers("expand", one_spelling("expand", sizes, size)), self._array.shape
    kept = (-1,) * (len(wanted) - len(shape)) + shape
    target = tuple([old if new == -1 else new for new, old in zip(wanted, kept, strict=False)])
    if not layout.broadcasts_to(shape, target) or (target and min(target) < 0):
        raise RuntimeError(
            "expand: The expanded size of the tensor must match the existing size at each "
            f"non-singleton dimension. Target sizes: {list(wanted)}. Tensor sizes: {list(shape)}"
        )
    return _expand(self, target)


def expand_as(self: Tensor, other: Tensor) -> Tensor:
    """``expand(other.shape)``."""
    return expand(self, other.shape)


def broadcast_to(input: Tensor, *sizes: Ints, size: Sequence[int] | None = None) -> Tensor:
    """``input.expand(size)``."""
    check_tensors("broadcast_to", input)
    return expand(input, *sizes, size=size)


class Methods(rearranging.Methods):
    detach, detach_, _alias = detach, detach_, whole
    view, view_as, reshape, reshape_as = view, view_as, reshape, reshape_as
    flatten, unflatten, squeeze, unsqueeze = flatten, unflatten, squeeze, unsqueeze
    permute, transpose, t, movedim = permute, transpose, t, movedim
    expand, expand_as, broadcast_to = expand, expand_as, broadcast_to
    squeeze_, unsqueeze_ = reshaping_inplace(squeeze), reshaping_inplace(unsqueeze)
    transpose_, t_ = reshaping_inplace(transpose), reshaping_inplace(t)

    @property
    def T(self: Any) -> Tensor:
        """The tensor with its dimensions in reverse order."""
        return _permute(self, tuple(reversed(range(self.ndim))))

    @property
    def mT(self: Any) -> Tensor:
        """The tensor with its last two dimensions swapped."""
        ndim = self._array.ndim
        if ndim == 1:
            raise RuntimeError(
                "tensor.mT is only supported on matrices or batches of matrices. Got 1-D tensor."
            )
        return _transpose(self, ndim - 2, ndim - 1) if ndim else _alias(self)
