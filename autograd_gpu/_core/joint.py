"""Several scalar formulas in one CUDA kernel, such as all the gradients of a pointwise op."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from .._backends.cuda import joint as kernels
from .._backends.cuda.joint import Target
from .._backends.cuda.pointwise import Formulas, parameters_of
from .._backends.cuda.runtime import run_on
from .._backends.types import ArrayType, Shape
from .._codegen.formula import Formula
from .dtypes import BY_ARRAY_TYPE
from .node import Edges
from .primitive import Primitive
from .promotion import Operand, common_device
from .tensor import Tensor, wrap


class Task(NamedTuple):
    compute: ArrayType
    shape: Shape  # to which the operands are broadcast, unless they are larger
    targets: tuple[Target, ...]  # for each formula


class Joint(Primitive[tuple[Tensor, ...]]):
    """It takes an operand for each of the formulas' parameters, and then a ``Task``.

    It is for CUDA alone: each formula as a pointwise op, and then a sum, is its reference.
    """

    can_rehearse = True

    def __init__(self, name: str, formulas: Formulas, **options: Any) -> None:
        super().__init__(name, self._compute, (*parameters_of(formulas), "task"), **options)
        self.formulas = formulas

    def _compute(self, *args: Any) -> tuple[Tensor, ...]:
        *operands, task = args
        device = common_device(self.name, [each for each in operands if isinstance(each, Tensor)])
        for at, each in enumerate(operands):
            if isinstance(each, Tensor):
                operands[at] = each._array if each._device is device else each._array.item()
            elif isinstance(each, np.generic):
                operands[at] = each.item()
        arrays = run_on(device._index, kernels.evaluate, self.formulas, *task, *operands)
        return tuple([wrap(each, BY_ARRAY_TYPE[each.dtype], device) for each in arrays])


class JointGradients:
    """Computes gradients in the shapes and dtypes of their edges, so that the engine need not."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._known: dict[Formulas, Joint] = {}

    def __call__(
        self,
        formulas: Sequence[Formula | None],
        given: Mapping[str, Operand],
        load: Callable[[str], Operand],
        edges: Edges,
        compute: ArrayType,
        shape: Shape,
    ) -> list[Tensor | None]:
        """A gradient for each edge that has a formula. What is not ``given`` is loaded."""
        chosen = {at: each for at, each in enumerate(formulas) if each and edges[at] is not None}
        joint = self._known.get(key := tuple(chosen.values()))
        if joint is None:
            name = key[0].name if len(key) == 1 else f"{self._name}_backward"
            joint = self._known[key] = Joint(name, key)
        wanted = filter(None, [edges[at] for at in chosen])
        task = Task(compute, shape, tuple([Target(e.shape, e.dtype._numpy) for e in wanted]))
        operands = [given[name] if name in given else load(name) for name in joint.parameters[:-1]]
        results = dict(zip(chosen, joint(*operands, task), strict=True))
        return [results.get(at) for at in range(len(edges))]
