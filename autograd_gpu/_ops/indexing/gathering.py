"""Reading and writing at places that a tensor of indices gives."""

from __future__ import annotations

from typing import Literal, overload

from ..._backends.cpu import indexing as on_cpu
from ..._backends.cuda import compaction, scattering
from ..._backends.cuda import indexing as on_cuda
from ..._backends.layout import broadcast_shapes, broadcasts_to
from ..._backends.types import Number, Shape
from ..._core import autocast
from ..._core.promotion import Operand
from ..._core.structured import inplace_primitive, primitive
from ..._core.tensor import Tensor, wrap_dim
from ..checks import check_alike, check_indices, check_tensors
from ..declare import inplace, returns_own
from ..shapes.joining import stack
from ..spellings import accepts_axis
from .reducing import reduced

__all__ = ["argwhere", "gather", "nonzero", "scatter", "scatter_add", "scatter_reduce"]


_gather = primitive(cuda=on_cuda.gather)(on_cpu.gather)
_scatter_ = inplace_primitive(cuda=scattering.scatter_)(on_cpu.scatter_)
index = primitive(cuda=on_cuda.index)(on_cpu.index)
_index_put_ = inplace_primitive(cuda=scattering.index_put_)(on_cpu.index_put_)
flat_nonzero = primitive(cuda=compaction.flat_nonzero)(on_cpu.flat_nonzero)


def scatter_at(
    name: str, target: Tensor, dim: int, index: Tensor, src: Tensor, accumulate: bool
) -> Tensor:
    """Write or add ``src``, of the shape of ``index``. Errors speak of the op ``name``."""
    return _scatter_(target, dim, index, src, accumulate, name)


@_gather.gradient("input")
def _gather_gradient(grad: Tensor, input_shape: Shape, dim: int, index: Tensor) -> Tensor:
    may_repeat = index._array.shape[dim] > 1  # adding would widen all the zeros of a half type
    return scatter_at("gather", grad.new_zeros(input_shape), dim, index, grad, may_repeat)


@_scatter_.gradient("input")
def _scatter_input_gradient(grad: Tensor, dim: int, index: Tensor, accumulate: bool) -> Tensor:
    if accumulate:
        return grad
    zeros = grad.new_zeros(()).expand(index.shape)
    return scatter_at("scatter", grad.clone(), dim, index, zeros, False)


@_scatter_.gradient("src")
def _scatter_src_gradient(grad: Tensor, dim: int, index: Tensor) -> Tensor:
    return _gather(grad, dim, index)


def _lined_up(name: str, input: Tensor, dim: int, index: Tensor) -> tuple[Tensor, int, Tensor]:
    """Check an index for ``gather`` or ``scatter``, and give 0-d tensors a dimension."""
    dim = wrap_dim(name, dim, input.ndim)
    if index.numel():
        check_indices(name, index)
    input, index = (each if each.ndim else each.unsqueeze(0) for each in (input, index))
    if not index.numel():
        return input, dim, index.long().reshape((0,) * input.ndim)
    if index.ndim != input.ndim or any(
        d != dim and index.shape[d] > input.shape[d] for d in range(input.ndim)
    ):
        raise RuntimeError(
            f"{name}: Expected index {list(index.shape)} to have as many dimensions as self "
            f"{list(input.shape)}, and to be no larger apart from dimension {dim}"
        )
    return input, dim, index


@accepts_axis
@returns_own
def gather(input: Tensor, dim: int, index: Tensor) -> Tensor:
    """Pick along ``dim``: for a matrix and ``dim=1``, ``out[i, j] = input[i, index[i, j]]``."""
    check_tensors("gather", input)
    result = _gather(*_lined_up("gather", input, dim, index))
    return result if result.shape == index.shape else result.view(index.shape)


def _scatter_arguments(
    name: str, target: Tensor, dim: int, index: Tensor, src: Operand
) -> tuple[Tensor, int, Tensor, Tensor]:
    """Like ``_lined_up``, and the part of ``src`` that has the shape of the index."""
    lined_up, dim, index = _lined_up(name, target, dim, index)
    if not isinstance(src, Tensor):
        src = target.new_full((), src).expand(index.shape)
    src = autocast.to_write(target, src)
    check_alike(name, target, src)
    src = src if src.ndim else src.unsqueeze(0)
    if src.shape != index.shape:
        if not index.numel():
            src = src.flatten()[:0].view(index.shape)
        elif src.ndim != index.ndim or any(
            a > b for a, b in zip(index.shape, src.shape, strict=True)
        ):
            raise RuntimeError(
                f"{name}: Expected index {list(index.shape)} to be no larger than src"
                f" {list(src.shape)}"
            )
        src = src[tuple(map(slice, index.shape))]
    return lined_up, dim, index, src


def scatter_(
    self: Tensor,
    dim: int,
    index: Tensor,
    src: Operand | None = None,
    *,
    value: Number | None = None,
    reduce: str | None = None,
) -> Tensor:
    """The in-place form of ``scatter``."""
    given = value if src is None else src
    if given is None or (src is not None and value is not None):
        raise TypeError("scatter() takes either src or value")
    if reduce not in (None, "add", "multiply"):
        raise RuntimeError(
            f"scatter: reduce argument must be either add or multiply, not {reduce!r}"
        )
    if reduce == "multiply":
        return _scatter_reduce_(self, dim, index, given, "prod")
    scatter_at("scatter", *_scatter_arguments("scatter", self, dim, index, given), reduce == "add")
    return self


def scatter(
    input: Tensor,
    dim: int,
    index: Tensor,
    src: Operand | None = None,
    *,
    value: Number | None = None,
    reduce: str | None = None,
) -> Tensor:
    """A copy of ``input`` with ``src``, or the number ``value``, put where ``gather`` would read.

    ``reduce`` may be "add" or "multiply", to combine it with what is there.
    """
    check_tensors("scatter", input)
    return scatter_(input.clone(), dim, index, src, value=value, reduce=reduce)


def scatter_add_(self: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """The in-place form of ``scatter_add``."""
    scatter_at("scatter_add", *_scatter_arguments("scatter_add", self, dim, index, src), True)
    return self


@returns_own
def scatter_reduce(
    input: Tensor, dim: int, index: Tensor, src: Operand, reduce: str, *, include_self: bool = True
) -> Tensor:
    """Like ``scatter``, reducing what is sent to a place: "sum", "prod", "mean", "amax", "amin".

    The value of ``input`` there takes part if ``include_self`` is set. Other places keep theirs.

    >>> torch.zeros(2).scatter_reduce(0, torch.tensor([1, 1]), torch.tensor([3.0, 5.0]), "amax")
    tensor([0., 5.])
    """
    check_tensors("scatter_reduce", input)
    result = reduced(
        *_scatter_arguments("scatter_reduce", input, dim, index, src), reduce, include_self
    )
    return result if input.ndim else result.view(())


_scatter_reduce_ = inplace(scatter_reduce)


def scatter_add(input: Tensor, dim: int, index: Tensor, src: Tensor) -> Tensor:
    """A copy of ``input`` with ``src`` added where ``gather`` would read."""
    input, src = autocast.promoted(input, src)
    check_tensors("scatter_add", input)
    return scatter_add_(input.clone(), dim, index, src)


@index.gradient("input")
def _index_gradient(grad: Tensor, input_shape: Shape, dim: int, indices: list[Tensor]) -> Tensor:
    return _index_put_(grad.new_zeros(input_shape), dim, indices, grad, True)


@_index_put_.gradient("input")
def _index_put_input_gradient(
    grad: Tensor, dim: int, indices: list[Tensor], accumulate: bool
) -> Tensor:
    return (
        grad if accumulate else _index_put_(grad.clone(), dim, indices, grad.new_zeros(()), False)
    )


@_index_put_.gradient("values")
def _index_put_values_gradient(grad: Tensor, dim: int, indices: list[Tensor]) -> Tensor:
    return index(grad, dim, indices)


def indexed_shape(input: Tensor, dim: int, indices: list[Tensor]) -> Shape:
    shapes = [each._array.shape for each in indices]
    try:
        common = broadcast_shapes("index", shapes)
    except RuntimeError:
        raise IndexError(
            "shape mismatch: indexing tensors could not be broadcast together with shapes "
            + ", ".join(str(list(shape)) for shape in shapes)
        ) from None
    return (*input.shape[:dim], *common, *input.shape[dim + len(indices) :])


def put_at(
    input: Tensor, dim: int, indices: list[Tensor], values: Tensor, accumulate: bool
) -> None:
    """Write or add ``values`` to the places that ``index`` would read."""
    shape = indexed_shape(input, dim, indices)
    if not broadcasts_to(values._array.shape, shape):
        raise RuntimeError(
            f"shape mismatch: value tensor of shape {list(values.shape)} cannot be broadcast to "
            f"indexing result of shape {list(shape)}"
        )
    values = (
        autocast.to_write(input, values)
        if values.ndim
        else values.to(input.device, input.dtype, non_blocking=True)
    )
    check_alike("index_put", input, values)
    _index_put_(input, dim, indices, values, accumulate)


@overload
def nonzero(input: Tensor, *, as_tuple: Literal[False] = False) -> Tensor: ...
@overload
def nonzero(input: Tensor, *, as_tuple: Literal[True]) -> tuple[Tensor, ...]: ...
def nonzero(input: Tensor, *, as_tuple: bool = False) -> Tensor | tuple[Tensor, ...]:
    """The indices of the non-zero elements: one row each, or one tensor per dimension.

    On CUDA this waits for the GPU, since the shape of the result depends on the values.
    """
    check_tensors("nonzero", input)
    rest, columns = flat_nonzero(input), []
    for size in reversed(input.shape[1:]):
        columns.append(rest % size)
        rest = rest // size
    coordinates = (rest, *reversed(columns))
    if as_tuple:
        return coordinates
    return stack(coordinates, 1) if input.ndim else rest.new_empty(len(rest), 0)


def argwhere(input: Tensor) -> Tensor:
    """NumPy's name for ``nonzero``."""
    return nonzero(input)


class Methods:
    argwhere, scatter_reduce, scatter_reduce_ = argwhere, scatter_reduce, _scatter_reduce_
    gather = gather
    nonzero = nonzero
    scatter, scatter_, scatter_add, scatter_add_ = scatter, scatter_, scatter_add, scatter_add_
