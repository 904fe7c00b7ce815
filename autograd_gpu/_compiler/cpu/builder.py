"""How a primitive gets a C++ form.

A form is a function in ``forms/`` that is given a call, and launches kernels that compute it::

    @native("softmax")
    def softmax(builder: Builder, call: Call) -> bool:
        (input, dim), (result,) = call.args, call.results
        if dim != len(input.shape) - 1:
            return False  # NumPy will do it
        columns = input.shape[-1]
        builder.launch(
            "softmax.h", f"softmax<{c_type(input.dtype)}>",
            Out(result), builder.contiguous(input), columns,
            tasks=input.size // columns, work=10 * input.size,
        )
        return True

The kernel is ``softmax(long begin, long end, T* result, const T* input, long columns)`` in
``kernels/cpu/softmax.h``. It does the tasks from ``begin`` to ``end``. One that checks indices
returns a bool: after a false, NumPy repeats the call, and so raises eager mode's error.
A form never sees an empty tensor, and a launch that repeats an earlier one is dropped.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, Self, TypeAlias

from ..._backends.cuda.arguments import C_TYPES
from ..._backends.types import Shape
from ..._core.devices import CPU
from ..._core.dtypes import DType, bool_, float32, float64
from ..ir import Call, Op, Ref, Remap, frozen
from ..loops import copy_loop

REAL = (float32, float64)


@dataclass(frozen=True)
class Out:
    """An argument that the kernel writes."""

    ref: Ref


class InOut(Out):
    """An argument that the kernel reads and writes."""


# A Ref is passed as the address of its first element, None as a null pointer, and a tuple as a
# `const long*` to its numbers. A number is converted to the type of its parameter.
Argument: TypeAlias = Ref | Out | tuple[int, ...] | int | float | None


@dataclass(eq=False)
class Launch(Op):
    """A call of a C++ kernel."""

    header: str
    function: str
    args: tuple[Argument, ...]
    tasks: int
    work: float  # roughly, scalar operations in all tasks; it decides whether threads are worth it
    definition: str = ""  # generated source that ``function`` needs
    label: str = ""
    checks: Call | None = None  # the call to repeat if the kernel fails

    @property
    def name(self) -> str:
        return self.label or self.function

    @functools.cached_property
    def reads(self) -> list[Ref]:
        refs = [each.ref if isinstance(each, InOut) else each for each in self.args]
        own = [each for each in refs if isinstance(each, Ref)]
        return own + self.checks.reads if self.checks else own

    @functools.cached_property
    def writes(self) -> list[Ref]:
        return [each.ref for each in self.args if isinstance(each, Out)]

    @property
    def can_fail(self) -> bool:
        return self.checks is not None

    def remap(self, function: Remap) -> Self:
        def moved(value: Argument) -> Argument:
            if isinstance(value, Out):
                return type(value)(function(value.ref))
            return function(value) if isinstance(value, Ref) else value

        checks = self.checks and self.checks.remap(function)
        return dataclasses.replace(self, args=tuple(map(moved, self.args)), checks=checks)

    def key(self) -> Hashable:
        return self.function, self.definition, self.tasks, frozen(self.args)


def c_type(dtype: DType) -> str:
    """``int64`` is ``long long``."""
    return C_TYPES[dtype._numpy]


def element_type(dtype: DType) -> str:
    """The type for an array of ``dtype``. Loops over ``bool`` would not be vectorised."""
    return "unsigned char" if dtype is bool_ else c_type(dtype)


class Builder:
    """Collects the ops that stand for one op of the graph."""

    def __init__(self, op: Op) -> None:
        self._op = op
        self.ops: list[Op] = []

    def scratch(self, shape: Shape, dtype: DType) -> Ref:
        """Uninitialised, contiguous, and aligned to 64 bytes."""
        return Ref.new(shape, dtype, CPU)

    def copy(self, target: Ref, source: Ref | float) -> None:
        """Like ``target.copy_(source)``."""
        self.ops.append(copy_loop(target, source, region=self._op.region))

    def contiguous(self, ref: Ref, dtype: DType | None = None) -> Ref:
        """``ref``, or else a copy of it, that is contiguous and of ``dtype``."""
        if ref.is_contiguous and dtype in (None, ref.dtype):
            return ref
        dense = self.scratch(ref.shape, dtype or ref.dtype)
        self.copy(dense, ref)
        return dense

    def launch(
        self,
        header: str,
        function: str,
        *args: Argument,
        tasks: int,
        work: float,
        definition: str = "",
        may_fail: bool = False,
    ) -> None:
        op = self._op
        checks = op if may_fail and isinstance(op, Call) else None
        self.ops.append(
            Launch(
                header, function, args, tasks, work, definition, op.name, checks, region=op.region
            )
        )


Form: TypeAlias = Callable[[Builder, Any], bool]
FORMS: dict[str, Form] = {}


def native(*names: str) -> Callable[[Form], Form]:
    """Declare the C++ form of the ops with these names."""

    def register(form: Form) -> Form:
        FORMS.update(dict.fromkeys(names, form))
        return form

    return register
