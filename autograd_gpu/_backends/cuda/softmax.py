"""Softmax and its logarithm, along any dimension."""

from ..types import Array, ArrayType, accumulator_type
from . import planes
from .axis_kernels import AxisKernels
from .launcher import Kernel
from .memory import empty
from .recipes import planned_once
from .row_inputs import is_tiled_in_packs

_KINDS = "", "middle_", "long_"
_FORWARD, _BACKWARD = (
    AxisKernels.from_file("softmax.cu", [f"softmax_{kind}{way}" for kind in _KINDS], threads, 2)
    for way, threads in (("forward", 1024), ("backward", 512))
)
_planes_forward = Kernel.from_file("softmax.cu", "softmax_planes_forward")


@planned_once
def forward(log: bool, input: Array, dim: int, dtype: ArrayType) -> Array:
    template, out = (input.dtype, dtype, log), empty(input.shape, dtype)
    images = planes.plan(input, input.ndim - dim, dtype.itemsize, has_grad=False)
    if images and not is_tiled_in_packs(input, dtype.itemsize):
        partials = images.partials(accumulator_type(dtype))
        images.launch(_planes_forward[template], out, partials, input)
        return out
    return _FORWARD.along(dim, template, out, [input])


@planned_once
def backward(log: bool, grad: Array, result: Array, dim: int, input_dtype: ArrayType) -> Array:
    out = empty(result.shape, input_dtype)
    return _BACKWARD.along(dim, (input_dtype, result.dtype, log), out, [grad, result])
