"""``python -m autograd_gpu``: report versions and devices, and train a tiny model on each."""

import argparse
import importlib.metadata
import platform
import sys
import warnings

import autograd_gpu as torch

from ._backends.cuda import runtime

_PACKAGES = (
    "numpy",
    "scipy",
    "ml_dtypes",
    "nvtx",
    "cupy-cuda12x",
    "cupy-cuda13x",
    "cupy",
    "nvmath-python",
    "mpi4py",
    "nvidia-nccl-cu12",
    "nvidia-nccl-cu13",
)


def _print_versions() -> None:
    print(f"autograd_gpu {torch.__version__} on Python {platform.python_version()}")
    for name in _PACKAGES:
        for found in list(importlib.metadata.distributions(name=name))[:1]:
            print(f"  {name} {found.version}")


def _train(device: str) -> tuple[float, float]:
    """Fit a small network to a sine, with a compiled step; return the first loss and the last."""
    torch.manual_seed(0)
    x = torch.arange(-2, 2, 0.125, device=device).unsqueeze(1)
    model = torch.nn.Sequential(torch.nn.Linear(1, 16), torch.nn.GELU(), torch.nn.Linear(16, 1))
    model.to(device)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.05)

    @torch.compile(fullgraph=True)
    def step() -> torch.Tensor:
        loss: torch.Tensor = (model(x) - x.sin()).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.detach()

    losses = [step() for _ in range(40)]
    return losses[0].item(), losses[-1].item()


def _check(device: str) -> bool:
    try:
        name = platform.machine() if device == "cpu" else torch.cuda.get_device_name(device)
        with warnings.catch_warnings(record=True) as notices:
            first, last = _train(device)
    except Exception as error:
        print(
            f"{device}: FAILED: {type(error).__name__}: {error}",
            *getattr(error, "__notes__", ()),
            sep="\n  ",
        )
        return False
    learned = last < first / 2
    print(f"{device} ({name}): {'ok' if learned else 'FAILED'}, loss {first:.4f} -> {last:.4f}")
    for notice in notices:  # such as that there is no C++ compiler
        print(f"  {notice.message}")
    return learned


def main() -> int:
    argparse.ArgumentParser(
        prog="python -m autograd_gpu",
        description="Report versions and devices, and train a tiny model on each device.",
    ).parse_args()
    _print_versions()
    results = [_check("cpu")]
    try:
        runtime.check_device()
    except RuntimeError as reason:
        print(reason)
    results += [_check(f"cuda:{index}") for index in range(torch.cuda.device_count())]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
