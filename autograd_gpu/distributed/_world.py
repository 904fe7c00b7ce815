"""Starting and ending communication, and this process's place in it."""

from __future__ import annotations

import copyreg
import datetime
import functools
import importlib.util
import itertools
import operator
import os
from collections.abc import Sequence
from typing import Any

from .._backends.cuda import runtime
from .._core import devices
from .._core.devices import CPU, DeviceLike
from .._core.state import Opaque
from . import _launch, _nccl
from ._group import ProcessGroup
from ._job import Job
from ._messages import seconds

_BY_DEVICE = "cpu:mpi,cuda:nccl"
_BACKENDS = {
    "nccl": "nccl",
    "mpi": "mpi",
    "gloo": "mpi",
    "cpu:gloo,cuda:nccl": _BY_DEVICE,
    _BY_DEVICE: _BY_DEVICE,
}


class _World(Opaque):
    """``group.WORLD`` is the default group, or None before there is one."""

    def __init__(self) -> None:
        self.WORLD: ProcessGroup | None = None
        self._job: Job | None = None
        self._groups: list[ProcessGroup] = []
        self._next_number = itertools.count().__next__

    @property
    def __wrapped__(self) -> ProcessGroup | None:
        return self.WORLD


group = _world = _World()


def resolve(name: str, group: ProcessGroup | None) -> ProcessGroup:
    if group is not None and not isinstance(group, ProcessGroup):
        raise TypeError(f"{name}: group must be a ProcessGroup, not {type(group).__name__}")
    if (found := group or _world.WORLD) is None:
        raise ValueError(
            f"{name}: Default process group has not been initialized, please make sure to call"
            " init_process_group."
        )
    return found


def _pickled(group: ProcessGroup) -> tuple[Any, ...]:
    if group is not _world.WORLD:
        raise TypeError(f"cannot pickle {group}: only the default group can be found again")
    return resolve, ("unpickling a ProcessGroup", None)


copyreg.pickle(ProcessGroup, _pickled)


def _backend(name: str, backend: str) -> str:
    if (chosen := _BACKENDS.get(",".join(sorted(str(backend).lower().split(","))))) is None:
        raise ValueError(f"{name}: Invalid backend {backend!r}. Use 'nccl', 'mpi' or None.")
    if chosen == "nccl":
        runtime.check_device()
    return chosen


def is_available() -> bool:
    """Always true: without a launcher, a process is a job of one rank."""
    return True


def is_mpi_available() -> bool:
    """Whether mpi4py is installed, which a job of several ranks needs."""
    return importlib.util.find_spec("mpi4py") is not None


@functools.cache
def is_nccl_available() -> bool:
    """Whether there is a GPU, and CuPy finds NCCL."""
    return runtime.device_count() > 0 and _nccl.find_library() is not None


def is_initialized() -> bool:
    """Whether there is a default group."""
    return _world.WORLD is not None


def init_process_group(
    backend: str | None = None,
    init_method: str | None = None,
    timeout: datetime.timedelta | None = None,
    world_size: int = -1,
    rank: int = -1,
    *,
    device_id: DeviceLike | None = None,
) -> None:
    """Join the other ranks, and make the default group. Without a launcher there is one rank.

    CPU tensors go through MPI and CUDA tensors through NCCL; with ``backend="mpi"`` those go
    through the host. ``timeout`` limits this call and each later operation. It is 10 minutes for
    ``"nccl"``, and otherwise 30. ``device_id`` connects that GPU now and not on first use.

    The launcher decides ``world_size`` and ``rank``; if given, they must agree with it.
    """
    name = "init_process_group"
    if is_initialized():
        raise ValueError(f"{name}: trying to initialize the default process group twice!")
    if init_method not in (None, "env://"):
        raise ValueError(f"{name}: ranks meet through mpiexec or srun, not at {init_method!r}")
    backend = _BY_DEVICE if backend is None else _backend(name, backend)
    limit = (600 if backend == "nccl" else 1800) if timeout is None else seconds(name, timeout)
    device = CPU if device_id is None else devices.resolve(device_id, CPU)
    job = _join(limit)
    place = {"rank": job.rank if job else 0, "world_size": job.size if job else 1}
    for what, given in {"rank": rank, "world_size": world_size}.items():
        if given not in (-1, place[what]):
            raise ValueError(
                f"{name}: {what} is {place[what]}, not {given}. The launcher decides it, as in"
                " `mpiexec -n 4 python train.py`."
            )
    communicator = job and job.duplicate(job.mpi.COMM_WORLD, name, limit)
    ranks = list(range(place["world_size"]))
    _world.WORLD = ProcessGroup(job, communicator, ranks, backend, limit, _world._next_number())
    _world._groups.append(_world.WORLD)
    local = {"local_rank": job.local_rank if job else 0}
    local["local_world_size"] = job.local_size if job else 1
    os.environ.update({what.upper(): str(value) for what, value in (place | local).items()})
    if job and device is not CPU and "nccl" in backend:
        _world.WORLD._connect(device._index)


def _join(timeout: float) -> Job | None:
    if _world._job is None and _launch.is_launched():
        _world._job = Job(timeout)
    if _world._job is None and (size := os.environ.get("WORLD_SIZE", "1")) != "1":
        raise RuntimeError(
            f"init_process_group: WORLD_SIZE is {size}, but no MPI launcher started this process."
            f" Use `mpiexec -n {size}` or srun; torchrun is not supported."
        )
    return _world._job


def new_group(
    ranks: Sequence[int] | None = None,
    timeout: datetime.timedelta | None = None,
    backend: str | None = None,
) -> ProcessGroup:
    """A group of some ranks, by default all. Every rank must call it, member or not."""
    whole = resolve("new_group", None)
    members = whole._ranks if ranks is None else sorted(map(operator.index, ranks))
    if not members or len(set(members) & set(whole._ranks)) != len(members):
        raise ValueError(
            f"new_group: ranks must be distinct, and from 0 to {whole.size() - 1}; got {members}"
        )
    backend = whole._backend if backend is None else _backend("new_group", backend)
    limit = whole._timeout if timeout is None else seconds("new_group", timeout)
    job, communicator = whole._job, None
    if job is not None:
        whole._run("barrier", None, [])  # which, unlike Split, can time out
        colour = members[0] if job.rank in members else job.mpi.UNDEFINED
        communicator = whole._communicator.Split(colour, job.rank)
    _world._groups.append(
        ProcessGroup(job, communicator, members, backend, limit, _world._next_number())
    )
    return _world._groups[-1]


def destroy_process_group(group: ProcessGroup | None = None) -> None:
    """Finish a group's operations and free it. The default group takes all others with it."""
    chosen = resolve("destroy_process_group", group)
    if chosen not in _world._groups:
        raise ValueError("destroy_process_group: the process group has been destroyed already")
    for each in _world._groups[::-1] if chosen is _world.WORLD else [chosen]:
        each._destroy()
        _world._groups.remove(each)
    if chosen is _world.WORLD:
        _world.WORLD = None


def get_rank(group: ProcessGroup | None = None) -> int:
    """This process's number in the group, from 0; or -1 if it is not a member."""
    return resolve("get_rank", group).rank()


def get_world_size(group: ProcessGroup | None = None) -> int:
    """The number of ranks in the group, or -1 if this process is not a member."""
    chosen = resolve("get_world_size", group)
    return -1 if chosen.rank() < 0 else chosen.size()


def get_backend(group: ProcessGroup | None = None) -> str:
    """``"nccl"``, ``"mpi"``, or ``"cpu:mpi,cuda:nccl"`` if none was chosen."""
    return resolve("get_backend", group)._backend


def get_node_local_rank(fallback_rank: int | None = None) -> int:
    """This process's number among the ranks on its machine, which is usually its GPU.

    Without a launcher it is ``fallback_rank`` until ``init_process_group``, and then 0.
    """
    if "LOCAL_RANK" in os.environ:
        return int(os.environ["LOCAL_RANK"])
    if fallback_rank is None:
        raise RuntimeError(
            "get_node_local_rank: no launcher has set LOCAL_RANK. Call init_process_group first, or"
            " pass fallback_rank."
        )
    return fallback_rank
