"""Decides which backward passes average their gradients, and sees each through.

Note [The reducer and compile]
All that talks to other ranks is a foreign primitive, and the rest is ordinary ops. So a recording
of a whole step holds the buckets too, and its replay overlaps them with backward as eager mode
does. The guards do not look inside a reducer, so its state must change only in those primitives, or
else have no bearing on a pass that begins with a forward.
"""

from __future__ import annotations

import collections
import functools
import gc
import itertools
import threading
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..._core import dtypes
from ..._core.devices import CPU
from ..._core.fastpath import ShortcutNode
from ..._core.history import AccumulateGrad
from ..._core.hooks import RemovableHandle
from ..._core.modes import no_grad
from ..._core.node import Node, next_sequence_nr
from ..._core.state import Opaque, local, refuse_replay
from ..._core.tensor import Tensor, wrap
from ...autograd._hooks import observe_accumulation
from ...autograd._task import GraphTask, running
from ...distributed import ProcessGroup, ReduceOp
from ...distributed._collectives import Communication
from ._buckets import Convoy, Exchange, Layout, Outbox, Pattern
from ._replicas import broadcast_all

_REMEMBERED_PAUSES = 64
_serial_number = itertools.count().__next__
_convoys = weakref.WeakKeyDictionary[GraphTask, dict[ProcessGroup, Convoy]]()
_reducers: weakref.WeakSet[Reducer] = weakref.WeakSet()


class Settings(NamedTuple):
    bucket_bytes: float
    allows_unused: bool
    as_views: bool
    is_static: bool


class _Report(NamedTuple):
    """What a rank knows at the end of a pass. The ranks agree on the maximum of each number."""

    is_late: tuple[int, ...]  # for each bucket
    has_grad: tuple[int, ...]  # for each parameter
    turn: tuple[int, ...]  # in which its gradient came


def _notify(reference: weakref.ref[Reducer], index: int) -> None:
    if (reducer := reference()) is not None:
        reducer._arrive(index)


def _remove(handles: list[RemovableHandle]) -> None:
    for handle in handles:
        handle.remove()


class Reducer(Opaque):
    def __init__(self, named: dict[str, Tensor], group: ProcessGroup, settings: Settings) -> None:
        self.__wrapped__ = _serial_number()
        self._names, self._parameters = list(named), list(named.values())
        self._group, self._settings, self._outbox = group, settings, Outbox(group)
        self._is_alone = group._job is None
        self._layouts: dict[tuple[Any, ...], Layout] = {}
        self._lock = threading.RLock()  # a model may span devices, each with its thread
        self._closed_at: int | None = -1  # a sequence number. See `_takes_part`.
        self._pauses = collections.deque[range](maxlen=_REMEMBERED_PAUSES)  # while it was closed
        self._buffers_are_due = True
        self._recording: Callable[[], object] = lambda: None  # the tracer of the last forward
        self._task: Callable[[], GraphTask | None] = lambda: None
        self._exchange: Exchange | None = None
        self._convoy = Convoy()
        self._agreed = _Report((), (), ())
        handles = [
            observe_accumulation(each, functools.partial(_notify, weakref.ref(self), index))
            for index, each in enumerate(self._parameters)
        ]
        weakref.finalize(self, _remove, handles).atexit = False
        self._ids = frozenset(map(id, self._parameters))
        self._as_views: bool | None = None  # until the next pass decides
        for each in self._sharers():
            each._as_views = None
        _reducers.add(self)

    def _sharers(self) -> list[Reducer]:
        return [each for each in _reducers if each is not self and each._ids & self._ids]

    def _moves_gradients(self) -> bool:
        """A gradient that has moved into one wrapper's bucket would be missing from another's."""
        if self._as_views is None:
            if self._settings.as_views and self._sharers():
                gc.collect()  # so that all ranks agree on which wrappers are alive
            self._as_views = self._settings.as_views and not self._sharers()
        return self._as_views

    def __reduce__(self) -> tuple[Any, ...]:
        named = dict(zip(self._names, self._parameters, strict=True))
        return Reducer, (named, self._group, self._settings)

    def before_forward(self, buffers: list[Tensor], is_wanted: bool) -> None:
        state = local.state
        if state.tracer is not None and state.grad_enabled:
            self._recording = weakref.ref(state.tracer)
        if self._is_alone:
            self._prepare([], is_wanted, state.grad_enabled)
        else:  # through `data`, since an earlier forward may have saved them
            _prepare(self, [each.data for each in buffers], is_wanted, state.grad_enabled)

    def _prepare(self, buffers: list[Tensor], is_wanted: bool, is_recorded: bool) -> None:
        if buffers and self._buffers_are_due:
            with no_grad():
                broadcast_all(buffers, self._group)
        self._buffers_are_due = is_wanted and is_recorded
        if is_recorded and is_wanted:
            self._open()
        elif is_recorded:
            self._close()

    def _open(self) -> None:
        if self._closed_at is not None:
            self._pauses.append(range(self._closed_at, next_sequence_nr()))
            self._closed_at = None

    def _close(self) -> None:
        if self._closed_at is None:
            self._closed_at = next_sequence_nr()

    def _arrive(self, index: int) -> None:
        task = running.task
        assert task is not None
        while task.outer is not None:  # a reentrant checkpoint runs a backward inside backward
            task = task.outer
        with self._lock:
            if self._task() is not task:
                self._task, self._exchange = weakref.ref(task), None
                if self._takes_part(task):
                    self._begin(task)
            if self._exchange is not None and not self._is_alone:
                if task is not running.task:
                    self._exchange.layout.hidden.add(index)
                with self._convoy.lock:
                    self._exchange.arrive(index)
                    self._convoy.advance()

    def _takes_part(self, task: GraphTask) -> bool:
        """A forward opens the reducer, and the end of a pass or a forward under no_sync closes it.

        A graph whose uses of the parameters were all made while it was closed was made under
        no_sync, or bypassed the wrapper. Its inputs may be of any age.
        """
        if local.state.tracer is not self._recording() and not self._is_alone:
            refuse_replay("its backward reaches a DistributedDataParallel that it did not call")
        if (closed_at := self._closed_at) is None:
            return True
        hides = task is not running.task or any(each.hidden for each in self._layouts.values())
        for node in list(task.waiting):
            made_at = node._replayed_at or node._sequence
            is_older = made_at < closed_at and self._may_use_parameters(node, hides)
            if is_older and not any(made_at in pause for pause in self._pauses):
                return True
        return False

    def _may_use_parameters(self, node: Node, hides: bool) -> bool:
        if hides and node._may_hide_leaves:
            return True  # a reentrant checkpoint has no edges to them
        inputs = [edge.node for edge in node._edges if edge and type(edge) is not ShortcutNode]
        return any(
            type(each) is AccumulateGrad and id(each.variable) in self._ids for each in inputs
        )

    def _key(self) -> tuple[Any, ...]:
        return tuple(
            [(each._requires_grad, each._dtype, each._device) for each in self._parameters]
        )

    def _begin(self, task: GraphTask) -> None:
        if (key := self._key()) not in self._layouts:
            trained = [at for at, each in enumerate(self._parameters) if each._requires_grad]
            cap = self._settings.bucket_bytes
            self._layouts[key] = Layout(self._parameters, trained[::-1], cap)
        layout = self._layouts[key]
        unused = self._out_of_reach(task) - layout.hidden if self._settings.allows_unused else ()
        as_views = self._moves_gradients()
        self._exchange = Exchange(self._parameters, layout, unused, self._outbox, as_views)
        self._convoy = _convoys.setdefault(task, {}).setdefault(self._group, Convoy())
        with self._convoy.lock:
            self._convoy.waiting.append(self._exchange)
            task.callbacks.append(self._finish)

    def _out_of_reach(self, task: GraphTask) -> set[int]:
        leaves = [node for node in list(task.waiting) if type(node) is AccumulateGrad]
        reached = {id(node.variable) for node in leaves if task.will_reach(node)}
        return {at for at, each in enumerate(self._parameters) if id(each) not in reached}

    def _finish(self) -> None:
        exchange, self._exchange = self._exchange, None
        assert exchange is not None
        trained = sorted(exchange.layout.order)
        if self._is_alone:
            self._close()
            unused = [index for index in trained if self._parameters[index]._grad is None]
        else:
            self._convoy.advance(is_over=True)
            with no_grad():
                self._settle(exchange)
            unused = [index for index in trained if index not in exchange.with_grad]
        if unused and not self._settings.allows_unused:
            names = ", ".join(self._names[index] for index in unused)
            raise RuntimeError(
                f"DistributedDataParallel: these parameters did not receive grad on rank"
                f" {self._group._ranks[self._group.rank()]}: {names}. If that is intended, pass"
                " find_unused_parameters=True."
            )

    def _settle(self, exchange: Exchange) -> None:
        layout, count = exchange.layout, len(self._parameters)
        turns = {index: turn for turn, index in enumerate(exchange.arrivals)}
        own = _Report(
            tuple(map(int, exchange.is_late)),
            tuple([int(index in exchange.with_grad) for index in range(count)]),
            () if layout.is_learned else tuple([turns.get(index, count) for index in range(count)]),
        )
        pattern = layout.pattern
        _agree(self, tuple(own), pattern is not None)
        agreed = own._replace(has_grad=pattern.anywhere) if pattern else self._agreed
        if pattern and (any(own.is_late) or not pattern.admits(own.has_grad)):
            raise RuntimeError(
                "DistributedDataParallel: the graph has changed since the first backward pass,"
                " which static_graph=True promised that it would not."
            )
        is_complete = len(exchange.with_grad) == len(layout.order) and agreed == own
        if layout.is_learned and not (pattern or is_complete):
            refuse_replay(
                "it leaves a parameter without a gradient, which another rank may give one."
                " DistributedDataParallel(static_graph=True) promises that this never changes"
            )
        exchange.receive(agreed.is_late, agreed.has_grad)
        if not layout.is_learned:
            order = sorted(layout.order, key=agreed.turn.__getitem__)
            layout = Layout(self._parameters, order, self._settings.bucket_bytes)
            layout.is_learned, self._layouts[self._key()] = True, layout
            layout.hidden = exchange.layout.hidden
            if self._settings.is_static:
                layout.pattern = Pattern(own.has_grad, agreed.has_grad)
        layout.arrivals.update(exchange.arrivals)

    def _agree(self, report: Sequence[tuple[int, ...]], is_known: bool) -> None:
        self._close()
        if is_known:
            return
        numbers = wrap(np.array([*itertools.chain(*report)], np.int32), dtypes.int32, CPU)
        self._group._run("all_reduce", numbers, [numbers], ReduceOp.MAX)
        rest = iter(numbers._array.tolist())
        self._agreed = _Report(*[tuple(itertools.islice(rest, len(part))) for part in report])
        if running.task is None and self._agreed.is_late != report[0]:
            raise RuntimeError(
                "DistributedDataParallel: another rank's graph has changed in a way that this"
                " rank's compiled step cannot follow. Compile the module, and not the whole step."
            )


_prepare = Communication(
    "distributed::before_forward",
    Reducer._prepare,
    ("reducer", "buffers", "is_wanted", "is_recorded"),
    writes=("buffers",),
)
_agree = Communication("distributed::agree", Reducer._agree, ("reducer", "report", "is_known"))
