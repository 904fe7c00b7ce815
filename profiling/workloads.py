"""Times one workload on one library, and prints the result as JSON.

The workloads are written for autograd_gpu. To run them on PyTorch, this process makes that name
mean ``torch``, so both libraries run the very same code.
"""

import argparse
import importlib
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Step = Callable[[], Any]  # does the work once, and returns the loss


def chain(torch: Any, device: str, length: int = 1000) -> Step:
    """1,000 pointwise ops on 16 elements, forward and backward."""
    start, weight = (
        torch.tensor(values, dtype=torch.float32, device=device, requires_grad=True)
        for values in np.random.default_rng(0).uniform(0.5, 1.5, (2, 16))
    )

    def step() -> Any:
        start.grad = weight.grad = None
        x = start
        for _ in range(length // 4):
            x = (x * weight + 0.1).tanh().sin()
        loss = x.sum()
        loss.backward()
        return loss

    return step


def example_gpt(torch: Any, device: str, **sizes: int) -> tuple[Any, Any]:
    """The model of ``examples/gpt.py`` with fixed weights, and a batch of 12 for it."""
    sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
    example, rng = importlib.import_module("gpt"), np.random.default_rng(0)
    model = example.GPT(example.Config(vocabulary=96, **sizes))
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.copy_(torch.from_numpy(rng.normal(0, 0.05, tuple(parameter.shape))))
    return model.to(device), torch.from_numpy(rng.integers(0, 96, (12, 65))).to(device)


def gpt(torch: Any, device: str) -> Step:
    """A whole AdamW step of a GPT: 4 layers, width 128, 4 heads, context 64, batch 12."""
    model, windows = example_gpt(torch, device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

    def step() -> Any:
        optimizer.zero_grad()
        loss = model.loss(windows)
        loss.backward()
        optimizer.step()
        return loss

    return step


WORKLOADS: dict[str, Callable[[Any, str], Step]] = {"chain": chain, "gpt": gpt}


def load(library: str) -> Any:
    torch = importlib.import_module(library)
    for suffix in ("", ".nn", ".nn.functional"):
        sys.modules["autograd_gpu" + suffix] = importlib.import_module(library + suffix)
    return torch


def seconds_per_step(step: Step, duration: float) -> float:
    """The mean, so that garbage collection counts. Reading the last loss waits for a GPU."""
    start, count = time.perf_counter(), 1
    loss = step()
    while time.perf_counter() - start < duration:
        loss, count = step(), count + 1
    loss.item()
    return (time.perf_counter() - start) / count


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=["autograd_gpu", "torch"])
    parser.add_argument("workload", choices=WORKLOADS)
    parser.add_argument("device")
    parser.add_argument("seconds", type=float)
    options = parser.parse_args()
    step = WORKLOADS[options.workload](load(options.library), options.device)
    losses = [step().item() for _ in range(3)]  # also the warm-up
    print(json.dumps({"losses": losses, "seconds": seconds_per_step(step, options.seconds)}))


if __name__ == "__main__":
    main()
