"""Gives Tensor the methods that the layers above the core define. This is the only place that does.

Type checkers see ``TensorMethods`` as the base class of Tensor, so they need no stub.
"""

from ._core.tensor import Tensor
from ._ops import (
    activations, arithmetic, comparison, complex_numbers, copies, creation, elementary, formats, gathering, host, indexing, joining, matmul, printing, reductions, sampling, selection, softmax, splitting, strided, views,
)
from .autograd import _backward, _hooks


class TensorMethods(
    activations.Methods,
    arithmetic.Methods,
    comparison.Methods,
    complex_numbers.Methods,
    copies.Methods,
    creation.Methods,
    elementary.Methods,
    formats.Methods,
    gathering.Methods,
    host.Methods,
    indexing.Methods,
    joining.Methods,
    matmul.Methods,
    printing.Methods,
    reductions.Methods,
    sampling.Methods,
    selection.Methods,
    softmax.Methods,
    splitting.Methods,
    strided.Methods,
    views.Methods,
):
    backward = _backward.tensor_backward
    register_hook = _hooks.register_hook
    register_post_accumulate_grad_hook = _hooks.register_post_accumulate_grad_hook
    retain_grad = _hooks.retain_grad


def bind() -> None:
    for family in TensorMethods.__mro__[:-1]:
        for name, member in vars(family).items():
            if name not in ("__module__", "__doc__", "__dict__", "__weakref__", "__annotations__", "__firstlineno__", "__static_attributes__"):
                setattr(Tensor, name, member)
