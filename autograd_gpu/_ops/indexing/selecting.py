"""Reading and writing whole slices by index, single elements by position, and by a mask."""

from __future__ import annotations

from ..._backends.cpu import indexing as on_cpu
from ..._backends.cuda import indexing as on_cuda
from ..._backends.layout import broadcast_shapes
from ..._backends.types import Number, Shape
from ..._core import autocast
from ..._core.dtypes import bool_, int64
from ..._core.history import is_differentiated
from ..._core.promotion import Operand
from ..._core.structured import primitive
from ..._core.tensor import Tensor, wrap_dim
from ..checks import check_alike, check_fill_value, check_indices, check_tensors
from ..declare import returns_own
from ..shapes.repeating import broadcast_tensors
from ..spellings import accepts_axis
from . import gathering
from .assertions import require

__all__ = [
    "index_add",
    "index_copy",
    "index_fill",
    "index_select",
    "masked_scatter",
    "masked_select",
    "take",
    "take_along_dim",
]

_index_select = primitive(cuda=on_cuda.index_select)(on_cpu.index_select)


@_index_select.gradient("input")
def _index_select_gradient(grad: Tensor, input_shape: Shape, dim: int, index: Tensor) -> Tensor:
    return _write_slices("index_select", grad.new_zeros(input_shape), dim, index, grad, True)


def _as_vector(name: str, index: Tensor) -> Tensor:
    check_indices(name, index)
    if index.ndim > 1:
        raise IndexError(f"{name}(): Index is supposed to be a vector, not {list(index.shape)}")
    return index.flatten()


@accepts_axis
@returns_own
def index_select(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """The entries along ``dim`` that the vector ``index`` lists."""
    check_tensors("index_select", input)
    dim, index = wrap_dim("index_select", dim, input.ndim), _as_vector("index_select", index)
    if input.ndim:
        return _index_select(input, dim, index)
    if len(index) != 1:
        raise RuntimeError(
            f"index_select(): Index to scalar can have only 1 value, not {len(index)}"
        )
    return _index_select(input.flatten(), dim, index).view(())


def _write_slices(
    name: str, target: Tensor, dim: int, index: Tensor, source: Tensor, accumulate: bool
) -> Tensor:
    dim, index = wrap_dim(name, dim, target.ndim), _as_vector(name, index)
    source = autocast.to_write(target, source)
    check_alike(name, target, source)
    into, source = (each if each.ndim else each.unsqueeze(0) for each in (target, source))
    shape = (*into.shape[:dim], len(index), *into.shape[dim + 1 :])
    if source.shape != shape:
        raise RuntimeError(
            f"{name}(): source must have the shape {list(shape)}, to match self and the number of "
            f"indices, but has {list(source.shape)}"
        )
    spread = index.view(len(index), *[1] * (into.ndim - dim - 1)).expand(shape)
    gathering.scatter_at(name, into, dim, spread, source, accumulate)
    return target


def index_add_(
    self: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1
) -> Tensor:
    """The in-place form of ``index_add``."""
    if alpha != 1:
        source = source * source.new_full((), alpha)
    return _write_slices("index_add", self, dim, index, source, True)


def index_add(
    input: Tensor, dim: int, index: Tensor, source: Tensor, *, alpha: Number = 1
) -> Tensor:
    """A copy of ``input`` with ``alpha * source`` added where ``index_select`` would read."""
    check_tensors("index_add", input)
    return index_add_(input.clone(), dim, index, source, alpha=alpha)


def index_copy_(self: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """The in-place form of ``index_copy``."""
    return _write_slices("index_copy", self, dim, index, source, False)


def index_copy(input: Tensor, dim: int, index: Tensor, source: Tensor) -> Tensor:
    """A copy of ``input`` with ``source`` written where ``index_select`` would read."""
    input, source = autocast.promoted(input, source, on_cpu=True)
    check_tensors("index_copy", input)
    return index_copy_(input.clone(), dim, index, source)


def index_fill_(self: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    """The in-place form of ``index_fill``."""
    dim, index = wrap_dim("index_fill", dim, self.ndim), _as_vector("index_fill", index)
    if self.ndim and isinstance(value, int | float) and not is_differentiated(self):
        check_fill_value("index_fill", value, self._dtype)
        gathering.put_at(self, dim, [index], self.new_full((), value), False)
        return self
    # Through a mask, so that an index that repeats counts once in the gradient of `value`.
    mask = self.new_zeros(self.shape[dim : dim + 1] or 1, dtype=bool_)
    gathering.put_at(mask, 0, [index], mask.new_ones(()), False)
    shape = [size if axis == dim else 1 for axis, size in enumerate(self.shape)]
    return self.masked_fill_(mask.view(shape), value)


def index_fill(input: Tensor, dim: int, index: Tensor, value: Operand) -> Tensor:
    """A copy of ``input`` with ``value`` in the entries along ``dim`` that ``index`` lists."""
    check_tensors("index_fill", input)
    return index_fill_(input.clone(), dim, index, value)


def _check_long(name: str, index: Tensor) -> None:
    check_tensors(name, index)
    if index.dtype is not int64:
        raise RuntimeError(f"{name}(): Expected a long tensor for index, but got {index.dtype}")


def take(input: Tensor, index: Tensor) -> Tensor:
    """The elements at the positions ``index`` of the flattened ``input``."""
    check_tensors("take", input)
    _check_long("take", index)
    return gathering.index(input.flatten(), 0, [index])


@accepts_axis
def take_along_dim(input: Tensor, indices: Tensor, dim: int | None = None) -> Tensor:
    """Like ``gather``, but the other dimensions broadcast. Without ``dim``, both are flattened."""
    check_tensors("take_along_dim", input)
    _check_long("take_along_dim", indices)
    if dim is None:
        return input.flatten().gather(0, indices.flatten())
    if input.ndim != indices.ndim:
        raise RuntimeError(
            "take_along_dim(): input and indices should have the same number of dimensions, but "
            f"got {input.ndim} and {indices.ndim}"
        )
    dim = input._dimension("take_along_dim", dim)
    others = [(*each.shape[:dim], 1, *each.shape[dim + 1 :]) for each in (input, indices)]
    common = broadcast_shapes("take_along_dim", others)
    shape = (*common[:dim], -1, *common[dim + 1 :])
    size = input.shape[dim]
    from_start = indices.where((indices >= 0) | (indices < -size), indices + size)
    return input.expand(shape).gather(dim, from_start.expand(shape))


def _check_mask(name: str, input: Tensor, mask: Tensor) -> None:
    check_tensors(name, input, mask)
    if mask.dtype is not bool_:
        raise RuntimeError(f"{name}: expected BoolTensor for mask, but got {mask.dtype}")


def masked_select(input: Tensor, mask: Tensor) -> Tensor:
    """A vector of the elements where ``mask`` is true. On CUDA this waits for the GPU."""
    _check_mask("masked_select", input, mask)
    input, mask = broadcast_tensors(input, mask)
    return _index_select(input.flatten(), 0, gathering.flat_nonzero(mask))


def _masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    source = autocast.to_write(input, source)
    check_alike("masked_scatter", input, source)
    used, count = mask.flatten().cumsum(0), source.numel()
    require(
        used[-1:] <= count, "masked_scatter: Number of elements of source < number of ones in mask"
    )
    values = source.flatten() if count else source.sum(dtype=source.dtype).flatten()
    picked = _index_select(values, 0, (used - 1).clamp(0, len(values) - 1))
    return picked.view(mask.shape).where(mask, input)


def masked_scatter(input: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """A copy of ``input`` with the elements of ``source``, in order, where ``mask`` is true."""
    _check_mask("masked_scatter", input, mask)
    input, mask = broadcast_tensors(input, mask)
    return _masked_scatter(input, mask, source)


def masked_scatter_(self: Tensor, mask: Tensor, source: Tensor) -> Tensor:
    """The in-place form of ``masked_scatter``."""
    _check_mask("masked_scatter", self, mask)
    return self.copy_(_masked_scatter(self, mask.expand(self.shape), source))


class Methods:
    index_select, masked_select = index_select, masked_select
    take, take_along_dim = take, take_along_dim
    index_add, index_add_ = index_add, index_add_
    index_copy, index_copy_ = index_copy, index_copy_
    index_fill, index_fill_ = index_fill, index_fill_
    masked_scatter, masked_scatter_ = masked_scatter, masked_scatter_
