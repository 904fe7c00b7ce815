"""Checkpointing without a nested backward.

The forward records its graph as usual, but a pack hook leaves a placeholder for each saved tensor.
When backward first asks for one, the region runs again, and a second hook matches what that run
saves to the placeholders, by position. The graph of the second run is thrown away.
"""

from __future__ import annotations

import contextlib
import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from ..._backends.cuda import streams
from ..._core.crossing import stream_of, use_here
from ..._core.modes import Mode
from ..._core.node import Node
from ..._core.saved import SavedTensor, save
from ..._core.state import EnoughRecomputed, ThreadState, local
from ..._core.tensor import Tensor, alias
from ...autograd._task import running
from ...autograd.graph import saved_tensors_hooks
from ._conditions import Conditions
from ._debug import OpLog, report

Block = contextlib.AbstractContextManager[Any]


class CheckpointError(RuntimeError):
    """A region did not do the same when it was recomputed, or its tensors were used twice."""


class GraphExecGroup(Mode):
    """Backward calls under one instance share their recomputations: each region runs once at most.

    So they must not need the same saved tensor twice. A pipeline schedule uses it to compute input
    gradients first and weight gradients later. Reentrant checkpoints are not affected.
    """

    def _changes(self, state: ThreadState) -> dict[str, Any]:
        if state.exec_group is not None:
            raise RuntimeError("GraphExecGroup contexts cannot be nested.")
        return {"exec_group": self}

    def _fresh(self) -> Mode:
        return GraphExecGroup()


class Checkpoint(Node):
    """The name under which a region saves its inputs and its recomputed tensors."""


class _Placeholder:
    """What a node keeps in place of a tensor."""


class _Recomputed(NamedTuple):
    saved: SavedTensor
    stream: streams.CupyStream | None


_Results = weakref.WeakKeyDictionary[_Placeholder, _Recomputed]
_NODE = Checkpoint((), -1)


def _metadata(tensor: Tensor) -> dict[str, object]:
    return {"shape": list(tensor.shape), "dtype": tensor.dtype, "device": tensor.device}


class Region:
    """One call of a checkpointed function. It lives as long as a node holds a placeholder."""

    def __init__(
        self,
        function: Callable[..., Any],
        preserve_rng_state: bool,
        recompute_context: Block,
        compare_metadata: bool,
        early_stop: bool,
        debug: bool,
    ) -> None:
        self._function = function
        self._conditions = Conditions(preserve_rng_state)
        self._recompute_context = recompute_context
        self._compare_metadata = compare_metadata
        self._early_stop = early_stop
        self._log = OpLog() if debug else None
        self._inputs: list[Any] = []
        self._placeholders: list[tuple[weakref.ref[_Placeholder], dict[str, object]]] = []
        self._is_complete = False  # backward may start inside the forward
        # By backward pass, or by group of them, so they go when it does.
        self._results: weakref.WeakKeyDictionary[Any, _Results] = weakref.WeakKeyDictionary()
        self._lock = threading.RLock()

    def run(self, args: tuple[Any, ...], context: Block) -> Any:
        # Saved like any tensor: changes to them are caught, and an outer region does not keep them.
        self._inputs = [
            (
                save(each, None, local.state)
                if isinstance(each, Tensor) and not each.is_inference()
                else each
            )
            for each in args
        ]
        hooks = saved_tensors_hooks(self._pack, self._unpack)
        with hooks, self._conditions.forward(), self._log or contextlib.nullcontext(), context:
            result = self._function(*args)
        self._is_complete = True
        return result

    def _pack(self, tensor: Tensor) -> _Placeholder:
        placeholder = _Placeholder()
        self._placeholders.append((weakref.ref(placeholder), _metadata(tensor)))
        return placeholder

    def _unpack(self, placeholder: _Placeholder) -> Tensor:
        group = local.state.exec_group
        key = group or running.task or _Placeholder()
        with self._lock:  # a region may span devices, each with its thread
            if key not in self._results:
                self._results[key] = self._recompute()
            found = self._results[key].pop(placeholder, None)
        if found is None:
            advice = (
                "The backward calls under one GraphExecGroup must not overlap."
                if group
                else "If you read ctx.saved_tensors in backward, do so only once."
            )
            raise CheckpointError(
                "checkpoint: Unpack is being triggered for a tensor that was already unpacked"
                f" once. {advice}"
            )
        tensor = found.saved.unpack(_NODE)
        use_here(tensor, found.stream)
        return tensor

    def _recompute(self) -> _Results:
        args = [
            each.unpack(_NODE) if isinstance(each, SavedTensor) else each for each in self._inputs
        ]
        results: _Results = weakref.WeakKeyDictionary()
        seen: list[dict[str, object]] = []
        log = self._log and OpLog()

        def pack(tensor: Tensor) -> Tensor:
            kept, position = alias(tensor), len(seen)
            seen.append(_metadata(tensor))
            if position < len(self._placeholders) and (
                placeholder := self._placeholders[position][0]()
            ):
                results[placeholder] = _Recomputed(SavedTensor(kept, None), stream_of(tensor))
            if self._early_stop and len(seen) == len(self._placeholders):
                raise EnoughRecomputed
            return kept

        def run() -> None:
            with (
                contextlib.suppress(EnoughRecomputed),
                log or contextlib.nullcontext(),
                self._recompute_context,
            ):
                self._function(*args)

        # A backward inside the region stays on this thread, as the others may wait for our lock.
        self._conditions.repeat(run, saved_tensor_hooks=(pack, alias), multithreading=False)
        if problem := self._difference(seen):
            hint = "Pass debug=True to list the ops of both runs."
            raise CheckpointError(
                f"checkpoint: {problem}\n{report(self._log, log) if self._log and log else hint}"
            )
        return results

    def _difference(self, seen: list[dict[str, object]]) -> str | None:
        expected = [metadata for _, metadata in self._placeholders]
        counts = f"{len(expected)} in the forward, {len(seen)} in the recomputation."
        if len(seen) < len(expected):
            return f"A different number of tensors was saved: {counts}"
        if len(seen) > len(expected) and self._is_complete:
            return f"The recomputation saved more tensors than the original forward: {counts}"
        lines = [
            f"tensor {position}: {field} was {value} and is now {now[field]}"
            for position, (before, now) in enumerate(zip(expected, seen, strict=False))
            for field, value in before.items()
            if self._compare_metadata and value != now[field]
        ]
        heading = (
            "Recomputed values for these saved tensors have different metadata than in the forward."
        )
        return "\n".join([heading, *lines]) if lines else None
