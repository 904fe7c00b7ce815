"""Gives Tensor the methods that the layers above the core define. This is the only place that does.

Type checkers see ``TensorMethods`` as the base class of Tensor, so they need no stub.
"""

import inspect
import sys
from typing import Any

from ._core.tensor import Tensor
from ._interop import exports as interop
from ._ops.indexing import gathering, selecting, subscripts
from ._ops.layers import activations
from ._ops.linalg import contractions, decompositions, functions, matmul, norms, solvers
from ._ops.pointwise import (
    arithmetic,
    comparison,
    complex_numbers,
    elementary,
    rounding,
    selection,
    special,
    trigonometry,
)
from ._ops.random import discrete, sampling
from ._ops.reductions import accumulations, basic, searching, softmax, sorting, statistics
from ._ops.shapes import diagonals, joining, repeating, splitting, strided, views
from ._ops.tensors import (
    constructors,
    copies,
    creation,
    formats,
    grids,
    host,
    introspection,
    printing,
)
from .autograd import _backward, _hooks


class TensorMethods(
    accumulations.Methods,
    activations.Methods,
    arithmetic.Methods,
    basic.Methods,
    comparison.Methods,
    complex_numbers.Methods,
    constructors.Methods,
    contractions.Methods,
    copies.Methods,
    creation.Methods,
    decompositions.Methods,
    diagonals.Methods,
    discrete.Methods,
    elementary.Methods,
    formats.Methods,
    functions.Methods,
    gathering.Methods,
    grids.Methods,
    host.Methods,
    interop.Methods,
    introspection.Methods,
    joining.Methods,
    matmul.Methods,
    norms.Methods,
    printing.Methods,
    repeating.Methods,
    rounding.Methods,
    sampling.Methods,
    searching.Methods,
    selecting.Methods,
    selection.Methods,
    softmax.Methods,
    solvers.Methods,
    sorting.Methods,
    special.Methods,
    splitting.Methods,
    statistics.Methods,
    strided.Methods,
    subscripts.Methods,
    trigonometry.Methods,
    views.Methods,
):
    backward = _backward.tensor_backward
    register_hook = _hooks.register_hook
    register_post_accumulate_grad_hook = _hooks.register_post_accumulate_grad_hook
    retain_grad = _hooks.retain_grad


def _is_found_by_name(function: Any) -> bool:
    """As pickle looks for it. A closure or a wrapper is not."""
    found: object = sys.modules[function.__module__]
    for step in function.__qualname__.split("."):
        found = getattr(found, step, None)
    return found is function


def bind() -> None:
    own = vars(type("Empty", (), {})).keys() | {
        "__annotations__",
        "__firstlineno__",
        "__static_attributes__",
    }
    # Interop goes last, since it wraps methods of other families.
    for family in (*TensorMethods.__mro__[:-1], interop.Methods):
        for name in vars(family).keys() - own:
            setattr(Tensor, name, vars(family)[name])
    for name, method in sorted(vars(Tensor).items()):
        if inspect.isfunction(method) and not _is_found_by_name(method):
            method.__module__, method.__qualname__ = Tensor.__module__, f"Tensor.{name}"
