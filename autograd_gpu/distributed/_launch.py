"""This process as a launcher started it: joining MPI, and taking the job down on an error."""

from __future__ import annotations

import contextlib
import ctypes
import importlib
import os
import signal
import sys
import threading
import time
from typing import Any, NoReturn

from .._backends.ranks import VARIABLES, announced

_FORWARDING = 0.2  # seconds for the launcher to pass on what we printed, before it kills us
_PROCESS = os.getpid()


def running_mpi() -> Any:
    """mpi4py's module ``MPI`` if MPI is running, and otherwise None."""
    mpi = sys.modules.get("mpi4py.MPI")
    return mpi if mpi and mpi.Is_initialized() and not mpi.Is_finalized() else None


def is_launched() -> bool:
    """Whether there may be other ranks."""
    size = announced("WORLD_SIZE")
    return running_mpi() is not None or (size > 1 if size else "PMIX_RANK" in os.environ)


def is_rank() -> bool:
    """False in a child that a rank has forked."""
    return os.getpid() == _PROCESS


def _say(message: str) -> None:
    mpi = running_mpi()
    rank = mpi.COMM_WORLD.Get_rank() if mpi else os.environ.get("RANK", "?")
    sys.stderr.write(f"[rank {rank}] {message}\n")


def end_job(message: str) -> NoReturn:
    """Stop every rank, with a status that says so. Any thread may call it."""
    with contextlib.suppress(OSError, ValueError):
        _say(message)
        sys.stdout.flush()
        sys.stderr.flush()
    time.sleep(_FORWARDING)
    if mpi := running_mpi():
        mpi.COMM_WORLD.Abort(1)
    # Before MPI has started, mpiexec overlooks a status, but not a signal.
    os.kill(os.getpid(), getattr(signal, "SIGKILL", signal.SIGTERM))
    os._exit(1)


class _FatalHook:
    """A ``sys.excepthook`` that shows the error, and then ends the job."""

    def __init__(self) -> None:
        self._show = sys.excepthook

    def __call__(self, kind: type[BaseException], error: BaseException, trace: Any) -> None:
        self._show(kind, error, trace)
        if is_rank():
            end_job(f"ends the job because of the {kind.__name__} above")


def make_errors_fatal() -> None:
    if not isinstance(sys.excepthook, _FatalHook):
        sys.excepthook = _FatalHook()


def _import_mpi() -> Any:
    try:
        importlib.import_module("mpi4py").rc.initialize = False
        return importlib.import_module("mpi4py.MPI")
    except (ImportError, RuntimeError) as error:
        raise RuntimeError(
            f"init_process_group: this process is one rank of a job, but mpi4py cannot be loaded"
            f' ({error}). Run `pip install ".[distributed]"` in the autograd_gpu checkout, or'
            ' ".[mpich]" if the machine has no MPI.'
        ) from error


def start_mpi(timeout: float) -> Any:
    """Return mpi4py's module ``MPI``, once every rank has come this far."""
    mpi = _import_mpi()
    if mpi.Is_finalized():
        raise RuntimeError("init_process_group: MPI has been finalized, and cannot start again")
    if not mpi.Is_initialized():
        late = f"init_process_group timed out after {timeout:g} s: another rank has not called it"
        alarm = threading.Timer(timeout, end_job, [late])
        alarm.start()
        try:
            _initialize(mpi)
        finally:
            alarm.cancel()
    size, known = mpi.COMM_WORLD.Get_size(), announced("WORLD_SIZE")
    if known and known != size:
        raise RuntimeError(
            f"init_process_group: the launcher started {known} ranks, but MPI sees {size}. Use"
            " the mpiexec of the MPI library that mpi4py loads, or give srun a --mpi option that"
            " this library supports."
        )
    if mpi.Query_thread() < mpi.THREAD_MULTIPLE:
        raise RuntimeError("init_process_group: MPI must be started with MPI_THREAD_MULTIPLE")
    return mpi


def _initialize(mpi: Any) -> None:
    # mpi4py would hold the GIL while it waits for the other ranks, so no alarm could go off.
    start = getattr(ctypes.CDLL(mpi.__file__), "MPI_Init_thread", None)
    if start is None:
        mpi.Init_thread()
    elif status := start(None, None, mpi.THREAD_MULTIPLE, ctypes.byref(ctypes.c_int())):
        raise RuntimeError(f"init_process_group: MPI_Init_thread failed with status {status}")


def share_cores(node: Any) -> None:
    """Divide the cores among the ranks of the communicator ``node``, unless the user has.

    Threads that spin while they wait become many times slower when they outnumber the cores.
    """
    has_affinity = hasattr(os, "sched_getaffinity")
    mine = os.sched_getaffinity(0) if has_affinity else set(range(os.cpu_count() or 1))
    sharers = sum(not mine.isdisjoint(theirs) for theirs in node.allgather(mine))
    if sharers > 1 and "OMP_NUM_THREADS" not in os.environ:
        threads = max(1, len(mine) // sharers)
        os.environ["OMP_NUM_THREADS"] = str(threads)
        if "OPENBLAS_NUM_THREADS" not in os.environ:  # which NumPy read when it was imported
            with contextlib.suppress(ImportError):
                importlib.import_module("threadpoolctl").threadpool_limits(threads, "blas")


def _prepare_rank(size: int) -> None:
    """What a script needs already before ``init_process_group``."""
    if size > 1:  # or the others would wait for us there
        make_errors_fatal()
    for variable in VARIABLES:  # scripts choose their GPU, or whether to call it at all, by these
        if (value := announced(variable)) is not None:
            os.environ.setdefault(variable, str(value))


if _size := announced("WORLD_SIZE"):
    _prepare_rank(_size)
