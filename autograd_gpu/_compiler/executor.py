"""Decides, for each call of a compiled function, whether to record it, replay it or just run it."""

from __future__ import annotations

import collections
import functools
import threading
import time
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._backends.cuda import capture
from .._core.node import Grads
from .._core.state import ThreadState, local, process
from .._ops.random import generator
from ..nn.modules import _calling
from .guards.facts import Fact, differences
from .guards.inputs import Arguments, Inputs, Key
from .guards.tensors import Residents
from .guards.world import Opaque, World
from .interpreter import Runner
from .ir import Graph
from .notices import CompileError, warn
from .outcome import NeedsBases
from .plan import Plan
from .recording import Recording, trace
from .stencil import Stencil
from .tracer import Refusal

_STRIKES = 3  # recordings in a row that lead nowhere, before it is said why
_MOST_CASES = 64  # that have no plan
_MOST_WORLDS = 64
_STALE = 1000  # calls without use, after which a plan may make room for another

executors: weakref.WeakSet[Executor] = weakref.WeakSet()


class Options(NamedTuple):
    fullgraph: bool
    max_plans: int
    make_runner: Callable[[Graph], Runner]


@dataclass
class Case:
    """All calls with one key."""

    facts: list[Fact]
    recording: Recording | None = None  # the last one, until a second agrees with it
    plan: Plan | None = None
    refusal: str | None = None
    doubt: str | None = None  # why its first call is not worth recording
    cause: str = ""  # how it differs from the plans before it
    strikes: int = 0
    replays: int = 0
    last_call: int = 0
    seconds: float = 0.0  # to compile


def _obstacle(state: ThreadState) -> str | None:
    """A mode in which each op has to be seen."""
    if state.saved_tensor_hooks:
        return "saved-tensor hooks, or a checkpoint, around the call"
    if state.interceptors or state.draw_hooks:
        return "a checkpoint around the call"
    if process.anomaly or state.duals:
        return "anomaly mode" if process.anomaly else "forward-mode AD"
    for callback in process.callbacks + state.callbacks:
        if callback.needs_eager and callback.active:
            return "a search for NaN and infinity"
    return "the capture of a CUDA graph" if capture.under_way else None


class Executor:
    def __init__(self, function: Callable[..., Any], name: str, options: Options) -> None:
        self._function, self.name, self._options = function, name, options
        self._lock = threading.RLock()
        self.reset()
        executors.add(self)

    def reset(self) -> None:
        self.cases: dict[Key, Case] = {}
        self.eager: collections.Counter[str] = collections.Counter()  # calls, by reason
        self.calls = 0
        self._worlds: dict[tuple[int, ...], tuple[World, Residents]] = {}  # by object arguments
        self._passing: tuple[int, ...] | None = None
        self._vocabulary: set[str] = set()
        self._needs_bases = False
        self._side_effects = self._strangers = 0  # in a row
        self._hopeless: str | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        state = local.state
        if state.tracer is not None:  # it becomes part of the caller's recording
            return self._function(*args, **kwargs)
        self.calls += 1
        reason = self._hopeless or _obstacle(state)
        if reason is None:
            inputs = self.inputs(args, kwargs)
            case = self.cases.get(inputs.key) or self._new_case(inputs)
            case.last_call = self.calls
            if (plan := case.plan) is None:
                reason = case.refusal or inputs.world.problem or self._lack_of_room() or case.doubt
                case.doubt = None
                if reason is None:
                    return self._record(
                        case, inputs, functools.partial(self._function, *args, **kwargs)
                    )
            elif plan.written and not plan.written.isdisjoint(inputs.twins()):
                reason = "it writes to a tensor that overlaps another with a different storage"
            else:
                case.replays, self._strangers = case.replays + 1, 0
                return plan.replay(inputs, state)
            self._complain(reason)
        elif self._hopeless:
            self._complain(reason)
        else:
            self.eager[reason] += 1
        return self._function(*args, **kwargs)

    def _walk(self, objects: list[Any]) -> World:
        roots = {
            "self" if isinstance(self._function, _calling.Calling) else self.name: self._function,
            **{f"the {type(each).__name__} argument {at}": each for at, each in enumerate(objects)},
            "the default generators": generator._defaults.generators,
            "the global forward hooks": _calling._global_forward_hooks,
            "the global forward pre-hooks": _calling._global_forward_pre_hooks,
        }
        return World(roots, self._vocabulary)

    def inputs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Inputs:
        arguments = Arguments(args, kwargs)
        which = tuple(map(id, arguments.objects))
        world, residents = self._worlds.get(which) or (None, None)
        if world is None or residents is None or not world.watch.is_unchanged():
            with self._lock:
                world = self._walk(arguments.objects)
                residents = Residents(world.tensors)
                self._make_room(which, arguments.objects)
                self._worlds[which] = world, residents
        elif not residents.watch.is_unchanged():
            residents = Residents(world.tensors)
            self._worlds[which] = world, residents
        return Inputs(arguments, world, residents, local.state, self._needs_bases)

    def _make_room(self, which: tuple[int, ...], objects: list[Any]) -> None:
        """A world holds its objects, so of those that may be batches only the last is kept."""
        kept = [pair for pair in self._worlds.items() if pair[0] != self._passing]
        self._worlds = dict(kept[-_MOST_WORLDS:])
        self._passing = (
            None if all(isinstance(each, _calling.Calling) for each in objects) else which
        )

    def _new_case(self, inputs: Inputs) -> Case:
        with self._lock:
            case = Case(inputs.facts())
            others = [each for each in self.cases.values() if each.plan is None]
            self._strangers += 1
            if self._strangers > _MOST_CASES // 2 and others:
                changed = differences(others[-1].facts, case.facts)[0].partition(" was ")[0]
                case.doubt = f"no two calls are alike: {changed} keeps changing"
            oldest = (
                min(others, key=lambda each: each.last_call) if len(others) >= _MOST_CASES else None
            )
            self.cases = {key: each for key, each in self.cases.items() if each is not oldest}
            self.cases[inputs.key] = case
            return case

    def _lack_of_room(self) -> str | None:
        with self._lock:
            planned = {key: case for key, case in self.cases.items() if case.plan is not None}
            if len(planned) < self._options.max_plans:
                return None
            oldest = min(planned, key=lambda key: planned[key].last_call)
            if self.calls - planned[oldest].last_call > _STALE:
                del self.cases[oldest]
                return None
            return f"it already has {len(planned)} plans, the most that options['max_plans'] allows"

    def _raise_if_fullgraph(self, reason: str) -> None:
        if self._options.fullgraph:
            raise CompileError(f"compile: {self.name} cannot be replayed, because {reason}")

    def _complain(self, reason: str) -> None:
        self._raise_if_fullgraph(reason)
        self.eager[reason] += 1
        if self.eager[reason] == 1:
            warn(f"compile: {self.name} runs eagerly, because {reason}")

    def _record(self, case: Case, inputs: Inputs, call: functools.partial[Any]) -> Any:
        result, tracer = trace(call, inputs, self._raise_if_fullgraph)
        try:
            effect = self._side_effect(inputs, Arguments(call.args, call.keywords))
            self._side_effects = self._side_effects + 1 if effect else 0
            if self._side_effects >= _STRIKES and tracer.refusal is None:
                self._hopeless = f"each call changes Python's state: {effect}"
                raise Refusal(self._hopeless)
            if effect and tracer.refusal is None:  # a first call often sets something up
                self._strike(case, f"it changes Python's state: {effect}")
            else:
                self._consider(case, Recording(tracer, result, inputs))
        except NeedsBases:
            self._needs_bases = True
        except Refusal as refusal:
            case.refusal, case.recording = str(refusal), None
            self._complain(case.refusal)
        return result

    def _side_effect(self, inputs: Inputs, now: Arguments) -> str | None:
        before, world = inputs.arguments, inputs.world
        if now.structure != before.structure or [*map(id, now.tensors)] != [
            *map(id, before.tensors)
        ]:
            return "a list or dict among its arguments"
        if world.watch.is_unchanged():
            return None
        after = self._walk(before.objects)
        if changes := differences(list(world.facts.entries), list(after.facts.entries)):
            return changes[0]
        replaced = [
            path for path, tensor in world.tensors.items() if after.tensors[path] is not tensor
        ]
        return f"{replaced[0]} is another tensor" if replaced else None

    def _strike(self, case: Case, reason: str) -> None:
        case.strikes += 1
        if case.strikes >= _STRIKES:
            raise Refusal(reason)

    def _consider(self, case: Case, recording: Recording) -> None:
        earlier, case.recording = case.recording, recording
        if earlier is None:
            return
        if (problem := recording.disagreement(earlier)) is not None:
            self._strike(case, f"{problem}, for a reason that the guards do not see")
            return
        changes = [differences(each.facts, case.facts) for each in self.cases.values() if each.plan]
        if changes:
            case.cause = "; ".join(min(changes, key=len)[:3]) or "a dict's order changed"
        stencil, start = recording.outcome.stencil, time.perf_counter()
        backward = stencil and Executor(
            _Backward(stencil), f"the backward of {self.name}", self._options
        )
        case.plan = Plan(f"compiled {self.name}", recording, self._options.make_runner, backward)
        case.recording, case.seconds = None, time.perf_counter() - start


class _Backward(Opaque):
    """The first derivative of a plan, as a function that can be compiled in its turn."""

    def __init__(self, stencil: Stencil) -> None:
        self._stencil, self.__wrapped__ = stencil, stencil.code

    def __call__(self, *args: Any) -> Grads:
        return self._stencil.backward(*args)
