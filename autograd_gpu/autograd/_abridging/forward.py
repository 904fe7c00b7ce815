"""Telling calls apart, rehearsing one, and following its recipe."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar, cast

from ..._backends import determinism, precision
from ..._backends.cuda import recipes
from ..._backends.cuda.recipes import Recipe
from ..._backends.cuda.rehearsal import ALIGNMENT, CannotRehearse, Rehearsal
from ..._backends.cuda.runtime import api
from ..._core.devices import CPU
from ..._core.dtypes import DType, get_default_dtype
from ..._core.history import gradient_edge
from ..._core.node import Edge
from ..._core.size import Size
from ..._core.state import ThreadState, local
from ..._core.tensor import Tensor, restride, wrap
from .backward import History
from .sketches import GraphSketch, Sketcher, TensorSketch
from .stand_ins import Exit, rehearse

_Function = TypeVar("_Function", bound=Callable[..., Any])
# In rehearsals of a function on arrays. With less, a model whose shapes change at each step would
# rehearse a layer, repeat it a few times, and never see it again.
_COST = 10
_PLAIN = frozenset({type(None), bool, int, str, DType})
_SEQUENCES, _INTEGERS = frozenset({tuple, list, Size}), frozenset({int})


class _Abridgement(NamedTuple):
    recipe: Recipe
    result: TensorSketch
    writes: list[tuple[int, int]]  # the position of a tensor, and how often it is written
    history: History | None


class _Call(NamedTuple):
    function: Callable[..., Any]
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    edges: list[Any]  # for each tensor; with grad disabled, just whether it requires grad


def _distance(previous: Tensor | None, tensor: Tensor) -> int:
    """In elements, if ``tensor`` follows in the same storage. Otherwise it is negative."""
    if previous is None or previous._storage is not tensor._storage:
        return -1
    # An empty array's address is not at its offset.
    is_comparable = previous._dtype is tensor._dtype and previous._array.size and tensor._array.size
    return max(tensor._offset - previous._offset, -1) if is_comparable else -1


def _stand_ins(rehearsal: Rehearsal, tensors: list[Tensor], edges: list[Any]) -> list[Tensor]:
    made: list[Tensor] = []
    for previous, tensor, edge in zip([None, *tensors], tensors, edges, strict=False):
        new = wrap(rehearsal.stand_in(tensor._array), tensor._dtype, tensor._device)
        new._storage.inference = tensor._storage.inference
        if (distance := _distance(previous, tensor)) >= 0:
            new = restride(made[-1], (*tensor._geometry[:2], made[-1]._offset + distance))
        if edge:
            new._edge = Edge.like(new, Exit(), 0)
        made.append(new)
    return made


def _rehearse(rehearsal: Rehearsal, call: _Call, tensors: list[Tensor]) -> _Abridgement:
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
    graph = None if result._edge is None else GraphSketch(result._edge, sketcher)
    history = None if graph is None else History(graph, len(given), sketch)
    return _Abridgement(Recipe(rehearsal.steps), sketch, writes, history)


def _case(
    values: Sequence[Any], state: ThreadState, tensors: list[Tensor], edges: list[Any]
) -> list[Any] | None:
    """All that a call depends on; None if there may be more. Fills ``tensors`` and ``edges``."""
    index, records, previous = api.getDevice(), state.grad_enabled, None
    parts = [index, records, state.inference, state.autocast_cuda, get_default_dtype()]
    parts += determinism.is_required(), precision.of_float32
    for each in values:
        if (kind := type(each)) in _PLAIN:
            parts += kind, each  # 1 equals True
        elif isinstance(each, Tensor):
            if each._device is CPU or each._device._index != index:
                return None
            array, storage = each._array, each._storage
            edge = gradient_edge(each) if records else each.requires_grad
            parts += each._dtype, array.shape, array.strides, array.data.ptr % ALIGNMENT
            shares = previous is not None and previous._storage is storage
            parts += not edge, storage.inference, _distance(previous, each) if shares else -1
            tensors.append(previous := each)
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
        parts = _case((*args, *kwargs.values()) if kwargs else args, state, tensors, edges)
        if parts is None:
            return function(*args, **kwargs)
        known = recipes.find(case := (function, *kwargs, *parts))
        if known is None:
            task = _rehearse, _Call(function, args, kwargs, edges), tensors
            known = recipes.learn(case, _COST, rehearse, first._device, state, *task)
            if known is None:
                return function(*args, **kwargs)
        recipe, sketch, writes, history = known
        slots = [each._array.data for each in tensors]
        recipe.follow(slots)
        result = sketch.build(slots, {}, state.inference)
        if history is not None:
            history.record(result, tensors, edges, slots)
        for position, count in writes:
            tensors[position]._storage.version += count
        return result

    return cast(_Function, call)
