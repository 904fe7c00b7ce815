"""The steps that the benchmarks time.

The workloads are written for autograd_gpu. To run them on PyTorch, this process makes that name
mean ``torch``, so both libraries run the very same code.
"""

import importlib
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np

from .values import normal

Step = Callable[[], Any]  # does the work once, and returns the loss


def chain(torch: Any, device: str, links: int = 250) -> Step:
    """1,000 pointwise ops on 16 elements, forward and backward."""
    start, weight = (
        torch.tensor(values, dtype=torch.float32, device=device, requires_grad=True)
        for values in np.random.default_rng(0).uniform(0.5, 1.5, (2, 16))
    )

    def step() -> Any:
        start.grad = weight.grad = None
        x = start
        for _ in range(links):
            x = (x * weight + 0.1).tanh().sin()
        loss = x.sum()
        loss.backward()
        return loss

    return step


def _with_fixed_weights(torch: Any, model: Any, device: str) -> Any:
    rng = np.random.default_rng(0)
    with torch.no_grad():
        for parameter in model.parameters():
            parameter.copy_(torch.from_numpy(rng.normal(0, 0.05, tuple(parameter.shape))))
    return model.to(device)


def sample_data(*shape: int, classes: int = 0) -> Any:
    rng = np.random.default_rng(1)
    return rng.integers(0, classes, shape) if classes else rng.normal(size=shape).astype("f")


def _data(torch: Any, device: str, *shape: int, classes: int = 0) -> Any:
    return torch.from_numpy(sample_data(*shape, classes=classes)).to(device)


def _training(torch: Any, model: Any, objective: Step) -> Step:
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4)

    def step() -> Any:
        optimizer.zero_grad()
        loss = objective()
        loss.backward()
        optimizer.step()
        return loss

    return step


def _classifier(torch: Any, device: str, layers: list[Any], *shape: int) -> Step:
    model = _with_fixed_weights(torch, torch.nn.Sequential(*layers), device)
    inputs, labels = _data(torch, device, *shape), _data(torch, device, shape[0], classes=10)
    return _training(torch, model, lambda: torch.nn.functional.cross_entropy(model(inputs), labels))


def mlp(torch: Any, device: str, batch: int = 64, inputs: int = 784) -> Step:
    """784-256-128-10, batch 64."""
    nn = torch.nn
    layers = [nn.Linear(inputs, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU()]
    return _classifier(torch, device, [*layers, nn.Linear(128, 10)], batch, inputs)


def cnn(torch: Any, device: str, batch: int = 32, side: int = 32) -> Step:
    """Three stages of 3x3 convolution, batch norm and pooling on 32x32 images, batch 32."""
    nn, layers = torch.nn, []
    for before, after in ((3, 16), (16, 32), (32, 64)):
        convolution = nn.Conv2d(before, after, 3, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(after), nn.ReLU(), nn.MaxPool2d(2)]
    layers += [nn.Flatten(), nn.Linear(side * side, 10)]
    return _classifier(torch, device, layers, batch, 3, side, side)


def _new_gpt(**sizes: int) -> Any:
    sys.path.insert(0, str(Path(__file__).parents[1] / "examples"))
    example = importlib.import_module("gpt")
    return example.GPT(example.Config(**sizes))


def example_gpt(torch: Any, device: str, **sizes: int) -> Any:
    return _with_fixed_weights(torch, _new_gpt(vocabulary=96, **sizes), device)


def gpt(torch: Any, device: str, batch: int = 12, **sizes: int) -> Step:
    """The model of ``examples/gpt.py``: 4 layers, width 128, 4 heads, context 64, batch 12."""
    model = example_gpt(torch, device, **sizes)
    windows = _data(torch, device, batch, model.config.context + 1, classes=96)
    return _training(torch, model, lambda: model.loss(windows))


# The vocabulary is padded from 50,257 to a multiple of 64, as is usual for the tensor cores' sake.
GPT2_124M = {"vocabulary": 50_304, "context": 1024, "layers": 12, "heads": 12, "width": 768}


def gpt2(torch: Any, device: str, batch: int = 8, **sizes: int) -> Step:
    """GPT-2 124M, batch 8, context 1,024: bfloat16 autocast, gradient clipping and AdamW."""
    sizes, rng = GPT2_124M | sizes, np.random.default_rng(0)
    # Drawing 124M weights on the host, only to replace them, would take seconds.
    draws = dict.fromkeys(("normal_", "uniform_", "kaiming_uniform_"), mock.DEFAULT)
    with mock.patch.multiple(torch.nn.init, **draws):
        model = _new_gpt(**sizes).to(device)
    with torch.no_grad():
        for name, parameter in model.named_parameters():
            if parameter.ndim == 2:
                parameter.copy_(normal(torch, rng, parameter.shape, torch.float32, device) * 0.02)
            elif name.endswith("bias"):
                parameter.zero_()
    windows = _data(torch, device, batch, sizes["context"] + 1, classes=sizes["vocabulary"])
    optimizer = torch.optim.AdamW(model.parameters(), lr=1e-4, fused=True)  # PyTorch's fastest

    def step() -> Any:
        optimizer.zero_grad()
        with torch.autocast(device, dtype=torch.bfloat16):
            loss = model.loss(windows)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss

    return step


def pinn(torch: Any, device: str, batch: int = 1024) -> Step:
    """A tanh network 2-64-64-64-1 on 1,024 points, with its Laplacian in the loss."""
    nn = torch.nn
    hidden = [layer for size in (2, 64, 64) for layer in (nn.Linear(size, 64), nn.Tanh())]
    model = _with_fixed_weights(torch, nn.Sequential(*hidden, nn.Linear(64, 1)), device)

    def objective() -> Any:
        x = points.detach().requires_grad_()
        (slopes,) = torch.autograd.grad(model(x).sum(), x, create_graph=True)
        xx, yy = (
            torch.autograd.grad(slopes[:, i].sum(), x, create_graph=True)[0][:, i] for i in (0, 1)
        )
        return (xx + yy - points[:, 0].sin()).square().mean()

    points = _data(torch, device, batch, 2)
    return _training(torch, model, objective)


def lstm(torch: Any, device: str, length: int = 32) -> Step:
    """A hand-written cell: 32 steps, 128 inputs and 128 hidden units, batch 16."""
    gates = _with_fixed_weights(torch, torch.nn.Linear(256, 512), device)
    inputs = _data(torch, device, length, 16, 128)

    def objective() -> Any:
        hidden = cell = inputs.new_zeros(16, 128)
        for x in inputs:
            admit, keep, candidate, emit = gates(torch.cat([x, hidden], 1)).chunk(4, 1)
            cell = keep.sigmoid() * cell + admit.sigmoid() * candidate.tanh()
            hidden = emit.sigmoid() * cell.tanh()
        return hidden.square().mean()

    return _training(torch, gates, objective)


WORKLOADS: dict[str, Callable[..., Step]] = {
    "chain": chain,
    "mlp": mlp,
    "gpt": gpt,
    "cnn": cnn,
    "pinn": pinn,
    "lstm": lstm,
}
ALL_WORKLOADS = WORKLOADS | {"gpt2": gpt2}  # which needs a GPU
_TOY_GPT = {"batch": 2, "context": 8, "layers": 1, "heads": 1, "width": 32}
TOY_SIZES = {
    "chain": {"links": 2},
    "mlp": {"batch": 4, "inputs": 8},
    "gpt": _TOY_GPT,
    "cnn": {"batch": 2, "side": 8},
    "pinn": {"batch": 8},
    "lstm": {"length": 2},
    "gpt2": _TOY_GPT | {"vocabulary": 64},
}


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
