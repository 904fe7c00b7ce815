"""The operations in which ranks exchange tensors. Autograd does not see through them."""

from __future__ import annotations

import operator
import warnings
from collections.abc import Sequence
from typing import Any

from .._backends.cuda import capture, runtime, streams
from .._core.primitive import Primitive
from .._core.state import refuse_replay
from .._core.tensor import Tensor
from .._core.views import check_no_overlap
from .._ops.checks import check_tensors
from ._group import ProcessGroup
from ._messages import ReduceOp, Work
from ._world import resolve

_LAST_TAG = 32766  # MPI promises one more, and we keep one for ourselves


class Communication(Primitive[Any]):
    """An op with effects on other ranks, so that a replay must run it, and in its place."""

    is_foreign = True


def _primitive(kind: str) -> Communication:
    def compute(group: ProcessGroup | None, *args: Any) -> Work | None:
        work = resolve(kind, group)._run(kind, *args)
        return work if args[-1] else None

    parameters = "group", "source", "targets", "op", "peer", "tag", "async_op"
    return Communication(f"distributed::{kind}", compute, parameters, writes=("targets",))


_KINDS = "all_reduce", "reduce", "reduce_scatter", "broadcast", "all_gather", "send", "recv"
_PRIMITIVES = {kind: _primitive(kind) for kind in (*_KINDS, "barrier")}


def _is_outside(name: str, group: ProcessGroup | None) -> bool:
    if outside := resolve(name, group).rank() < 0:
        warnings.warn(f"{name} does nothing, as this rank is not in the group", stacklevel=3)
    return outside


def _call(
    kind: str,
    group: ProcessGroup | None,
    async_op: bool,
    source: Tensor | None,
    targets: list[Tensor],
    op: ReduceOp | None = None,
    peer: int | None = None,
    tag: int = 0,
) -> Work | None:
    for target in targets:
        check_no_overlap(kind, target)
    if not 0 <= operator.index(tag) <= _LAST_TAG:
        raise ValueError(f"{kind}: tag must be from 0 to {_LAST_TAG}, not {tag}")
    if async_op:
        refuse_replay("it starts an asynchronous collective")
    work: Work | None = _PRIMITIVES[kind](group, source, targets, op, peer, tag, bool(async_op))
    return work


def _member(name: str, group: ProcessGroup | None, rank: int, is_other: bool = False) -> int:
    """The rank in ``group`` of the process that has ``rank`` in the job."""
    chosen = resolve(name, group)
    if operator.index(rank) not in chosen._ranks:
        raise ValueError(f"{name}: rank {rank} is not in the group, which has {chosen._ranks}")
    if is_other and chosen._ranks.index(rank) == chosen.rank():
        raise ValueError(f"{name}: rank {rank} cannot exchange a tensor with itself")
    return chosen._ranks.index(rank)


def _check_reduction(name: str, tensor: Tensor, op: ReduceOp) -> None:
    check_tensors(name, tensor)
    if not isinstance(op, ReduceOp):
        raise TypeError(f"{name}: op must be a ReduceOp, not {op!r}")
    if (tensor.is_complex() and op not in (ReduceOp.SUM, ReduceOp.AVG)) or (
        op is ReduceOp.AVG and not tensor._dtype._differentiable
    ):
        raise ValueError(f"{name} does not support {op} on tensors of {tensor.dtype}")


def _check_parts(name: str, part: Tensor, whole: Tensor, count: int) -> None:
    check_tensors(name, part, whole)
    if part.dtype is not whole.dtype or part.device is not whole.device:
        raise ValueError(
            f"{name}: the tensors must have one dtype and device, but have {part.dtype} on"
            f" {part.device} and {whole.dtype} on {whole.device}"
        )
    if whole.numel() != count * part.numel():
        raise ValueError(
            f"{name}: expected {count} times the elements of shape {list(part.shape)}, but got"
            f" shape {list(whole.shape)}"
        )


def all_reduce(
    tensor: Tensor,
    op: ReduceOp = ReduceOp.SUM,
    group: ProcessGroup | None = None,
    async_op: bool = False,
) -> Work | None:
    """Replace ``tensor`` on every rank by the sum, or other reduction, over all ranks."""
    _check_reduction("all_reduce", tensor, op)
    if _is_outside("all_reduce", group):
        return None
    return _call("all_reduce", group, async_op, tensor, [tensor], op)


def reduce(
    tensor: Tensor,
    dst: int,
    op: ReduceOp = ReduceOp.SUM,
    group: ProcessGroup | None = None,
    async_op: bool = False,
) -> Work | None:
    """Like ``all_reduce``, but only the tensor of rank ``dst`` changes."""
    _check_reduction("reduce", tensor, op)
    if _is_outside("reduce", group):
        return None
    root = _member("reduce", group, dst)
    targets = [tensor] if resolve("reduce", group).rank() == root else []
    return _call("reduce", group, async_op, tensor, targets, op, root)


def reduce_scatter_tensor(
    output: Tensor,
    input: Tensor,
    op: ReduceOp = ReduceOp.SUM,
    group: ProcessGroup | None = None,
    async_op: bool = False,
) -> Work | None:
    """Reduce ``input`` over the ranks, cut it along dimension 0, and give each rank its part."""
    name = "reduce_scatter_tensor"
    _check_reduction(name, input, op)
    if _is_outside(name, group):
        return None
    _check_parts(name, output, input, resolve(name, group).size())
    return _call("reduce_scatter", group, async_op, input, [output], op)


def broadcast(
    tensor: Tensor, src: int, group: ProcessGroup | None = None, async_op: bool = False
) -> Work | None:
    """Overwrite ``tensor`` on every rank with that of rank ``src``."""
    check_tensors("broadcast", tensor)
    if _is_outside("broadcast", group):
        return None
    root = _member("broadcast", group, src)
    if resolve("broadcast", group).rank() == root:
        return _call("broadcast", group, async_op, tensor, [], None, root)
    return _call("broadcast", group, async_op, None, [tensor], None, root)


def _check_list(name: str, slots: object, group: ProcessGroup | None) -> None:
    if not isinstance(slots, list):
        raise TypeError(f"{name}: expected a list to fill, not {type(slots).__name__}")
    if len(slots) != (size := resolve(name, group).size()):
        raise ValueError(f"{name}: the list needs {size} items, one a rank, but has {len(slots)}")


def all_gather(
    tensor_list: list[Tensor],
    tensor: Tensor,
    group: ProcessGroup | None = None,
    async_op: bool = False,
) -> Work | None:
    """Fill ``tensor_list`` with each rank's ``tensor``. All must have the same size."""
    if _is_outside("all_gather", group):
        return None
    _check_list("all_gather", tensor_list, group)
    for each in tensor_list:
        _check_parts("all_gather", tensor, each, 1)
    return _call("all_gather", group, async_op, tensor, list(tensor_list))


def all_gather_into_tensor(
    output_tensor: Tensor,
    input_tensor: Tensor,
    group: ProcessGroup | None = None,
    async_op: bool = False,
) -> Work | None:
    """Fill ``output_tensor`` with the ranks' tensors, joined or stacked along dimension 0."""
    name = "all_gather_into_tensor"
    if _is_outside(name, group):
        return None
    _check_parts(name, input_tensor, output_tensor, resolve(name, group).size())
    return _call("all_gather", group, async_op, input_tensor, [output_tensor])


# PyTorch's newer names.
all_gather_single, reduce_scatter_single = all_gather_into_tensor, reduce_scatter_tensor


def _send(
    tensor: Tensor, dst: int, group: ProcessGroup | None, tag: int, async_op: bool
) -> Work | None:
    check_tensors("send", tensor)
    return _call("send", group, async_op, tensor, [], None, _member("send", group, dst, True), tag)


def _receive(
    tensor: Tensor, src: int | None, group: ProcessGroup | None, tag: int, async_op: bool
) -> Work | None:
    check_tensors("recv", tensor)
    if src is None and (resolve("recv", group).size() == 1 or not tensor.numel()):
        raise ValueError("recv: without src, it needs another rank and a tensor that is not empty")
    peer = None if src is None else _member("recv", group, src, True)
    return _call("recv", group, async_op, None, [tensor], None, peer, tag)


def send(tensor: Tensor, dst: int, group: ProcessGroup | None = None, tag: int = 0) -> None:
    """Send ``tensor`` to rank ``dst``. It may block until that rank receives it."""
    if not _is_outside("send", group):
        _send(tensor, dst, group, tag, async_op=False)


def isend(tensor: Tensor, dst: int, group: ProcessGroup | None = None, tag: int = 0) -> Work | None:
    """Begin to ``send``."""
    return None if _is_outside("isend", group) else _send(tensor, dst, group, tag, async_op=True)


def recv(
    tensor: Tensor, src: int | None = None, group: ProcessGroup | None = None, tag: int = 0
) -> int:
    """Fill ``tensor`` from rank ``src``, by default from any, and return the sender."""
    if _is_outside("recv", group):
        return -1
    if src is not None:
        _receive(tensor, src, group, tag, async_op=False)
        return src
    refuse_replay("it receives from whichever rank sends")
    work = _receive(tensor, None, group, tag, async_op=True)
    assert work is not None
    work.wait()
    assert work._sender is not None
    return resolve("recv", group)._ranks[work._sender]


def irecv(
    tensor: Tensor, src: int | None = None, group: ProcessGroup | None = None, tag: int = 0
) -> Work | None:
    """Begin to ``recv``."""
    return None if _is_outside("irecv", group) else _receive(tensor, src, group, tag, async_op=True)


def barrier(
    group: ProcessGroup | None = None,
    async_op: bool = False,
    device_ids: Sequence[int] | None = None,
) -> Work | None:
    """Wait until every rank has come here, and its GPU has too.

    The GPUs are ``device_ids``, by default those on which the group has used NCCL.
    """
    if _is_outside("barrier", group):
        return None
    chosen = resolve("barrier", group)
    used = {key[0] for key in chosen._lanes}
    for device in used if device_ids is None else map(runtime.check_device, device_ids):
        refuse_replay("it waits for a GPU at a barrier")
        runtime.run_on(device, capture.refuse_wait)
        runtime.run_on(device, streams.current(device).synchronize)
    chosen._drain(lambda pending: pending.is_on_gpu and pending.name not in ("send", "recv"))
    return _call("barrier", group, async_op, None, [])


def all_gather_object(
    object_list: list[Any], obj: object, group: ProcessGroup | None = None
) -> None:
    """Fill ``object_list`` with each rank's ``obj``. They travel as pickles."""
    if not _is_outside("all_gather_object", group):
        _check_list("all_gather_object", object_list, group)
        refuse_replay("it gathers Python objects")
        object_list[:] = resolve("all_gather_object", group)._gather_objects(obj)


def broadcast_object_list(
    object_list: list[Any], src: int = 0, group: ProcessGroup | None = None
) -> None:
    """Replace the items of ``object_list`` by those of rank ``src``. They travel as pickles."""
    name = "broadcast_object_list"
    if not _is_outside(name, group):
        refuse_replay("it broadcasts Python objects")
        root = _member(name, group, src)
        object_list[:] = resolve(name, group)._broadcast_object(object_list, root)
