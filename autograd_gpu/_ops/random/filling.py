"""Overwriting a CUDA tensor with random numbers in one pass.

The numbers, and the generator's state afterwards, are those of the separate ops that the CPU uses.
"""

from ..._backends.cuda import random as kernels
from ..._backends.cuda.random import Law
from ..._core.history import is_differentiated
from ..._core.structured import gpu_primitive
from ..._core.tensor import Tensor
from ..._core.views import check_no_overlap, check_writable
from .generator import Generator, with_state

_draw_into = gpu_primitive("draw_into", writes=("input", "state"))(kernels.draw_into)


def can_fill(tensor: Tensor, *numbers: object) -> bool:
    is_plain = tensor.is_cuda and not tensor.is_complex() and not is_differentiated(tensor)
    return is_plain and all(isinstance(each, int | float) for each in numbers)


def fill(name: str, tensor: Tensor, law: Law, generator: Generator | None) -> Tensor:
    check_writable(name, tensor, False)
    check_no_overlap(name, tensor)
    with_state(name, tensor.device, generator, lambda state: _draw_into(tensor, state, law))
    return tensor
