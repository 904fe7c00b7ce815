"""Planning an op's kernels once for each layout of its arrays, instead of at each call.

Note [Planned once]
A function may be ``planned_once`` if what it does follows from the dtypes, shapes, strides and
alignments of its arrays, and from its other arguments. So it may not ask whether two arrays
overlap, read one on the host or put an address into a struct. It touches the GPU only through
``empty``, a ``Kernel`` or ``perform``, and is called without keywords.
"""

import functools
import math
from collections.abc import Callable
from inspect import Parameter, signature
from typing import Any, NamedTuple, TypeVar, cast

from .. import determinism, precision
from ..types import Array, ArrayType, Shape
from .memory import allocate_each
from .rehearsal import (
    ALIGNMENT,
    Allocation,
    CannotRehearse,
    Rehearsal,
    Release,
    Step,
    local,
    place_of,
)
from .runtime import api, cupy

_Function = TypeVar("_Function", bound=Callable[..., Any])
_Lesson = TypeVar("_Lesson")
Case = tuple[Any, ...]
Slots = list[Any]  # the memory of each, or None once it is freed
_FOR_ARRAYS = Array, Array | None, "Array", "Array | None", Parameter.empty  # as annotations
_MOST_CASES = 4096
_PLAIN_CALLS = 3  # a rehearsal costs what some three recipes save, and many shapes never recur


class ArraySketch(NamedTuple):
    """An array but for its memory."""

    shape: Shape
    dtype: ArrayType
    strides: Shape
    slot: int
    offset: int

    @classmethod
    def of(cls, stand_in: Array) -> "ArraySketch":
        slot, offset = place_of(stand_in)
        offset = offset if stand_in.size else 0  # its slot may be a null pointer
        return cls(stand_in.shape, stand_in.dtype, stand_in.strides, slot, offset)

    def over(self, slots: Slots) -> Array:
        shape, dtype, strides, slot, offset = self
        return cupy.ndarray(shape, dtype, slots[slot] + offset if offset else slots[slot], strides)


class Recipe:
    """What was allocated, launched and freed in a rehearsal."""

    def __init__(self, steps: list[Step]) -> None:
        self._steps: list[Any] = []  # neighbouring allocations become one list of their sizes
        for step in steps.copy():  # stand-ins go on adding to those as they die
            if type(step) is not Allocation:
                self._steps.append(step)
            elif self._steps and type(self._steps[-1]) is list:
                self._steps[-1].append(step.nbytes)
            else:
                self._steps.append([step.nbytes])

    def follow(self, slots: Slots) -> None:
        """``slots`` has the memory of each array that is given, and gets what is allocated."""
        for step in self._steps:
            if type(step) is list:
                allocate_each(step, slots)
            elif type(step) is Release:
                slots[step.slot] = None
            else:
                work, arguments, addresses, pointers = step
                arguments = arguments.copy()
                for position, slot in pointers:
                    arguments[position] = slots[slot]
                for position, slot, offset in addresses:
                    arguments[position] = slots[slot].ptr + offset
                work(tuple(arguments))
                del arguments  # or a release would free nothing


_recipes: dict[Case, Any] = {}
_calls: dict[Case, float] = {}  # so far, in the cases without a recipe
_planned: set[Callable[..., Any]] = set()
find = _recipes.get


def settings() -> tuple[int, bool, str]:
    """The current device, and each switch that a backend reads. They are part of every case."""
    return api.getDevice(), determinism.is_required(), precision.of_float32


def forget() -> None:
    _recipes.clear()
    _calls.clear()


def learn(case: Case, rehearse: Callable[..., _Lesson], *args: Any) -> _Lesson | None:
    """``rehearse(*args)``, which ``find`` then gives, once the case has come often enough."""
    if len(_recipes) + len(_calls) >= _MOST_CASES:
        forget()
    calls = _calls.get(case, 0)
    if calls < _PLAIN_CALLS:
        _calls[case] = calls + 1
        return None
    try:
        lesson = _recipes[case] = rehearse(*args)
    except CannotRehearse:
        _calls[case] = -math.inf
        return None
    _calls.pop(case, None)
    return lesson


def _rehearse_on_arrays(
    function: Callable[..., Any], args: tuple[Any, ...]
) -> tuple[Recipe, ArraySketch | list[ArraySketch]]:
    rehearsal = Rehearsal(api.getDevice())
    returned = rehearsal.run(function, args)
    if type(returned) is tuple:
        return Recipe(rehearsal.steps), [*map(ArraySketch.of, returned)]
    return Recipe(rehearsal.steps), ArraySketch.of(returned)


@functools.lru_cache(maxsize=256)
def _takes_arrays(function: Callable[..., Any]) -> list[bool]:
    return [each.annotation in _FOR_ARRAYS for each in signature(function).parameters.values()]


def planned_once(function: _Function) -> _Function:
    """See Note [Planned once]. ``function`` returns an array, or a tuple of them."""

    def on_stand_ins(*args: Any) -> Any:
        # A user may pass a tensor for a number. Reading a stand-in would destroy the CUDA context.
        for takes_array, value in zip(_takes_arrays(function), args, strict=False):
            if isinstance(value, cupy.ndarray) and not takes_array:
                raise CannotRehearse
        return function(*args)

    @functools.wraps(function)
    def call(*args: Any) -> Any:
        if local.rehearsal is not None:
            return on_stand_ins(*args)
        parts: list[Any] = [function, settings()]
        slots, array_type = [], cupy.ndarray
        for each in args:
            if isinstance(each, array_type):
                slots.append(memory := each.data)
                parts += each.dtype, each.shape, each.strides, memory.ptr % ALIGNMENT
            else:  # 1 equals True, -0.0 equals 0.0, and NaN nothing
                parts += type(each), each.hex() if isinstance(each, float) else each
        try:
            known = find(case := tuple(parts))
        except TypeError:  # such as a 0-d NumPy array for a number
            return function(*args)
        known = known or learn(case, _rehearse_on_arrays, on_stand_ins, args)
        if known is None:
            return function(*args)
        recipe, results = known
        recipe.follow(slots)
        if isinstance(results, ArraySketch):
            return results.over(slots)
        return tuple([each.over(slots) for each in results])

    _planned.add(call)
    return cast(_Function, call)


def is_planned_once(function: Callable[..., Any]) -> bool:
    return (function.func if isinstance(function, functools.partial) else function) in _planned
