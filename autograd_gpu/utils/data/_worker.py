"""What a loader's worker process does."""

from __future__ import annotations

import contextlib
import enum
import multiprocessing
import os
import pickle
import random
import signal
import socket
import threading
import traceback
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from ..._core.devices import CPU
from ..._ops.random.generator import default_generator
from . import _channel
from ._fetching import Fetcher

# What a terminal or a job scheduler sends to a whole process group. Not every system has them all.
_JOB_SIGNALS = [
    getattr(signal, name)
    for name in ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2", "SIGXCPU")
    if hasattr(signal, name)
]


class Outcome(enum.Enum):
    BATCH = enum.auto()
    ERROR = enum.auto()
    EXHAUSTED = enum.auto()


@dataclass(frozen=True)
class WorkerInfo:
    """A worker's number, the count of them, its random seed and its copy of the dataset."""

    id: int
    num_workers: int
    seed: int
    dataset: Any


_info: WorkerInfo | None = None


def get_worker_info() -> WorkerInfo | None:
    """In a loader's worker, its ``id``, ``num_workers``, ``seed`` and ``dataset``; else None."""
    return _info


@contextlib.contextmanager
def job_signals_held() -> Iterator[None]:
    """A worker that is forked inside gets none of them until it has dropped their handlers."""
    before = signal.pthread_sigmask(signal.SIG_BLOCK, _JOB_SIGNALS)
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)


def _drop_signal_handlers() -> None:
    """The program's handlers would act on its state as of the fork: save an old checkpoint, say."""
    signal.set_wakeup_fd(-1)
    for number in _JOB_SIGNALS:
        if number == signal.SIGINT:  # the program decides whether its workers end
            signal.signal(number, signal.SIG_IGN)
        elif callable(signal.getsignal(number)):  # a worker's subprocess would inherit SIG_IGN
            signal.signal(number, lambda *_: None)
    if hasattr(signal, "pthread_sigmask"):
        signal.pthread_sigmask(signal.SIG_UNBLOCK, _JOB_SIGNALS)


def _exit_with_parent() -> None:
    parent = multiprocessing.parent_process()
    assert parent is not None
    parent.join()
    os._exit(1)


def _portable(error: Exception, worker: int) -> Exception:
    """The error with its traceback as a note, or a stand-in if it does not survive pickling."""
    name, trace = type(error).__name__, "".join(traceback.format_exception(error))
    try:
        twin: Exception = pickle.loads(pickle.dumps(error))
    except Exception:
        twin = RuntimeError(f"{name}: {error}")
    twin.add_note(f"Caught {name} in DataLoader worker process {worker}.\nOriginal {trace}")
    return twin


def serve(
    connection: socket.socket,
    fetcher: Fetcher,
    identity: tuple[int, int, int],
    initialize: Callable[[int], object] | None,
) -> None:
    """Answer each request, the number of a pass and some indices, until the loader hangs up."""
    global _info
    _info = info = WorkerInfo(*identity, fetcher.dataset)
    _drop_signal_handlers()
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    default_generator(CPU).manual_seed(info.seed)
    random.seed(info.seed)
    np.random.seed(divmod(info.seed, 2**32))
    failure, current_pass = None, None
    try:
        if initialize is not None:
            initialize(info.id)
    except Exception as error:
        failure = _portable(error, info.id)

    def answer(indices: Any) -> _channel.Packet:
        if failure is not None:
            return _channel.pack((Outcome.ERROR, failure))
        try:
            return _channel.pack((Outcome.BATCH, fetcher.fetch(indices)))
        except StopIteration:
            return _channel.pack((Outcome.EXHAUSTED, None))
        except Exception as error:
            return _channel.pack((Outcome.ERROR, _portable(error, info.id)))

    with connection, contextlib.suppress(OSError):
        while True:
            number, indices = _channel.unpack(_channel.receive(connection))
            if number != current_pass:
                current_pass = number
                fetcher.restart()
            _channel.send(connection, answer(indices))
