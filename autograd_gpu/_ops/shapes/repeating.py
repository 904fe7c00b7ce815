"""Repeating elements: as views, by broadcasting, or as copies."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Sequence

from ..._backends import layout
from ..._core.size import Size
from ..._core.tensor import Tensor, wrap_dim
from ...autograd._abridging import abridged
from ..checks import Ints, check_alike, check_indices, check_tensors, integers, new_shape
from ..declare import returns_own
from ..indexing.assertions import require
from ..spellings import accepts_axis, one_spelling
from ..tensors.formats import contiguous_format

__all__ = ["broadcast_shapes", "broadcast_tensors", "meshgrid", "repeat_interleave", "tile"]


def broadcast_shapes(*shapes: Ints) -> Size:
    """The shape to which tensors of the given shapes broadcast."""
    name = "broadcast_shapes"
    return Size(layout.broadcast_shapes(name, [new_shape(name, (each,)) for each in shapes]))


def broadcast_tensors(*tensors: Tensor) -> tuple[Tensor, ...]:
    """Views of the tensors, all expanded to one shape."""
    check_tensors("broadcast_tensors", *tensors)
    shape = layout.broadcast_shapes("broadcast_tensors", [each._array.shape for each in tensors])
    return tuple([each if each.shape == shape else each.expand(shape) for each in tensors])


def meshgrid(
    *tensors: Tensor | Sequence[Tensor], indexing: str | None = None
) -> tuple[Tensor, ...]:
    """Views that repeat each vector along the dimensions of all the others.

    With ``indexing="ij"`` vector ``k`` runs along dimension ``k``; "xy" swaps the first two.
    """
    vectors = [each for item in tensors for each in ([item] if isinstance(item, Tensor) else item)]
    if not vectors:
        raise RuntimeError("meshgrid expects a non-empty list of tensors")
    check_alike("meshgrid", *vectors)
    if any(each.ndim > 1 for each in vectors):
        shapes = [list(each.shape) for each in vectors]
        raise RuntimeError(f"meshgrid: Expected 0D or 1D tensors, but got the shapes {shapes}")
    if indexing is None:
        warnings.warn("meshgrid: pass the indexing argument; 'ij' is assumed", stacklevel=2)
    elif indexing not in ("ij", "xy"):
        raise RuntimeError(f'meshgrid: indexing must be one of "xy" or "ij", not {indexing!r}')
    dims = list(range(len(vectors)))
    if indexing == "xy":
        dims[:2] = reversed(dims[:2])
    shape = [vectors[dim].numel() for dim in dims]
    return tuple(
        vector.view([size if dim == own else 1 for dim, size in enumerate(shape)]).expand(shape)
        for vector, own in zip(vectors, dims, strict=True)
    )


@abridged
@returns_own
def repeat(self: Tensor, *counts: Ints, repeats: Sequence[int] | None = None) -> Tensor:
    """Copies of the whole tensor side by side: ``repeats[d]`` of them along dimension ``d``."""
    times = new_shape("repeat", one_spelling("repeat", counts, repeats))
    if len(times) < self.ndim:
        raise RuntimeError(
            "repeat: Number of dimensions of repeat dims can not be smaller than number of "
            f"dimensions of tensor: got {list(times)} for shape {list(self.shape)}"
        )
    pairs = list(zip(times, (1,) * (len(times) - self.ndim) + self.shape, strict=True))
    single = self.view([each for _, size in pairs for each in (1, size)])
    copies = single.expand([each for pair in pairs for each in pair])
    return copies.clone(memory_format=contiguous_format).view([a * b for a, b in pairs])


@returns_own
def tile(input: Tensor, *counts: Ints, dims: Sequence[int] | None = None) -> Tensor:
    """Like ``Tensor.repeat``, but leading dimensions that ``dims`` leaves out are kept once."""
    check_tensors("tile", input)
    times = integers("tile", one_spelling("tile", counts, dims))
    return repeat(input, (1,) * (input.ndim - len(times)) + times)


def _check_output_size(output_size: int | None, total: int) -> None:
    if output_size not in (None, total):
        raise RuntimeError(
            f"repeat_interleave: Invalid output_size, expected {total} but got {output_size}"
        )


def _repeated_positions(repeats: Tensor, output_size: int | None) -> Tensor:
    """Each position ``i``, ``repeats[i]`` times."""
    check_indices("repeat_interleave", repeats)
    if repeats.ndim != 1:
        raise RuntimeError(
            f"repeat_interleave: repeats must be a 0-dim or 1-dim tensor, not {repeats.ndim}-dim"
        )
    require(repeats >= 0, "repeat_interleave: repeats can not be negative")
    total = repeats.sum()
    if output_size is None:
        output_size = int(total)
    else:
        require(total == output_size, "repeat_interleave: output_size is not the sum of repeats")
    # An element's position is the number of runs that have ended before it.
    ends = repeats.cumsum(0).clamp(0, output_size)
    ended = repeats.new_zeros(output_size + 1).scatter_add_(0, ends, repeats.new_ones(len(ends)))
    return ended[:-1].cumsum(0, dtype=repeats.dtype)


@accepts_axis
@returns_own
def repeat_interleave(
    input: Tensor,
    repeats: Tensor | int | None = None,
    dim: int | None = None,
    *,
    output_size: int | None = None,
) -> Tensor:
    """Repeat each entry along ``dim``, or each element, ``repeats`` times in a row.

    Given only a tensor of counts, repeat its positions. With counts on CUDA this waits for the
    GPU, unless ``output_size`` gives their sum.

    >>> torch.tensor([4, 5]).repeat_interleave(torch.tensor([1, 2]))
    tensor([4, 5, 5])
    """
    check_tensors("repeat_interleave", input)
    if repeats is None:
        return _repeated_positions(input, output_size)
    if dim is None:
        input, dim = input.flatten(), 0
    dim = wrap_dim("repeat_interleave", dim, input.ndim)
    size = input.size(dim)
    if isinstance(repeats, Tensor):
        if repeats.ndim == 1 and len(repeats) not in (1, size):
            raise RuntimeError(
                "repeat_interleave: repeats must have the same size as input along dim, but got "
                f"{len(repeats)} and {size}"
            )
        counts = repeats.expand(size) if repeats.ndim < 2 else repeats
        return input.index_select(dim, _repeated_positions(counts, output_size))
    if operator.index(repeats) < 0:
        raise RuntimeError(f"repeat_interleave: Repeats must be non-negative, got {repeats}")
    _check_output_size(output_size, size * repeats)
    shape = (*input.shape[: dim + 1], repeats, *input.shape[dim + 1 :])
    copies = input.unsqueeze(dim + 1).expand(shape).clone(memory_format=contiguous_format)
    return copies.flatten(dim, dim + 1)


class Methods:
    repeat, repeat_interleave, tile = repeat, repeat_interleave, tile
