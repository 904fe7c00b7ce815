"""Tensors in a file. Those whose memory overlaps share one entry, and so stay tied."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._backends import layout
from .._backends.cpu import arrays
from .._backends.layout import Geometry
from .._backends.types import Array
from .._core import dtypes
from .._core.tensor import Tensor
from .._ops.tensors.creation import empty_strided
from ..nn.parameter import Parameter
from ._files import Unreadable, counts
from ._placement import Place, view_of
from ._safetensors import Blob, Reader


class _Extent(NamedTuple):
    """The addresses that a tensor reaches."""

    device: int
    start: int
    end: int
    number: int


def _overlapping(tensors: Sequence[Tensor]) -> Iterator[list[_Extent]]:
    """Group the tensors whose ranges of addresses meet."""
    extents = []
    for number, tensor in enumerate(tensors):
        start, size = (
            tensor.data_ptr(),
            layout.span(tensor.shape, tensor.stride()) * tensor.itemsize,
        )
        extent = _Extent(tensor.get_device(), start, start + size, number)
        if size:
            extents.append(extent)
        else:
            yield [extent]
    group: list[_Extent] = []
    reach = 0
    for extent in sorted(extents):
        if group and (extent.device != group[0].device or extent.start >= reach):
            yield group
            group, reach = [], 0
        group.append(extent)
        reach = max(reach, extent.end)
    if group:
        yield group


def _values(tensor: Tensor) -> Blob:
    return Blob(
        tensor.dtype._numpy, tuple(tensor.shape), functools.partial(tensor.numpy, force=True)
    )


def _assembled(size: int, parts: list[tuple[Tensor, int]]) -> Array:
    """The bytes that hold these tensors at these offsets. The gaps between them are zero."""
    memory = np.zeros(size, np.uint8)
    for tensor, offset in parts:
        geometry = Geometry(tensor.shape, tensor.stride(), offset)
        arrays.view(memory, tensor.dtype._numpy, geometry)[...] = tensor.numpy(force=True)
    return memory


def _store_alone(tensor: Tensor) -> dict[str, Any]:
    """Its entry is in row-major order, so that other programs read it rightly."""
    place = {"offset": 0, "strides": layout.contiguous_strides(tensor.shape)}
    if not tensor.is_contiguous() and layout.is_dense(tensor.shape, tensor.stride()):
        place["layout"] = tensor.stride()
    return place


def _store_together(group: list[_Extent], tensors: Sequence[Tensor]) -> tuple[Blob, int, list[int]]:
    """The entry, the number of the tensor that names it, and the offset of each tensor in it."""
    members = [tensors[extent.number] for extent in group]
    widest = max(group, key=lambda extent: tensors[extent.number].itemsize)
    start, end = min(extent.start for extent in group), max(extent.end for extent in group)
    start -= (start - widest.start) % tensors[widest.number].itemsize
    offsets = []
    for extent, tensor in zip(group, members, strict=True):
        offset, uneven = divmod(extent.start - start, tensor.itemsize)
        if uneven:
            raise ValueError("save: two tensors overlap by a part of an element. Clone one.")
        offsets.append(offset)
    for extent, tensor in zip(group, members, strict=True):
        if (extent.start, extent.end) == (start, end) and tensor.is_contiguous():
            return _values(tensor), extent.number, offsets
    fetch = functools.partial(_assembled, end - start, list(zip(members, offsets, strict=True)))
    return Blob(np.dtype(np.uint8), (end - start,), fetch), -1, offsets


def encode(
    tensors: Sequence[Tensor], names: Sequence[str], store: Callable[[str, Blob], str]
) -> list[dict[str, Any]]:
    """A record for each tensor. ``store`` adds an entry to the file, and returns its name."""
    records: list[dict[str, Any]] = [
        {
            "dtype": tensor.dtype._name,
            "shape": tensor.shape,
            "device": str(tensor.device),
            "requires_grad": tensor.requires_grad,
            "parameter": isinstance(tensor, Parameter),
        }
        for tensor in tensors
    ]
    # Addresses differ between runs, and must not decide the order of the file.
    groups = [sorted(group, key=lambda each: each.number) for group in _overlapping(tensors)]
    for group in sorted(groups, key=lambda group: group[0].number):
        first = group[0].number
        if len(group) == 1:
            entry = store(names[first], _values(tensors[first]))
            records[first].update(_store_alone(tensors[first]), entry=entry)
            continue
        blob, owner, offsets = _store_together(group, tensors)
        entry = store(f"{names[first]}#shared" if owner < 0 else names[owner], blob)
        for extent, offset in zip(group, offsets, strict=True):
            strides = tensors[extent.number].stride()
            records[extent.number].update(offset=offset, strides=strides, entry=entry)
    return records


def decode(records: list[dict[str, Any]], reader: Reader, place: Place) -> list[Tensor]:
    memories: dict[str, Tensor | None] = {}
    tensors = {}
    for number, record in sorted(
        enumerate(records), key=lambda each: reader.position(each[1]["entry"])
    ):
        entry, dtype = record["entry"], dtypes.BY_NAME[record["dtype"]]
        if entry not in memories:
            memories[entry] = place(reader.read(entry), str(record["device"]))
        memory = memories[entry]
        if memory is None:
            raise Unreadable(f"the entry {entry!r} has a layout of its own, and yet is shared")
        tensor = view_of(memory, dtype, record["shape"], record["strides"], record["offset"])
        if "layout" in record:
            tensor, memories[entry] = _laid_out(tensor, counts(record["layout"])), None
        tensors[number] = as_leaf(tensor, record["requires_grad"], record["parameter"])
    return [tensors[number] for number in range(len(records))]


def _laid_out(tensor: Tensor, strides: Sequence[int]) -> Tensor:
    if not (tensor.is_contiguous() and layout.is_dense(tensor.shape, tuple(strides))):
        raise Unreadable(f"the layout {list(strides)} does not suit the shape {list(tensor.shape)}")
    return empty_strided(tensor.shape, strides, dtype=tensor.dtype, device=tensor.device).copy_(
        tensor
    )


def as_leaf(tensor: Tensor, requires_grad: bool, parameter: bool) -> Tensor:
    return Parameter(tensor, requires_grad) if parameter else tensor.requires_grad_(requires_grad)


def decode_plain(reader: Reader, place: Place) -> dict[str, Tensor]:
    """The tensors of a safetensors file that another program wrote."""
    for name, entry in reader.entries.items():
        if entry.dtype not in dtypes.BY_ARRAY_TYPE:
            raise Unreadable(f"{name!r} has the dtype {entry.dtype}, which tensors do not support")
    in_order = sorted(reader.entries, key=reader.position)
    memories = {name: place(reader.read(name), "cpu") for name in in_order}
    return {
        name: view_of(
            memories[name],
            dtypes.BY_ARRAY_TYPE[dtype],
            shape,
            layout.contiguous_strides(shape),
            0,
        )
        for name, (dtype, shape, _, _) in reader.entries.items()
    }
