"""Solve Poisson's equation on the unit square with a physics-informed neural network.

The network never sees the solution. Its loss is how far its own Laplacian is from the equation,
so training differentiates a second derivative.
"""

import argparse
import math

import autograd_gpu as torch
from autograd_gpu import Tensor, nn


def solution(points: Tensor) -> Tensor:
    x, y = points.unbind(1)
    return torch.sin(math.pi * x) * torch.sin(math.pi * y)


def source(points: Tensor) -> Tensor:
    """The right-hand side: the Laplacian that the solution has."""
    return -2 * math.pi**2 * solution(points)


class Field(nn.Module):
    def __init__(self, width: int = 32) -> None:
        super().__init__()
        self.net = nn.Sequential(
            nn.Linear(2, width), nn.Tanh(), nn.Linear(width, width), nn.Tanh(), nn.Linear(width, 1)
        )

    def forward(self, points: Tensor) -> Tensor:
        centred = 2 * points - 1
        across, along = (1 - centred.square()).unbind(1)
        value: Tensor = self.net(centred).squeeze(1)
        return across * along * value  # zero on the boundary, as the solution is


def laplacian(values: Tensor, points: Tensor) -> Tensor:
    # Each value depends on its own point alone, so the gradient of the sum holds them all.
    (slope,) = torch.autograd.grad(values.sum(), points, create_graph=True)
    curvatures = [
        torch.autograd.grad(slope[:, axis].sum(), points, create_graph=True)[0][:, axis]
        for axis in range(points.shape[1])
    ]
    return torch.stack(curvatures).sum(0)


def train(steps: int, device: str, batch: int = 128) -> float:
    """Returns the largest error at new points."""
    field = Field().to(device)
    optimizer = torch.optim.Adam(field.parameters(), lr=1e-2)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)

    @torch.compile
    def train_step() -> Tensor:
        points = torch.rand(batch, 2, device=device, requires_grad=True)
        loss = (laplacian(field(points), points) - source(points.detach())).square().mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss

    for step in range(steps):
        loss = train_step()
        schedule.step()
        if step % 100 == 0:
            print(f"step {step:4}  residual {loss.item():.5f}")
    with torch.no_grad():
        points = torch.rand(8 * batch, 2, device=device)
        return float((field(points) - solution(points)).abs().max())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=1000)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    torch.manual_seed(0)
    print(f"largest error {train(options.steps, options.device):.5f}")


if __name__ == "__main__":
    main()
