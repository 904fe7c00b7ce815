"""Making sure that all ranks have the same model, with the same values."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Sequence

from ..._backends import layout
from ..._core.tensor import Tensor, restride
from ..._ops.shapes.joining import cat
from ...distributed import ProcessGroup
from ..modules.module import Module

_BROADCAST_BYTES = 256 << 20


def in_buckets(
    tensors: Sequence[Tensor], order: Iterable[int], first_bytes: float, later_bytes: float
) -> list[list[int]]:
    """Runs of one device and dtype, each ended by reaching its size, in the order of ending."""
    buckets: list[list[int]] = []
    filling: dict[object, tuple[list[int], int]] = {}
    position = {index: at for at, index in enumerate(order)}
    for index in position:
        kind = tensors[index].device, tensors[index].dtype
        members, size = filling.pop(kind, ([], 0))
        members.append(index)
        size += tensors[index].nbytes
        if size >= (later_bytes if buckets else first_bytes):
            buckets.append(members)
        else:
            filling[kind] = members, size
    buckets += [members for members, _ in filling.values()]
    return sorted(buckets, key=lambda members: position[members[-1]])


def flattened(tensors: Iterable[Tensor]) -> Tensor:
    return cat([tensor.reshape(-1) for tensor in tensors])


def pieces(flat: Tensor, like: Sequence[Tensor]) -> list[Tensor]:
    """Undo ``flattened``. The results share its memory, but are not views to autograd."""
    starts = itertools.accumulate([each.numel() for each in like], initial=flat._offset)
    shapes = [each._array.shape for each in like]
    return [
        restride(flat, (shape, layout.contiguous_strides(shape), start))
        for shape, start in zip(shapes, starts, strict=False)
    ]


def broadcast_all(tensors: Sequence[Tensor], group: ProcessGroup) -> None:
    """Give every rank the values of the group's first, in a few large messages."""
    for bucket in in_buckets(tensors, range(len(tensors)), _BROADCAST_BYTES, _BROADCAST_BYTES):
        members = [tensors[index] for index in bucket]
        if group.rank() == 0:
            group._run("broadcast", flattened(members), [], peer=0)
            continue
        flat = members[0].new_empty(sum(each.numel() for each in members))
        group._run("broadcast", None, [flat], peer=0)
        for tensor, piece in zip(members, pieces(flat, members), strict=True):
            tensor.copy_(piece)


def _describe(module: Module, with_buffers: bool) -> dict[str, str]:
    def looks(tensor: Tensor) -> str:
        return f"{tensor.dtype._name}{list(tensor.shape)} on {tensor.device.type}"

    described = {
        f"parameter {name!r}": looks(each) + ("" if each.requires_grad else " and frozen")
        for name, each in module.named_parameters()
    }
    buffers = module.named_buffers() if with_buffers else ()
    return described | {f"buffer {name!r}": looks(each) for name, each in buffers}


def _difference(own: dict[str, str], rank: int, first: dict[str, str], root: int) -> str | None:
    for name in first | own:
        if own.get(name) != first.get(name):
            here, there = own.get(name, "missing"), first.get(name, "missing")
            return f"{name} is {here} on rank {rank}, but {there} on rank {root}"
    for name, other in zip(own, first, strict=True):
        if name != other:
            return f"rank {rank} has {name} at the position where rank {root} has {other}"
    return None


def check_alike(
    module: Module, with_buffers: bool, settings: dict[str, object], group: ProcessGroup
) -> None:
    """Raise on every rank if the modules or settings of any two differ."""
    own = {name: str(value) for name, value in settings.items()} | _describe(module, with_buffers)
    first, ranks = group._broadcast_object(own, 0), group._ranks
    problems = group._gather_objects(_difference(own, ranks[group.rank()], first, ranks[0]))
    if problem := next(filter(None, problems), None):
        raise RuntimeError(
            f"DistributedDataParallel expects the same model on all ranks: {problem}"
        )
