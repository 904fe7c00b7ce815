"""The primitive of ``nll_loss`` on CUDA."""

from __future__ import annotations

from ..._backends.cuda import nll_loss as kernels
from ..._backends.types import Shape
from ..._core.structured import gpu_primitive
from ..._core.tensor import Tensor

nll_loss_on_gpu = gpu_primitive("nll_loss", results=("loss", "picked", "shares", "divisor"))(
    kernels.forward
)


@nll_loss_on_gpu.gradient("input")
def _nll_loss_gradient(
    grad: Tensor, picked: Tensor, shares: Tensor, divisor: Tensor, input_shape: Shape, dim: int
) -> Tensor:
    slopes = (-grad / divisor * shares).where(picked >= 0, 0).unsqueeze(dim)
    return grad.new_zeros(input_shape).scatter_(dim, picked.clamp_min(0).unsqueeze(dim), slopes)


nll_loss_on_gpu.fused_gradient("input", gpu_primitive("nll_loss_backward")(kernels.backward))
