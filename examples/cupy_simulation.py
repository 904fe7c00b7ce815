"""Recover how fast heat spreads in a plate, by differentiating a CuPy simulation of it.

The simulation is ordinary CuPy code around a RawKernel. All that it gains here is the gradient of
that kernel; the loop runs unchanged on tensors. Run it with ``python examples/cupy_simulation.py``.
"""

from typing import Any

import cupy

import autograd_gpu as torch
from autograd_gpu import kernels

SIZE, STEPS, TIME_STEP = 16, 12, 0.2
TRUE_DIFFUSIVITY = 0.8

stencil = cupy.RawKernel(
    r"""
    // The five-point Laplacian of an n by n grid whose edges wrap around. One block for each row.
    extern "C" __global__ void stencil(double* out, const double* u, int n) {
      const int row = blockIdx.x, column = threadIdx.x;
      const auto at = [&](int y, int x) { return u[(y + n) % n * n + (x + n) % n]; };
      out[row * n + column] = at(row - 1, column) + at(row + 1, column) + at(row, column - 1) +
                              at(row, column + 1) - 4 * at(row, column);
    }
    """,
    "stencil",
)


def apply_stencil(u: cupy.ndarray) -> cupy.ndarray:
    out = cupy.empty_like(u)
    stencil((len(u),), (len(u),), (out, u, cupy.int32(len(u))))
    return out


laplacian = kernels.op(apply_stencil)


@laplacian.gradient("u")
def _(grad: cupy.ndarray) -> cupy.ndarray:
    return apply_stencil(grad)  # a symmetric linear map is its own transpose


def simulate(u: Any, diffusivity: Any) -> Any:
    """The temperature after some time, in a plate that conducts heat and radiates it away."""
    for _ in range(STEPS):
        u = u + TIME_STEP * (diffusivity * laplacian(u) - 0.1 * cupy.power(u, 4))
    return u


def main() -> None:
    position = cupy.linspace(-3, 3, SIZE)
    hot_spot = cupy.exp(-(position[:, None] ** 2) - position**2)
    observed = simulate(hot_spot, TRUE_DIFFUSIVITY)

    diffusivity = torch.tensor(0.1, dtype=torch.float64, device="cuda", requires_grad=True)
    optimizer = torch.optim.LBFGS([diffusivity])

    def misfit() -> Any:
        optimizer.zero_grad()
        loss = cupy.sum(cupy.square(simulate(hot_spot, diffusivity) - observed))
        loss.backward()
        print(f"diffusivity {diffusivity.item():.6f}  misfit {loss.item():.2e}")
        return loss

    optimizer.step(misfit)
    print(f"recovered {diffusivity.item():.4f}, true {TRUE_DIFFUSIVITY:.4f}")


if __name__ == "__main__":
    main()
