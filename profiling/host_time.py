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

FORWARD_BUDGET, BOTH_BUDGET = 2, 5
_SIZE = 1024
Link = Callable[[Any], Any]


def _links() -> dict[str, Link]:
    """Each makes the next tensor of a chain."""
    constant, bias = torch.ones(8, _SIZE, device="cuda"), torch.ones(_SIZE, device="cuda")
    return {
        "x + y": lambda x: x + constant,
        "x + bias": lambda x: x + bias,
        "x * y": lambda x: x * constant,
        "x * 2": lambda x: x * 2.0,
        "x.tanh()": lambda x: x.tanh(),
    }


def _chain(link: Link, value: Any, length: int) -> Any:
    for _ in range(length):
        value = link(value)
    return value


def measure(length: int, rounds: int) -> dict[str, float]:
    """The least CPU time per op, in microseconds. The calls take turns."""
    import cupy

    array = cupy.ones((8, _SIZE), cupy.float32)
    leaf, grad = torch.ones(8, _SIZE, device="cuda", requires_grad=True), torch.from_cupy(array)
    calls: dict[str, Callable[[], Any]] = {
        "cupy.add": functools.partial(_chain, lambda x: cupy.add(x, array), array, length)
    }
    for name, link in _links().items():
        calls[name] = forward = functools.partial(_chain, link, leaf, length)
        calls[f"{name}, both"] = lambda run=forward: torch.autograd.grad(run(), leaf, grad)  # type: ignore[misc]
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
        names = list(_links())
    unit = times["cupy.add"]
    rows = [
        {
            "op": name,
            "forward, us": f"{times[name]:.1f}",
            f"/ cupy.add (budget {FORWARD_BUDGET})": f"{times[name] / unit:.2f}",
            "with backward, us": f"{times[f'{name}, both']:.1f}",
            f"/ cupy.add (budget {BOTH_BUDGET})": f"{times[f'{name}, both'] / unit:.2f}",
        }
        for name in names
    ]
    print(table(rows), f"cupy.add: {unit:.1f} us, on {torch.cuda.get_device_name()}", sep="\n")
    return 0


if __name__ == "__main__":
    if not driver_version():
        cudasim.install()
    sys.exit(main())
