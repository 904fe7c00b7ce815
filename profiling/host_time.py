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
from autograd_gpu.nn import functional as F

from . import workloads
from .tables import table

_COLUMNS = {"forward": "forward (budget 2)", "both": "forward and backward (budget 5)"}
_UNIT = "cupy.add", "forward"
_SIZE = 1024
Link = Callable[[Any], Any]


def _chain(link: Link, value: Any, length: int) -> Any:
    for _ in range(length):
        value = link(value)
    return value


def _pointwise_links(y: Any) -> dict[str, Link]:
    bias, weight = torch.ones(_SIZE, device="cuda"), y.clone().requires_grad_()
    strided, half = y.repeat(1, 2)[:, ::2], y.bfloat16()
    return {
        "x + y": lambda x: x + y,
        "x + bias": lambda x: x + bias,
        "x * y": lambda x: x * y,
        "x * 2": lambda x: x * 2.0,
        "x.tanh()": lambda x: x.tanh(),
        "x * w: two gradients and an addition": lambda x: x * weight,
        "x * y, strided": lambda x: x * strided,
        "x * y, bfloat16": lambda x: x * half,
    }


def _other_links(y: Any) -> dict[str, Link]:
    """Each keeps the shape of the images ``y``. Parameters get gradients."""
    (_, channels, _, side), mask = y.shape, y > 0
    matrix, row, filters = (
        torch.ones(shape, device="cuda", requires_grad=True)
        for shape in ((side, side), (side,), (channels, channels, 3, 3))
    )
    return {
        "transpose": lambda x: x.transpose(2, 3),
        "clone": lambda x: x.clone(),
        "where": lambda x: torch.where(mask, x, y),
        "softmax": lambda x: x.softmax(-1),
        "dropout": F.dropout,
        "layer_norm": lambda x: F.layer_norm(x, (side,), row, row),
        "linear": lambda x: F.linear(x, matrix, row),
        "attention": lambda x: F.scaled_dot_product_attention(x, y, y),
        "conv2d": lambda x: F.conv2d(x, filters, padding=1),
    }


def _calls(length: int) -> dict[tuple[str, str], Callable[[], Any]]:
    """By op and direction. Each does ``length`` ops."""
    import cupy

    array = cupy.ones((8, _SIZE), cupy.float32)
    y = torch.from_cupy(array)
    leaf, weight, half = y.clone().requires_grad_(), y.clone().requires_grad_(), y.bfloat16()
    calls: dict[tuple[str, str], Callable[[], Any]] = {
        _UNIT: functools.partial(_chain, lambda x: cupy.add(x, array), array, length)
    }

    def with_backward(link: Link, start: Any, grad: Any) -> None:
        _chain(link, start, length).backward(grad)

    def add_chains(links: dict[str, Link], start: Any, grad: Any) -> None:
        for name, link in links.items():
            calls[name, "forward"] = functools.partial(_chain, link, start, length)
            calls[name, "both"] = functools.partial(with_backward, link, start, grad)

    def on_leaves() -> None:
        for _ in range(length):
            leaf + weight

    def in_place() -> None:
        for _ in range(length):
            half.add_(y)

    add_chains(_pointwise_links(y), leaf, y)
    calls["two leaves, each new to the graph", "forward"] = on_leaves
    calls["x.add_(y), without grad", "forward"] = in_place
    images = y.view(2, 4, 32, 32)
    add_chains(_other_links(images), images.clone().requires_grad_(), images)
    return calls


def _microseconds(call: Callable[[], Any]) -> float:
    torch.cuda.synchronize()
    start = time.process_time()  # of all threads, since backward runs on a worker
    call()
    return (time.process_time() - start) * 1e6


def measure(length: int, rounds: int) -> dict[tuple[str, str], float]:
    """The least CPU time per op, in microseconds. The calls take turns."""
    calls = _calls(length)
    best = dict.fromkeys(calls, float("inf"))
    for _ in range(rounds + 1):
        for name, call in calls.items():
            best[name] = min(best[name], _microseconds(call) / length)
    return best


def measure_step(rounds: int, layers: int) -> float:
    """The least CPU time of an eager step of a narrow GPT-2, in microseconds."""
    step = workloads.gpt2(torch, "cuda", **workloads.TOY_SIZES["gpt2"] | {"layers": layers})
    return min(_microseconds(step) for _ in range(rounds + 1))


def _launches(length: int) -> dict[tuple[str, str], int]:
    counted = {}
    for name, call in _calls(length).items():
        call()  # so that each leaf has a gradient to add to
        with cudasim.profile(execute=False) as counts:
            call()
        counted[name] = counts.launches
    return counted


def launches_per_op() -> dict[tuple[str, str], int]:
    """What one more op adds to a chain. Only the simulator can count them."""
    if not cudasim.is_installed():
        return {}
    shorter = _launches(2)
    return {name: count - shorter[name] for name, count in _launches(3).items()}


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--length", type=int, default=200, help="ops in a chain")
    parser.add_argument("--rounds", type=int, default=30)
    parser.add_argument("--layers", type=int, default=12, help="of the GPT-2 whose step is timed")
    options = parser.parse_args(arguments)
    import cupy

    counting = (
        cudasim.profile(execute=False) if cudasim.is_installed() else contextlib.nullcontext()
    )
    # The simulator's own pool guards each array, which takes time.
    with cupy.cuda.using_allocator((pool := cupy.cuda.MemoryPool()).malloc), counting:
        times = measure(options.length, options.rounds)
        step = measure_step(2 * options.rounds, options.layers)
    pool.free_all_blocks()  # dropping it would not
    unit, launches = times.pop(_UNIT), launches_per_op()
    rows: dict[str, dict[str, object]] = {}
    for (name, direction), taken in times.items():
        row = rows.setdefault(name, {"op": name, **dict.fromkeys(_COLUMNS.values())})
        row[_COLUMNS[direction]] = f"{taken / unit:.2f} ({taken:.1f} us)"
        row[f"launches, {direction}"] = launches.get((name, direction))
    print(
        table([*rows.values()]),
        f"An eager step of GPT-2, {options.layers} layers: {step / unit:.0f} ({step / 1e3:.1f} ms)",
        f"cupy.add: {unit:.1f} us, on {torch.cuda.get_device_name()}",
        sep="\n",
    )
    return 0


if __name__ == "__main__":
    if not driver_version():
        cudasim.install()
    sys.exit(main())
