"""Decides, for each call of a compiled function, whether to record it, replay it or just run it."""

from __future__ import annotations

import collections
import functools
import threading
import time
import weakref
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

from .._backends.cuda import capture
from .._core.node import Grads
from .._core.state import Opaque, ThreadState, local, process
from .effects import Effects, SideEffect
from .guards.facts import Fact, differences
from .guards.inputs import Arguments, Inputs, Key
from .guards.surveyor import Surveyor
from .guards.tensors import looks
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
_PATIENCE = 4  # calls in a row in worlds that are new, before the vocabulary is narrowed
_RETRY = 256  # calls, after which one that was hopeless is recorded again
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
        if callback.needs_eager:
            return "a profiler that must see each op"
    return "the capture of a CUDA graph" if capture.under_way else None


class Executor:
    def __init__(
        self, function: Callable[..., Any], name: str, options: Options, family: object = None
    ) -> None:
        self.function, self.name, self._options = function, name, options
        self._family = family or object()  # of its graphs
        self._lock = threading.RLock()
        self.reset()
        executors.add(self)

    def reset(self) -> None:
        self.cases: dict[Key, Case] = {}
        self.eager: collections.Counter[str] = collections.Counter()  # calls, by reason
        self.calls = 0
        self._surveyor = Surveyor(self.function, self.name)
        self._needs_bases = False
        self._strangers = self._new_worlds = 0  # in a row
        self._side_effects: collections.Counter[Hashable] = collections.Counter()  # likewise
        self._hopeless: str | None = None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        state = local.state
        if state.tracer is not None:  # it becomes part of the caller's recording
            return self.function(*args, **kwargs)
        self.calls += 1
        if (reason := _obstacle(state)) is not None:
            self.eager[reason] += 1
            return self.function(*args, **kwargs)
        if (reason := self._hopeless) is None or not self.calls % _RETRY:
            inputs = self.inputs(args, kwargs)
            case = self.cases.get(inputs.key)
            if case is None:
                if self._may_be_misled(inputs):
                    self._narrow()
                    inputs = self.inputs(args, kwargs)
                case = self._new_case(inputs)
            case.last_call = self.calls
            if (plan := case.plan) is None:
                reason = case.refusal or inputs.problem or self._lack_of_room() or case.doubt
                case.doubt = None
                if reason is None:
                    return self._record(
                        case, inputs, functools.partial(self.function, *args, **kwargs)
                    )
            elif plan.written and not plan.written.isdisjoint(inputs.twins()):
                reason = "it writes to a tensor that overlaps another with a different storage"
            else:
                case.replays += 1
                self._strangers = self._new_worlds = 0
                if self._side_effects:
                    self._side_effects.clear()
                    self._hopeless = None
                return plan.replay(inputs, state)
        self._complain(self._hopeless or reason)
        return self.function(*args, **kwargs)

    def inputs(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Inputs:
        return Inputs(Arguments(args, kwargs), self._surveyor, local.state, self._needs_bases)

    def _may_be_misled(self, inputs: Inputs) -> bool:
        """Whether what stands in the way of a plan may be used only by code that never runs."""
        if self._surveyor.vocabulary.is_narrow:
            return False
        is_known = any(key.world is inputs.key.world for key in self.cases)
        self._new_worlds = 0 if is_known else self._new_worlds + 1
        return inputs.world.problem is not None or self._new_worlds > _PATIENCE

    def _narrow(self) -> None:
        self._surveyor = Surveyor(self.function, self.name, is_narrow=True)
        self.cases, self._strangers = {}, 0

    def _new_case(self, inputs: Inputs) -> Case:
        with self._lock:
            case = Case(inputs.facts())
            others = [each for each in self.cases.values() if each.plan is None]
            self._strangers += 1
            if self._strangers > _MOST_CASES // 2 and others:
                changes = differences(others[-1].facts, case.facts) or ["a dict's order"]
                changed = changes[0].partition(" was ")[0]
                case.doubt = f"no two calls are alike: {changed} keeps changing"
            oldest = (
                min(others, key=lambda each: each.last_call) if len(others) >= _MOST_CASES else None
            )
            kept = {key: each for key, each in self.cases.items() if each is not oldest}
            self.cases = kept | {inputs.key: case}
            return case

    def _lack_of_room(self) -> str | None:
        with self._lock:
            planned = {key: case for key, case in self.cases.items() if case.plan is not None}
            if len(planned) < self._options.max_plans:
                return None
            oldest = min(planned, key=lambda key: planned[key].last_call)
            if self.calls - planned[oldest].last_call > _STALE:
                self.cases = {key: case for key, case in self.cases.items() if key is not oldest}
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
        effects = Effects(inputs)
        with self._surveyor.vocabulary.observing():
            result, tracer = trace(call, inputs, self._on_refusal)
        if self._surveyor.forget_if_too_narrow():
            self._drop(case)
            return result
        try:
            if tracer.refusal is not None:
                raise Refusal(tracer.refusal)
            try:
                stores = effects.stores(Arguments(call.args, call.keywords), self._surveyor)
            except SideEffect as effect:
                self._count_side_effect(case, inputs, str(effect))
            else:
                self._side_effects.clear()
                self._hopeless = None
                with self._lock:
                    recording = Recording(tracer, result, inputs, stores)
                    if self._surveyor.forget_if_copied(recording.outcome.result_classes):
                        self._drop(case)
                    else:
                        self._consider(case, recording)
        except NeedsBases:
            self._needs_bases = True
        except Refusal as refusal:
            self._refuse(case, str(refusal))
        except Warning:  # which a filter has turned into an error
            raise
        except Exception as error:  # the call itself has succeeded, so its result stands
            self._refuse(case, f"the compiler failed, which is a bug: {error!r}")
        return result

    def _drop(self, case: Case) -> None:
        self.cases = {key: each for key, each in self.cases.items() if each is not case}

    def _on_refusal(self, reason: str) -> None:
        """Raise where it happens, unless the recording is void anyway."""
        if not self._surveyor.vocabulary.is_behind:
            self._raise_if_fullgraph(reason)

    def _refuse(self, case: Case, reason: str) -> None:
        case.refusal, case.recording = reason, None
        self._complain(reason)

    def _count_side_effect(self, case: Case, inputs: Inputs, effect: str) -> None:
        # The first call with some arguments often sets something up, such as a cache.
        kind = inputs.key.structure, *map(looks, inputs.arguments.tensors)
        self._side_effects[kind] += 1
        if self._side_effects[kind] >= _STRIKES:
            self._hopeless = self._hopeless or f"each call changes Python's state: {effect}"
            raise Refusal(self._hopeless)
        self._strike(case, f"it changes Python's state: {effect}")

    def _strike(self, case: Case, reason: str) -> None:
        case.strikes += 1
        if case.strikes >= _STRIKES:
            raise Refusal(reason)

    def _consider(self, case: Case, recording: Recording) -> None:
        earlier, case.recording = case.recording, recording
        if earlier is None or case.plan is not None:  # another thread may have been first
            return
        if (problem := recording.disagreement(earlier)) is not None:
            self._strike(case, f"{problem}, for a reason that the guards do not see")
            return
        changes = [differences(each.facts, case.facts) for each in self.cases.values() if each.plan]
        if changes:
            case.cause = "; ".join(min(changes, key=len)[:3]) or "a dict's order changed"
        stencil, start = recording.outcome.stencil, time.perf_counter()
        backward = stencil and Executor(
            _Backward(stencil),
            f"the backward of {self.name}",
            self._options,
            (self._family, _Backward),
        )
        recording.graph.family = self._family
        case.plan = Plan(f"compiled {self.name}", recording, self._options.make_runner, backward)
        case.recording, case.seconds = None, time.perf_counter() - start


class _Backward(Opaque):
    """The first derivative of a plan, as a function that can be compiled in its turn."""

    def __init__(self, stencil: Stencil) -> None:
        self._stencil, self.__wrapped__ = stencil, stencil.code

    def __call__(self, *args: Any) -> Grads:
        return self._stencil.backward(*args)
