"""The host time of an eager CUDA op with grad, as a multiple of ``cupy.add``.

    python -m profiling.host_time

Tensors are small, so a GPU keeps up with the host. Without one, this runs on the simulator with
kernels not executed: the times then lack the driver's share of each launch, on both sides.
"""

import argparse
import contextlib
import functools
import sys
import time
from collections.abc import Callable
from typing import Any

import autograd_gpu as torch
import cudasim
from autograd_gpu._backends.cuda.runtime import driver_version

from .tables import table

_COLUMNS = {"forward": "forward (budget 2)", "both": "forward and backward (budget 5)"}
_UNIT = "cupy.add", "forward"
_SIZE = 1024
Link = Callable[[Any], Any]


def _chain(link: Link, value: Any, length: int) -> Any:
    for _ in range(length):
        value = link(value)
    return value


def _calls(length: int) -> dict[tuple[str, str], Callable[[], Any]]:
    """By op and direction. Each does ``length`` ops."""
    import cupy

    array = cupy.ones((8, _SIZE), cupy.float32)
    y, bias = torch.from_cupy(array), torch.ones(_SIZE, device="cuda")
    leaf, weight = y.clone().requires_grad_(), y.clone().requires_grad_()
    strided, half = y.repeat(1, 2)[:, ::2], y.bfloat16()
    links: dict[str, Link] = {
        "x + y": lambda x: x + y,
        "x + bias": lambda x: x + bias,
        "x * y": lambda x: x * y,
        "x * 2": lambda x: x * 2.0,
        "x.tanh()": lambda x: x.tanh(),
        "x * w: two gradients and an addition": lambda x: x * weight,
        "x * y, strided": lambda x: x * strided,
        "x * y, bfloat16": lambda x: x * half,
    }

    def with_backward(link: Link) -> None:
        _chain(link, leaf, length).backward(y)

    def on_leaves() -> None:
        for _ in range(length):
            leaf + weight

    def in_place() -> None:
        for _ in range(length):
            half.add_(y)

    calls: dict[tuple[str, str], Callable[[], Any]] = {
        _UNIT: functools.partial(_chain, lambda x: cupy.add(x, array), array, length)
    }
    for name, link in links.items():
        calls[name, "forward"] = functools.partial(_chain, link, leaf, length)
        calls[name, "both"] = functools.partial(with_backward, link)
    calls["two leaves, each new to the graph", "forward"] = on_leaves
    calls["x.add_(y), without grad", "forward"] = in_place
    return calls


def measure(length: int, rounds: int) -> dict[tuple[str, str], float]:
    """The least CPU time per op, in microseconds. The calls take turns."""
    calls = _calls(length)
    best = dict.fromkeys(calls, float("inf"))
    for _ in range(rounds + 1):
        for name, call in calls.items():
            torch.cuda.synchronize()
            start = time.process_time()  # of all threads, since backward runs on a worker
            call()
            best[name] = min(best[name], (time.process_time() - start) / length * 1e6)
    return best


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--length", type=int, default=200, help="ops in a chain")
    parser.add_argument("--rounds", type=int, default=30)
    options = parser.parse_args(arguments)
    import cupy

    counting = (
        cudasim.profile(execute=False) if cudasim.is_installed() else contextlib.nullcontext()
    )
    # The simulator's own pool guards each array, which takes time.
    with cupy.cuda.using_allocator(cupy.cuda.MemoryPool().malloc), counting:
        times = measure(options.length, options.rounds)
    unit = times.pop(_UNIT)
    rows: dict[str, dict[str, object]] = {}
    for (name, direction), taken in times.items():
        row = rows.setdefault(name, {"op": name, **dict.fromkeys(_COLUMNS.values())})
        row[_COLUMNS[direction]] = f"{taken / unit:.2f} ({taken:.1f} us)"
    print(
        table([*rows.values()]),
        f"cupy.add: {unit:.1f} us, on {torch.cuda.get_device_name()}",
        sep="\n",
    )
    return 0


if __name__ == "__main__":
    if not driver_version():
        cudasim.install()
    sys.exit(main())
