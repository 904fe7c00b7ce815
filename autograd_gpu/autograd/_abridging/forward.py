"""Telling calls apart, rehearsing one, and following its recipe."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

from ..._backends.cuda import recipes
from ..._backends.cuda.recipes import Recipe, Slots
from ..._backends.cuda.rehearsal import ALIGNMENT, CannotRehearse, Rehearsal
from ..._core.devices import CPU
from ..._core.dtypes import DType, get_default_dtype
from ..._core.history import gradient_edge
from ..._core.node import Edge
from ..._core.size import Size
from ..._core.state import ThreadState, local
from ..._core.tensor import Tensor, restride, wrap
from .backward import SharedGraph
from .sketches import GraphSketch, Sketcher, TensorSketch
from .stand_ins import Exit, rehearse

_Function = TypeVar("_Function", bound=Callable[..., Any])
_PLAIN = frozenset({type(None), bool, int, str, DType})
_SEQUENCES, _INTEGERS = frozenset({tuple, list, Size}), frozenset({int})


class _Abridgement(NamedTuple):
    recipe: Recipe
    result: TensorSketch
    writes: list[tuple[int, int]]  # the position of a tensor, and how often it is written
    graph: SharedGraph | None


class _Call(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    edges: list[Any]  # for each tensor; with grad disabled, just whether it requires grad


def _distance(previous: Tensor | None, tensor: Tensor) -> int | None:
    """In elements, if ``tensor`` follows ``previous`` in the same storage."""
    if previous is None or previous._storage is not tensor._storage:
        return None
    distance = tensor._offset - previous._offset
    is_empty = not (previous._array.size and tensor._array.size)  # its address is then any
    return None if is_empty or distance < 0 or previous._dtype is not tensor._dtype else distance


def _stand_ins(rehearsal: Rehearsal, tensors: list[Tensor], edges: list[Any]) -> list[Tensor]:
    made: list[Tensor] = []
    for previous, tensor, edge in zip([None, *tensors], tensors, edges, strict=False):
        new = wrap(rehearsal.stand_in(tensor._array), tensor._dtype, tensor._device)
        new._storage.inference = tensor._storage.inference
        if (distance := _distance(previous, tensor)) is not None:
            new = restride(made[-1], (*tensor._geometry[:2], made[-1]._offset + distance))
        if edge:
            new._edge = Edge.like(new, Exit(), 0)
        made.append(new)
    return made


def _rehearse_forward(rehearsal: Rehearsal, call: _Call, tensors: list[Tensor]) -> _Abridgement:
    if any(each._dtype.is_complex for each in tensors):
        raise CannotRehearse  # a cast may warn
    given = _stand_ins(rehearsal, tensors, call.edges)
    before, unused = [each._edge for each in given], iter(given)

    def replaced(value: Any) -> Any:
        return next(unused) if isinstance(value, Tensor) else value

    args = [*map(replaced, call.args)]
    result = call.function(*args, **{name: replaced(each) for name, each in call.kwargs.items()})
    if not isinstance(result, Tensor) or result._view is not None:
        raise CannotRehearse
    sketcher, storages = Sketcher(given), [each._storage for each in given]
    sketch = sketcher.tensor(result)
    if sketch.array.slot < len(given) or before != [each._edge for each in given]:
        raise CannotRehearse  # the result shows an argument, or one has a new history
    writes = [(storages.index(each), each.version) for each in set(storages) if each.version]
    root = result._edge
    graph = None if root is None else SharedGraph(GraphSketch(root, sketcher), len(given), sketch)
    return _Abridgement(Recipe(rehearsal.steps), sketch, writes, graph)


def _case(
    values: Sequence[Any], state: ThreadState, tensors: list[Tensor], edges: list[Any], slots: Slots
) -> list[Any] | None:
    """All that a call depends on; None if there may be more. Fills the three lists."""
    settings, records, storage = recipes.settings(), state.grad_enabled, None
    parts = [settings, records, state.inference, state.autocast_cuda, get_default_dtype()]
    for each in values:
        if (kind := type(each)) in _PLAIN:
            parts += kind, each  # 1 equals True
        elif isinstance(each, Tensor):
            if each._device is CPU or each._device._index != settings[0]:
                return None
            distance = _distance(tensors[-1], each) if each._storage is storage else None
            array, storage = each._array, each._storage
            slots.append(memory := array.data)
            edge = gradient_edge(each) if records else each.requires_grad
            parts += (
                each._dtype,
                array.shape,
                array.strides,
                memory.ptr % ALIGNMENT,
                not edge,
                storage.inference,
                distance,
            )
            tensors.append(each)
            edges.append(edge)
        elif kind is float:
            parts += kind, each.hex()  # -0.0 equals 0.0, and NaN nothing
        elif kind in _SEQUENCES and _INTEGERS.issuperset(map(type, each)):
            parts += kind, tuple(each)
        else:
            return None
    return parts


def abridged(function: _Function) -> _Function:
    """See Note [Abridged calls]. Only calls that return one new tensor gain by it."""

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        for first in args:
            if isinstance(first, Tensor):
                if first._device is CPU or (state := local.state).watching.on:
                    return function(*args, **kwargs)
                break
        else:
            return function(*args, **kwargs)
        tensors: list[Tensor] = []
        edges: list[Any] = []
        slots: Slots = []
        parts = _case((*args, *kwargs.values()) if kwargs else args, state, tensors, edges, slots)
        if parts is None:
            return function(*args, **kwargs)
        known = recipes.find(case := (function, *kwargs, *parts))
        if known is None:
            task = _rehearse_forward, _Call(function, args, kwargs, edges), tensors
            known = recipes.learn(case, rehearse, first._device, state, *task)
            if known is None:
                return function(*args, **kwargs)
        recipe, sketch, writes, graph = known
        recipe.follow(slots)
        result = sketch.build(slots, {}, state.inference)
        if graph is not None:
            graph.record(result, tensors, edges, slots)
        for position, count in writes:
            tensors[position]._storage.version += count
        return result

    return cast(_Function, call)
