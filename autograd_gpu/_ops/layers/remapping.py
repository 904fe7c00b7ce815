"""The op behind padding and nearest-neighbour resizing on CUDA."""

from __future__ import annotations

from ..._backends.cuda import remapping as kernels
from ..._backends.cuda.remapping import Remapping
from ..._backends.types import Array
from ..._core.structured import gpu_primitive
from ..._core.tensor import Tensor


@gpu_primitive("remap")
def remap(input: Array, how: Remapping, transposed: bool) -> Array:
    return kernels.remap(input, how, transposed)


@remap.gradient("input")
def _remap_gradient(grad: Tensor, how: Remapping, transposed: bool) -> Tensor:
    return remap(grad, how, not transposed)
