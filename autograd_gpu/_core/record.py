"""RecordFunction: callbacks at the start and end of every op, backward node, module and range.

Callbacks run with grad disabled and unobserved. One that computes on tensors therefore saves
nothing, cannot upset a checkpoint, and does not call itself.

Note [Passive callbacks]
The profilers must cost little and change nothing that they measure. Their callbacks promise to
call no op and keep no tensor. So they need no state of their own and no copy of the record, and no
gradient has to be copied for their sake. If they need no inputs either, backward keeps its
shortcuts.

Filling in a record and passing it round is half the cost of a range. So a callback that wants only
names, as NVTX does, may offer ``start_alone``, which is tried when no other callback is there.
"""

from __future__ import annotations

import enum
import random
import traceback
import warnings
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from .origin import BACKWARD, Here, Origin, user_lines
from .state import ThreadState, local, process

_Result = TypeVar("_Result")
_sampler = random.Random()  # not the global one, which the program may have seeded


class RecordScope(enum.Enum):
    """The kind of thing that a record describes.

    A callback gets ``MODULE`` and ``KERNEL`` only by listing them. ``KERNEL`` is one launch of a
    compiled plan, and plans then run one launch at a time.
    """

    FUNCTION = "op"
    CUSTOM_FUNCTION = "custom Function"
    BACKWARD_FUNCTION = "backward node"
    USER_SCOPE = "user range"
    MODULE = "module"
    KERNEL = "kernel"

    __hash__ = object.__hash__  # Enum's is written in Python, and each range looks up its scope


# Reading a member from an Enum's class is slow.
OP, CUSTOM_FUNCTION, NODE, USER_RANGE, MODULE, KERNEL = RecordScope
USUAL_SCOPES = frozenset({OP, CUSTOM_FUNCTION, NODE, USER_RANGE})


class Record:
    """What a callback is told. Its start and its end get the same object.

    ``sequence_nr`` is shared by an op and its backward node, and is -1 where there can be no pair.
    ``inputs`` and ``outputs`` are None unless the callback asked for them. ``phase`` is "forward",
    "backward", "recomputation", "optimizer", "communication" or "compiled".
    """

    __slots__ = (
        *("name", "scope", "sequence_nr", "thread_id", "phase", "inputs", "outputs"),
        *("_origin", "_subject"),
    )

    def __init__(
        self, name: str, scope: RecordScope, sequence_nr: int, inputs: Sequence[Any] | None
    ) -> None:
        here = local.here
        self.name = name
        self.scope = scope
        self.sequence_nr = sequence_nr
        self.thread_id = here.thread_id
        self.phase = here.phase
        self.inputs = inputs
        self.outputs: Sequence[Any] | None = None
        self._origin = here.origin
        self._subject: Any = None  # the primitive, node, plan or phase, until the end

    @property
    def module(self) -> str | None:
        """The innermost module's path, such as ``blocks.3.attn``; in backward, the forward's."""
        return self._origin.modules[-1] if self._origin.modules else None

    @property
    def source(self) -> str | None:
        """``file:line`` in your code, if the callback asked for it; in backward, the forward's."""
        return self._origin.stack[0] if self._origin.stack else None


def ignore(record: Record) -> None:
    pass


@dataclass(eq=False, slots=True)
class Callback:
    start: Callable[[Any], object] = ignore
    end: Callable[[Any], object] = ignore
    needs_inputs: bool = False
    needs_outputs: bool = False
    needs_source: bool = False
    scopes: Collection[RecordScope] = USUAL_SCOPES
    sampling_prob: float = 1.0
    is_passive: bool = False  # see Note [Passive callbacks]
    needs_eager: bool = False  # whether compiled functions are to run op by op
    start_alone: Callable[[str, RecordScope, int], Range | None] | None = None  # None: declined
    active: bool = True  # snapshots of a thread's state may hold it after its removal

    def retire(self) -> None:
        """Ranges that have started still end, so what they need of it stays."""
        self.scopes, self.start_alone = (), None
        self.active = self.needs_source = self.needs_eager = False


class Range(Record):
    """What ``start_range`` returns. Its ``end`` calls the callbacks that were told of the start.

    It is itself the record of the passive ones, with ``inputs`` and ``outputs`` as they were given.
    """

    __slots__ = ("_open",)
    _open: Any  # a callback, its record, and the same for those that were started before it
    __init__ = object.__init__  # one in Python would cost a tenth of a range

    def end(self, outputs: Any = ()) -> None:
        self.outputs = outputs
        while self._open is not None:
            callback, record, self._open = self._open
            try:
                if record is None:
                    notify = callback.end  # Python is slow to call an attribute like a method
                    notify(self)
                else:
                    _end_record(callback, record, outputs)
            except Exception:
                _report_failure(self.name)
            except BaseException:
                self.end()
                raise
        self.inputs = self.outputs = self._subject = None


def start_range(
    state: ThreadState,
    name: str,
    scope: RecordScope,
    sequence_nr: int,
    inputs: Sequence[Any],
    subject: object = None,
) -> Range:
    """Call the start callbacks. ``state`` is this thread's, which most callers have at hand."""
    callbacks = process.callbacks + state.callbacks if state.observed else ()
    start_alone = callbacks[0].start_alone if len(callbacks) == 1 else None
    if start_alone is not None and (lone := start_alone(name, scope, sequence_nr)) is not None:
        return lone
    here = local.here
    span: Range = Range()
    span.name = name
    span.scope = scope
    span.sequence_nr = sequence_nr
    span.thread_id = here.thread_id
    span.phase = here.phase
    span.inputs = inputs
    span._origin = here.origin
    span._subject = subject
    span._open = None
    for callback in callbacks:
        if callback.needs_source and span._origin is here.origin:
            span._origin = _with_source(here)
        if scope in callback.scopes:
            try:
                if callback.is_passive:
                    span._open = callback, None, span._open
                    notify = callback.start
                    notify(span)
                elif callback.sampling_prob == 1 or _sampler.random() < callback.sampling_prob:
                    record = _record_for(callback, span)
                    span._open = callback, record, span._open
                    state.for_callbacks.run(callback.start, record)
            except Exception:
                _report_failure(name)
            except BaseException:
                span.end()
                raise
    return span


def _record_for(callback: Callback, span: Range) -> Record:
    inputs = tuple(span.inputs or ()) if callback.needs_inputs else None
    record = Record(span.name, span.scope, span.sequence_nr, inputs)
    record._origin, record._subject = span._origin, span._subject
    return record


def _end_record(callback: Callback, record: Record, outputs: Any) -> None:
    if callback.needs_outputs:
        record.outputs = tuple(outputs) if isinstance(outputs, tuple | list) else (outputs,)
    try:
        local.state.for_callbacks.run(callback.end, record)
    finally:
        record._subject = None


def _report_failure(name: str) -> None:
    """Warn, but never raise: an observer must not stop the program or leave a range open."""
    message = f"Exception in RecordFunction callback on {name}:\n{traceback.format_exc()}"
    try:
        warnings.warn(message, RuntimeWarning, stacklevel=1)
    except RuntimeWarning:
        warnings.showwarning(message, RuntimeWarning, __file__, 0)


def _with_source(here: Here) -> Origin:
    """All that a backward node does keeps the line of its forward."""
    return here.origin if here.phase is BACKWARD else Origin(here.origin.modules, user_lines())


def current_callbacks() -> tuple[Callback, ...]:
    return process.callbacks + local.state.callbacks


def current_origin() -> Origin | None:
    """What a node that is made now should remember."""
    callbacks = process.callbacks + local.state.callbacks
    for callback in callbacks:
        if callback.needs_source:
            return _with_source(local.here)
    return local.here.origin if callbacks else None


def allows_backward_shortcuts(state: ThreadState) -> bool:
    """Whether all that is watching is passive callbacks, which need no tensors."""
    for each in process.callbacks + state.callbacks:
        if not each.is_passive or each.needs_inputs or each.needs_outputs:
            return False
    return not (state.for_shortcut is None or process.dual_level or process.anomaly)


def recorded(
    name: str,
    scope: RecordScope,
    sequence_nr: int,
    inputs: Sequence[Any],
    run: Callable[..., _Result],
    *args: Any,
) -> _Result:
    """Call ``run(*args)`` inside a range, which ends even if it raises."""
    state = local.state
    if not (process.callbacks or state.callbacks):
        return run(*args)
    return within(start_range(state, name, scope, sequence_nr, inputs), run, *args)


def within(span: Range, run: Callable[..., _Result], *args: Any) -> _Result:
    """Call ``run(*args)``, and end ``span`` with its result."""
    result: Any = ()
    try:
        result = run(*args)
        return result  # type: ignore[no-any-return]
    finally:
        span.end(result)


def recorded_phase(
    phase: str,
    name: str,
    inputs: Sequence[Any],
    run: Callable[..., _Result],
    *args: Any,
    origin: Origin | None = None,
    subject: object = None,
) -> _Result:
    """Call ``run(*args)`` inside a user range. It and all in it belong to ``phase``."""
    state = local.state
    if not (process.callbacks or state.callbacks):
        return run(*args)
    here = local.here
    outer = here.phase, here.origin
    here.phase, here.origin = phase, origin or here.origin
    try:
        return within(
            start_range(state, name, USER_RANGE, -1, inputs, subject or phase), run, *args
        )
    finally:
        here.phase, here.origin = outer
